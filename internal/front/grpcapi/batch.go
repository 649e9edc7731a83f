package grpcapi

import (
	"context"
	"errors"
	"io"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/internal/wire"
)

const (
	// pipelineDepth is how many requests of a stream may await their commits.
	pipelineDepth = 16
	// smallRequest is the most bytes for which a change of goroutine costs more than overlapping with the next request gains.
	smallRequest = 4 << 10
)

// A batchStream applies requests as they arrive, while earlier ones commit.
// The handler's goroutine sends, and so can end the stream; another receives.
type batchStream struct {
	*stream
	ctx     context.Context
	metrics *telemetry.Metrics

	replies     chan unsentReply
	unsent      atomic.Int32
	readsAtSend atomic.Uint64 // the connection's Reads, just before the last reply was sent
	// accepting is a lock, held from accepting a request until its reply is
	// queued or sent. The sender takes it for good to end the stream.
	accepting chan struct{}
}

// An unsentReply is a reply, and the memory that the call holds for it.
type unsentReply struct {
	route.Reply
	memory admission.Reservation
}

func (t timerService) Batch(base pb.TimerService_BatchServer) error {
	b := &batchStream{
		stream: streamOf(base.Context()), ctx: base.Context(), metrics: t.metrics,
		replies: make(chan unsentReply, pipelineDepth), accepting: make(chan struct{}, 1),
	}
	allowed, cancel := b.call.UntilDrainOrRevoke(b.ctx)
	defer cancel(nil)
	received := make(chan error, 1)
	go func(done chan<- error) { done <- b.receive() }(received)

	var end error
	var closing chan<- struct{}
	for draining := allowed.Done(); ; {
		select {
		case r := <-b.replies:
			b.sendQueued(r)
		case end = <-received:
			closing, draining = b.accepting, nil
		case <-draining:
			end, closing, draining, received = context.Cause(allowed), b.accepting, nil, nil
		case closing <- struct{}{}:
			for len(b.replies) > 0 {
				b.sendQueued(<-b.replies)
			}
			return end
		}
	}
}

func (b *batchStream) receive() error {
	for {
		if err := b.receiveOne(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (b *batchStream) receiveOne() error {
	var r unsentReply
	message, memory, err := b.read()
	if r.memory = memory; err != nil {
		r.memory.Release()
		return err
	}
	// A request that arrived after the last reply left is probably from a client that waits for each reply.
	// One that was here already is from a client that sends ahead, and the next must not wait for its commit.
	lone := message.Len() <= smallRequest && b.conn.Reads() != b.readsAtSend.Load()
	if err := b.accept(request{message: message}, &r); err != nil {
		r.memory.Release()
		return err
	}
	if b.unsent.Inc() == 1 && (lone || r.Done()) { // this goroutine then reads, applies, commits and answers
		r.Sync(b.ctx)
		b.send(r)
	} else {
		r.Start()
		b.replies <- r
	}
	<-b.accepting
	return nil
}

// accept applies a request and releases it. Unless it fails, it returns holding the accepting lock.
func (b *batchStream) accept(req request, r *unsentReply) error {
	defer req.release()
	if err := req.decode(); err != nil {
		return notProtobuf(err)
	}
	if req.batch == nil {
		return b.call.CheckSize(req.size) // too many items even to fail one by one
	}
	if refused := b.call.Revoked(); refused != nil {
		return refused
	}
	select {
	case b.accepting <- struct{}{}:
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
	r.Reply = b.call.Apply(b.ctx, req.batch, req.message.Len(), &r.memory)
	return nil
}

func (b *batchStream) sendQueued(r unsentReply) {
	r.Wait(b.ctx)
	b.send(r)
}

func (b *batchStream) send(r unsentReply) {
	for _, e := range r.Errors {
		e.Code = int32(wire.Code(e.Reason))
	}
	b.metrics.CountFailures(r.Errors)
	b.readsAtSend.Store(b.conn.Reads())
	_ = b.SendMsg(r.BatchResponse) // a failure ends the stream, which receive sees
	r.Release()
	r.memory.Release()
	b.unsent.Dec()
}
