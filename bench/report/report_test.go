package report

import (
	"path/filepath"
	"strings"
	"testing"
)

func results(m Metric, values map[string][]float64) *Results {
	r := new(Results)
	for system, v := range values {
		r.Series(m, "case", system).Values = v
	}
	return r
}

func TestAFigureSaysHowTimerdCompares(t *testing.T) {
	rate := Metric{Name: "rate", Unit: Rate, Must: 3}
	for want, r := range map[string]*Results{
		"3M/s ±50% **3.00x**":       results(rate, map[string][]float64{"timerd": {2e6, 5e6, 3e6}, "Valkey": {1e6}}),
		"3k/s **2.99x** missed":     results(rate, map[string][]float64{"timerd": {2999}, "Valkey": {1000}}),
		"4/s **4.00x** (0.50x gnu)": results(rate, map[string][]float64{"timerd": {4}, "Redis": {1}, "gnu": {8}}),
		"2 ms **0.50x**":            results(Metric{Unit: Seconds}, map[string][]float64{"timerd": {2e-3}, "heap": {9e-3}, "wheel": {1e-3}}),
		"2/s **2.00x**":             results(Metric{Unit: Rate}, map[string][]float64{"timerd": {2}, "Valkey": {1}, Ceiling: {8}}),
		"1.2x missed":               results(Metric{Unit: Factor, Must: 1.7, Absolute: true, Least: true}, map[string][]float64{"timerd": {1.2}}),
		"2.5%":                      results(Metric{Unit: Share, Must: 0.05, Absolute: true}, map[string][]float64{"timerd": {0.025}}),
		"11 ms missed":              results(Metric{Unit: Seconds, Must: 0.01, Absolute: true}, map[string][]float64{"timerd": {0.011}}),
	} {
		if got := verdict(r.Rows[0], r.Rows[0].Of("timerd")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARerunNeverLeavesAnOldPeerBesideANewFigure(t *testing.T) {
	path := filepath.Join(t.TempDir(), "suite.json")
	old := results(Metric{Name: "a"}, map[string][]float64{"timerd": {1}, "Valkey": {1}})
	old.Merge(results(Metric{Name: "b"}, map[string][]float64{"timerd": {2}}))
	if err := old.Save(path); err != nil {
		t.Fatal(err)
	}
	r, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	r.Merge(results(Metric{Name: "a"}, map[string][]float64{"timerd": {3}}))
	if a := r.Find("a", "case"); a.Of("Valkey") != nil || a.Of("timerd").Values[0] != 3 || r.Find("b", "case") == nil {
		t.Errorf("got\n%s", r.Markdown())
	}
}

func TestSpliceReplacesOnlyItsOwnSection(t *testing.T) {
	const page = "before\n<!-- s: written by the benchmark -->\n\nold\n\n<!-- end of s -->\nafter\n"
	if got, err := Splice(page, "s", "new\n"); err != nil || got != strings.Replace(page, "old", "new", 1) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Splice(page, "other", ""); err == nil {
		t.Error("a page without the markers was accepted")
	}
}
