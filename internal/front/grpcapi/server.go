// Package grpcapi serves the API over gRPC, with health checks and reflection.
// It decodes, calls the gateway and encodes.
package grpcapi

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/internal/wire"
)

// silenceGrace is how long a shutdown waits for a new connection to say something.
const silenceGrace = 100 * time.Millisecond

// Config is what a Server is built from.
type Config struct {
	Gateway   *gateway.Gateway
	Metrics   *telemetry.Metrics
	Logger    *slog.Logger
	Clustered bool        // serve PeerService too
	Fail      func(error) // is told if the Server can answer no call at all
}

// A Server is the gRPC port.
type Server struct {
	cfg    Config
	grpc   *grpc.Server
	health *health.Server
}

// New returns a Server whose health is NOT_SERVING.
func New(cfg Config) *Server {
	s := &Server{cfg: cfg, health: health.NewServer()}
	transport, limits := insecure.NewCredentials(), cfg.Gateway.Admission().Limits()
	if guard := cfg.Gateway.Guard(); guard.HasTLS() {
		transport = credentials.NewTLS(guard.ServerTLS(tls.RequireAndVerifyClientCert))
	}
	s.grpc = grpc.NewServer(
		grpc.ChainStreamInterceptor(cfg.Metrics.CountStream),
		grpc.Creds(counted{transport, cfg.Gateway.Admission()}),
		grpc.InTapHandle(s.identify),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.MaxHeaderListSize(16<<10),
		grpc.ReadBufferSize(16<<10),
		// Clients wait in silence at this limit, so the quota, which says why, comes first.
		grpc.MaxConcurrentStreams(uint32(2*max(limits.Streams, 1<<12))),
		grpc.ForceServerCodecV2(wire.Codec{}),
		grpc.StaticStreamWindowSize(int32(limits.Window())),
		grpc.StaticConnWindowSize(wire.ConnWindow),
		grpc.NumStreamWorkers(uint32(8*runtime.GOMAXPROCS(0))), // their stacks are already grown
		grpc.WaitForHandlers(true),
		// Pings keep a load balancer's idle timeout away, and find a vanished client within 30 s.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second / 2, PermitWithoutStream: true}),
	)
	services := registrar{s.grpc, cfg.Metrics}
	pb.RegisterTimerServiceServer(services, timerService{metrics: cfg.Metrics})
	if cfg.Clustered {
		peerpb.RegisterPeerServiceServer(services, peerService{})
	}
	healthpb.RegisterHealthServer(services, s.health)
	reflection.Register(services)
	s.SetHealthy(false)
	return s
}

// Serve answers calls until Stop, and then returns nil.
func (s *Server) Serve(l net.Listener) error {
	if err := s.grpc.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// SetHealthy sets what health checks say.
func (s *Server) SetHealthy(healthy bool) {
	status := healthpb.HealthCheckResponse_NOT_SERVING
	if healthy {
		status = healthpb.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(pb.TimerService_ServiceDesc.ServiceName, status)
}

// Healthy reports what health checks say.
func (s *Server) Healthy() bool {
	resp, _ := s.health.Check(context.Background(), &healthpb.HealthCheckRequest{})
	return resp.GetStatus() == healthpb.HealthCheckResponse_SERVING
}

// Leave makes health checks say NOT_SERVING for good, while calls are still answered.
func (s *Server) Leave() { s.health.Shutdown() }

// Stop waits for the calls under way, whose streams the gateway must have ended. Once ctx ends, it cuts off the rest.
func (s *Server) Stop(ctx context.Context) {
	conns := s.cfg.Gateway.Admission()
	// gRPC tells no client to go away until every handshake is over, and a port check never begins its own.
	defer time.AfterFunc(silenceGrace, func() { conns.HangUpIf(func(c *admission.Conn) bool { return c.Reads() == 0 }) }).Stop()
	defer context.AfterFunc(ctx, func() {
		s.cfg.Logger.Warn("cutting off the clients that remain")
		conns.HangUpIf(func(*admission.Conn) bool { return true })
		s.grpc.Stop()
	})()
	s.grpc.GracefulStop()
}

// counted has each connection counted. A listener could too, but gRPC
// sets TCP_USER_TIMEOUT only on what it accepts as a bare *net.TCPConn.
type counted struct {
	credentials.TransportCredentials
	admission *admission.Controller
}

// connInfo is how a call finds its connection.
type connInfo struct {
	credentials.AuthInfo
	conn *admission.Conn
}

func (c counted) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn := c.admission.Connect(raw, admission.APIPort)
	secured, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		if !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) { // a port check, or our own doing
			c.admission.Warn("a TLS handshake failed", "client", conn.Host(), "error", err)
		}
		conn.HangUp()
		return nil, nil, err
	}
	conn.Conn = secured
	if handshake, ok := info.(credentials.TLSInfo); ok {
		conn.SetCertificates(handshake.State.PeerCertificates)
	}
	return conn, connInfo{info, conn}, nil
}
