package main

import (
	"context"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

var daemonRows = []string{"schedule", "memory", "restart", "lateness", "reschedule", "stop", "fire", "concurrent", "lone"}

var (
	scheduleRate   = report.Metric{Name: "schedule", Unit: report.Rate, Must: 3, Goal: 5}
	stopRate       = report.Metric{Name: "stop", Unit: report.Rate, Must: 2.5, Goal: 5}
	rescheduleRate = report.Metric{Name: "reschedule", Unit: report.Rate, Must: 2, Goal: 5}
	fireRate       = report.Metric{Name: "fire, deliver and ack", Unit: report.Rate, Must: 3, Goal: 6}
	concurrentRate = report.Metric{Name: "single calls, 64 at a time", Unit: report.Rate, Must: 1.3, Goal: 2}
	loneRate       = report.Metric{Name: "single calls, one at a time", Unit: report.Rate, Must: 1.1}
	timerBytes     = report.Metric{Name: "resident bytes per timer", Unit: report.Bytes, Must: 1.15, Goal: 1 / 0.7}
	totalBytes     = report.Metric{Name: "resident bytes in all", Unit: report.Bytes}
	restartTime    = report.Metric{Name: "restart to ready", Unit: report.Seconds, Must: 3, Goal: 5}
)

// aimless returns m for a case that has no targets.
func aimless(m report.Metric) report.Metric { return report.Metric{Name: m.Name, Unit: m.Unit} }

var percentiles = []struct {
	label string
	value float64
}{{"p50", 50}, {"p90", 90}, {"p99", 99}, {"p99.9", 99.9}, {"max", 100}}

func latenessAt(label string) report.Metric {
	m := report.Metric{Name: "lateness, " + label, Unit: report.Seconds}
	if label == "p99" {
		m.Must, m.Goal = 2, 5
	}
	return m
}

func (r *run) daemon(ctx context.Context) error {
	for _, store := range r.Stores {
		if r.wants("schedule", "memory", "restart", "lateness", "reschedule", "stop", "fire") {
			if err := r.each([]string{valkey, stubs, beanstalkd, goClient}, func(s system) error {
				return r.trial(ctx, s, r.standard(store), (*trial).batched)
			}); err != nil {
				return err
			}
		}
		if r.wants("concurrent", "lone") {
			if err := r.each([]string{valkey, goClient, beanstalkd}, func(s system) error {
				return r.trial(ctx, s, r.standard(store), (*trial).singles)
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

// ifWanted returns m, or else lets its step run unmeasured.
func (t *trial) ifWanted(row string, m report.Metric) report.Metric {
	if t.wants(row) {
		return m
	}
	return unmeasured
}

func (t *trial) batched() {
	filled := t.schedule(t.ifWanted("schedule", scheduleRate))
	// Beanstalkd's pass is cut short, and fewer timers would flatter its totals.
	if t.system.key != beanstalkd {
		if t.wants("memory") {
			t.memory(timerBytes, totalBytes)
		}
		if t.wants("restart") && t.durable {
			t.restart(restartTime)
		}
		if t.wants("lateness") {
			t.lateness()
		}
		if t.wants("reschedule") {
			t.reschedule(rescheduleRate)
		}
	} else if t.wants("memory") {
		t.memory(timerBytes, unmeasured)
	}
	if t.wants("stop", "fire") {
		t.stop(t.ifWanted("stop", stopRate))
	}
	if t.wants("fire") {
		t.fire(fireRate, filled.Elapsed)
	}
}

const (
	latenessRate   = 50_000 // Firings a second.
	latenessWindow = 2 * time.Second
)

// lateness has a steady stream of timers fire while the trial's own are pending.
func (t *trial) lateness() {
	plan := t.plan
	plan.First, plan.Random = t.plan.Count, false
	plan.Count = min(t.Timers, int(latenessRate*latenessWindow.Seconds()))
	plan.Window = time.Duration(plan.Count) * time.Second / latenessRate
	plan.Start = time.Now().Add(plan.Window/4 + 100*time.Millisecond)
	t.step("lateness", func() error {
		watch := t.driver().Watch(t.ctx, plan)
		defer watch.Close()
		if err := watch.Feed(0, 0); err != nil {
			return err
		}
		endProfile := t.profile(latenessAt("p99"))
		account, err := watch.Wait(t.plan.Count)
		if err != nil {
			return err
		}
		for _, p := range percentiles {
			t.note(latenessAt(p.label), account.Lateness(p.value).Seconds())
		}
		return endProfile()
	})
}

func (t *trial) singles() {
	const budget = 500 * time.Millisecond
	// One connection merges the most calls, so it is the best for Valkey and timerd alike.
	held := 0
	if t.wants("concurrent") {
		t.dial(target.Shape{Conns: 1, Depth: 64, Batch: 1})
		held = t.apply(concurrentRate, load.Schedule, t.plan, load.Pass{Budget: budget}).Timers
	}
	if t.wants("lone") {
		m := loneRate
		if !t.durable {
			m = aimless(m)
		}
		t.plan.First = held
		t.dial(target.Shape{Conns: 1, Depth: 1, Batch: 1})
		held += t.apply(m, load.Schedule, t.plan, load.Pass{Budget: budget}).Timers
	}
	t.holds(held)
}
