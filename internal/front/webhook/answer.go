package webhook

import (
	"context"
	"runtime"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/gateway"
)

// ackInBatches acks together whatever has been delivered by now. It does not wait for
// a commit, as the next firings can go as soon as an ack is applied.
func (c *consumer) ackInBatches() {
	for first := range c.acks {
		runtime.Gosched() // replies that have arrived may join it
		req := &pb.AckRequest{Queue: c.queue, Receipts: []*pb.Receipt{first}}
		for len(c.acks) > 0 && c.call.CheckSize(len(req.Receipts)+1) == nil {
			req.Receipts = append(req.Receipts, <-c.acks)
		}
		c.running.Go(func() { answer(c, batch.Acks, req) })
	}
}

// keepExtending keeps a delivery ours until stop is called. It starts no goroutine for one that is quick.
func (c *consumer) keepExtending(receipts []*pb.Receipt) (stop func()) {
	stopped := make(chan struct{})
	first := time.AfterFunc(extendEvery, func() {
		for {
			answer(c, batch.Extends, &pb.ExtendRequest{Queue: c.queue, Receipts: receipts})
			select {
			case <-time.After(extendEvery):
			case <-stopped:
				return
			}
		}
	})
	return func() {
		first.Stop()
		close(stopped)
	}
}

// answer tries for a while. If it gives up, the firing is sent again, as any consumer's would be.
func answer[Item, Answer any](c *consumer, op *batch.Op[Item, Answer], item *Item) {
	ctx, cancel := context.WithTimeout(context.Background(), ackTimeout)
	defer cancel()
	for {
		_, refused := gateway.Do(ctx, c.call, op, item)
		if refused == nil {
			return
		}
		passing := refused.Reason == pb.ReasonNotServing || refused.Reason == pb.ReasonOutcomeUnknown
		if sleep(ctx, rewatchPause); !passing || ctx.Err() != nil || c.sending.Err() != nil {
			c.cfg.Gateway.Admission().Warn("a webhook could not answer a firing, which may be sent again", "queue", c.queue, "error", refused)
			return
		}
	}
}
