package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// A ConsumeOption configures [Client.Consume].
type ConsumeOption func(*consumer)

// Concurrency is the most handlers that run at once. The default is 16.
func Concurrency(n int) ConsumeOption { return func(c *consumer) { c.concurrency = n } }

// Prefetch holds up to n more firings than there are handlers, so that quick handlers need not
// wait for the network. The default is none, since a held firing is kept from other consumers
// and is too late to stop. For the highest rate use several thousand.
func Prefetch(n int) ConsumeOption { return func(c *consumer) { c.prefetch = n } }

// AckTimeout is how long the server waits on a consumer that has frozen before it counts a failed
// attempt. It does not limit handlers, whose firings are extended. The default is 30 s.
func AckTimeout(d time.Duration) ConsumeOption { return func(c *consumer) { c.ackTimeout = d } }

// DrainTimeout is how long running handlers have, once Consume's context ends,
// before their own context is cancelled. The default is 20 s.
func DrainTimeout(d time.Duration) ConsumeOption { return func(c *consumer) { c.drainTimeout = d } }

// OnlyID consumes one timer's firings, ahead of the queue's other consumers.
func OnlyID(id string) ConsumeOption { return func(c *consumer) { c.id = id } }

// settleTimeout bounds an ack or nack, which must outlive Consume's context.
const settleTimeout = 30 * time.Second

// Consume calls handle for each firing of a queue until ctx ends. Consumers of one queue share
// its firings. It acks in batches, extends firings whose handlers are slow, and reconnects for
// as long as it takes.
//
// When ctx ends, Consume starts no more handlers, waits for those running, sends their acks and
// returns nil. Firings it had not started go to other consumers and lose no attempt.
// It returns an error only for what retrying cannot mend, such as a bad queue name or token.
func (c *Client) Consume(ctx context.Context, queue string, handle Handler, opts ...ConsumeOption) error {
	w := &consumer{
		client: c, queue: queue, handle: handle,
		concurrency: 16, ackTimeout: 30 * time.Second, drainTimeout: 20 * time.Second,
		parcels: make(map[*parcel]struct{}), ackable: make(chan struct{}, 1),
	}
	for _, opt := range opts {
		opt(w)
	}
	if err := w.check(); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return nil
	}
	return w.run(ctx)
}

type consumer struct {
	client                   *Client
	queue, id                string
	handle                   Handler
	concurrency, prefetch    int
	ackTimeout, drainTimeout time.Duration

	running  context.Context // ends when no more handlers may start
	handling context.Context // ends when the running ones are out of time
	workers  sync.WaitGroup
	ackable  chan struct{} // tells sendAcks that there are some

	mu      sync.Mutex
	wake    sync.Cond            // for idle workers
	line    []*parcel            // with deliveries not yet started, oldest first
	started int                  // of line[0]
	parcels map[*parcel]struct{} // with deliveries not yet settled
	acks    []receipt
	hired   int  // workers
	idle    int  // those waiting on wake
	calling bool // a worker has been woken or hired, and has yet to look at the line
}

func (w *consumer) check() error {
	switch {
	case w.handle == nil:
		return invalid("the handler is nil")
	case w.concurrency < 1:
		return invalid("concurrency is %d; it must be at least 1", w.concurrency)
	case w.prefetch < 0:
		return invalid("prefetch is %d; it cannot be negative", w.prefetch)
	case w.prefetch > pb.MaxInFlight-w.concurrency:
		return invalid("concurrency is %d and prefetch %d; together the limit is %d", w.concurrency, w.prefetch, pb.MaxInFlight)
	case w.ackTimeout < time.Millisecond:
		return invalid("the ack timeout is %v; it must be at least 1ms", w.ackTimeout)
	}
	return checkName(w.queue, w.id)
}

func (w *consumer) run(ctx context.Context) error {
	// The stream outlives ctx. Closing it would hand the running firings to other consumers.
	attached, detach := context.WithCancel(context.WithoutCancel(ctx))
	running, stop := context.WithCancel(ctx)
	handling, interrupt := context.WithCancel(attached)
	defer interrupt()
	w.running, w.handling, w.wake.L = running, handling, &w.mu

	var err error
	var background, acker sync.WaitGroup
	background.Go(func() {
		defer stop()
		err = w.client.watch(attached, &pb.WatchRequest{
			Queue: w.queue, Id: w.id, MaxInFlight: uint32(w.concurrency + w.prefetch), AckTimeoutMs: millis(w.ackTimeout),
		}, w.take)
	})
	background.Go(func() { w.extend(attached) })
	acker.Go(func() { w.sendAcks(attached) })

	<-running.Done()
	outOfTime := time.AfterFunc(w.drainTimeout, interrupt)
	defer outOfTime.Stop()
	w.mu.Lock()
	w.wake.Broadcast()
	w.mu.Unlock()
	w.workers.Wait()
	close(w.ackable)
	acker.Wait()
	detach()
	background.Wait()
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (w *consumer) take(p *parcel) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.parcels[p] = struct{}{}
	w.line = append(w.line, p)
	w.maybeCallWorker()
}

