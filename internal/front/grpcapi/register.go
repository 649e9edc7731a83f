package grpcapi

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/peer"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/internal/wire"
)

// kinds has the methods that cost more than a gateway.Single, apart from those that stream requests.
var kinds = map[string]gateway.Kind{
	pb.TimerService_Ack_FullMethodName:     gateway.Many,
	pb.TimerService_Extend_FullMethodName:  gateway.Many,
	pb.TimerService_Release_FullMethodName: gateway.Many,
	pb.TimerService_Get_FullMethodName:     gateway.Get,
	pb.TimerService_List_FullMethodName:    gateway.Page,
	pb.TimerService_Stats_FullMethodName:   gateway.Page,
	pb.TimerService_Watch_FullMethodName:   gateway.Watch,
}

var healthPrefix = "/" + healthpb.Health_ServiceDesc.ServiceName + "/"

type streamKey struct{}

func streamOf(ctx context.Context) *stream { return ctx.Value(streamKey{}).(*stream) }

// identify runs as a call's headers arrive. What it refuses gets no goroutine and no buffer.
func (s *Server) identify(ctx context.Context, info *tap.Info) (context.Context, error) {
	from, _ := grpcpeer.FromContext(ctx)
	conn := from.AuthInfo.(connInfo).conn
	creds := gateway.Credentials{HealthCheck: strings.HasPrefix(info.FullMethodName, healthPrefix)}
	creds.Secret, creds.Partitions = peer.FromHeaders(info.Header)
	if values := info.Header["authorization"]; len(values) > 0 {
		creds.Authorization = values[0]
	}
	call, refused := s.cfg.Gateway.Identify(conn, creds)
	if refused != nil {
		err := wire.Status(refused)
		s.cfg.Metrics.CountCall(info.FullMethodName, err)
		return ctx, err
	}
	return context.WithValue(ctx, streamKey{}, &stream{server: s, conn: conn, call: call}), nil
}

// A registrar has every method of a service admitted by the gateway. It registers single
// calls as streams, since gRPC would otherwise read their requests before any handler runs.
type registrar struct {
	*grpc.Server
	metrics *telemetry.Metrics
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	admitted := *desc
	admitted.Methods, admitted.Streams = nil, slices.Clone(desc.Streams)
	if !strings.HasPrefix(desc.ServiceName, "timerd.") {
		for i, method := range desc.Streams {
			admitted.Streams[i].Handler = interruptible(method.Handler)
		}
	}
	for _, single := range desc.Methods {
		admitted.Streams = append(admitted.Streams, grpc.StreamDesc{
			StreamName: single.MethodName,
			Handler: func(impl any, stream grpc.ServerStream) error {
				resp, err := single.Handler(impl, stream.Context(), stream.RecvMsg, nil)
				if err != nil {
					return err
				}
				return stream.SendMsg(resp)
			},
		})
	}
	for i, method := range admitted.Streams {
		name := "/" + desc.ServiceName + "/" + method.StreamName
		kind := kinds[name]
		if method.ClientStreams {
			kind = gateway.Stream
		}
		admitted.Streams[i].Handler = func(impl any, base grpc.ServerStream) error {
			s := streamOf(base.Context())
			s.ServerStream, s.kind, s.manyReplies = base, kind, method.ServerStreams
			err := wire.Status(s.run(method.Handler, impl))
			if !method.ServerStreams { // which no interceptor sees
				r.metrics.CountCall(name, err)
			}
			return err
		}
	}
	r.Server.RegisterService(&admitted, impl)
}

// interruptible ends the streams of gRPC's own services, which know nothing of draining or of tokens.
func interruptible(handler grpc.StreamHandler) grpc.StreamHandler {
	return func(impl any, stream grpc.ServerStream) error {
		ctx, cancel := streamOf(stream.Context()).call.UntilDrainOrRevoke(stream.Context())
		defer cancel(nil)
		done := make(chan error, 1)
		go func() { done <- handler(impl, stream) }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
