package gateway

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/cluster/route"
)

const (
	firingOverhead = 48        // of a firing or one of its headers, besides their text
	fullResponse   = 128 << 10 // a response is about this large at most, and one firing more
	largeFiring    = 8 << 10
	clientBuffers  = 2 << 20 // a client can take in this much without reading any of it
)

// Pump implements route.Consumer. It takes no firing that it cannot send at once,
// so a client that stops reading keeps none from other watchers.
func (w *watch) Pump(ctx context.Context, feed route.Feed) error {
	for w.awaitReader(ctx) == nil && feed.Wait(ctx) {
		if w.firingSize.Load() == 0 {
			w.firingSize.Store(feed.MeanSize())
		}
		limit, cost := w.nextResponse()
		memory, ok := w.tryRoom(cost)
		if !ok {
			feed.Pass()
			var err error
			if memory, err = w.awaitRoom(ctx, cost); err != nil {
				break
			}
		}
		if w.unproven() { // from now, or a crowd would get past while Take waits for the journal
			memory.CountUnread()
		}
		more, err := w.take(ctx, feed, limit)
		if memory.Release(); err != nil {
			return err
		}
		if !more { // the stream stays open, so that its firings stay held
			feed.Pass()
			<-ctx.Done()
		}
	}
	return nil
}

// take sends up to limit firings. It takes none, and returns false, once max_firings have been sent.
func (w *watch) take(ctx context.Context, feed route.Feed, limit int) (more bool, err error) {
	w.taking.RLock()
	defer w.taking.RUnlock()
	if w.limited {
		w.leftMu.Lock()
		defer w.leftMu.Unlock()
		if limit = min(limit, w.left); limit == 0 {
			return false, nil
		}
	}
	return true, feed.Take(ctx, limit, func(firings []*pb.Firing) error {
		size := 0
		for _, f := range firings {
			size += len(f.Id) + len(f.Payload) + firingOverhead
			for key, value := range f.Headers {
				size += len(key) + len(value) + firingOverhead
			}
		}
		if w.firingSize.Store(int64(size / len(firings))); w.limited {
			w.left -= len(firings)
		}
		return w.write(firings)
	})
}

// allowance is how many bytes to have queued for the client. When memory is
// tight it is earned by reading, so that thousands who never do cost little.
func (w *watch) allowance() int64 {
	if !w.ticket.Tight() {
		return fullResponse
	}
	return min(max(w.ticket.Written()/32, admission.MinReply), fullResponse)
}

// nextResponse is how many firings to ask for, and the memory that they are likely to take.
func (w *watch) nextResponse() (firings int, cost int64) {
	switch size, allowance := w.firingSize.Load(), w.allowance(); {
	case size > 0:
		return int(max(allowance/size, 1)), 2 * max(allowance, size)
	case allowance == fullResponse:
		return pb.MaxInFlight, 2 * (fullResponse + pb.DefaultMaxPayload)
	default:
		return 1, 2 * pb.DefaultMaxPayload
	}
}

// unproven reports whether the firings are large, and the client's own buffers could be hiding that it does not read.
func (w *watch) unproven() bool {
	return w.firingSize.Load() > largeFiring && w.ticket.Written() < clientBuffers
}

func (w *watch) maxUnsent() int64 { return min(w.allowance(), admission.MaxUnsent) }

func (w *watch) awaitReader(ctx context.Context) error {
	if w.ticket.Unsent() < w.maxUnsent() {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ticket.AwaitReader(ctx, w.maxUnsent())
}

// tryRoom reserves memory for a response if the client is keeping up and that needs no waiting.
func (w *watch) tryRoom(cost int64) (admission.Reservation, bool) {
	if w.ticket.Unsent() >= w.maxUnsent() || w.unproven() && !w.ticket.ReadersKeepUp() {
		return admission.Reservation{}, false
	}
	return w.ticket.TryReserve(cost)
}

func (w *watch) awaitRoom(ctx context.Context, cost int64) (admission.Reservation, error) {
	if err := w.awaitReader(ctx); err != nil {
		return admission.Reservation{}, err
	}
	if w.unproven() {
		return w.ticket.ReserveUnproven(ctx, cost)
	}
	return w.ticket.Reserve(ctx, cost)
}
