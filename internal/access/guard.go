package access

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/atomic"
)

// Files are read on a timer, as notifications miss the symbolic links that
// Kubernetes swaps, and network file systems.
const pollInterval = 500 * time.Millisecond

// Config names a Guard's files. Each may be empty.
type Config struct {
	Cert, Key string // the server's own, in PEM
	ClientCA  string // clients must show a certificate that one of these signed
	PeerCA    string // other nodes' certificates are signed by one of these; ClientCA's or else the system's if empty
	Tokens    string
}

// A Guard holds the current certificates and tokens.
type Guard struct {
	cfg     Config
	log     *slog.Logger
	sources []*source

	cert               atomic.Pointer[tls.Certificate]
	clientCAs, peerCAs atomic.Pointer[x509.CertPool]
	tokens             atomic.Pointer[tokens]
}

// A source is files that are loaded together.
type source struct {
	flags string
	paths []string
	load  func(files [][]byte) error

	seen, tried reading
}

// A reading is the contents of a source's files, or why there are none.
type reading struct {
	files [][]byte
	err   error
}

// Open reads the files. Follow keeps up with them afterwards.
func Open(cfg Config, log *slog.Logger) (*Guard, error) {
	if (cfg.Cert == "") != (cfg.Key == "") {
		return nil, errors.New("give both --tls-cert and --tls-key, or neither")
	}
	if cfg.Cert == "" && (cfg.ClientCA != "" || cfg.PeerCA != "") {
		return nil, errors.New("--tls-client-ca and --tls-peer-ca need --tls-cert and --tls-key")
	}
	g := &Guard{cfg: cfg, log: log}
	for _, s := range []*source{
		{flags: "--tls-cert and --tls-key", paths: []string{cfg.Cert, cfg.Key}, load: g.loadCert},
		{flags: "--tls-client-ca", paths: []string{cfg.ClientCA}, load: loadPool(&g.clientCAs)},
		{flags: "--tls-peer-ca", paths: []string{cfg.PeerCA}, load: loadPool(&g.peerCAs)},
		{flags: "--tokens", paths: []string{cfg.Tokens}, load: g.loadTokens},
	} {
		if s.paths[0] == "" {
			continue
		}
		if err := s.try(s.read()); err != nil {
			return nil, err
		}
		g.sources = append(g.sources, s)
	}
	return g, nil
}

// HasTLS reports whether connections are encrypted.
func (g *Guard) HasTLS() bool { return g.cfg.Cert != "" }

// HasClientCA reports whether callers need a certificate.
func (g *Guard) HasClientCA() bool { return g.cfg.ClientCA != "" }

// HasTokens reports whether callers need a token.
func (g *Guard) HasTokens() bool { return g.cfg.Tokens != "" }

// Lacks names what a listener at this address would need to be safe, or is empty.
func (g *Guard) Lacks(bound net.Addr) string {
	if bound.(*net.TCPAddr).IP.IsLoopback() {
		return ""
	}
	var lacks []string
	if !g.HasTLS() {
		lacks = append(lacks, "encryption (--tls-cert and --tls-key)")
	}
	if !g.HasTokens() && !g.HasClientCA() {
		lacks = append(lacks, "authentication (--tokens or --tls-client-ca)")
	}
	return strings.Join(lacks, " and ")
}

// Follow loads the files again whenever they change, and then calls changed. It returns when ctx ends.
func (g *Guard) Follow(ctx context.Context, changed func()) {
	if len(g.sources) == 0 {
		return
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if g.poll() {
				changed()
			}
		case <-ctx.Done():
			return
		}
	}
}

func (g *Guard) poll() (changed bool) {
	for _, s := range g.sources {
		now := s.read()
		settled := now.equal(s.seen) // or it may be half written
		if s.seen = now; !settled || now.equal(s.tried) {
			continue
		}
		if err := s.try(now); err != nil {
			g.log.Error("cannot reload; what was loaded before stays in force", "error", err)
		} else {
			g.log.Info("reloaded", "files", strings.Join(s.paths, ", "))
			changed = true
		}
	}
	return changed
}

func (s *source) read() (r reading) {
	for _, path := range s.paths {
		file, err := os.ReadFile(path)
		if err != nil {
			return reading{err: errors.Unwrap(err)} // without the path, which may be a secret given in its place
		}
		r.files = append(r.files, file)
	}
	return r
}

func (s *source) try(r reading) error {
	s.tried = r
	if r.err != nil {
		return fmt.Errorf("%s: cannot read the file: %w", s.flags, r.err)
	}
	if err := s.load(r.files); err != nil {
		return fmt.Errorf("%s: %s: %w", s.flags, strings.Join(s.paths, ", "), err)
	}
	return nil
}

func (r reading) equal(o reading) bool { return slices.EqualFunc(r.files, o.files, bytes.Equal) }
