// Package web is the HTTP port: its listener, the probes, metrics and profiles,
// and what every handler needs to take a request through the gateway.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/telemetry"
)

// How long a client has to send a request, and to read the reply.
const (
	ReadTimeout  = 10 * time.Second
	WriteTimeout = 30 * time.Second
)

// Config is what a Server is built from.
type Config struct {
	Gateway *gateway.Gateway
	Metrics *telemetry.Metrics
	Logger  *slog.Logger

	Alive, Ready func() bool
	Pprof        bool
	// Exposed means that the port is beyond loopback without TLS or without authentication. It then shows no timer.
	Exposed bool
}

// A Server is the HTTP port. Add handlers to it before Serve.
type Server struct {
	*http.ServeMux
	cfg     Config
	http    *http.Server
	origins http.CrossOriginProtection
}

// New returns a Server with the probes and metrics.
func New(cfg Config) *Server {
	s := &Server{ServeMux: http.NewServeMux(), cfg: cfg}
	s.Handle("GET /healthz", probe(cfg.Alive, "failed"))
	s.Handle("GET /readyz", probe(cfg.Ready, "not ready"))
	s.Handle("GET /metrics", keepOpen(cfg.Metrics.Handler(s.scraperGrant)))
	if cfg.Pprof {
		s.Handle("GET /debug/pprof/", s.forAdmins(pprof.Index))
		s.Handle("GET /debug/pprof/profile", s.forAdmins(pprof.Profile))
		s.Handle("GET /debug/pprof/trace", s.forAdmins(pprof.Trace))
	}
	s.http = &http.Server{
		Handler: s.ServeMux, ConnContext: withConn,
		ReadTimeout: ReadTimeout, WriteTimeout: WriteTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug), // failed handshakes, which anyone can cause
	}
	return s
}

// Serve answers requests until Stop, and then returns nil.
func (s *Server) Serve(l net.Listener) error {
	l = counted{l, s.cfg.Gateway.Admission()}
	if guard := s.cfg.Gateway.Guard(); guard.HasTLS() {
		// Probes and scrapers have no certificates to show, so Identify is what insists on one.
		l = tls.NewListener(l, guard.ServerTLS(tls.VerifyClientCertIfGiven, "http/1.1"))
	}
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Stop answers the requests under way, whose waits the gateway must have ended. Once ctx ends, it cuts off the rest.
func (s *Server) Stop(ctx context.Context) {
	// net/http would wait five seconds for a connection that has sent nothing, as browsers' spares have not.
	s.cfg.Gateway.Admission().HangUpIf(func(c *admission.Conn) bool { return c.Reads() == 0 })
	ctx, cancel := context.WithTimeout(ctx, ReadTimeout)
	defer cancel()
	_ = s.http.Shutdown(ctx)
	_ = s.http.Close()
}

// counted has each connection counted.
type counted struct {
	net.Listener
	admission *admission.Controller
}

func (l counted) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.admission.Connect(raw, admission.WebPort), nil
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	return context.WithValue(ctx, connKey{}, conn)
}

func connOf(r *http.Request) *admission.Conn { return r.Context().Value(connKey{}).(*admission.Conn) }

// keepOpen keeps a flood of new connections from pushing this one out in mid-reply.
func keepOpen(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		connOf(r).SetBusy(true)
		defer connOf(r).SetBusy(false)
		next(w, r)
		_ = http.NewResponseController(w).Flush()
	}
}

func probe(ok func() bool, otherwise string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if !ok() {
			http.Error(w, otherwise, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// forAdmins opens no call, as a profile is wanted most when the server has no room for one.
func (s *Server) forAdmins(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		call, refused := s.Identify(r)
		if call != nil && call.IsAdmin() {
			next(w, r)
			return
		}
		if call != nil {
			refused = refusal.Errorf(pb.ReasonPermissionDenied, "profiles need a token with admin on every queue")
		}
		Refuse(w, refused)
	}
}
