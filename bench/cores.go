package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/scaling"
	"github.com/timerd/timerd/internal/load"
)

var scalingRows = []string{"disk", "no-disk", "replay", "locks", "heaps"}

// The cases and columns of the scaling suite.
const (
	onDisk     = "journal on disk"
	discarded  = "journal discarded"
	oneQueue   = "timerd, one queue"
	queueEach  = "control: a queue each"
	replayStep = "replay"
)

var (
	scalingSteps = []string{load.Schedule.String(), load.Reschedule.String(), load.Stop.String(), scaling.FireStep}

	lockedShare = report.Metric{Name: "share of the work under shared locks", Unit: report.Share, Must: 0.05, Goal: 0.01, Absolute: true}
	largestHeap = report.Metric{Name: "the largest heap's share of one queue", Unit: report.Share, Must: 0.25, Absolute: true}
)

func coresGain(step string) report.Metric {
	return report.Metric{Name: step + ", 2 Ps against 1", Unit: report.Factor}
}

func goroutinesGain(step string) report.Metric {
	m := report.Metric{Name: step + ", 2 goroutines against 1", Unit: report.Factor, Must: 1.7, Goal: 1.9, Absolute: true, Least: true}
	if step == scaling.FireStep {
		m.Must = 1.5
	}
	return m
}

func projection(cores int) report.Metric {
	return report.Metric{Name: fmt.Sprintf("projected gain on %d cores (not measured)", cores), Unit: report.Factor}
}

func (r *run) scaling(ctx context.Context) error {
	// The node is in this process, so it gets the collector and the Ps that a daemon would.
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	ids := scaling.NewIDs(r.Timers)
	for i, measure := range []func() error{
		func() error { return r.gains(ctx, ids, onDisk) },
		func() error { return r.gains(ctx, ids, discarded) },
		func() error { return r.replay(ctx, ids) },
		func() error { return r.locks(ctx) },
		func() error { return r.heaps(ctx, ids) },
	} {
		if r.wants(scalingRows[i]) {
			if err := measure(); err != nil {
				return fmt.Errorf("%s: %w", scalingRows[i], err)
			}
		}
	}
	return nil
}

// withNode opens the journal in dir on so many Ps, with no memory left over from the node before.
func withNode(ctx context.Context, dir string, procs int, f func(n *scaling.Node, opening time.Duration) error) error {
	runtime.GOMAXPROCS(procs)
	debug.FreeOSMemory()
	start := time.Now()
	n, err := scaling.Open(ctx, dir)
	if err != nil {
		return err
	}
	return errors.Join(f(n, time.Since(start)), n.Close())
}

// A setup is how many Ps and goroutines work on how many queues.
type setup struct {
	name              string
	procs, goroutines int
	queueEach         bool
}

// gains compares two goroutines with one. On 2 Ps, one goroutine already leaves the
// journal's writer, the engine and the collector a core, so it is also run on 1 P.
func (r *run) gains(ctx context.Context, ids scaling.IDs, kase string) error {
	oneP, one := setup{"1 goroutine on 1 P", 1, 1, false}, setup{"1 goroutine", 2, 1, false}
	two, apart := setup{"2 goroutines", 2, 2, false}, setup{"2 goroutines", 2, 2, true}
	times := map[setup][]time.Duration{}
	for _, s := range inTurn([]setup{oneP, one, two, apart}, r.round) {
		var err error
		if times[s], err = r.timeSteps(ctx, ids, kase, s); err != nil {
			return err
		}
	}
	for i, step := range scalingSteps {
		gain := func(from, to setup) float64 { return float64(times[from][i]) / float64(times[to][i]) }
		r.record(goroutinesGain(step), kase, oneQueue, gain(one, two))
		r.record(goroutinesGain(step), kase, queueEach, gain(one, apart))
		r.record(coresGain(step), kase, oneQueue, gain(oneP, two))
		r.record(coresGain(step), kase, queueEach, gain(oneP, apart))
		for _, s := range []setup{oneP, one, two} {
			r.record(stepRate(step, s.name), kase, oneQueue, float64(r.Timers)/times[s][i].Seconds())
		}
	}
	return nil
}

