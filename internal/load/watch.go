package load

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// patience is how long a server may make no progress before its timers count as lost.
const patience = 10 * time.Second

// A Watch consumes the queues of a plan and accounts for each of its timers.
type Watch struct {
	driver    Driver
	ledger    *ledger
	ctx       context.Context // Ends with the error of the first consumer to fail.
	cancel    context.CancelCauseFunc
	consumers sync.WaitGroup
}

// Watch starts consuming. The caller must Close the result.
func (d Driver) Watch(ctx context.Context, plan Plan) *Watch {
	w := &Watch{driver: d, ledger: newLedger(plan)}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	for _, queue := range plan.Queues {
		w.consumers.Go(func() {
			err := d.Target.Consume(w.ctx, queue, func(firings []Firing) {
				w.ledger.receive(firings)
				d.advance(len(firings))
			})
			if err == nil {
				err = errors.New("ended early")
			}
			w.cancel(fmt.Errorf("consume: %w", err))
		})
	}
	return w
}

// Close stops consuming.
func (w *Watch) Close() {
	w.cancel(nil)
	w.consumers.Wait()
}

// Report returns the account so far. Until Wait returns, timers still to come count as lost.
func (w *Watch) Report() Report { return w.ledger.snapshot() }

// Feed schedules the plan's timers, each lead before its deadline, and at once
// stops the given share of them.
func (w *Watch) Feed(lead time.Duration, stopShare float64) error {
	_, err := w.driver.visit(w.ctx, w.ledger.plan, Pass{Lead: lead}, func(lane Lane, batch []Timer) error {
		if err := mustWin(lane, Schedule, batch); err != nil {
			return err
		}
		chosen := batch[:0]
		for _, t := range batch {
			if unit(t.Number, 0) < stopShare {
				chosen = append(chosen, t)
			}
		}
		return w.stop(lane, chosen)
	})
	return w.explain(err)
}

// Stop stops the timers of a pass. Unlike Driver.Apply, it may race their deadlines.
func (w *Watch) Stop(pass Pass) error {
	_, err := w.driver.visit(w.ctx, w.ledger.plan, pass, w.stop)
	return w.explain(err)
}

func (w *Watch) stop(lane Lane, batch []Timer) error {
	if len(batch) == 0 {
		return nil
	}
	if err := lane(Stop, batch); err != nil {
		return fmt.Errorf("%v: %w", Stop, err)
	}
	w.ledger.stop(batch)
	return nil
}

// explain prefers a consumer's error to the cancellation that it caused.
func (w *Watch) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

// Wait returns once every timer has been stopped or received, and the server
// has taken the acks, so that it holds no more than keep timers in the plan's
// queues. It fails if a promise was broken.
func (w *Watch) Wait(keep int) (Report, error) {
	w.settle()
	if report := w.Report(); w.ctx.Err() != nil || report.Err() != nil {
		return report, errors.Join(context.Cause(w.ctx), report.Err())
	}
	for giveUp := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		live, err := w.driver.Target.Live(w.ctx, w.ledger.plan.Queues)
		if err == nil && live != keep {
			if time.Now().Before(giveUp) {
				continue
			}
			err = fmt.Errorf("the server holds %d timers after the last ack, not %d", live, keep)
		}
		report := w.Report()
		return report, errors.Join(w.explain(err), report.Err())
	}
}

// settle waits until every timer has a fate, or those left are overdue and none is coming.
func (w *Watch) settle() {
	last := w.ledger.plan.Start.Add(w.ledger.plan.Window)
	for open, was := w.ledger.open(), -1; open != was; open, was = w.ledger.open(), open {
		select {
		case <-w.ledger.settled:
			return
		case <-w.ctx.Done():
			return
		case <-time.After(max(time.Until(last), 0) + patience):
		}
	}
}

// BurstWindow is how close together the deadlines of a burst are.
const BurstWindow = 10 * time.Millisecond

// Burst schedules a plan's timers to come due together, stops the given share,
// and times the rest from their first deadline to the last ack. The plan's
// queues must be empty.
//
// Setup is about how long the scheduling and stopping take; if that proves too
// short, it starts again. Due is called as the clock starts.
func (d Driver) Burst(ctx context.Context, plan Plan, stopShare float64, setup time.Duration, due func()) (Work, error) {
	plan.Window = min(plan.Window, BurstWindow)
	for {
		plan.Start = time.Now().Add(setup + setup/4 + 100*time.Millisecond).Truncate(time.Millisecond)
		work, err := d.Apply(ctx, Schedule, plan, Pass{})
		if err != nil {
			return Work{}, err
		}
		if time.Until(plan.Start) > time.Duration(stopShare*float64(work.Elapsed)) {
			break
		}
		if _, err := d.Apply(ctx, Stop, plan, Pass{}); err != nil {
			return Work{}, err
		}
		setup = max(setup*3/2, 2*work.Elapsed)
	}
	w := d.Watch(ctx, plan)
	defer w.Close()
	if err := w.Stop(Pass{Skip: 1 - stopShare, Shuffled: true}); err != nil {
		return Work{}, err
	}
	sleepUntil(ctx, plan.Start)
	due()
	report, err := w.Wait(0)
	return Work{report.Received, time.Since(plan.Start)}, err
}
