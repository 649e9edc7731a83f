package shard_test

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/shard"
)

// drain waits until a Set that no one is using has no live timer.
func drain(t *testing.T, set *shard.Set) {
	t.Helper()
	eventually(t, "the heaps to drain", func() bool { return total(t, set).Live == 0 })
}

func TestStopWinsOrTheCallbackRunsNeverBothOrNeither(t *testing.T) {
	set := newSet(t)
	const rounds, width = 2000, 500
	outcomes, timers := make([]counter, rounds*width), make([]*shard.Timer, width)
	var settled counter
	stopped := 0
	for round := range rounds {
		mine := outcomes[round*width:][:width]
		for i := range mine {
			timers[i] = set.AfterFunc(time.Duration(round%60)*time.Microsecond, func() {
				mine[i].call()
				settled.call()
			})
		}
		if round%2 == 0 {
			runtime.Gosched()
		}
		for i, timer := range timers {
			if timer.Stop() {
				mine[i].call()
				settled.call()
				stopped++
			}
		}
	}
	drain(t, set)
	eventually(t, "every outcome", func() bool { return settled.Load() >= int64(len(outcomes)) })
	for i := range outcomes {
		if n := outcomes[i].Load(); n != 1 {
			t.Fatalf("timer %d had %d outcomes", i, n)
		}
	}
	t.Logf("Stop won %d of %d", stopped, len(outcomes))
}

func TestConcurrentResetsOfOneTimerFireOnce(t *testing.T) {
	set, clock := newFakeSet(t, 2)
	for range 100 {
		var fired, armings counter
		var timer shard.Timer
		timer.Init(set, fired.call)
		everywhere(2, func(g int) {
			for i := range 200 {
				if !timer.Reset(time.Duration(1+(i*7+g)%13) * time.Second) {
					armings.call()
				}
			}
		})
		clock.advance(time.Minute)
		armings.want(t, 1)
		fired.want(t, 1)
	}
	if s := total(t, set); s.Entries != 0 {
		t.Errorf("%+v", s)
	}
}

// churn has four goroutines call op with seeded randomness, and delays of which
// most come due meanwhile.
func churn(t *testing.T, op func(g int, random *rand.Rand, delay time.Duration)) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	everywhere(4, func(g int) {
		random := rand.New(rand.NewPCG(seed, uint64(g)))
		for i := range 15_000 {
			op(g, random, time.Duration(random.IntN(1<<random.IntN(24))))
			if i%64 == 0 {
				runtime.Gosched()
			}
		}
	})
}

func TestSharedTimersUnderStressFireOncePerArming(t *testing.T) {
	withShards(t, func(t *testing.T, set *shard.Set) {
		timers := make([]struct {
			shard.Timer
			owed atomic.Int64
		}, 200)
		for i := range timers {
			timers[i].Init(set, func() { timers[i].owed.Dec() })
		}
		churn(t, func(_ int, random *rand.Rand, delay time.Duration) {
			timer := &timers[random.IntN(1+random.IntN(len(timers)))]
			if random.IntN(3) == 0 {
				if timer.Stop() {
					timer.owed.Dec()
				}
			} else if !timer.Reset(delay) {
				timer.owed.Inc()
			}
		})
		drain(t, set)
		for i := range timers {
			eventually(t, "a timer's firings to match its armings", func() bool { return timers[i].owed.Load() == 0 })
		}
	})
}

func TestReusedSlotsUnderStressAreNeverEarlyOrLost(t *testing.T) {
	// A Slot whose deadline is Never has no firing to come.
	type slot = shard.Slot[atomic.Int64]
	withShards(t, func(t *testing.T, set *shard.Set) {
		group := shard.NewGroup(set, func(due []*slot) {
			for _, s := range due {
				if deadline := s.Value.Swap(shard.Never); deadline > set.Now() {
					t.Errorf("fired at %d with deadline %d", set.Now(), deadline)
				}
			}
		})
		var slots [4][100]slot
		for g := range slots {
			for i := range slots[g] {
				slots[g][i].Value.Store(shard.Never)
			}
		}
		churn(t, func(g int, random *rand.Rand, delay time.Duration) {
			s := &slots[g][random.IntN(len(slots[g]))]
			if !group.Stop(s) && s.Value.Load() != shard.Never {
				return // it is on its way to the callback
			}
			s.Value.Store(shard.Never)
			if when := set.Now() + int64(delay); random.IntN(4) > 0 {
				s.Value.Store(when)
				group.Start(s, when)
			}
		})
		drain(t, set)
		for g := range slots {
			for i := range slots[g] {
				eventually(t, "a Slot to fire", func() bool { return slots[g][i].Value.Load() == shard.Never })
			}
		}
	})
}
