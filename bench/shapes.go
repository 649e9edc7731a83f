package main

import (
	"context"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

// A shape is a way that people use timeouts. In all of them every timer has the
// same delay, and is renewed and then stopped in the order that it was scheduled.
type shape struct {
	row, kase  string
	share      float64 // Of --timers.
	batch      int
	payload    int
	queues     int
	must, goal float64
}

const (
	fixedDelay = "one fixed delay"
	encodedRow = "encoded"
	wholeLife  = "schedule, renew and stop"
)

var shapes = []shape{
	{"fixed", fixedDelay, 0.5, 500, 32, 1, 2.5, 3},
	{"empty", "no payload", 0.5, 500, 0, 1, 1.75, 2},
	{"queues", "300 queues, interleaved", 0.3, 500, 32, 300, 4, 6},
	{"kib", "4 KiB payloads", 0.075, 100, 4 << 10, 1, 2.2, 3.5},
	{"small", "batches of 8", 0.1, 8, 32, 1, 1.1, 0},
	{encodedRow, "requests encoded beforehand", 0.5, 500, 32, 1, 4, 6},
}

func shapeRows() (rows []string) {
	for _, s := range shapes {
		rows = append(rows, s.row)
	}
	return append(rows, "large")
}

const largePayloads = "256 KiB payloads"

var largeScheduleRate = report.Metric{Name: scheduleRate.Name, Unit: report.Rate, Must: 1.3, Goal: 2}

func (r *run) shapes(ctx context.Context) error {
	race := func(s shape, steps func(*trial)) error {
		if !r.wants(s.row) {
			return nil
		}
		return r.each([]string{valkey, stubs, nothing}, func(sys system) error { return r.shaped(ctx, sys, s, steps) })
	}
	for _, s := range shapes {
		if err := race(s, func(t *trial) { t.wholeLife(s) }); err != nil {
			return err
		}
	}
	return race(shape{row: "large", kase: largePayloads, share: 0.001, batch: 4, payload: 256 << 10, queues: 1},
		func(t *trial) { t.schedule(largeScheduleRate) })
}

// shaped runs a trial on one shape.
func (r *run) shaped(ctx context.Context, sys system, s shape, steps func(*trial)) error {
	w := r.standard("durable")
	w.kase, w.shape.Batch = s.kase, s.batch
	w.plan.Count, w.plan.Payload, w.plan.Queues = int(s.share*float64(r.Timers)), s.payload, queueNames(s.queues)
	// Valkey is sent deadlines. They rise about as the clock does while it takes them.
	w.plan.Random, w.plan.Window = false, time.Duration(w.plan.Count)*2*time.Microsecond
	return r.trial(ctx, sys, w, func(t *trial) {
		if stubs, ok := t.target.(*target.Stubs); ok {
			stubs.DelayMs = time.Hour.Milliseconds()
		}
		steps(t)
	})
}

// wholeLife records the rate of each step, and of timers through all three.
func (t *trial) wholeLife(s shape) (elapsed time.Duration) {
	metrics := []report.Metric{load.Schedule: scheduleRate, load.Reschedule: rescheduleRate, load.Stop: stopRate}
	for op, m := range metrics {
		op := load.Op(op)
		elapsed += t.measure(aimless(m), func(begin func()) (load.Work, error) {
			if s.row == encodedRow {
				return t.shape.ApplyEncoded(t.ctx, t.target.(target.Encoder), op, t.plan, begin)
			}
			begin()
			return t.driver().Apply(t.ctx, op, t.plan, load.Pass{})
		}).Elapsed
		t.plan.Start = t.plan.Start.Add(t.plan.Window + time.Second)
		if op == load.Stop {
			t.holds(0)
		} else {
			t.holds(t.plan.Count)
		}
	}
	if t.err == nil {
		t.note(report.Metric{Name: wholeLife, Unit: report.Rate, Must: s.must, Goal: s.goal}, float64(t.plan.Count)/elapsed.Seconds())
	}
	return elapsed
}
