// Package timerdtest runs a real timerd server inside a test.
//
//	func TestUnpaidOrderIsCancelled(t *testing.T) {
//		timers := timerdtest.Start(t).Client
//		...
//	}
//
// Each server has a loopback port of its own, so tests can run in parallel.
// Its clock runs as the real one does, and Advance moves it forward.
package timerdtest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/testclock"
	"github.com/timerd/timerd/service"
)

// Server is a running server. It and its Client are closed when the test ends.
type Server struct {
	Addr   string
	Client *client.Client

	t       testing.TB
	cfg     service.Config
	running *service.Server
}

// Start returns a server that is ready for calls and keeps its timers in memory.
func Start(t testing.TB) *Server {
	t.Helper()
	return StartWith(t, service.Config{})
}

// StartWith is Start with the server's configuration, and the options its Client needs.
// Unless cfg says otherwise, the port is a free one and timers are kept in memory.
func StartWith(t testing.TB, cfg service.Config, opts ...client.Option) *Server {
	t.Helper()
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	if cfg.Listen == "" {
		cfg.Listen = "127.0.0.1:0"
	}
	if cfg.Logger == nil {
		cfg.Logger = log
	}
	cfg.Memory = cfg.Memory || cfg.DataDir == "" && cfg.Postgres == ""

	if cfg.Postgres == "" {
		cfg.Clock = testclock.New()
	}

	s := &Server{t: t, cfg: cfg}
	t.Cleanup(s.Stop)
	s.Restart()
	s.Addr = s.running.Addr()
	s.cfg.Listen = s.Addr

	var err error
	if s.Client, err = client.New(s.Addr, append([]client.Option{client.WithLogger(log)}, opts...)...); err != nil {
		t.Fatalf("timerdtest: %v", err)
	}
	t.Cleanup(func() { _ = s.Client.Close() })
	return s
}

// Now is the time on the server's clock. Count from it to schedule at a time.
func (s *Server) Now() time.Time {
	if s.cfg.Clock == nil {
		return time.Now()
	}
	return s.cfg.Clock.Wall()
}

// Advance moves the server's clock forward by d. It stops at each deadline on the way until the
// firings have been answered, so handlers see every tick, in order and with its real deadline.
//
// It does not wait for a handler that was running already, and goes on without one that has done nothing
// for 3 s of real time. Neither times out because of it. While the server is stopped, d counts as downtime.
func (s *Server) Advance(d time.Duration) {
	s.t.Helper()
	if s.cfg.Clock == nil || d < 0 {
		s.t.Fatal("timerdtest: a clock can only be moved forward, and not in a cluster, which keeps to PostgreSQL's")
	}
	s.cfg.Clock.Advance(s.t.Context(), d)
}

// Stop shuts the server down as SIGTERM would, to test an outage. It does nothing a second time.
func (s *Server) Stop() {
	s.t.Helper()
	if s.running == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := s.running.Shutdown(ctx); err != nil {
		s.t.Errorf("timerdtest: stopping the server: %v", err)
	}
	if s.running = nil; s.cfg.Clock != nil {
		s.cfg.Clock.Attach(nil)
	}
}

// Restart stops the server if it is running, and starts it at the same address.
// Timers survive if it was given a DataDir, such as t.TempDir().
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	var err error
	if s.running, err = service.Start(context.Background(), s.cfg); err == nil {
		err = s.running.WaitReady(s.t.Context())
	}
	if err != nil {
		s.t.Fatalf("timerdtest: starting the server: %v", err)
	}
}
