package gateway

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/shard"
)

// defaultHeartbeat is short enough for proxies to keep a silent stream open.
const defaultHeartbeat = 15 * time.Second

// minReceiveWait lets firings that are ready arrive from other nodes, and a limited queue borrow its permits.
const minReceiveWait = 25 * time.Millisecond

// errReceived ends the watch of a Receive.
var errReceived = errors.New("the wait for firings is over")

// Watch sends a queue's firings until ctx ends, the server drains, the token is withdrawn or send fails, and returns which.
// It calls send with no firings on attaching, and after each silence. Calls never overlap, and firings are good until
// send returns. Those that it fails to send go to other watchers; queue.Parting says what becomes of the rest.
func (c *Call) Watch(ctx context.Context, req *pb.WatchRequest, send func([]*pb.Firing) error) error {
	w := &watch{send: send}
	return w.run(ctx, c, req)
}

// Receive waits for up to req.MaxInFlight firings, and calls deliver at most once. Unless that fails, they
// stay the caller's for an ack timeout, as if its watch were still open. Finding none in time is no error.
func (c *Call) Receive(ctx context.Context, req *pb.WatchRequest, wait time.Duration, deliver func([]*pb.Firing) error) error {
	w := &watch{polls: true}
	giveUp := time.AfterFunc(math.MaxInt64, func() {
		w.taking.Lock() // firings that are on their way were in time
		defer w.taking.Unlock()
		w.end(errReceived)
	})
	defer giveUp.Stop()
	attached := sync.OnceFunc(func() { giveUp.Reset(max(wait, minReceiveWait)) })
	w.send = func(firings []*pb.Firing) error {
		if len(firings) == 0 {
			attached()
			return nil
		}
		err := deliver(firings)
		w.end(cmp.Or(err, errReceived))
		return err
	}
	if err := w.run(ctx, c, req); !errors.Is(err, errReceived) {
		return err
	}
	return nil
}

// A watch is the route.Consumer of one client's stream. Each node's feed has a goroutine that pumps it.
type watch struct {
	ctx    context.Context
	end    context.CancelCauseFunc
	ticket *admission.Ticket
	polls  bool         // it is a Receive
	taking sync.RWMutex // each take holds it for reading

	firingSize atomic.Int64 // the mean of the last response; zero before the first

	limited bool       // by max_firings
	leftMu  sync.Mutex // held across each take, if so
	left    int

	mu        sync.Mutex // guards these, and waiting for the reader
	send      func([]*pb.Firing) error
	heartbeat time.Duration
	silence   *shard.Timer
}

func (w *watch) run(ctx context.Context, c *Call, req *pb.WatchRequest) error {
	if denied := c.permit(access.Consume, req.Queue); denied != nil {
		return denied
	}
	w.ctx, w.end = c.UntilDrainOrRevoke(ctx)
	w.ticket, w.limited, w.left = &c.ticket, req.MaxFirings > 0, int(req.MaxFirings)
	c.ticket.OnDisconnect(w.end)
	w.mu.Lock()
	w.heartbeat = cmp.Or(c.g.cfg.Heartbeat, defaultHeartbeat)
	w.silence = c.g.cfg.Local.Set.AfterFunc(w.heartbeat, func() { go w.beat() }) // off the engine's worker, as the lock can be held for long
	w.mu.Unlock()

	w.end(c.timers.Watch(w.ctx, req, w))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silence.Stop()
	return context.Cause(w.ctx)
}

// Attached implements route.Consumer.
func (w *watch) Attached() error { return w.write(nil) }

// Parting implements route.Consumer.
func (w *watch) Parting() queue.Parting {
	switch cause := context.Cause(w.ctx); {
	case w.polls:
		return queue.Polled
	case errors.Is(cause, admission.ErrBroken):
		return queue.Broken
	case errors.Is(cause, context.Canceled), errors.Is(cause, context.DeadlineExceeded):
		return queue.Cancelled
	}
	return queue.Interrupted
}

// write sends one response, once the client has room for it.
func (w *watch) write(firings []*pb.Firing) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := cmp.Or(context.Cause(w.ctx), w.ticket.AwaitReader(w.ctx, admission.MaxUnsent)); err != nil {
		return err
	}
	w.silence.Reset(w.heartbeat)
	return w.send(firings)
}

func (w *watch) beat() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return
	}
	w.silence.Reset(w.heartbeat)
	if w.ticket.Unsent() == 0 {
		if err := w.send(nil); err != nil {
			w.end(err)
		}
	}
}
