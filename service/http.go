package service

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"
	"strings"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/statuspage"
)

func (s *Server) newHTTP() *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { probe(w, s.failed.Err() == nil, "failed") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		health, _ := s.health.Check(r.Context(), &healthpb.HealthCheckRequest{})
		probe(w, health.GetStatus() == healthpb.HealthCheckResponse_SERVING, "not ready")
	})
	s.metrics.AddClients(s.budget.Used, s.quota.all.bytes.Load)
	mux.Handle("GET /metrics", s.metrics.Handler())
	mux.Handle("GET /", statuspage.New(statuspage.Source{
		Node: s.node, Set: s.set, Stats: s.timers.stats, List: s.timers.list, Grant: s.pageGrant,
	}))
	if s.cfg.Pprof {
		mux.Handle("GET /debug/pprof/", s.forAdmins(pprof.Index))
		mux.Handle("GET /debug/pprof/profile", s.forAdmins(pprof.Profile))
		mux.Handle("GET /debug/pprof/trace", s.forAdmins(pprof.Trace))
	}
	return &http.Server{
		Handler:     mux,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug), // failed handshakes, which anyone can cause
	}
}

func probe(w http.ResponseWriter, ok bool, otherwise string) {
	if !ok {
		http.Error(w, otherwise, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// pageGrant is httpGrant for what a browser can be led to. A site can point its
// own name at this server, and is then its origin. It still has no token, and no
// certificate matches its name; with neither in use, only the name gives it away.
func (s *Server) pageGrant(r *http.Request) (*access.Grant, error) {
	grant, err := s.httpGrant(r)
	if err != nil || r.TLS != nil || s.guard.HasTokens() {
		return grant, err
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(host); err != nil && !strings.EqualFold(host, "localhost") {
		return nil, fmt.Errorf("without --tokens or TLS, timers are shown only at localhost or an IP address, not at %.64q", host)
	}
	return grant, nil
}

func (s *Server) forAdmins(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		grant, err := s.pageGrant(r)
		if err == nil && !grant.AllowsEverywhere(access.Admin) {
			err = errors.New("profiles need a token with admin on every queue")
		}
		if err != nil {
			statuspage.Refuse(w, err)
			return
		}
		next(w, r)
	}
}
