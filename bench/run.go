package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"

	"github.com/timerd/timerd/bench/report"
)

// A run is one suite in progress.
type run struct {
	*options
	*toolbox
	round   int // From zero.
	results *report.Results
}

func (r *run) all(ctx context.Context, s suite) (err error) {
	rounds := cmp.Or(r.Rounds, s.rounds)
	for ; r.round < rounds && err == nil; r.round++ {
		fmt.Fprintf(os.Stderr, "%s, round %d of %d\n", s.name, r.round+1, rounds)
		err = s.round(r, ctx)
	}
	source := r.source(ctx)
	for _, row := range r.results.Rows {
		row.Source = source
	}
	return err
}

// source says how to get the same figures again.
func (r *run) source(ctx context.Context) string {
	model := runtime.GOARCH
	if cpus, err := cpu.InfoWithContext(ctx); err == nil && len(cpus) > 0 {
		model = cpus[0].ModelName
	}
	software := append([]string{runtime.GOOS, runtime.Version()}, r.versions...)
	return fmt.Sprintf("`go run -C bench . %s` on %s: %d × %s, %s", strings.Join(os.Args[1:], " "),
		time.Now().Format(time.DateOnly), runtime.NumCPU(), model, strings.Join(software, ", "))
}

// wants reports whether any of these rows is to run.
func (r *run) wants(rows ...string) bool {
	return len(r.Rows) == 0 || slices.ContainsFunc(rows, func(row string) bool { return slices.Contains(r.Rows, row) })
}

func (r *run) record(m report.Metric, kase, system string, value float64) *report.Series {
	fmt.Fprintf(os.Stderr, "  %s, %s, %s: %s\n", m.Name, kase, system, report.Format(value, m.Unit))
	s := r.results.Series(m, kase, system)
	s.Values = append(s.Values, value)
	return s
}

// inTurn rotates a list by one each round, so that nobody always goes first.
func inTurn[T any](list []T, round int) []T {
	n := round % max(1, len(list))
	return slices.Concat(list[n:], list[:n])
}
