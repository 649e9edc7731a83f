package main

import (
	"context"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/internal/load"
)

// million accounts for every timer of a run in which 90% are stopped.
func (r *run) million(ctx context.Context) error {
	for _, store := range r.Stores {
		if err := r.each([]string{stubs, goClient}, func(s system) error {
			return r.trial(ctx, s, r.standard(store), (*trial).account)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) account() {
	// Timers begin to come due at about the time that the stops do, so that some race.
	t.plan.Window = time.Duration(t.plan.Count) * 10 * time.Microsecond
	t.plan.Start = time.Now().Add(t.plan.Window / 10)
	t.step("account", func() error {
		watch := t.driver().Watch(t.ctx, t.plan)
		defer watch.Close()
		if err := watch.Feed(0, 0); err != nil {
			return err
		}
		if err := watch.Stop(load.Pass{Skip: 0.1, Shuffled: true}); err != nil {
			return err
		}
		got, err := watch.Wait(0)
		for _, count := range []struct {
			name string
			n    int
		}{
			{"scheduled", got.Timers}, {"stopped in time", got.Stopped}, {"stopped too late", got.TooLate},
			{"received", got.Received}, {"received twice", got.Duplicates},
			{"early", got.Early}, {"lost", got.Lost}, {"received after an in-time stop", got.Revived},
		} {
			t.note(report.Metric{Name: count.name, Unit: report.Count}, float64(count.n))
		}
		return err
	})
}
