package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

// A variation changes one thing about a workload of a quarter the standard size.
type variation struct {
	row, kase string
	systems   []string
	change    func(w *workload)
	steps     func(*trial)
}

const manyUnaryCalls = "unary calls, 64 at a time"

var (
	withValkey = []string{valkey, stubs}
	alone      = []string{stubs}
)

func variations(timers int) []variation {
	life := (*trial).life
	size := func(n int) func(*workload) { return func(w *workload) { w.plan.Count = n } }
	return []variation{
		{"base", report.Short(timers/4) + " timers", []string{valkey, stubs, goClient}, func(*workload) {}, life},
		{"payloads", "no payload", withValkey, func(w *workload) { w.plan.Payload = 0 }, life},
		{"payloads", "4 KiB payloads", withValkey, func(w *workload) {
			w.plan.Payload, w.plan.Count, w.shape.Batch = 4<<10, timers/20, 100
		}, life},
		{"payloads", "256 KiB payloads", withValkey, func(w *workload) {
			w.plan.Payload, w.plan.Count, w.shape.Batch = 256<<10, timers/1000, 4
		}, life},
		{"queues", "5,000 queues", alone, func(w *workload) { w.plan.Queues = queueNames(5000) }, life},
		{"connections", "1 connection", withValkey, func(w *workload) { w.shape.Conns = 1 }, life},
		{"connections", "500 connections", withValkey, func(w *workload) {
			w.shape = target.Shape{Conns: 500, Depth: 1, Batch: 100}
		}, life},
		{"deadlines", "equal deadlines", withValkey, func(w *workload) { w.plan.Window = 0 }, life},
		{"deadlines", "rising deadlines", withValkey, func(w *workload) { w.plan.Random = false }, life},
		{"stopped", "10% stopped", withValkey, func(*workload) {}, func(t *trial) { t.partlyStopped(0.1) }},
		{"stopped", "50% stopped", withValkey, func(*workload) {}, func(t *trial) { t.partlyStopped(0.5) }},
		{"stopped", "90% stopped", withValkey, func(*workload) {}, func(t *trial) { t.partlyStopped(0.9) }},
		{"unary", manyUnaryCalls, withValkey, func(w *workload) {
			w.plan.Count, w.shape = timers/25, target.Shape{Conns: 1, Depth: 64, Batch: 1}
		}, (*trial).calls},
		{"unary", "unary calls, one at a time", withValkey, func(w *workload) {
			w.plan.Count, w.shape = timers/500, target.Shape{Conns: 1, Depth: 1, Batch: 1}
		}, (*trial).calls},
		{"few", "1k timers", withValkey, size(1000), (*trial).few},
		{"heartbeats", report.Short(2*timers) + " heartbeats", withValkey, size(2 * timers), (*trial).heartbeats},
		{"periodic", report.Short(timers) + " periodic timers", alone, size(timers), (*trial).periodic},
		{"tools", report.Short(timers) + " timers", alone, size(timers), (*trial).tools},
		{"scale", report.Short(timers) + " timers", withValkey, size(timers), (*trial).scale},
		{"scale", report.Short(10*timers) + " timers", withValkey, size(10 * timers), (*trial).scale},
		{"spikes", report.Short(10*timers) + " timers", alone, size(10 * timers), (*trial).spikes},
	}
}

func wideRows() (rows []string) {
	for _, v := range variations(0) {
		rows = append(rows, v.row)
	}
	return slices.Compact(rows)
}

func (r *run) wide(ctx context.Context) error {
	for _, v := range variations(r.Timers) {
		if !r.wants(v.row) {
			continue
		}
		if err := r.each(v.systems, func(s system) error {
			w := r.standard(r.Stores[0])
			w.kase, w.plan.Count = v.kase, r.Timers/4
			v.change(&w)
			return r.trial(ctx, s, w, v.steps)
		}); err != nil {
			return err
		}
	}
	r.growth()
	return nil
}

