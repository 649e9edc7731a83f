package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"
)

// A Driver runs workloads against a target.
type Driver struct {
	Target Target
	Lanes  int // Batches in flight.
	Batch  int // Timers in each.

	// Progress, if set, counts the timers answered for and the firings received.
	Progress *atomic.Int64
}

func (d Driver) advance(timers int) {
	if d.Progress != nil {
		d.Progress.Add(int64(timers))
	}
}

// A Pass says which of a plan's timers to visit, and when.
type Pass struct {
	// Skip is the share of the timers to leave out.
	Skip float64
	// After passes over the first so many, and Most, if set, is how many to visit then.
	After, Most int
	// Shuffled visits them in an order unrelated to their numbers, as users' stops come.
	Shuffled bool
	// Budget, if set, ends the pass early. It has then visited a prefix of its order.
	Budget time.Duration
	// Lead, if set, holds each batch until this long before its first deadline.
	Lead time.Duration
}

// Work is a number of timers, and how long they took.
type Work struct {
	Timers  int
	Elapsed time.Duration
}

// Rate returns timers per second.
func (w Work) Rate() float64 { return float64(w.Timers) / w.Elapsed.Seconds() }

// Apply makes one change to a plan's timers, and fails unless each took effect.
func (d Driver) Apply(ctx context.Context, op Op, plan Plan, pass Pass) (Work, error) {
	return d.visit(ctx, plan, pass, func(lane Lane, batch []Timer) error {
		return mustWin(lane, op, batch)
	})
}

func mustWin(lane Lane, op Op, batch []Timer) error {
	if err := lane(op, batch); err != nil {
		return fmt.Errorf("%v: %w", op, err)
	}
	for i := range batch {
		if !batch[i].Won {
			return fmt.Errorf("%v had no effect on timer %s", op, batch[i].ID)
		}
	}
	return nil
}

// visit hands the timers of a pass to do, a batch at a time on each lane.
func (d Driver) visit(ctx context.Context, plan Plan, pass Pass, do func(Lane, []Timer) error) (Work, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	lanes := make([]Lane, d.Lanes)
	for i := range lanes {
		var err error
		if lanes[i], err = d.Target.Open(ctx, i); err != nil {
			return Work{}, err
		}
	}

	// Random, so that a server which compresses gains nothing that it would not in use.
	payload := make([]byte, plan.Payload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // It never fails.
	count, stride := plan.Count-int(pass.Skip*float64(plan.Count)+0.5)-pass.After, 1
	if pass.Most > 0 {
		count = min(count, pass.Most)
	}
	if pass.Shuffled {
		stride = plan.stride()
	}

	var taken atomic.Int64
	start := time.Now()
	for _, lane := range lanes {
		group.Go(func() error {
			batch := make([]Timer, d.Batch)
			for pass.Budget == 0 || time.Since(start) < pass.Budget {
				from := int(taken.Add(int64(d.Batch))) - d.Batch
				if from >= count {
					break
				}
				batch := batch[:min(d.Batch, count-from)]
				for i := range batch {
					batch[i].Number = int(int64(pass.After+from+i) * int64(stride) % int64(plan.Count))
				}
				plan.fill(batch, payload)
				if pass.Lead > 0 {
					sleepUntil(ctx, time.UnixMilli(batch[0].DeadlineMs).Add(-pass.Lead))
				}
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := do(lane, batch); err != nil {
					return err
				}
				d.advance(len(batch))
			}
			return nil
		})
	}
	err := group.Wait()
	return Work{min(int(taken.Load()), count), time.Since(start)}, err
}

// sleepUntil returns at t, or sooner if ctx ends.
func sleepUntil(ctx context.Context, t time.Time) {
	if wait := time.Until(t); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}
