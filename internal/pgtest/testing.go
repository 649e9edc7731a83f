package pgtest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/timerd/timerd/internal/outside"
)

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// New starts a server for one test, which may stop it. Without PostgreSQL the
// test is skipped, or fails if CI is true.
//
// It does not sync. That changes nothing when a process crashes, which is all that a test can do to it.
func New(t testing.TB) *Server {
	t.Helper()
	return newServer(t, false)
}

// NewSyncing is New for a test that wants commits to take as long as they really do.
func NewSyncing(t testing.TB) *Server {
	t.Helper()
	return newServer(t, true)
}

func newServer(t testing.TB, fsync bool) *Server {
	t.Helper()
	s, err := start(fsync)
	require(t, err)
	t.Cleanup(func() { require(t, s.Close()) })
	return s
}

// Shared is like New, but all tests of a process get the same server, and must
// leave it running. Their TestMain calls CloseShared.
func Shared(t testing.TB) *Server {
	t.Helper()
	shared.once.Do(func() { shared.server, shared.err = start(false) })
	require(t, shared.err)
	return shared.server
}

// CloseShared removes the shared server, if a test has started it.
func CloseShared() {
	if shared.server != nil {
		_ = shared.server.Close()
	}
}

// Database is NewDatabase for tests.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	url, err := s.NewDatabase()
	require(t, err)
	return url
}

// Standby is NewStandby for tests.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	standby, err := s.NewStandby()
	require(t, err)
	t.Cleanup(func() { require(t, standby.Close()) })
	return standby
}

// Proxy is NewProxy, to this server, for tests.
func (s *Server) Proxy(t testing.TB) *Proxy {
	t.Helper()
	p, err := NewProxy(s.Addr())
	require(t, err)
	t.Cleanup(p.Close)
	return p
}

// UseTLS restarts the server with a new certificate for host, and returns the file that holds it.
func (s *Server) UseTLS(t testing.TB, host string) (certificate string) {
	t.Helper()
	certificate = filepath.Join(s.data(), "server.crt")
	openssl := exec.Command(outside.Program(t, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN="+host, "-addext", "subjectAltName=DNS:"+host, "-keyout", "server.key", "-out", certificate)
	openssl.Dir, openssl.SysProcAttr = s.data(), s.attr
	if out, err := openssl.CombinedOutput(); err != nil {
		t.Fatalf("openssl: %v\n%s", err, out)
	}
	require(t, s.Exec("ALTER SYSTEM SET ssl = on"))
	require(t, s.Restart())
	return certificate
}

func require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}
