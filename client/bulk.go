package client

import (
	"context"

	"github.com/timerd/timerd/internal/batch"
)

// ScheduleMany is Schedule for any number of timers, at many times the speed.
//
// The results match the items one for one. Each item succeeds or fails alone, and if any
// failed, the error is a [BulkError]. Items that name the same timer may be applied in any order.
func (c *Client) ScheduleMany(ctx context.Context, items []Schedule) ([]Result, error) {
	injected := c.propagator.headersFor(ctx)
	return c.bulk(ctx, batch.Schedules, len(items), func(i int, k *call) error { return items[i].encode(k, injected) })
}

// RescheduleMany is Reschedule for any number of timers, in the manner of [Client.ScheduleMany].
func (c *Client) RescheduleMany(ctx context.Context, items []Reschedule) ([]Result, error) {
	return c.bulk(ctx, batch.Reschedules, len(items), func(i int, k *call) error { return items[i].encode(k) })
}

// StopMany is Stop for any number of timers, in the manner of [Client.ScheduleMany].
// Its results hold only the outcome.
func (c *Client) StopMany(ctx context.Context, items []Stop) ([]Result, error) {
	return c.bulk(ctx, batch.Stops, len(items), func(i int, k *call) error { return items[i].encode(k) })
}

// Restore re-creates listed timers with their state, in the manner of [Client.ScheduleMany].
// Each gets a new generation, and one that was in flight becomes ready.
// A timer that already exists is kept, and its outcome is other than NotFound.
func (c *Client) Restore(ctx context.Context, timers []Timer) ([]Result, error) {
	return c.bulk(ctx, batch.Restores, len(timers), func(i int, k *call) error { return k.addRestore(timers[i].proto()) })
}

// bulkWindow is how many chunks one bulk call keeps under way. It leaves room for other callers.
const bulkWindow = maxUnanswered / 2

// A bulk is one call on many items, sent in chunks. Items go by their index.
type bulk struct {
	pipe    *pipe
	list    batch.List
	encode  func(item int, k *call) error
	results []Result
	errs    BulkError // nil until something fails

	resend   []int // not applied in this round, and worth another
	refusal  error // why
	progress bool  // this round settled something
}

type chunk struct {
	call  *call
	items []int
}

func (c *Client) bulk(ctx context.Context, list batch.List, n int, encode func(int, *call) error) ([]Result, error) {
	b := bulk{pipe: c.pipe, list: list, encode: encode, results: make([]Result, n)}
	todo := make([]int, n)
	for i := range todo {
		todo[i] = i
	}
	var r retry
	for b.round(ctx, todo); len(b.resend) > 0; b.round(ctx, todo) {
		if b.progress {
			r = retry{}
		}
		if err := c.again(ctx, &r, b.refusal); err != nil {
			b.fail(err, b.resend...)
			break
		}
		todo, b.resend, b.progress = b.resend, nil, false
	}
	if b.errs != nil {
		return b.results, b.errs
	}
	return b.results, nil
}

// round sends each of todo at most once.
func (b *bulk) round(ctx context.Context, todo []int) {
	window := make([]chunk, 0, bulkWindow)
	// While nothing but refusals comes back, the rest can wait for the next round.
	for len(todo) > 0 && ctx.Err() == nil && (b.progress || len(b.resend) == 0) {
		var next chunk
		if next, todo = b.cut(todo); len(next.items) > 0 {
			b.pipe.submit(next.call)
			window = append(window, next)
		}
		if len(window) == bulkWindow {
			b.settle(ctx, window[0])
			window = append(window[:0], window[1:]...)
		}
	}
	for _, sent := range window {
		b.settle(ctx, sent)
	}
	if err := ctx.Err(); err != nil {
		b.fail(err, todo...)
		return
	}
	b.resend = append(b.resend, todo...)
}

// cut encodes a chunk from the front of todo, and returns the rest.
func (b *bulk) cut(todo []int) (chunk, []int) {
	k, items, limit := newCall(b.list), todo[:0], b.pipe.chunkWeight()
	for ; len(todo) > 0 && k.weight < limit && len(k.wire) < mergeBytes; todo = todo[1:] {
		size := len(k.wire)
		if err := b.encode(todo[0], k); err != nil {
			b.fail(err, todo[0])
			continue
		}
		if size > 0 && len(k.wire) > maxItemBytes { // this item needs a request to itself
			k.wire, k.replies, k.weight = k.wire[:size], k.replies[:len(items)], len(items)
			break
		}
		items = append(items, todo[0])
	}
	return chunk{k, items}, todo
}

func (b *bulk) settle(ctx context.Context, sent chunk) {
	if err := b.pipe.wait(ctx, sent.call); err != nil {
		b.fail(err, sent.items...)
		return
	}
	for i, item := range sent.items {
		switch got := &sent.call.replies[i]; {
		case got.err == nil:
			b.results[item], b.progress = got.result(), true
		case resendable(got.err):
			b.resend, b.refusal = append(b.resend, item), got.err
		default:
			b.fail(got.err, item)
			b.progress = true
		}
	}
	calls.Put(sent.call)
}

func (b *bulk) fail(err error, items ...int) {
	for _, item := range items {
		if b.errs == nil {
			b.errs = make(BulkError, len(b.results))
		}
		b.errs[item] = err
	}
}
