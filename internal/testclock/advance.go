package testclock

import (
	"context"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

// In real time, how long a step waits for anything to happen.
const (
	// handlerWait is for a handler to answer, and for the first consumer of a repeating timer, which would miss ticks.
	handlerWait = 3 * time.Second
	// consumerWait is for a consumer that has only just been started.
	consumerWait = 100 * time.Millisecond
	poll         = 200 * time.Microsecond
)

// Advance moves the clock forward by d, stopping at each deadline on the way until its firings have been answered.
func (c *Clock) Advance(ctx context.Context, d time.Duration) {
	node := c.node.Load()
	if node == nil {
		c.jump(d)
		return
	}
	a := &advance{Clock: c, node: node, ctx: ctx, stuck: map[string]load{}}
	for _, q := range a.queues() {
		a.stuck[q.Queue] = load{inFlight: q.InFlight} // these handlers may be waiting for the test
	}
	// Real time passes meanwhile. It counts, so that the end is d after the start unless that has passed.
	for end := c.Wall().Add(d); ctx.Err() == nil; {
		next := a.settle(end)
		if step := next.Sub(c.Wall()); step > 0 {
			node.Skip(func() { c.jump(step) })
		}
		if next.Equal(end) {
			a.settle(end)
			return
		}
	}
}

type advance struct {
	*Clock
	node  *queue.Node
	ctx   context.Context
	stuck map[string]load // by queue: what is no longer waited for
}

// A load is a queue's firings that have yet to be answered.
type load struct{ ready, inFlight uint64 }

func (a *advance) queues() []*pb.QueueStats {
	queues, _ := a.node.Queues()
	return queues
}

// soonest returns a queue's first timer in a state, or nil.
func (a *advance) soonest(name string, state pb.State) *pb.Timer {
	page, _, _ := a.node.ListByDeadline(a.ctx, &pb.ListRequest{Queue: name, Filter: &pb.Filter{State: state}, PageSize: 1, ByDeadline: true, OmitPayloads: true}, []int{0})
	if len(page.GetTimers()) == 0 {
		return nil
	}
	return page.Timers[0]
}

// settle waits until nothing more is going to happen at this time, and returns when something next does, or else end.
func (a *advance) settle(end time.Time) time.Time {
	last, _ := a.node.Counts()
	for quietSince := time.Now(); ; time.Sleep(poll) {
		next, busy := a.survey(end, time.Since(quietSince))
		if counts, _ := a.node.Counts(); counts != last { // the survey may have missed a timer between two states
			last, quietSince = counts, time.Now()
		} else if !busy || a.ctx.Err() != nil {
			return next
		}
	}
}

// survey reports whether any queue is worth waiting for, after this long with no change.
func (a *advance) survey(end time.Time, quiet time.Duration) (next time.Time, busy bool) {
	next = end
	sooner := func(at time.Time) {
		if at.Before(next) {
			next = at
		}
	}
	// Pending timers come first, as they become ready by themselves.
	for _, q := range a.queues() {
		if t := a.soonest(q.Queue, pb.State_STATE_PENDING); t != nil && !time.UnixMilli(t.DeadlineMs).After(end) {
			due := time.UnixMilli(t.DeadlineMs + 1) // the deadline is rounded down
			busy = busy || t.DeadlineMs < a.Wall().UnixMilli() || due.After(end) && !a.Wall().Before(end)
			sooner(due)
		}
	}
	for _, q := range a.queues() {
		now, stuck := load{q.Ready, q.InFlight}, a.stuck[q.Queue]
		if rate := q.Settings.GetRate(); q.Paused || q.Throttled && rate > 0 && quiet > 5*time.Millisecond {
			if now.ready = 0; !q.Paused && q.Ready > 0 {
				sooner(a.Wall().Add(time.Duration(float64(time.Second) / rate)))
			}
		}
		patience := handlerWait
		if q.Watchers == 0 && now.inFlight <= stuck.inFlight && !repeats(a.soonest(q.Queue, pb.State_STATE_READY)) {
			patience = consumerWait
		}
		if quiet > patience || q.Watchers == 0 && stuck.ready > 0 {
			stuck = now
		}
		a.stuck[q.Queue] = load{min(stuck.ready, now.ready), min(stuck.inFlight, now.inFlight)}
		busy = busy || a.stuck[q.Queue] != now
	}
	return next, busy
}

func repeats(t *pb.Timer) bool {
	o := t.GetOptions()
	return o.GetEveryMs() != 0 || o.GetCron() != "" || o.GetEveryDays() != 0 || o.GetEveryMonths() != 0
}
