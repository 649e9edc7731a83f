// Package report keeps a suite's measurements, and turns them into tables and charts.
package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// A Unit says what a value measures.
type Unit string

// More is better for Rate; less is for Seconds and Bytes.
const (
	Rate    Unit = "per second"
	Seconds Unit = "seconds"
	Bytes   Unit = "bytes"
	Count   Unit = "count"
	Factor  Unit = "factor"
	Share   Unit = "share"
)

// A Metric is something measured, with the ratios to a peer that timerd aims for.
type Metric struct {
	Name string
	Unit Unit
	Must float64 `json:",omitempty"`
	Goal float64 `json:",omitempty"`
	// Absolute makes Must and Goal the most that the value itself may be.
	Absolute bool `json:",omitempty"`
	// Least makes them the least instead.
	Least bool `json:",omitempty"`
}

// A Row is one metric in one case, for each system that ran it.
type Row struct {
	Metric
	Case   string
	Source string // The command, software and machine.
	Series []*Series
}

// A Series has one value for each round.
type Series struct {
	System string
	Values []float64
	CPU    []float64 `json:",omitempty"` // The server's seconds per operation.
}

// The systems that the docs name.
const (
	Stubs    = "timerd, stubs"
	GoClient = "timerd, Go client"
	// Ceiling is no peer: it shows the most that any server could gain on one.
	Ceiling = "do-nothing server"
)

// Ours reports whether a system is timerd, by any interface.
func Ours(system string) bool { return strings.HasPrefix(system, "timerd") }

// Results are a suite's rows. Those of one metric stay together.
type Results struct {
	Rows []*Row
}

// Find returns a row, or nil.
func (r *Results) Find(metric, kase string) *Row {
	for _, row := range r.Rows {
		if row.Name == metric && row.Case == kase {
			return row
		}
	}
	return nil
}

// Series returns the series to append a system's next value to.
func (r *Results) Series(m Metric, kase, system string) *Series {
	row := r.Find(m.Name, kase)
	if row == nil {
		row = &Row{Metric: m, Case: kase}
		r.put(row)
	}
	if row.Of(system) == nil {
		row.Series = append(row.Series, &Series{System: system})
	}
	return row.Of(system)
}

func (r *Results) put(row *Row) {
	if old := r.Find(row.Name, row.Case); old != nil {
		*old = *row
		return
	}
	at := len(r.Rows)
	for i, other := range r.Rows {
		if other.Name == row.Name {
			at = i + 1
		}
	}
	r.Rows = slices.Insert(r.Rows, at, row)
}

// Merge takes in newer rows. Each replaces its old self whole, so a ratio is always from one run.
func (r *Results) Merge(newer *Results) {
	for _, row := range newer.Rows {
		r.put(row)
	}
}

// Load reads saved results. A suite that was never saved has none.
func Load(path string) (*Results, error) {
	results := new(Results)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return results, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, results); err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return results, nil
}

// Save writes the results as JSON.
func (r *Results) Save(path string) error {
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// Of returns a system's series, or nil. The row may be nil.
func (row *Row) Of(system string) *Series {
	if row != nil {
		for _, s := range row.Series {
			if s.System == system {
				return s
			}
		}
	}
	return nil
}

// Peers returns the peer that the row's targets are set against, and the best
// one. The first is Valkey or Redis if it ran, and otherwise the best.
func (row *Row) Peers() (reference, best *Series) {
	if row.Unit == Count || row.Unit == Factor || row.Absolute {
		return nil, nil
	}
	for _, s := range row.Series {
		if s.System == "Valkey" || s.System == "Redis" {
			reference = s
		}
		if !Ours(s.System) && s.System != Ceiling && (best == nil || row.Ratio(s, best) > 1) {
			best = s
		}
	}
	return cmp.Or(reference, best), best
}

// Ratio returns how many times better s is than peer.
func (row *Row) Ratio(s, peer *Series) float64 {
	if row.Unit == Rate {
		return Median(s.Values) / Median(peer.Values)
	}
	return Median(peer.Values) / Median(s.Values)
}

// Median returns the middle of one or more values.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
