package telemetry

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

var epoch = time.Unix(1_800_000_000, 0)

func scrape(l *queueLabels, after time.Duration, queues ...*pb.QueueStats) map[string]*pb.QueueStats {
	series := map[string]*pb.QueueStats{}
	for _, q := range l.assign(queues, epoch.Add(after)).series {
		series[q.Queue] = q
	}
	return series
}

func wantLabels(t *testing.T, series map[string]*pb.QueueStats, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(series)); !slices.Equal(got, want) {
		t.Fatalf("labels are %q, want %q", got, want)
	}
}

func TestALabelOutlastsItsQueueAndThenPassesOn(t *testing.T) {
	l := newQueueLabels(1, 1)
	small, big := &pb.QueueStats{Queue: "small", Pending: 1}, &pb.QueueStats{Queue: "big", Pending: 1000}
	wantLabels(t, scrape(l, 0, small), "small")
	wantLabels(t, scrape(l, time.Minute, big, small), otherQueues, "small")
	series := scrape(l, labelHold, big)
	wantLabels(t, series, otherQueues, "small")
	if series["small"].Pending != 0 || series[otherQueues].Pending != 1000 {
		t.Errorf("series are %v", series)
	}
	wantLabels(t, scrape(l, labelHold+2*time.Minute, big), otherQueues, "big")
	wantLabels(t, scrape(l, 3*labelHold, big), "big")
}

func TestAQueueInTroubleIsNamedPastTheCap(t *testing.T) {
	l := newQueueLabels(1, 1)
	first, late := &pb.QueueStats{Queue: "first"}, &pb.QueueStats{Queue: "late", Ready: 1}
	held := &pb.QueueStats{Queue: "held", Ready: 1, OldestReadyMs: 1e9, Paused: true}
	scrape(l, 0, first)
	wantLabels(t, scrape(l, 0, first, held, late), otherQueues, "first")
	late.OldestReadyMs = troubleWaitMs
	wantLabels(t, scrape(l, time.Minute, first, held, late), otherQueues, "first", "late")
	late.OldestReadyMs = 0
	wantLabels(t, scrape(l, labelHold, first, held, late), otherQueues, "first", "late")
	wantLabels(t, scrape(l, 2*labelHold, first, held, late), otherQueues, "first")
}

func TestTheRestShowTheirWorstQueue(t *testing.T) {
	rest := scrape(newQueueLabels(0, 0), 0,
		&pb.QueueStats{Queue: "healthy", Watchers: 9, OldestReadyMs: 5},
		&pb.QueueStats{Queue: "orphan", OldestReadyMs: 90_000},
		&pb.QueueStats{Queue: "throttled", Watchers: 1, OldestReadyMs: 1e9, Throttled: true},
		&pb.QueueStats{Queue: "paused", Watchers: 1, OldestReadyMs: 1e9, Paused: true},
	)[otherQueues]
	if rest.OldestReadyMs != 90_000 || rest.Watchers != 0 || rest.Paused {
		t.Errorf("the rest are %v, which would not page for the orphan", rest)
	}
}

func TestSeriesAreBoundedUniqueAndCountEveryTimer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, now := newQueueLabels(3, 2), epoch
		for range 20 {
			now = now.Add(time.Duration(rapid.IntRange(0, 20).Draw(t, "minutes")) * time.Minute)
			var queues []*pb.QueueStats
			var want, got uint64
			for _, n := range rapid.SliceOfDistinct(rapid.IntRange(0, 12), rapid.ID).Draw(t, "queues") {
				q := &pb.QueueStats{Queue: fmt.Sprint(n), Pending: 1 << n, Dead: rapid.Uint64Max(1).Draw(t, "dead")}
				if n == 0 {
					q.Queue = otherQueues
				}
				queues, want = append(queues, q), want+size(q)
			}
			series, names := l.assign(queues, now).series, map[string]bool{}
			for _, q := range series {
				got, names[q.Queue] = got+size(q), true
			}
			if got != want || len(names) != len(series) || len(series) > 3+2+1 {
				t.Fatalf("%v became %v", queues, series)
			}
		}
	})
}

func TestTheRestsCountOfTicksGivenUpNeverFalls(t *testing.T) {
	l := newQueueLabels(0, 0)
	for i, step := range []struct{ a, b, want uint64 }{{2, 1, 3}, {0, 1, 3}, {1, 1, 4}, {1, 5, 8}} {
		rest := scrape(l, 0, &pb.QueueStats{Queue: "a", TicksGivenUp: step.a}, &pb.QueueStats{Queue: "b", TicksGivenUp: step.b})[otherQueues]
		if rest.TicksGivenUp != step.want {
			t.Errorf("scrape %d shows %d, want %d", i, rest.TicksGivenUp, step.want)
		}
	}
}
