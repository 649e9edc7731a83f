package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/rival"
)

// These are relative to the module, which is where `go run -C bench` runs.
const (
	page      = "../docs/performance.md"
	chartsDir = "../docs/charts"
)

func resultsPath(suite string) string { return filepath.Join("results", suite+".json") }

// writeDocs rewrites the tables and charts from the saved results.
func writeDocs() error {
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	saved := map[string]*report.Results{}
	for _, s := range suites {
		if saved[s.name], err = report.Load(resultsPath(s.name)); err != nil {
			return err
		}
	}
	text := string(old)
	for section, table := range map[string]*excerpt{
		"daemon":   daemonTable(saved["shapes"], saved["daemon"], saved["wide"]),
		"cluster":  clusterTable(saved["cluster"]),
		"http":     httpTable(saved["http"]),
		"sdk":      sdkTable(saved["sdk"]),
		"scaling":  scalingTable(saved["scaling"]),
		"settings": settingsTable(saved["settings"]),
		"frozen":   frozenTable(saved["frozen"]),
		"rivals":   rivalsTable(saved["rivals"]),
	} {
		if text, err = report.Splice(text, section, table.markdown()); err != nil {
			return err
		}
	}
	return errors.Join(
		os.WriteFile(page, []byte(text), 0o644),
		throughputChart(saved["shapes"], saved["daemon"]).Save(filepath.Join(chartsDir, "throughput.svg")),
		latenessChart(saved["daemon"]).Save(filepath.Join(chartsDir, "lateness.svg")),
		stoppedChart(saved["rivals"]).Save(filepath.Join(chartsDir, "stopped.svg")),
	)
}

// An excerpt is a table of a few saved rows, without their targets.
type excerpt struct {
	lines [][]string
	rows  []*report.Row
}

func newExcerpt(titles ...string) *excerpt { return &excerpt{lines: [][]string{titles}} }

// add appends a line, unless its row was never saved.
func (e *excerpt) add(row *report.Row, cells ...string) {
	if row != nil {
		e.lines, e.rows = append(e.lines, cells), append(e.rows, row)
	}
}

func (e *excerpt) markdown() string {
	if len(e.rows) == 0 {
		return "Not measured yet.\n"
	}
	return report.Table(e.lines) + "\n" + report.Sources(e.rows)
}

// race adds a line with timerd's figure, Valkey's and their ratio, then the ceiling's ratio.
func (e *excerpt) race(label string, row *report.Row) {
	ours := report.Stubs
	if row.Of(ours) == nil {
		ours = report.GoClient
	}
	lead := row.Lead(ours)
	if lead != "" {
		lead = "**" + lead + "**"
	}
	e.add(row, label, row.Figure(ours), cmp.Or(row.Figure("Valkey"), row.Figure("Redis")), lead, row.Lead(report.Ceiling))
}

func newRaces() *excerpt { return newExcerpt("Workload", "timerd", "Valkey", "Ratio", "Ceiling") }

var batchedRates = []report.Metric{scheduleRate, rescheduleRate, stopRate, fireRate}

func daemonTable(lives, daemon, wide *report.Results) *excerpt {
	e := newRaces()
	for _, s := range shapes {
		e.race("whole life: "+s.kase, lives.Find(wholeLife, s.kase))
	}
	for _, m := range batchedRates {
		e.race("random deadlines: "+m.Name, daemon.Find(m.Name, "durable"))
	}
	e.race("schedule "+largePayloads, lives.Find(scheduleRate.Name, largePayloads))
	for _, m := range []report.Metric{concurrentRate, loneRate} {
		e.race(m.Name, daemon.Find(m.Name, "durable"))
	}
	e.race(manyUnaryCalls, wide.Find(scheduleRate.Name, manyUnaryCalls))
	for _, m := range []report.Metric{latenessAt("p50"), latenessAt("p99"), timerBytes, restartTime} {
		e.race(m.Name, daemon.Find(m.Name, "durable"))
	}
	// Of the chores that a full server does, the one that holds up firings most.
	var worst *report.Row
	for _, row := range wide.Rows {
		if strings.HasPrefix(row.Name, worstLateness) && (worst == nil || report.Median(row.Series[0].Values) > report.Median(worst.Series[0].Values)) {
			worst = row
		}
	}
	if worst != nil {
		e.race(worst.Name+", in any chore", worst)
	}
	return e
}

