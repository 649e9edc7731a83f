package service

import (
	"context"
	"sync"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/shard"
)

const (
	// heartbeat is the longest that a Watch stream is silent, so that proxies keep it open.
	heartbeat = 15 * time.Second

	firingOverhead = 48 // encoded, besides its id and payload
	// A response is about this large at most, and one firing more.
	fullPortion   = 128 << 10
	largeFiring   = 8 << 10
	clientBuffers = 2 << 20
)

func (h *handlers) Watch(req *pb.WatchRequest, stream pb.TimerService_WatchServer) error {
	c := callOf(stream.Context())
	if denied := permit(c.grant, access.Consume, req.Queue); denied != nil {
		return statusOf(denied)
	}
	w, refused := h.node.Watch(req)
	if refused != nil {
		return statusOf(refused)
	}
	defer w.Close()
	ctx, cancel := c.whileWelcome()
	defer cancel()

	out := &watchStream{call: c, ctx: ctx}
	out.mu.Lock()
	out.silence = h.set.AfterFunc(heartbeat, out.beat)
	out.mu.Unlock()
	defer out.close()
	if err := h.timers.watch(ctx, req, w, out); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// A watchStream lets several goroutines send, and says how much to send.
type watchStream struct {
	call       *call
	ctx        context.Context
	firingSize atomic.Int64 // the mean of the last response; zero before the first

	mu      sync.Mutex
	closed  bool
	silence *shard.Timer
	resp    pb.WatchResponse
}

// allowance is how many bytes to have queued for the client. When memory is
// tight it is earned by reading, so that thousands who never do cost little.
func (w *watchStream) allowance() int64 {
	if !w.call.s.budget.Tight() {
		return fullPortion
	}
	return min(max(w.call.written.Load()/32, minMessage), fullPortion)
}

// portion is how many firings to ask for, and the memory that they are likely to take.
func (w *watchStream) portion() (firings int, cost int64) {
	size, allowance := w.firingSize.Load(), w.allowance()
	if size == 0 {
		if allowance == fullPortion {
			return pb.MaxInFlight, 2 * (fullPortion + pb.DefaultMaxPayload)
		}
		return 1, 2 * pb.DefaultMaxPayload
	}
	return int(max(allowance/size, 1)), 2 * max(allowance, size)
}

// onProbation reports whether the firings are large, and the client's own buffers could be hiding that it does not read.
func (w *watchStream) onProbation() bool {
	return w.firingSize.Load() > largeFiring && w.call.written.Load() < clientBuffers
}

func (w *watchStream) reserve(cost int64) error {
	if w.onProbation() {
		return w.call.hold.ReserveOnProbation(w.ctx, cost)
	}
	return w.call.hold.Reserve(w.ctx, cost)
}

// awaitReader waits for the client to catch up.
func (w *watchStream) awaitReader() error {
	return w.call.awaitReader(w.ctx, min(w.allowance(), sendQueue))
}

// awaitRoom waits for the client to catch up, and for the server to have memory for a portion.
func (w *watchStream) awaitRoom() error {
	w.mu.Lock()
	err := w.awaitReader()
	w.mu.Unlock() // another feed may hold the very memory that this one needs, until it has sent
	if err != nil {
		return err
	}
	_, cost := w.portion()
	if err = w.reserve(cost); err == nil {
		w.call.hold.Add(-cost)
	}
	return err
}

// relay sends a watcher's firings until the stream ends. It takes none that it cannot send at once.
func (w *watchStream) relay(watcher *queue.Watcher) error {
	for hold := &w.call.hold; ; {
		if err := w.awaitReader(); err != nil {
			return err
		}
		select {
		case <-watcher.Turn():
		case <-w.ctx.Done():
			return nil
		}
		if w.firingSize.Load() == 0 {
			w.firingSize.Store(watcher.MeanSize())
		}
		firings, cost := w.portion()
		if w.onProbation() && !w.call.s.budget.ReadersKeepUp() || !hold.TryReserve(cost) {
			watcher.Pass() // others may have them meanwhile
			if err := w.reserve(cost); err != nil {
				return err
			}
		}
		var expected int64
		if w.onProbation() { // unread from now, or a crowd would pass while Take waits for the journal
			expected = cost
			hold.Expect(expected)
		}
		d := watcher.Take(w.ctx, firings)
		var err error
		if len(d.Firings) > 0 {
			err = w.send(d.Firings)
		}
		d.Release()
		if expected > 0 {
			hold.Expect(-expected)
		}
		if hold.Add(-cost); err != nil {
			return err
		}
	}
}

func (w *watchStream) send(firings []*pb.Firing) error {
	size := int64(len(firings) * firingOverhead)
	for _, f := range firings {
		size += int64(len(f.Id) + len(f.Payload))
	}
	if size > 0 {
		w.firingSize.Store(size / int64(len(firings)))
	}
	w.call.hold.Add(2 * size) // another feed's response may be ahead of it
	defer w.call.hold.Add(-2 * size)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.call.awaitReader(w.ctx, sendQueue); err != nil {
		return err
	}
	return w.write(firings)
}

func (w *watchStream) write(firings []*pb.Firing) error {
	if w.closed {
		return context.Canceled
	}
	w.resp.Firings = firings
	err := w.call.SendMsg(&w.resp)
	w.resp.Firings = nil
	w.silence.Reset(heartbeat)
	return err
}

// beat leaves the engine's worker, as the lock can be held for long. A failure ends the stream by itself.
func (w *watchStream) beat() {
	go func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.call.unsent.Load() == 0 {
			_ = w.write(nil)
		} else if !w.closed {
			w.silence.Reset(heartbeat)
		}
	}()
}

func (w *watchStream) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.silence.Stop()
}
