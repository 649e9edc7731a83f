package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/timerd/timerd/bench/report"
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
	text, saved := string(old), map[string]*report.Results{}
	for _, s := range suites {
		if saved[s.name], err = report.Load(resultsPath(s.name)); err != nil {
			return err
		}
		if text, err = report.Splice(text, s.name, saved[s.name].Markdown()); err != nil {
			return err
		}
	}
	return errors.Join(
		os.WriteFile(page, []byte(text), 0o644),
		throughputChart(saved["daemon"]).Save(filepath.Join(chartsDir, "throughput.svg")),
		latenessChart(saved["daemon"]).Save(filepath.Join(chartsDir, "lateness.svg")),
		stoppedChart(saved["rivals"]).Save(filepath.Join(chartsDir, "stopped.svg")),
	)
}

var stores = []string{"durable", "memory"}

func throughputChart(results *report.Results) (chart report.Chart) {
	for _, store := range stores {
		panel := report.Panel{Title: "Batched operations a second, " + store + " (higher is better)", Bars: true}
		for _, m := range []report.Metric{scheduleRate, rescheduleRate, stopRate, fireRate} {
			panel.Add(m.Name, results.Find(m.Name, store))
		}
		chart = append(chart, panel)
	}
	return chart
}

func latenessChart(results *report.Results) (chart report.Chart) {
	for _, store := range stores {
		panel := report.Panel{Title: "Deadline to consumer at 50k firings a second, " + store + " (lower is better)"}
		for _, p := range percentiles {
			panel.Add(p.label, results.Find(latenessAt(p.label).Name, store))
		}
		chart = append(chart, panel)
	}
	return chart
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
