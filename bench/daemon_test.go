package main

import (
	"os"
	"slices"
	"testing"

	"github.com/timerd/timerd/bench/report"
)

// Each step checks the server's replies and counts, so getting through is the test.
func TestEverySystemCompletesItsRows(t *testing.T) {
	o := &options{Stores: []string{"durable"}, Rounds: 1, Timers: 2000, Depth: 2, IOThreads: 1}
	tools := newToolbox(t.Context(), o, t.TempDir())
	batched := []report.Metric{scheduleRate, stopRate, fireRate, timerBytes}
	moving := []report.Metric{rescheduleRate, restartTime, latenessAt("p99")}
	single := []report.Metric{concurrentRate, loneRate}
	for key, metrics := range map[string][]report.Metric{
		stubs:      slices.Concat(batched, moving),
		goClient:   slices.Concat(batched, moving, single),
		valkey:     slices.Concat(batched, moving, single),
		beanstalkd: slices.Concat(batched, single),
	} {
		t.Run(key, func(t *testing.T) {
			s, err := tools.finders[key]()
			if err != nil && !report.Ours(s.name) && os.Getenv("CI") != "true" {
				t.Skip(err)
			}
			o.Systems = []string{key}
			r := &run{options: o, toolbox: tools}
			if err := r.daemon(t.Context()); err != nil {
				t.Fatal(err)
			}
			for _, m := range metrics {
				if r.results.Find(m.Name, "durable").Of(s.name) == nil {
					t.Errorf("%s was not measured", m.Name)
				}
			}
		})
	}
}
