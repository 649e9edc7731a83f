// Package service is the timerd server, for the timerd command and for programs
// that embed it: the gRPC API over a node's timers, and the HTTP pages.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/memory"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/shard"
)

// A Server is a running timerd.
type Server struct {
	cfg  Config
	log  *slog.Logger
	set  *shard.Set
	node *queue.Node

	metrics *telemetry.Metrics

	guard  *access.Guard
	tokens sync.Map // the *tally of each *access.Grant
	roster *roster
	quota  *quota
	budget *memory.Budget
	warned atomic.Int64 // engine time before which warn is silent

	store   store
	cluster *clusterStore // the store, if this is a node of a cluster
	local   *local
	timers  timers // local, or the whole cluster

	listener, httpListener net.Listener
	grpc                   *grpc.Server
	services               registrar // for registering with grpc
	health                 *health.Server
	http                   *http.Server

	ready      chan struct{}   // closed once it has first taken calls
	drain      context.Context // ends when streams must
	endStreams context.CancelFunc
	failed     context.Context
	fail       context.CancelCauseFunc
	running    sync.WaitGroup

	shutdown    sync.Once
	shutdownErr error
}

// Start opens the store and listens. Timers are recovered in the background,
// and calls are refused as ABORTED until then. The caller must call Shutdown.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	cfg, err := cfg.resolved()
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, log: cfg.Logger, metrics: telemetry.New(), ready: make(chan struct{})}
	if s.guard, err = access.Open(cfg.ofAccess(), s.log); err != nil {
		return nil, err
	}
	s.drain, s.endStreams = context.WithCancel(context.Background())
	s.failed, s.fail = context.WithCancelCause(context.Background())
	if err = s.listen(ctx); err == nil {
		s.store, err = s.openStore(ctx)
	}
	if err != nil {
		s.closeListeners()
		return nil, err
	}

	var options []shard.Option
	if cfg.Shards > 0 {
		options = append(options, shard.WithShards(cfg.Shards))
	}
	s.set = shard.New(options...)
	nodeConfig := queue.Config{Set: s.set, Wall: cfg.wall, Limits: cfg.Limits.ofQueues(), Logger: s.log}
	s.store.configure(&nodeConfig)
	s.node = queue.New(nodeConfig)
	s.metrics.AddNode(s.node, s.set)
	s.local = newLocal(s.node, s.set)
	s.health = health.NewServer()
	s.setHealth(healthpb.HealthCheckResponse_NOT_SERVING)
	s.budget, s.quota, s.roster = memory.NewBudget(cfg.Limits.messageBudget()), newQuota(s.node, cfg.Limits), newRoster(s)
	s.grpc = s.newGRPC()
	s.timers = s.store.start()

	s.running.Go(func() { s.failOn(s.grpc.Serve(s.listener)) })
	if s.httpListener != nil {
		s.http = s.newHTTP()
		s.running.Go(func() { s.failOn(s.http.Serve(s.secureHTTP(&revolvingListener{Listener: s.httpListener}))) })
	}
	s.running.Go(func() { s.guard.Follow(s.drain, s.roster.closeUntrusted) })
	s.log.Info("listening", "grpc", s.Addr(), "http", s.HTTPAddr(), "tls", s.guard.HasTLS(),
		"max_memory", humanize.IBytes(uint64(cfg.Limits.Memory)), "max_connections", cfg.Limits.Connections, "max_streams", cfg.Limits.Streams)
	return s, nil
}

func (s *Server) listen(ctx context.Context) (err error) {
	var lc net.ListenConfig
	if s.listener, err = lc.Listen(ctx, "tcp", s.cfg.Listen); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if s.cfg.HTTP != "" {
		if s.httpListener, err = lc.Listen(ctx, "tcp", s.cfg.HTTP); err != nil {
			return fmt.Errorf("--http: %w", err)
		}
	}
	return s.checkExposure()
}

func (s *Server) closeListeners() {
	for _, l := range []net.Listener{s.listener, s.httpListener} {
		if l != nil {
			_ = l.Close()
		}
	}
}

func (s *Server) failOn(err error) {
	if err != nil && !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, grpc.ErrServerStopped) {
		s.setHealth(healthpb.HealthCheckResponse_NOT_SERVING)
		s.fail(err)
	}
}

func (s *Server) setHealth(status healthpb.HealthCheckResponse_ServingStatus) {
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(pb.TimerService_ServiceDesc.ServiceName, status)
}

// becomeReady is called once, by the store.
func (s *Server) becomeReady() {
	s.setHealth(healthpb.HealthCheckResponse_SERVING)
	close(s.ready)
	s.log.Info("ready")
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

// Failed is closed if the Server cannot go on, as when its disk is full.
// Shutdown then returns the cause.
func (s *Server) Failed() <-chan struct{} { return s.failed.Done() }

// Shutdown answers the requests that have been accepted, ends streams so that
// their clients reconnect, and closes the store. Once ctx ends, it cuts off
// the clients that remain.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.health.Shutdown()
		s.store.handOver()
		s.drainCalls(ctx)
		if s.http != nil {
			_ = s.http.Close()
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

// silenceGrace is how long a shutdown waits for a new connection to say something.
const silenceGrace = 100 * time.Millisecond

func (s *Server) drainCalls(ctx context.Context) {
	s.endStreams()
	// gRPC tells no client to go away until every handshake is over, and a port check never begins its own.
	silent := time.AfterFunc(silenceGrace, func() { s.roster.closeIf(func(c *connection) bool { return !c.heard.Load() }) })
	defer silent.Stop()
	stopCutoff := context.AfterFunc(ctx, func() {
		s.log.Warn("cutting off the clients that remain")
		s.roster.closeIf(func(*connection) bool { return true })
		s.grpc.Stop()
	})
	defer stopCutoff()
	s.grpc.GracefulStop()
}
