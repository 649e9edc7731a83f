package webhook

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/telemetry"
)

const (
	// ackTimeout is extended while a request lasts. It is short, as it is how long
	// the firings of a node that died can wait, if they were moving between owners.
	ackTimeout  = 10 * time.Second
	extendEvery = ackTimeout / 4
	// rewatchPause follows a watch that was refused or broken.
	rewatchPause = 100 * time.Millisecond
)

// A consumer passes one queue's firings to its endpoint.
type consumer struct {
	*Sender
	queue    string
	endpoint *endpoint
	health   health
	meter    *telemetry.Webhook
	call     *gateway.Call // for answers, which the watch has been admitted with room for

	retire     context.CancelCauseFunc
	slots      chan struct{} // holds a token for each request under way
	own        chan struct{} // holds one while a request is under way that is not one of Sender.shared
	acks       chan *pb.Receipt
	deliveries sync.WaitGroup
}

func (s *Sender) startConsumer(queue string, e *endpoint) *consumer {
	ctx, retire := context.WithCancelCause(s.taking)
	c := &consumer{
		Sender: s, queue: queue, endpoint: e, meter: s.cfg.Metrics.Open(queue), call: s.cfg.Gateway.Internal(),
		retire: retire, slots: make(chan struct{}, e.concurrency), own: make(chan struct{}, 1), acks: make(chan *pb.Receipt, e.concurrency),
	}
	s.running.Go(c.ackInBatches)
	s.running.Go(func() {
		c.run(ctx)
		c.deliveries.Wait()
		close(c.acks)
		c.meter.Close()
		e.transport.CloseIdleConnections()
	})
	return c
}

func (c *consumer) run(ctx context.Context) {
	for ctx.Err() == nil {
		if rest := c.health.rest(time.Now()); rest > 0 {
			sleep(ctx, rest)
			continue // a late reply may have lengthened it
		}
		if refused, ok := errors.AsType[*refusal.Error](c.watch(ctx)); ok {
			if refused.Reason != pb.ReasonNotServing {
				c.cfg.Gateway.Admission().Warn("a webhook cannot watch its queue", "queue", c.queue, "error", refused)
			}
			sleep(ctx, rewatchPause)
		}
	}
}

// watch delivers firings until the endpoint fails or, if it is failing already, delivers one.
func (c *consumer) watch(ctx context.Context) error {
	call := c.cfg.Gateway.Internal()
	if refused := call.Open(gateway.Watch); refused != nil {
		return refused
	}
	defer call.Close()
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(errInterrupted)
	// No more are taken than can be sent at once, so a Stop is in time until the request leaves.
	req := &pb.WatchRequest{Queue: c.queue, MaxInFlight: uint32(c.endpoint.concurrency), AckTimeoutMs: ackTimeout.Milliseconds()}
	if !c.health.beginWatch(interrupt, time.Now()) {
		req.MaxInFlight = 1
		var probe *pb.Firing
		err := call.Receive(ctx, req, time.Hour, func(firings []*pb.Firing) error {
			probe = copyOf(firings[0])
			return nil
		})
		if probe != nil {
			c.deliver(context.WithoutCancel(ctx), probe)
		}
		return err
	}
	return call.Watch(ctx, req, func(firings []*pb.Firing) error {
		for _, f := range firings {
			f = copyOf(f)
			c.deliveries.Go(func() { c.deliver(ctx, f) })
		}
		return nil
	})
}

// copyOf is needed as a watch's firings lie in memory that it uses again.
func copyOf(f *pb.Firing) *pb.Firing {
	encoded, _ := f.MarshalVT()
	kept := new(pb.Firing)
	_ = kept.UnmarshalVTUnsafe(encoded) // neither fails on a message that is in memory
	return kept
}

// deliver sends f and answers it. If watching ends before it can be sent, it is handed back.
func (c *consumer) deliver(watching context.Context, f *pb.Firing) {
	receipt := &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery}
	release := &pb.ReleaseRequest{Queue: c.queue, Receipts: []*pb.Receipt{receipt}}
	defer c.keepExtending(release.Receipts)()
	pool := c.awaitSlot(watching)
	if pool == nil {
		answer(c, batch.Releases, release)
		return
	}
	began := time.Now()
	failed := c.endpoint.post(c.sending, c.queue, f)
	cutOff := failed != nil && c.sending.Err() != nil
	if !cutOff {
		c.record(f, failed, time.Since(began)) // before the slot is free, so that a failure holds back the next request
	}
	<-pool
	<-c.slots
	switch {
	case cutOff:
		answer(c, batch.Releases, release)
	case failed == nil:
		c.acks <- receipt
	default:
		answer(c, batch.Nacks, &pb.NackRequest{
			Queue: c.queue, Receipt: receipt, Reason: failed.reason, RetryAfterMs: failed.retryAfter.Milliseconds(), GiveUp: failed.isFinal(),
		})
	}
}

// awaitSlot takes a token of c.slots, and one of the pool that it returns, unless that is nil. It seldom waits:
// only for requests that outlast their watch or their timer, or while all of the node's webhooks are busy.
func (c *consumer) awaitSlot(watching context.Context) (pool chan struct{}) {
	if watching.Err() != nil {
		return nil
	}
	select {
	case c.slots <- struct{}{}:
	case <-watching.Done():
		return nil
	}
	select {
	case c.own <- struct{}{}:
		return c.own
	case c.shared <- struct{}{}:
		return c.shared
	case <-watching.Done():
	}
	<-c.slots
	return nil
}

func (c *consumer) record(f *pb.Firing, failed *failure, took time.Duration) {
	failing, changed := c.health.record(failed, f.Attempt, time.Now())
	c.meter.Count(failed.result(), took, failing)
	if changed && failing {
		c.cfg.Logger.Warn("a webhook is failing, and is sent one firing at a time until it succeeds", "queue", c.queue, "error", failed.reason)
	} else if changed {
		c.cfg.Logger.Info("a webhook works again", "queue", c.queue)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