func stepRate(step, on string) report.Metric {
	return report.Metric{Name: step + ", " + on, Unit: report.Rate}
}

// timeSteps returns how long each of scalingSteps takes on a new node.
func (r *run) timeSteps(ctx context.Context, ids scaling.IDs, kase string, s setup) (times []time.Duration, err error) {
	var dir string
	if kase == onDisk {
		if dir, err = os.MkdirTemp(r.scratch, "journal-"); err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
	}
	w := scaling.Workload{IDs: ids, Goroutines: s.goroutines, QueueEach: s.queueEach}
	err = withNode(ctx, dir, s.procs, func(n *scaling.Node, _ time.Duration) error {
		for _, op := range []load.Op{load.Schedule, load.Reschedule, load.Stop} {
			took, err := n.Apply(ctx, w, op)
			if err != nil {
				return err
			}
			times = append(times, took)
		}
		took, err := n.Fire(ctx, w, times[0], func() {})
		times = append(times, took)
		return err
	})
	return times, err
}

func fill(ctx context.Context, n *scaling.Node, ids scaling.IDs) error {
	_, err := n.Apply(ctx, scaling.Workload{IDs: ids, Goroutines: 2}, load.Schedule)
	return err
}

// replay has no goroutines of the caller's to count, so it compares Ps.
func (r *run) replay(ctx context.Context, ids scaling.IDs) error {
	dir, err := os.MkdirTemp(r.scratch, "journal-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := withNode(ctx, dir, 2, func(n *scaling.Node, _ time.Duration) error { return fill(ctx, n, ids) }); err != nil {
		return err
	}
	// The first opening may tidy the directory, so it is not one of those compared.
	var times [3]time.Duration
	for _, procs := range append([]int{2}, inTurn([]int{1, 2}, r.round)...) {
		if err := withNode(ctx, dir, procs, func(n *scaling.Node, opening time.Duration) error {
			times[procs] = opening
			return n.Holds(r.Timers)
		}); err != nil {
			return err
		}
	}
	m := coresGain(replayStep)
	m.Must, m.Goal, m.Absolute, m.Least = 1.5, 1.9, true, true
	r.record(m, onDisk, oneQueue, float64(times[1])/float64(times[2]))
	r.record(stepRate(replayStep, "2 Ps"), onDisk, oneQueue, float64(r.Timers)/times[2].Seconds())
	return nil
}

func (r *run) locks(ctx context.Context) error {
	probe, err := r.lockProbe()
	if err != nil {
		return err
	}
	shares, err := probe.Run(ctx, r.Timers)
	if err != nil {
		return err
	}
	for _, step := range scalingSteps {
		serial := shares[step].Any
		r.record(lockedShare, step, oneQueue, serial)
		for _, site := range slices.Sorted(maps.Keys(shares[step].BySite)) {
			if share := shares[step].BySite[site]; share >= 0.001 {
				fmt.Fprintf(os.Stderr, "    %s under %s\n", report.Format(share, report.Share), probe.Sites[site])
			}
		}
		for _, cores := range []int{16, 64} {
			r.record(projection(cores), step, oneQueue, 1/(serial+(1-serial)/float64(cores))) // Amdahl's law.
		}
	}
	return nil
}

const eightShards = "8 shards"

func (r *run) heaps(ctx context.Context, ids scaling.IDs) error {
	return withNode(ctx, "", 8, func(n *scaling.Node, _ time.Duration) error {
		if err := fill(ctx, n, ids); err != nil {
			return err
		}
		r.record(largestHeap, eightShards, oneQueue, n.LargestHeap())
		return nil
	})
}
