package service

import (
	"context"
	"errors"
	"io"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/queue"
)

// pipelineDepth is how many requests of a stream may await their commits.
const pipelineDepth = 16

// A batchStream applies requests as they arrive, while earlier ones commit.
// The handler's goroutine sends, and so can end the stream; another receives.
type batchStream struct {
	*Server
	stream  pb.TimerService_BatchServer
	ctx     context.Context
	target  target
	replies chan reply
	unsent  atomic.Int32
	// accepting is a lock, held from accepting a request until its reply is
	// queued or sent. The sender takes it for good to end the stream.
	accepting chan struct{}
}

func (h *handlers) Batch(stream pb.TimerService_BatchServer) error {
	ctx := stream.Context()
	b := &batchStream{
		Server: h.Server, stream: stream, ctx: ctx, target: h.timersFor(ctx),
		replies: make(chan reply, pipelineDepth), accepting: make(chan struct{}, 1),
	}
	received := make(chan error, 1)
	go func(done chan<- error) { done <- b.receive() }(received)

	var end error
	var closing chan<- struct{}
	for draining := h.drain.Done(); ; {
		select {
		case r := <-b.replies:
			b.send(r)
		case end = <-received:
			closing, draining = b.accepting, nil
		case <-draining:
			end, closing, draining, received = statusOf(queue.ErrNotServing), b.accepting, nil, nil
		case closing <- struct{}{}:
			for len(b.replies) > 0 {
				b.send(<-b.replies)
			}
			return end
		}
	}
}

func (b *batchStream) receive() error {
	var req request
	defer req.release()
	for {
		if err := b.stream.RecvMsg(&req); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if req.batch == nil {
			return statusOf(b.checkSize(req.size)) // too many items even to fail one by one
		}
		select {
		case b.accepting <- struct{}{}:
		case <-b.ctx.Done():
			return b.ctx.Err()
		}
		r := b.apply(req.batch)
		req.release()
		if b.unsent.Inc() == 1 && r.settled() {
			b.send(r) // saves a lone call a change of goroutine
		} else {
			r.commit.Start()
			b.replies <- r
		}
		<-b.accepting
	}
}

func (b *batchStream) apply(req *pb.BatchRequest) reply {
	if err := b.checkSize(sizeOf(req)); err != nil {
		return refuse(req, err)
	}
	return b.target.apply(b.ctx, req)
}

func (b *batchStream) send(r reply) {
	r.settle(b.ctx)
	b.metrics.CountFailures(r.Errors)
	_ = b.stream.Send(r.BatchResponse) // a failure ends the stream, which receive sees
	r.release()
	b.unsent.Dec()
}
