package rival

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryStructureAgreesWithAMap(t *testing.T) {
	const timers = 2000
	// Small spans make ties, and large ones reach the wheel's third level.
	span := rapid.OneOf(rapid.Int64Range(1, 4), rapid.Int64Range(1, 600), rapid.Int64Range(1, 80_000))
	for _, kind := range []Kind{Tombstone, Tree, Indexed, Unindexed, Wheel, Ours, OursCounted} {
		t.Run(kind.Name, rapid.MakeCheck(func(t *rapid.T) {
			s, armed := kind.New(timers), map[int]int64{}
			var now int64
			started := 0
			advance := func(by int64) {
				last := now
				now += by
				s.Advance(now, func(id int) {
					when, ok := armed[id]
					if !ok || when > now || when < last {
						t.Fatalf("at %d, after one due at %d, fired timer %d: armed %v for %d", now, last, id, ok, when)
					}
					last = when
					delete(armed, id)
				})
				for id, when := range armed {
					if when <= now {
						t.Fatalf("at %d, timer %d for %d has not fired", now, id, when)
					}
				}
			}
			t.Repeat(map[string]func(*rapid.T){
				"start": func(t *rapid.T) {
					for _, delay := range rapid.SliceOfN(span, 1, 30).Draw(t, "delays") {
						if started < timers {
							s.Start(started, now+delay)
							armed[started] = now + delay
							started++
						}
					}
				},
				"stop": func(t *rapid.T) {
					for _, id := range rapid.SliceOfN(rapid.IntRange(max(0, started-60), min(started, timers-1)), 1, 20).Draw(t, "ids") {
						if _, want := armed[id]; s.Stop(id) != want {
							t.Fatalf("Stop(%d) = %v", id, !want)
						}
						delete(armed, id)
					}
				},
				"advance": func(t *rapid.T) { advance(span.Draw(t, "ticks")) },
			})
			advance(80_000)
		}))
	}
}

func TestCountsHaveThePublishedShape(t *testing.T) {
	near := func(what string, got, want int, tolerance float64) {
		t.Helper()
		if math.Abs(float64(got-want)) > tolerance*float64(want) {
			t.Errorf("%s: %d is not within %g%% of %d", what, got, 100*tolerance, want)
		}
	}
	var eager []int
	for share, published := range map[float64]int{0.1: 247_268, 0.5: 184_413, 0.9: 144_538} {
		eager = append(eager, Trickle(Indexed, share).Comparisons)
		near("comparisons, removed at once", eager[len(eager)-1], published, 0.2)
		near("comparisons, tombstones", Trickle(Tombstone, share).Comparisons, 268_400, 0.05)
		near("comparisons, tombstones against none stopped", Trickle(Tombstone, share).Comparisons, Trickle(Tombstone, 0).Comparisons, 0.005)
		near("comparisons, wheel", Trickle(Wheel, share).Comparisons, 0, 0)
	}
	if slices.Min(eager) > slices.Max(eager)*2/3 {
		t.Errorf("removal at once saves too little as more are stopped: %v", eager)
	}
	near("the wheel's writes", Trickle(Wheel, 0.1).Writes, Trickle(Indexed, 0.1).Writes*3/10, 0.25)
	near("comparisons to remove by position", Removals(Indexed).Comparisons, 556, 0.25)
	near("slots searched", Removals(Unindexed).Searched, 102_764, 0.2)
}
