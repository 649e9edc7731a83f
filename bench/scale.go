package main

import (
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/internal/load"
)

// scale measures what should stay level as a server fills.
func (t *trial) scale() {
	t.schedule(aimless(scheduleRate))
	t.memory(aimless(timerBytes), totalBytes)
	if t.durable {
		t.step("disk", func() error {
			size, err := t.server.Disk()
			t.note(report.Metric{Name: "bytes on disk", Unit: report.Bytes}, float64(size))
			return err
		})
		t.restart(aimless(restartTime))
	}
	if report.Ours(t.system.name) {
		t.step("scrape", func() error {
			const scrapes = 20
			start := time.Now()
			for range scrapes {
				if _, err := t.server.Get(t.ctx, "/metrics"); err != nil {
					return err
				}
			}
			t.note(report.Metric{Name: "scrape", Unit: report.Seconds}, time.Since(start).Seconds()/scrapes)
			return nil
		})
	}
	// As many changes at every size, spread over all of the timers.
	sample := load.Pass{Shuffled: true, Skip: 1 - float64(t.Timers)/float64(t.plan.Count)}
	t.plan.Start = t.plan.Start.Add(t.plan.Window + time.Second)
	t.apply(aimless(rescheduleRate), load.Reschedule, t.plan, sample)
	stopped := t.apply(aimless(stopRate), load.Stop, t.plan, sample)
	t.holds(t.plan.Count - stopped.Timers)
}

// growth records how this round's costs changed from the standard size to ten times it.
func (r *run) growth() {
	small, large := report.Short(r.Timers), report.Short(10*r.Timers)
	for _, m := range []report.Metric{scheduleRate, rescheduleRate, stopRate, timerBytes} {
		from, to := r.results.Find(m.Name, small+" timers"), r.results.Find(m.Name, large+" timers")
		if to == nil {
			continue
		}
		for _, s := range to.Series {
			factor := s.Values[r.round] / from.Of(s.System).Values[r.round]
			kase, limit := m.Name, 1.0
			if m.Unit == report.Rate {
				factor, kase, limit = 1/factor, "time to "+m.Name, 1.5
			}
			r.record(report.Metric{Name: large + " timers against " + small, Unit: report.Factor, Must: limit, Absolute: true}, kase, s.System, factor)
		}
	}
}