func clusterTable(results *report.Results) *excerpt {
	e := newRaces()
	for _, row := range results.Rows {
		e.race(row.Name, row)
	}
	return e
}

func scalingTable(results *report.Results) *excerpt {
	e := newExcerpt("One queue", "Rate", "2 goroutines against 1", "the same, no disk", "2 Ps against 1", "Under shared locks", "Projected: 16 cores", "Projected: 64 cores")
	figure := func(m report.Metric, kase string) string { return results.Find(m.Name, kase).Figure(oneQueue) }
	for _, step := range slices.Concat(scalingSteps, []string{replayStep}) {
		e.add(results.Find(coresGain(step).Name, onDisk), step,
			cmp.Or(figure(stepRate(step, "2 goroutines"), onDisk), figure(stepRate(step, "2 Ps"), onDisk)),
			figure(goroutinesGain(step), onDisk), figure(goroutinesGain(step), discarded), figure(coresGain(step), onDisk),
			figure(lockedShare, step), figure(projection(16), step), figure(projection(64), step))
	}
	return e
}

func settingsTable(results *report.Results) *excerpt {
	e := newExcerpt("Measure", "Case", "timerd")
	// Of the rates, the one that came nearest to failing.
	for _, m := range []report.Metric{rateReached, rateKept} {
		var worst *report.Row
		for _, row := range results.Rows {
			if row.Name == m.Name && (worst == nil || m.Least == (report.Median(row.Series[0].Values) < report.Median(worst.Series[0].Values))) {
				worst = row
			}
		}
		if worst != nil {
			e.add(worst, worst.Name+", at worst", worst.Case, worst.Figure(report.Stubs))
		}
	}
	for _, row := range results.Rows {
		if slices.Contains([]string{againstPlain(0).Name, soonestTime.Name, cronAckTime.Name}, row.Name) {
			e.add(row, row.Name, row.Case, row.Figure(report.Stubs))
		}
	}
	return e
}

func rivalsTable(results *report.Results) *excerpt {
	kinds := []rival.Kind{rival.Ours, rival.Tombstone, rival.Tree, rival.Indexed, rival.Unindexed, rival.Wheel}
	titles := []string{"Pending", "Stopped"}
	for _, kind := range kinds {
		titles = append(titles, kind.Name)
	}
	e := newExcerpt(titles...)
	for _, timers := range []int{20_000, 1_000_000, 10_000_000} {
		for _, percent := range []int{10, 90} {
			row := results.Find(crowdTime(timers).Name, stoppedCase(percent))
			cells := []string{report.Short(timers), fmt.Sprint(percent, "%")}
			for _, kind := range kinds {
				cells = append(cells, row.Figure(kind.Name))
			}
			e.add(row, cells...)
		}
	}
	return e
}

func throughputChart(lives, daemon *report.Results) report.Chart {
	fixed := report.Panel{Title: "One fixed delay: timers scheduled, renewed and stopped a second, durably", Bars: true}
	for _, s := range shapes {
		if s.row != encodedRow { // It measures the server, and is no way that people call one.
			fixed.Add(s.kase, lives.Find(wholeLife, s.kase))
		}
	}
	random := report.Panel{Title: "Random deadlines: batched operations a second, durably", Bars: true}
	for _, m := range batchedRates {
		random.Add(m.Name, daemon.Find(m.Name, "durable"))
	}
	return report.Chart{fixed, random}
}

func latenessChart(results *report.Results) report.Chart {
	panel := report.Panel{Title: "Deadline to consumer at 50k firings a second, durably (lower is better)"}
	for _, p := range percentiles {
		panel.Add(p.label, results.Find(latenessAt(p.label).Name, "durable"))
	}
	return report.Chart{panel}
}

func stoppedChart(results *report.Results) report.Chart {
	comparisons := report.Panel{Title: "Comparisons for 20k timers, one arriving each tick"}
	cost := report.Panel{Title: "Time per timer with 1M pending (lower is better)"}
	for _, percent := range []int{10, 50, 90, 99} {
		comparisons.Add(stoppedCase(percent), results.Find("comparisons", stoppedCase(percent)))
		cost.Add(stoppedCase(percent), results.Find(crowdTime(1_000_000).Name, stoppedCase(percent)))
	}
	return report.Chart{cost, comparisons}
}
