package main

import (
	"os"
	"slices"
	"testing"

	"github.com/timerd/timerd/bench/ceiling"
	"github.com/timerd/timerd/bench/report"
)

func TestMain(m *testing.M) {
	ceiling.ServeIfAsked()
	m.Run()
}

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
		nothing:    nil,
		beanstalkd: slices.Concat(batched, single),
	} {
		t.Run(key, func(t *testing.T) {
			s, err := tools.finders[key]()
			if err != nil && !report.Ours(s.name) && os.Getenv("CI") != "true" {
				t.Skip(err)
			}
			o.Systems = []string{key}
			r := &run{options: o, toolbox: tools, results: new(report.Results)}
			if err := r.daemon(t.Context()); err != nil {
				t.Fatal(err)
			}
			for _, m := range metrics {
				if r.results.Find(m.Name, "durable").Of(s.name) == nil {
					t.Errorf("%s was not measured", m.Name)
				}
			}
			if err := r.shapes(t.Context()); err != nil {
				t.Fatal(err)
			}
			for _, shape := range shapes {
				if key != goClient && key != beanstalkd && r.results.Find(wholeLife, shape.kase).Of(s.name) == nil {
					t.Errorf("%s was not measured", shape.kase)
				}
			}
		})
	}
}

func TestTheScalingSuiteMeasuresEveryStep(t *testing.T) {
	o := &options{Timers: 5100}
	r := &run{options: o, toolbox: newToolbox(t.Context(), o, t.TempDir()), results: new(report.Results)}
	if err := r.scaling(t.Context()); err != nil {
		t.Fatal(err)
	}
	rows := []*report.Row{r.results.Find(coresGain(replayStep).Name, onDisk), r.results.Find(largestHeap.Name, eightShards)}
	for _, step := range scalingSteps {
		rows = append(rows, r.results.Find(goroutinesGain(step).Name, onDisk), r.results.Find(lockedShare.Name, step))
	}
	for i, row := range rows {
		if s := row.Of(oneQueue); s == nil || s.Values[0] <= 0 || row.Unit == report.Share && s.Values[0] > 1 {
			t.Errorf("row %d has %+v", i, s)
		}
	}
}
