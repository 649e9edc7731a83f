// Package service is the timerd server, for the timerd command and for programs
// that embed it: the gRPC API over a node's timers, and the HTTP pages.
package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/front/console"
	"github.com/timerd/timerd/internal/front/grpcapi"
	"github.com/timerd/timerd/internal/front/httpapi"
	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/front/webhook"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/memory"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/shard"
)

// A Server is a running timerd.
type Server struct {
	cfg     Config
	log     *slog.Logger
	metrics *telemetry.Metrics

	// Its parts, from the bottom up.
	set     *shard.Set
	store   store
	node    *queue.Node
	gateway *gateway.Gateway
	grpc    *grpcapi.Server
	hooks   *webhook.Sender
	web     *web.Server // nil without Config.HTTP

	listener, httpListener net.Listener

	ready     chan struct{} // closed once it has first taken calls
	readyOnce sync.Once
	failed    context.Context
	fail      context.CancelCauseFunc
	running   sync.WaitGroup

	shutdown    sync.Once
	shutdownErr error
}

// Start opens the store and listens. Timers are recovered in the background,
// and calls are refused as ABORTED until then. The caller must call Shutdown.
//
// Unless the program has set Go's memory limit, Start sets it just inside the cgroup
// or machine. Without one the heap could grow to twice what the timers take.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	cfg, err := cfg.resolved()
	if err != nil {
		return nil, err
	}
	memory.SetGoLimit()
	s := &Server{cfg: cfg, log: cfg.Logger, metrics: telemetry.New(), ready: make(chan struct{})}
	s.failed, s.fail = context.WithCancelCause(context.Background())
	guard, err := access.Open(cfg.ofAccess(), s.log)
	if err == nil {
		err = s.listen(ctx, guard)
	}
	if err == nil {
		s.store, err = s.openStore(ctx)
	}
	if err != nil {
		s.closeListeners()
		return nil, err
	}
	s.buildNode()
	s.buildFront(guard)

	s.store.start()
	s.running.Go(s.gateway.FollowCredentials)
	s.running.Go(func() { s.failOn(s.grpc.Serve(s.listener)) })
	if s.web != nil {
		s.running.Go(func() { s.failOn(s.web.Serve(s.httpListener)) })
	}
	s.log.Info("listening", "grpc", s.Addr(), "http", s.HTTPAddr(), "tls", guard.HasTLS(),
		"max_memory", humanize.IBytes(uint64(cfg.Limits.Memory)), "max_connections", cfg.Limits.Connections, "max_streams", cfg.Limits.Streams)
	return s, nil
}

func (s *Server) buildNode() {
	var options []shard.Option
	if s.cfg.Shards > 0 {
		options = append(options, shard.WithShards(s.cfg.Shards))
	}
	cfg := queue.Config{Limits: s.cfg.Limits.ofQueues(), KeepEnded: s.cfg.KeepEnded, FreezeAt: s.cfg.FreezeAt, Logger: s.log}
	if clock := s.cfg.Clock; clock != nil {
		options, cfg.Wall = append(options, shard.WithClock(clock)), clock.Wall
		defer func() { clock.Attach(s.node) }()
	}
	s.set = shard.New(options...)
	cfg.Set = s.set
	s.store.configure(&cfg)
	s.node = queue.New(cfg)
	s.metrics.AddNode(s.node, s.set)
}

func (s *Server) buildFront(guard *access.Guard) {
	cfg := gateway.Config{
		Guard: guard, Admission: admission.New(s.cfg.Limits.ofClients(), s.node, guard.HasTLS(), s.log),
		Local:    &route.Local{Node: s.node, Set: s.set},
		MaxBatch: s.cfg.Limits.Batch, MaxPayload: s.cfg.Limits.ofQueues().WithDefaults().Payload, Heartbeat: s.cfg.heartbeat,
	}
	s.store.route(&cfg)
	s.gateway = gateway.New(cfg)
	s.metrics.AddClients(cfg.Admission)
	s.grpc = grpcapi.New(grpcapi.Config{Gateway: s.gateway, Metrics: s.metrics, Logger: s.log, Clustered: s.cfg.Postgres != "", Fail: s.failOn})
	s.hooks = webhook.Start(webhook.Config{
		Gateway: s.gateway, Webhooks: s.node.Webhooks, Allow: s.webhookAddresses(guard), Metrics: s.metrics.AddWebhooks(), Logger: s.log,
	})
	if s.httpListener == nil {
		return
	}
	s.web = web.New(web.Config{
		Gateway: s.gateway, Metrics: s.metrics, Logger: s.log, Pprof: s.cfg.Pprof,
		Alive: func() bool { return s.failed.Err() == nil }, Ready: s.grpc.Healthy,
		Exposed: s.hidesTimers(s.httpListener.Addr()),
	})
	httpapi.Register(s.web, s.metrics)
	s.web.Handle("GET /", console.New(s.gateway, s.set))
}

