package service

import (
	"context"
	"errors"
	"io"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// pipelineDepth is how many requests of a stream may await their commits.
const pipelineDepth = 16

// A batchStream applies requests as they arrive, while earlier ones commit.
// The handler's goroutine sends, and so can end the stream; another receives.
type batchStream struct {
	*Server
	call    *call
	ctx     context.Context
	target  target
	replies chan unsentReply
	unsent  atomic.Int32
	// accepting is a lock, held from accepting a request until its reply is
	// queued or sent. The sender takes it for good to end the stream.
	accepting chan struct{}
}

// An unsentReply is a reply, and the memory that the call holds for it.
type unsentReply struct {
	reply
	cost int64
}

func (h *handlers) Batch(stream pb.TimerService_BatchServer) error {
	ctx := stream.Context()
	b := &batchStream{
		Server: h.Server, call: callOf(ctx), ctx: ctx, target: h.timersFor(ctx),
		replies: make(chan unsentReply, pipelineDepth), accepting: make(chan struct{}, 1),
	}
	welcome, cancel := b.call.whileWelcome()
	defer cancel()
	received := make(chan error, 1)
	go func(done chan<- error) { done <- b.receive() }(received)

	var end error
	var closing chan<- struct{}
	for draining := welcome.Done(); ; {
		select {
		case r := <-b.replies:
			b.send(r)
		case end = <-received:
			closing, draining = b.accepting, nil
		case <-draining:
			end, closing, draining, received = context.Cause(welcome), b.accepting, nil, nil
		case closing <- struct{}{}:
			for len(b.replies) > 0 {
				b.send(<-b.replies)
			}
			return end
		}
	}
}

func (b *batchStream) receive() error {
	for req := new(request); ; {
		if err := b.receiveOne(req); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (b *batchStream) receiveOne(req *request) error {
	cost, err := b.call.receive(req)
	var r unsentReply
	if err == nil {
		r, err = b.accept(req)
	}
	req.release()
	b.call.hold.Add(r.cost - cost)
	if err != nil {
		return err
	}
	if b.unsent.Inc() == 1 && r.settled() {
		b.send(r) // saves a lone call a change of goroutine
	} else {
		r.commit.Start()
		b.replies <- r
	}
	<-b.accepting
	return nil
}

// accept applies a request. Unless it fails, it returns holding the accepting lock.
func (b *batchStream) accept(req *request) (unsentReply, error) {
	if req.batch == nil {
		return unsentReply{}, statusOf(b.checkSize(req.size)) // too many items even to fail one by one
	}
	if err := context.Cause(b.call.grant.Life()); err != nil {
		return unsentReply{}, statusOf(accessRefusal(err))
	}
	select {
	case b.accepting <- struct{}{}:
	case <-b.ctx.Done():
		return unsentReply{}, b.ctx.Err()
	}
	var r reply
	size := sizeOf(req.batch)
	if err := b.checkSize(size); err != nil {
		r = refuse(req.batch, err)
	} else {
		r = applyPermitted(b.ctx, b.call.grant, b.target, req.batch)
	}
	// Its length stays, for the journal's copy or another node's.
	return unsentReply{r, int64(req.message.Len() + size*answerCost + len(r.Errors)*itemCost)}, nil
}

func (b *batchStream) send(r unsentReply) {
	r.settle(b.ctx)
	b.metrics.CountFailures(r.Errors)
	_ = b.call.SendMsg(r.BatchResponse) // a failure ends the stream, which receive sees
	r.release()
	b.call.hold.Add(-r.cost)
	b.unsent.Dec()
}
