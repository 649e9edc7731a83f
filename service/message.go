package service

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	// What one item of a list takes, as an answer and with its decoded request or its error.
	answerCost = 96
	itemCost   = 320
	// A page of List or the queues of Stats, as messages and encoded.
	pageCost = 4 << 20

	maxAnonymousRequest = 1 << 10
	// gRPC blocks a sender that has this much queued. Waiting short of that can be interrupted.
	sendQueue = 64 << 10
	// The least buffer of a reply: gRPC gives back none of 1 KiB or less.
	minMessage = 2 << 10
)

func (s *Server) describe(name string, desc grpc.StreamDesc) *method {
	m := &method{StreamDesc: desc}
	switch payload := int64(s.cfg.Limits.ofQueues().WithDefaults().Payload); name {
	case pb.TimerService_Batch_FullMethodName, pb.TimerService_Ack_FullMethodName, pb.TimerService_Extend_FullMethodName:
		m.manyItems = true
	case pb.TimerService_Get_FullMethodName:
		m.reply = 2 * payload
	case pb.TimerService_List_FullMethodName:
		m.reply = pageCost + 2*payload
	case pb.TimerService_Stats_FullMethodName:
		m.reply = pageCost
	}
	return m
}

// cost is the most memory that a request of this length can lead to.
func (m *method) cost(length int64) int64 {
	cost := 3*length + m.reply // its frames, and a copy in a buffer up to twice as large
	if m.manyItems {
		cost += min(length/2, pb.DefaultMaxBatch) * itemCost
	}
	return cost
}

// A messageReader is gRPC's stream, below RecvMsg. RecvMsg reads a message whole,
// so under it a thousand clients could each have 4 MiB in memory before any was seen.
type messageReader interface {
	ReadMessageHeader(header []byte) error
	Read(length int) (mem.BufferSlice, error)
}

// RecvMsg keeps a single call's memory until it has been answered.
func (c *call) RecvMsg(m any) error {
	cost, err := c.receive(m)
	if c.method.ServerStreams {
		c.hold.Add(-cost)
	} else {
		c.kept += cost
	}
	return err
}

// receive reads a request once there is memory for it. The caller must give back the cost.
func (c *call) receive(m any) (cost int64, err error) {
	r, ok := grpc.ServerTransportStreamFromContext(c.Context()).(messageReader)
	if !ok { // a program that embeds this one may build with any later gRPC
		return 0, c.ServerStream.RecvMsg(m)
	}
	length, err := c.readHeader(r)
	if err != nil {
		return 0, err
	}
	cost = c.method.cost(length)
	if err := c.reserve(cost, length); err != nil {
		return 0, err
	}
	c.hold.Owe(1, 0)
	data, err := r.Read(int(length))
	defer data.Free()
	if err == nil && !c.method.ClientStreams {
		err = readEnd(r)
	}
	if c.hold.Owe(-1, 0); err != nil {
		return cost, c.readError(err)
	}
	if err := (codec{}).Unmarshal(data, m); err != nil {
		return cost, status.Errorf(codes.Internal, "the request is not valid protobuf: %v", err)
	}
	return cost, nil
}

func (c *call) readHeader(r messageReader) (length int64, err error) {
	header := c.header[:]
	if err := r.ReadMessageHeader(header); errors.Is(err, io.EOF) && c.method.ClientStreams {
		return 0, io.EOF
	} else if err != nil {
		return 0, c.readError(err)
	}
	if header[0] != 0 {
		return 0, status.Error(codes.Unimplemented, "the request is compressed; send it as it is")
	}
	length, limit := int64(binary.BigEndian.Uint32(header[1:])), int64(pb.MaxMessage)
	if c.grant == nil {
		limit = maxAnonymousRequest
	}
	if length > limit {
		return 0, statusOf(refusal.Errorf(pb.ReasonRequestTooLarge, "the request is %d bytes; the limit is %d", length, limit))
	}
	return length, nil
}

// readEnd makes sure that nothing follows a method's only request, and so that nothing is buffered.
func readEnd(r messageReader) error {
	switch err := r.ReadMessageHeader(make([]byte, 1)); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return errors.New("this method takes only one")
	default:
		return err
	}
}

func (c *call) readError(err error) error {
	if ended := c.Context().Err(); ended != nil {
		return status.FromContextError(ended).Err()
	}
	return status.Errorf(codes.Internal, "cannot read the request: %v", err)
}

func (c *call) reserve(cost, length int64) error {
	// Two nodes that waited for memory would each hold what the other was waiting
	// for. The first node's budget bounds what it forwards.
	if c.isPeer || c.grant == nil {
		c.hold.Add(cost)
		return nil
	}
	if c.hold.TryReserve(cost) {
		return nil
	}
	if !c.method.ClientStreams { // a stream has paid for its window
		buffered := min(length, c.s.cfg.Limits.window()) + 1
		defer c.leave(0, buffered)
		if refused := c.enter(0, buffered); refused != nil {
			return statusOf(refused)
		}
	}
	return c.hold.Reserve(c.Context(), cost)
}

// SendMsg charges a reply to the call until gRPC has written it out.
func (c *call) SendMsg(m any) error {
	if err := c.awaitReader(c.Context(), sendQueue); err != nil {
		return err
	}
	p := &parcel{call: c}
	if err := p.pack(m); err != nil {
		return status.Errorf(codes.Internal, "cannot encode the reply: %v", err)
	}
	err := c.ServerStream.SendMsg(p)
	if c.Context().Err() != nil {
		p.settle() // gRPC may have dropped it unfreed
	}
	return err
}

// awaitReader waits until fewer than this many bytes are queued for the client.
func (c *call) awaitReader(ctx context.Context, queued int64) error {
	for c.unsent.Load() >= queued {
		select {
		case <-c.drained:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// A parcel is an encoded reply. It poses as its buffer's pool, to learn when gRPC is done with it.
type parcel struct {
	call         *call
	buffer       *[]byte
	length, cost int64
	settled      atomic.Bool
}

func (p *parcel) pack(m any) (err error) {
	if fast, ok := m.(encodable); ok {
		p.buffer = p.Get(fast.SizeVT())
		_, err = fast.MarshalToSizedBufferVT(*p.buffer)
	} else {
		p.buffer = p.Get(proto.Size(m.(proto.Message)))
		_, err = proto.MarshalOptions{}.MarshalAppend((*p.buffer)[:0], m.(proto.Message))
	}
	if err == nil {
		p.length, p.cost = int64(len(*p.buffer)), int64(cap(*p.buffer))
		p.call.unsent.Add(max(p.length, minMessage))
		p.call.hold.Owe(1, p.cost)
	}
	return err
}

func (p *parcel) Get(length int) *[]byte {
	b := buffers.Get(max(length, minMessage))
	*b = (*b)[:length]
	return b
}

func (p *parcel) Put(b *[]byte) {
	buffers.Put(b)
	p.settle()
}

func (p *parcel) settle() {
	if p.settled.Swap(true) {
		return
	}
	c := p.call
	c.hold.Owe(-1, -p.cost)
	c.written.Add(p.length)
	c.unsent.Sub(max(p.length, minMessage))
	select {
	case c.drained <- struct{}{}:
	default:
	}
}
