package client

import (
	"context"
	"crypto/rand"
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

// DrainTimeout is how long Consume has, once its context ends, to let running handlers finish
// and to send their answers. Then their own context is cancelled. The default is 20 s.
func DrainTimeout(d time.Duration) ConsumeOption { return func(c *consumer) { c.drainTimeout = d } }

// OnlyID consumes one timer's firings, ahead of the queue's other consumers.
func OnlyID(id string) ConsumeOption { return func(c *consumer) { c.id = id } }

// MaxFirings makes Consume return once n firings are handled and the server has their answers.
// It fetches no more than that, so the rest can still be stopped in time. Zero means no limit.
func MaxFirings(n uint32) ConsumeOption { return func(c *consumer) { c.maxFirings = n } }

// Consume calls handle for each firing of a queue until ctx ends. Consumers of one queue share
// its firings. It acks in batches, extends firings whose handlers are slow, and reconnects for
// as long as it takes. It never runs one generation of a timer twice at once.
//
// When ctx ends, Consume hands back the firings that it has not started, which lose no attempt.
// It waits for the running handlers, sends their answers and returns nil.
// It returns an error only for what retrying cannot mend, such as a bad queue name or token.
func (c *Client) Consume(ctx context.Context, queue string, handle Handler, opts ...ConsumeOption) error {
	return c.newConsumer(queue, handle, opts...).run(ctx)
}

// A consumer is one call of Consume. A firing passes through it in this order:
// watch.go receives it, workers.go runs its handler, and answers.go tells the server the result.
// Meanwhile extend.go keeps it from timing out.
type consumer struct {
	client                   *Client
	queue, id                string
	name                     string // tells the server that a new stream is the same consumer's
	handle                   Handler
	concurrency, prefetch    int
	ackTimeout, drainTimeout time.Duration
	maxFirings               uint32

	// The stages of stopping, in the order that they end.
	accepting context.Context // handlers may start
	wanted    context.Context // the caller's context is live, and nothing has failed for good
	inTime    context.Context // the drain timeout has not passed
	connected context.Context // the server may still be told something

	stopAccepting, startDrain context.CancelFunc
	workers                   sync.WaitGroup
	answerNow, extendNow      signal

	mu      sync.Mutex
	held    heldSet     // from arrival until it is handed back, or its ack is confirmed
	line    []*delivery // those not yet started, oldest first
	outbox  outbox
	running int    // handlers
	started uint64 // handlers, ever

	wake          sync.Cond // for idle workers
	workerCount   int
	idleWorkers   int
	workerComing  bool // one has been woken or started, and has yet to look at the line
	surplusNoted  bool // a timer will release the surplus
	streamQuota   int  // with maxFirings: how many more the stream will send
	replaceStream context.CancelFunc

	failure    error // what retrying cannot mend
	watchErr   error // why there is no stream at present
	lostAnswer error // why an answer was given up; written by keepAnswering alone
}

// A signal wakes one goroutine. Signals that it has not yet seen count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (c *Client) newConsumer(queue string, handle Handler, opts ...ConsumeOption) *consumer {
	w := &consumer{
		client: c, queue: queue, name: rand.Text(), handle: c.propagator.wrap(handle),
		concurrency: 16, ackTimeout: 30 * time.Second, drainTimeout: 20 * time.Second,
		answerNow: make(signal, 1), extendNow: make(signal, 1),
	}
	w.wake.L = &w.mu
	for _, opt := range opts {
		opt(w)
	}
	return w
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

// lastAnswerTimeout is how long a silent server is waited for once the drain timeout has passed.
// Without it, the answer of a handler that the timeout has just cancelled would never be sent.
const lastAnswerTimeout = 250 * time.Millisecond

func (w *consumer) run(ctx context.Context) error {
	if err := w.check(); err != nil || ctx.Err() != nil {
		return err
	}
	// The stream outlives ctx. Closing it would hand the running firings to other consumers.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	inTime, timeOut := context.WithCancel(connected)
	w.connected, w.inTime = connected, inTime
	w.wanted, w.startDrain = context.WithCancel(ctx)
	w.accepting, w.stopAccepting = context.WithCancel(w.wanted)
	defer w.startDrain()

	handlersDone := make(chan struct{})
	answering, answersDone := context.WithCancel(connected)
	var background sync.WaitGroup
	background.Go(w.watch)
	background.Go(w.keepExtending)
	background.Go(func() { defer answersDone(); w.keepAnswering(handlersDone) })

	<-w.accepting.Done()
	background.Go(func() { defer timeOut(); waitAfter(connected, w.wanted.Done(), w.drainTimeout) })
	w.extendNow.send() // which tells the server to send no more
	w.mu.Lock()
	w.releaseLast(len(w.line))
	w.wake.Broadcast()
	w.mu.Unlock()

	w.workers.Wait()
	close(handlersDone)
	waitAfter(answering, inTime.Done(), lastAnswerTimeout)
	disconnect()
	background.Wait()
	return w.failure
}

// waitAfter returns d after start is closed, or as soon as ctx ends.
func waitAfter(ctx context.Context, start <-chan struct{}, d time.Duration) {
	select {
	case <-start:
	case <-ctx.Done():
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// fail makes Consume drain and return err, unless it has failed already.
func (w *consumer) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = err
	}
	w.startDrain()
}
