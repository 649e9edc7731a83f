// Package ceiling is the do-nothing server. It answers timerd's Batch call once
// the request's bytes are synced to disk, and keeps no timers. So it shows how
// fast any durable gRPC server could be, with this client on this machine.
package ceiling

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/target"
)

// Command is the first argument with which the benchmark starts a copy of itself
// as this server. The address and the data directory follow.
const Command = "serve-nothing"

// ServeIfAsked never returns in such a copy.
func ServeIfAsked() {
	if len(os.Args) == 4 && os.Args[1] == Command {
		fmt.Fprintln(os.Stderr, serve(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
}

func serve(addr, dir string) error {
	log, err := createRing(filepath.Join(dir, "ring"))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(target.RawCodec{}),
		grpc.StaticStreamWindowSize(4<<20), grpc.StaticConnWindowSize(16<<20),
	)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: pb.TimerService_ServiceDesc.ServiceName,
		// Clients call Stats to see that they are connected.
		Methods: []grpc.MethodDesc{{MethodName: "Stats", Handler: func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) {
			return new([]byte), nil
		}}},
		Streams: []grpc.StreamDesc{{StreamName: "Batch", ClientStreams: true, ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
			return batch(stream, log)
		}}},
	}, nil)
	return server.Serve(listener)
}

// answers holds a reply to one item, by the number of the item's list. They are as
// full as timerd's, since the client's work to decode them is part of the ceiling.
var answers = func() (encoded [4][]byte) {
	const generation = 1 << 40
	deadline := time.Now().UnixMilli()
	for i, resp := range []*pb.BatchResponse{
		{Schedules: []*pb.ScheduleResponse{{Previous: pb.Outcome_OUTCOME_NOT_FOUND, Generation: generation, DeadlineMs: deadline}}},
		{Reschedules: []*pb.RescheduleResponse{{Outcome: pb.Outcome_OUTCOME_IN_TIME, Generation: generation, DeadlineMs: deadline}}},
		{Stops: []*pb.StopResponse{{Outcome: pb.Outcome_OUTCOME_IN_TIME}}},
	} {
		encoded[i+1], _ = proto.Marshal(resp) // They hold no text that could be invalid.
	}
	return encoded
}()

func batch(stream grpc.ServerStream, log *ring) error {
	var request []byte
	for {
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		var reply []byte
		for rest := request; len(rest) > 0; {
			list, _, size := protowire.ConsumeField(rest)
			if size < 0 || int(list) >= len(answers) {
				return fmt.Errorf("cannot answer field %d of a batch", list)
			}
			reply, rest = append(reply, answers[list]...), rest[size:]
		}
		if err := log.commit(request); err != nil {
			return err
		}
		if err := stream.SendMsg(&reply); err != nil {
			return err
		}
	}
}
