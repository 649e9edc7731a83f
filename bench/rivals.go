package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/rival"
)

var rivalRows = []string{"counts", "small", "medium", "large"}

var stopPercents = []int{10, 50, 90}

func stoppedCase(percent int) string { return fmt.Sprintf("%d%% stopped", percent) }

func crowdTime(timers int) report.Metric {
	return report.Metric{Name: "time per timer, " + report.Short(timers) + " pending", Unit: report.Seconds}
}

func (r *run) rivals(ctx context.Context) error {
	if r.round == 0 && r.wants("counts") {
		r.countWork()
	}
	// The unindexed heap takes quadratic time, so it runs on the small crowd only.
	kinds := []rival.Kind{rival.Tombstone, rival.Tree, rival.Indexed, rival.Wheel, rival.Ours}
	for _, size := range []struct {
		row      string
		timers   int
		percents []int
		kinds    []rival.Kind
	}{
		{"small", r.Timers / 50, stopPercents, append(kinds, rival.Unindexed)},
		{"medium", r.Timers, []int{10, 50, 90, 99}, kinds},
		{"large", r.Timers * 10, []int{10, 50}, []rival.Kind{rival.Wheel, rival.Ours}},
		{"large", r.Timers * 10, []int{90}, kinds},
	} {
		// One large run is as long as all the others together, and steady enough.
		if !r.wants(size.row) || size.row == "large" && r.round > 0 {
			continue
		}
		for _, percent := range size.percents {
			crowd := rival.NewCrowd(size.timers, float64(percent)/100)
			for _, kind := range inTurn(size.kinds, r.round) {
				each, err := timeCrowd(ctx, crowd, kind)
				if err != nil {
					return err
				}
				r.record(crowdTime(size.timers), stoppedCase(percent), kind.Name, each.Seconds()/float64(size.timers))
			}
		}
	}
	return nil
}

// timeCrowd repeats short runs, and returns their mean.
func timeCrowd(ctx context.Context, crowd rival.Crowd, kind rival.Kind) (time.Duration, error) {
	var total, runs time.Duration
	for ; total < 30*time.Millisecond && ctx.Err() == nil; runs++ {
		runtime.GC()
		took, err := crowd.Run(kind)
		if err != nil {
			return 0, err
		}
		total += took
	}
	return total / max(runs, 1), ctx.Err()
}

func (r *run) countWork() {
	count := func(name, kase string, kind rival.Kind, n int) {
		r.record(report.Metric{Name: name, Unit: report.Count}, kase, kind.Name, float64(n))
	}
	eager := []rival.Kind{rival.Tree, rival.Indexed, rival.Unindexed, rival.Wheel}
	for _, percent := range stopPercents {
		for _, kind := range append(append([]rival.Kind{rival.Tombstone}, eager...), rival.OursCounted) {
			work := rival.Trickle(kind, float64(percent)/100)
			count("comparisons", stoppedCase(percent), kind, work.Comparisons)
			count("writes", stoppedCase(percent), kind, work.Writes)
		}
	}
	for _, kind := range eager {
		const kase = "200 of 1,000 removed"
		work := rival.Removals(kind)
		count("comparisons", kase, kind, work.Comparisons)
		count("writes", kase, kind, work.Writes)
		count("slots searched", kase, kind, work.Searched)
	}
}