// maybeCallWorker sees to it that some worker is on its way to the line. Each calls the next
// before it starts a handler, so slow handlers fan out and quick ones need few wake-ups.
func (w *consumer) maybeCallWorker() {
	switch {
	case w.calling || len(w.line) == 0 || w.running.Err() != nil:
	case w.idle > 0:
		w.calling = true
		w.wake.Signal()
	case w.hired < w.concurrency:
		w.calling = true
		w.hired++
		w.workers.Go(w.work)
	}
}

func (w *consumer) work() {
	var d *delivery
	defer func() {
		if d == nil {
			return
		}
		// The handler panicked or called runtime.Goexit. Another worker takes this one's place.
		verdict := errors.New("the handler ended its goroutine")
		if v := recover(); v != nil {
			verdict = fmt.Errorf("panic: %v", v)
		}
		w.client.log.Error("timerd: handler failed", "queue", w.queue, "id", d.id, "error", verdict, "stack", string(debug.Stack()))
		w.handBack(d, verdict)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.settle(d)
		w.hired--
		w.maybeCallWorker()
	}()

	w.mu.Lock()
	w.calling = false
	for d = w.next(); d != nil; d = w.next() {
		w.mu.Unlock()
		verdict := w.handle(w.handling, d.firing(w.queue))
		if verdict != nil {
			w.handBack(d, verdict)
		}
		w.mu.Lock()
		w.settle(d)
		if verdict == nil {
			w.ack(d)
		}
	}
	w.mu.Unlock()
}

// next waits for a delivery to handle, or returns nil when the consumer is stopping. w.mu is held.
func (w *consumer) next() *delivery {
	for w.running.Err() == nil {
		if len(w.line) == 0 {
			w.idle++
			w.wake.Wait()
			w.idle--
			w.calling = false
			continue
		}
		p := w.line[0]
		d := &p.deliveries[w.started]
		if w.started++; w.started == len(p.deliveries) {
			w.line[0] = nil
			w.line, w.started = w.line[1:], 0
		}
		if p.lost.Load() {
			w.settle(d)
			continue
		}
		w.maybeCallWorker()
		return d
	}
	return nil
}

// settle stops extending d. w.mu is held.
func (w *consumer) settle(d *delivery) {
	d.settled, d.payload = true, nil // one slow handler must not pin its neighbours' payloads
	if d.parcel.unsettled--; d.parcel.unsettled == 0 {
		delete(w.parcels, d.parcel)
	}
}

// ack queues d's receipt. w.mu is held.
func (w *consumer) ack(d *delivery) {
	if w.acks = append(w.acks, d.receipt); len(w.acks) == 1 {
		select {
		case w.ackable <- struct{}{}:
		default:
		}
	}
}

func (w *consumer) handBack(d *delivery, verdict error) {
	if w.handling.Err() != nil && errors.Is(verdict, context.Canceled) {
		return // cut short by the drain, which is no failure of the firing's
	}
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	if err := w.client.handBack(ctx, w.queue, d.receipt, verdict); err != nil {
		w.client.log.Warn("timerd: could not hand a firing back; it will be delivered again", "queue", w.queue, "id", d.id, "error", err)
	}
}

// sendAcks sends whatever has gathered while the last acks were under way.
func (w *consumer) sendAcks(ctx context.Context) {
	var batch []receipt
	for range w.ackable {
		w.mu.Lock()
		batch, w.acks = w.acks, batch[:0]
		w.mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, settleTimeout)
		if err := w.client.sendReceipts(ctx, acks, w.queue, batch); err != nil {
			w.client.log.Warn("timerd: could not ack; firings may be delivered again", "queue", w.queue, "firings", len(batch), "error", err)
		}
		cancel()
	}
}

// extend restarts the ack timeout of everything held, often enough that one round may fail.
func (w *consumer) extend(ctx context.Context) {
	tick := time.NewTicker(w.ackTimeout / 3)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if err := w.client.sendReceipts(ctx, extends, w.queue, w.held()); err != nil && ctx.Err() == nil {
			w.client.log.Warn("timerd: could not extend; firings may be delivered again", "queue", w.queue, "error", err)
		}
	}
}

func (w *consumer) held() []receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	var receipts []receipt
	for p := range w.parcels {
		for i := range p.deliveries {
			if d := &p.deliveries[i]; !d.settled && !p.lost.Load() {
				receipts = append(receipts, d.receipt)
			}
		}
	}
	return receipts
}