func (s *Server) listen(ctx context.Context, guard *access.Guard) (err error) {
	var lc net.ListenConfig
	if s.listener, err = lc.Listen(ctx, "tcp", s.cfg.Listen); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if s.cfg.HTTP != "" {
		if s.httpListener, err = lc.Listen(ctx, "tcp", s.cfg.HTTP); err != nil {
			return fmt.Errorf("--http: %w", err)
		}
	}
	return s.checkExposure(guard, s.listener.Addr())
}

// checkExposure goes by the address that was bound, whatever name led to it.
func (s *Server) checkExposure(guard *access.Guard, bound net.Addr) error {
	switch lacks := guard.Lacks(bound); {
	case lacks == "":
	case s.cfg.Insecure:
		s.log.Warn("listening beyond loopback without " + lacks)
	default:
		return fmt.Errorf("--listen %s is beyond loopback, and needs %s; if the network itself is trusted, give --insecure", s.cfg.Listen, lacks)
	}
	return nil
}

// hidesTimers is the same rule for the HTTP port, which may listen anywhere for the sake of probes and metrics.
func (s *Server) hidesTimers(bound net.Addr) bool {
	return !s.cfg.Insecure && s.gateway.Guard().Lacks(bound) != ""
}

// webhookAddresses are those that webhooks may dial, besides public ones. Loopback
// is among them if whoever can set a webhook could call it anyway.
func (s *Server) webhookAddresses(guard *access.Guard) []netip.Prefix {
	beyondLoopback := func(l net.Listener) bool { return l != nil && !l.Addr().(*net.TCPAddr).IP.IsLoopback() }
	if guard.HasTokens() || beyondLoopback(s.listener) || beyondLoopback(s.httpListener) {
		return s.cfg.WebhookAllow
	}
	return slices.Concat(s.cfg.WebhookAllow, webhook.Loopback)
}

func (s *Server) closeListeners() {
	for _, l := range []net.Listener{s.listener, s.httpListener} {
		if l != nil {
			_ = l.Close()
		}
	}
}

func (s *Server) failOn(err error) {
	if err != nil {
		s.grpc.Leave()
		s.fail(err)
	}
}

// setReady is how the store says whether calls can be answered.
func (s *Server) setReady(ready bool) {
	if s.grpc.SetHealthy(ready); ready {
		s.readyOnce.Do(func() {
			close(s.ready)
			s.log.Info("ready")
		})
	}
}

// Addr is the address of the gRPC API.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// HTTPAddr is the address of the HTTP pages, or empty.
func (s *Server) HTTPAddr() string {
	if s.httpListener == nil {
		return ""
	}
	return s.httpListener.Addr().String()
}

// TimerMemory is the bytes that timers take, as counted against Limits.Memory.
func (s *Server) TimerMemory() int64 { return s.node.Usage().Memory }

// WaitReady returns nil once the Server has recovered its timers, or why it cannot.
func (s *Server) WaitReady(ctx context.Context) error {
	select {
	case <-s.ready:
		return nil
	case <-s.failed.Done():
		return context.Cause(s.failed)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Failed is closed if the Server cannot go on, as when its disk fails.
// Shutdown then returns the cause.
func (s *Server) Failed() <-chan struct{} { return s.failed.Done() }

// Shutdown answers the requests that have been accepted, ends streams so that
// their clients reconnect, and closes the store. Once ctx ends, it cuts off
// the clients that remain.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.grpc.Leave()
		s.store.handOver()
		s.hooks.Stop(ctx)
		s.gateway.Drain()
		s.grpc.Stop(ctx)
		if s.web != nil {
			s.web.Stop(ctx)
		}
		s.running.Wait()
		s.node.Close()
		err := s.store.close()
		s.set.Close()
		if s.shutdownErr = context.Cause(s.failed); s.shutdownErr == nil {
			s.shutdownErr = err
		}
	})
	return s.shutdownErr
}
