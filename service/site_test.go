package service

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/wire"
)

// A site is a server as an operator runs it: with files, a log, and stock clients.
type site struct {
	*Server
	t   *testing.T
	ctx context.Context
	dir string

	logMu  sync.Mutex
	logged bytes.Buffer
}

func newSite(t *testing.T) *site {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return &site{t: t, ctx: ctx, dir: t.TempDir()}
}

func (s *site) start(cfg Config) *site {
	s.t.Helper()
	if cfg.Listen == "" {
		cfg.Listen = "127.0.0.1:0"
	}
	cfg.Memory, cfg.Logger = cfg.Postgres+cfg.DataDir == "", slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: slog.LevelDebug}))
	server, err := Start(s.ctx, cfg)
	s.ok(err)
	s.t.Cleanup(func() { s.ok(server.Shutdown(s.ctx)) }) // ctx has ended by then
	s.ok(server.WaitReady(s.ctx))
	s.Server = server
	return s
}

func (s *site) Write(p []byte) (int, error) {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	return s.logged.Write(p)
}

func (s *site) hasLogged(text string) bool {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	return strings.Contains(s.logged.String(), text)
}

func (s *site) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) refused(err error, reason, text string) {
	s.t.Helper()
	if r := wire.Refusal(err, nil); r == nil || r.Reason != reason || !strings.Contains(r.Message, text) {
		s.t.Fatalf("got %v, want %s with %q", err, reason, text)
	}
}

func (s *site) await(what string, condition func() bool) {
	s.t.Helper()
	for !condition() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-s.ctx.Done():
			s.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (s *site) file(name, text string) string {
	path := filepath.Join(s.dir, name)
	s.ok(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// dial gives a connection whose streams take in 64 KiB unread, as a stock client's do at first.
func (s *site) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(s.Addr(), append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64 << 10),
	}, options...)...)
	s.ok(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *site) api(options ...grpc.DialOption) pb.TimerServiceClient {
	return pb.NewTimerServiceClient(s.dial(options...))
}

func (s *site) as(token string) context.Context {
	return metadata.AppendToOutgoingContext(s.ctx, "authorization", "Bearer "+token)
}

// fill schedules timers that are due at once.
func (s *site) fill(ctx context.Context, api pb.TimerServiceClient, name string, timers, payload int) {
	s.t.Helper()
	stream, err := api.Batch(ctx)
	s.ok(err)
	for i := 0; i < timers; {
		req := new(pb.BatchRequest)
		for ; i < timers && len(req.Schedules)*(payload+100) < 512<<10; i++ {
			req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: name, Id: strconv.Itoa(i), DelayMs: new(int64(0)), Payload: make([]byte, payload)})
		}
		s.ok(stream.Send(req))
		resp, err := stream.Recv()
		if s.ok(err); len(resp.Errors) > 0 {
			s.t.Fatal(resp.Errors[0])
		}
	}
	s.ok(stream.CloseSend())
}

// attach opens a Watch, and reads only the response that says so.
func attach(ctx context.Context, api pb.TimerServiceClient, req *pb.WatchRequest) (pb.TimerService_WatchClient, error) {
	stream, err := api.Watch(ctx, req)
	if err == nil {
		_, err = stream.Recv()
	}
	return stream, err
}

// An authority signs certificates that serve as both server's and client's.
type authority struct {
	s    *site
	cert tls.Certificate
	pem  string
}

func (s *site) newAuthority() *authority {
	a := &authority{s: s}
	cert, key := a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.cert, a.pem = a.pair(cert, key), cert
	return a
}

func (a *authority) issue() (cert, key string) {
	return a.sign(&x509.Certificate{DNSNames: []string{"timerd.test"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}})
}

func (a *authority) sign(template *x509.Certificate) (string, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	a.s.ok(err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	signer := a.cert
	if signer.Leaf == nil {
		signer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	a.s.ok(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	a.s.ok(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func (a *authority) pair(cert, key string) tls.Certificate {
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	a.s.ok(err)
	return pair
}

// install writes a server's files, over any that are there.
func (a *authority) install() Config {
	cert, key := a.issue()
	return Config{TLSCert: a.s.file("cert.pem", cert), TLSKey: a.s.file("key.pem", key)}
}

// trust is for a client that trusts a, and has a certificate from issuer unless that is nil.
func (a *authority) trust(issuer *authority) *tls.Config {
	cfg := &tls.Config{ServerName: "timerd.test", RootCAs: x509.NewCertPool()}
	cfg.RootCAs.AddCert(a.cert.Leaf)
	if issuer != nil {
		cert := a.pair(issuer.issue())
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	}
	return cfg
}

func over(cfg *tls.Config) grpc.DialOption {
	return grpc.WithTransportCredentials(credentials.NewTLS(cfg))
}