// life takes timers through every batched operation.
func (t *trial) life() {
	if s, ok := t.target.(*target.Stubs); ok {
		s.Watchers = max(1, s.Watchers/len(t.plan.Queues))
	}
	filled := t.schedule(aimless(scheduleRate))
	t.memory(aimless(timerBytes), unmeasured)
	t.reschedule(aimless(rescheduleRate))
	t.stop(aimless(stopRate))
	// Consumers need time to attach before the clock starts.
	t.fire(aimless(fireRate), filled.Elapsed+time.Duration(len(t.plan.Queues)+t.shape.Conns)*200*time.Microsecond)
}

func (t *trial) calls() {
	t.schedule(aimless(scheduleRate))
	t.reschedule(aimless(rescheduleRate))
	t.stop(aimless(stopRate))
}

// partlyStopped measures the cost of a timer's whole life, reclamation included.
func (t *trial) partlyStopped(share float64) {
	m := report.Metric{Name: "server CPU per timer, first call to last", Unit: report.Seconds}
	setup := t.schedule(unmeasured).Elapsed + t.stop(unmeasured).Elapsed
	t.step(m.Name, func() error {
		before, beforeErr := t.cpu()
		_, err := t.driver().Burst(t.ctx, t.plan, share, setup, func() {})
		after, afterErr := t.cpu()
		if err := errors.Join(beforeErr, err, afterErr); err != nil {
			return err
		}
		t.note(m, (after-before).Seconds()/float64(t.plan.Count))
		return nil
	})
}

// few fills and empties a small server over and over: once is too brief to time.
func (t *trial) few() {
	t.measure(report.Metric{Name: "schedule and stop", Unit: report.Rate}, func(begin func()) (sum load.Work, _ error) {
		begin()
		for ; sum.Timers < t.Timers/4; sum.Timers += t.plan.Count {
			for _, op := range []load.Op{load.Schedule, load.Stop} {
				work, err := t.driver().Apply(t.ctx, op, t.plan, load.Pass{Shuffled: op == load.Stop})
				if err != nil {
					return sum, err
				}
				sum.Elapsed += work.Elapsed
			}
		}
		return sum, nil
	})
}

// heartbeats renews every timer once, each to later than the one before.
func (t *trial) heartbeats() {
	if s, ok := t.target.(*target.Stubs); ok {
		s.GraceMs = 30_000
	}
	t.plan.Window, t.plan.Random = 30*time.Second, false
	t.schedule(unmeasured)
	t.plan.Start = t.plan.Start.Add(t.plan.Window + time.Second)
	t.apply(aimless(rescheduleRate), load.Reschedule, t.plan, load.Pass{})
	t.holds(t.plan.Count)
	t.memory(aimless(timerBytes), unmeasured)
}

// periodic has timers tick at 200,000 a second in all, for two periods.
func (t *trial) periodic() {
	const rate, periods = 200_000, 2
	t.plan.Every = max(time.Duration(t.plan.Count)*time.Second/rate, 100*time.Millisecond).Truncate(time.Millisecond)
	t.plan.Start, t.plan.Window = time.Now().Add(t.plan.Every/2), t.plan.Every
	watch := t.driver().Watch(t.ctx, t.plan)
	defer watch.Close()
	t.step("periodic", func() error { return watch.Feed(0, 0) })
	t.measure(report.Metric{Name: "ticks, 200k a second offered", Unit: report.Rate}, func(begin func()) (load.Work, error) {
		time.Sleep(time.Until(t.plan.Start))
		begin()
		time.Sleep(time.Until(t.plan.Start.Add(periods * t.plan.Every)))
		got, elapsed := watch.Report(), time.Since(t.plan.Start)
		for _, p := range percentiles {
			t.note(aimless(latenessAt(p.label)), got.Lateness(p.value).Seconds())
		}
		return load.Work{Timers: got.Received, Elapsed: elapsed}, got.Err()
	})
	t.holds(t.plan.Count)
	t.memory(aimless(timerBytes), unmeasured)
}
