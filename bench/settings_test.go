package main

import (
	"testing"
	"time"

	"github.com/timerd/timerd/bench/report"
)

func TestTheFullestSpanShowsASecondBurst(t *testing.T) {
	var arrivals []time.Time
	start := time.Now()
	for i := range 100 {
		arrivals = append(arrivals, start.Add(time.Duration(i)*100*time.Millisecond))
	}
	if got := fullestSpan(arrivals, 10, 1); got > 1 || got < 0.99 {
		t.Errorf("an even pace fills %v of the limit", got)
	}
	if got := fullestSpan(append(arrivals, arrivals[99]), 10, 1); got <= 1 {
		t.Errorf("two at once, with a burst of one, fill %v of the limit", got)
	}
}

func TestTheSettingsSuiteMeasuresEachRowOnOneNode(t *testing.T) {
	o := &options{Rows: []string{"rate", "history", "header", "soonest", "cron"}, Systems: []string{stubs}, Timers: 2000, Depth: 2}
	r := &run{options: o, toolbox: newToolbox(t.Context(), o, t.TempDir()), results: new(report.Results)}
	if err := r.settings(t.Context()); err != nil {
		t.Fatal(err)
	}
	if lines := settingsTable(r.results).lines; len(lines) != 1+2+2+2 {
		t.Errorf("the table is %q", lines)
	}
}
