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
		grpc.ChainUnaryInterceptor(s.metrics.CountUnary), // first, to count what others refuse
		grpc.ChainStreamInterceptor(s.metrics.CountStream),
		grpc.Creds(s.serverCredentials()),
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(pb.MaxMessage),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.NumStreamWorkers(uint32(8*runtime.GOMAXPROCS(0))), // their stacks are already grown
		grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	pb.RegisterTimerServiceServer(server, &handlers{Server: s})
	healthpb.RegisterHealthServer(server, s.health)
	reflection.Register(server)
	return server
}
