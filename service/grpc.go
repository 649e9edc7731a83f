package service

import (
	"runtime"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Fixed windows spare each message the pings by which gRPC would size them.
const (
	streamWindow = 1 << 20
	connWindow   = 4 << 20
)

func (s *Server) newGRPC() *grpc.Server {
	server := grpc.NewServer(
		grpc.ChainStreamInterceptor(s.metrics.CountStream),
		grpc.Creds(rostered{s.serverCredentials(), s.roster}),
		grpc.InTapHandle(s.identify),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.MaxHeaderListSize(16<<10),
		grpc.ReadBufferSize(16<<10),
		// Clients wait in silence at this limit, so the quota, which says why, comes first.
		grpc.MaxConcurrentStreams(uint32(2*max(s.cfg.Limits.Streams, 1<<12))),
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(pb.MaxMessage),
		grpc.StaticStreamWindowSize(int32(s.cfg.Limits.window())),
		grpc.StaticConnWindowSize(connWindow),
		grpc.NumStreamWorkers(uint32(8*runtime.GOMAXPROCS(0))), // their stacks are already grown
		grpc.WaitForHandlers(true),
		// Pings keep a load balancer's idle timeout away, and find a vanished client within 30 s.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second / 2, PermitWithoutStream: true}),
	)
	s.services = registrar{server, s}
	pb.RegisterTimerServiceServer(s.services, &handlers{Server: s})
	healthpb.RegisterHealthServer(s.services, s.health)
	reflection.Register(s.services)
	return server
}
