package grpcapi

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/wire"
)

// A stream is a call as its handler sees it: a grpc.ServerStream whose messages are counted against the memory budget.
type stream struct {
	grpc.ServerStream
	server      *Server
	conn        *admission.Conn
	call        *gateway.Call
	kind        gateway.Kind
	manyReplies bool

	reader  reader
	request admission.Reservation // of a single call, until it has been answered
}

func (s *stream) run(handler grpc.StreamHandler, impl any) error {
	if err := s.openReader(); err != nil {
		return err
	}
	if refused := s.call.Open(s.kind); refused != nil {
		return refused
	}
	defer s.call.Close()
	defer s.request.Release()
	return handler(impl, s)
}

func (s *stream) RecvMsg(m any) error {
	message, memory, err := s.read()
	if s.manyReplies {
		defer memory.Release()
	} else {
		s.request = memory
	}
	if err != nil {
		return err
	}
	defer message.Free()
	return s.decode(message.ReadOnlyData(), m)
}

func (s *stream) decode(message []byte, m any) error {
	if s.kind == gateway.Many { // decoding a great many empty receipts could take 150 MiB
		n, err := batch.CountReceipts(message)
		if err != nil {
			return notProtobuf(err)
		}
		if n > pb.DefaultMaxBatch {
			return s.call.CheckSize(n)
		}
	}
	return notProtobuf(wire.Decode(message, m))
}

func notProtobuf(err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codes.Internal, "the request is not valid protobuf: %v", err)
}

// SendMsg charges a reply to the call until gRPC has written it out.
func (s *stream) SendMsg(m any) error {
	if err := s.call.Ticket().AwaitReader(s.Context(), admission.MaxUnsent); err != nil {
		return err
	}
	reply := &encodedReply{ticket: s.call.Ticket()}
	encoded, err := wire.Encode(m, reply)
	if err != nil {
		return status.Errorf(codes.Internal, "cannot encode the reply: %v", err)
	}
	err = s.ServerStream.SendMsg(encoded)
	if s.Context().Err() != nil {
		reply.Written() // gRPC may have dropped it without freeing it
	}
	return err
}

// An encodedReply poses as the pool of its own buffer, which is the only way to learn when gRPC is done with it.
type encodedReply struct {
	admission.QueuedReply
	ticket *admission.Ticket
}

func (r *encodedReply) Get(length int) *[]byte {
	b := wire.Buffers.Get(max(length, admission.MinReply)) // gRPC gives back no buffer of 1 KiB or less
	*b = (*b)[:length]
	r.ticket.Queue(&r.QueuedReply, length, cap(*b))
	return b
}

func (r *encodedReply) Put(b *[]byte) {
	wire.Buffers.Put(b)
	r.Written()
}
