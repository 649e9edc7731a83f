package shard_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"
	"go.uber.org/goleak"

	"github.com/timerd/timerd/shard"
)

func nothing() {}

func newSet(tb testing.TB, opts ...shard.Option) *shard.Set {
	set := shard.New(opts...)
	tb.Cleanup(set.Close)
	return set
}

// newFakeSet returns a Set whose callbacks have all returned when advance does:
// its slice is too long for any to be given a goroutine.
func newFakeSet(tb testing.TB, shards int) (*shard.Set, *fakeClock) {
	clock := new(fakeClock)
	return newSet(tb, shard.WithClock(clock), shard.WithShards(shards), shard.WithSlice(time.Hour)), clock
}

// inBubble runs a test with a Set of one shard on synctest's time.
func inBubble(t *testing.T, test func(*testing.T, *shard.Set)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newSet(t, shard.WithClock(shard.PortableClock()), shard.WithShards(1)))
	})
}

// pass lets d go by in a bubble.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// withShards runs a test on real time with 1, 2 and 8 shards.
func withShards(t *testing.T, test func(*testing.T, *shard.Set)) {
	for _, n := range []int{1, 2, 8} {
		t.Run(fmt.Sprint(n, "shards"), func(t *testing.T) { test(t, newSet(t, shard.WithShards(n))) })
	}
}

// eventually waits for a condition on real time. Its limit only ends a hang.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("gave up waiting for", what)
		}
	}
}

// total adds up the shards of a Set that is at rest, and checks that the counts
// of each one balance.
func total(t interface{ Fatalf(string, ...any) }, set *shard.Set) (sum shard.Stats) {
	for i, s := range set.Stats() {
		if s.Marked != s.Zombies+s.Revived+s.ReclaimedTail+s.ReclaimedHead+s.ReclaimedSweep || s.Entries != s.Live+s.Zombies {
			t.Fatalf("shard %d does not balance: %+v", i, s)
		}
		sum.Live += s.Live
		sum.Zombies += s.Zombies
		sum.Entries += s.Entries
		sum.Fired += s.Fired
		sum.Sweeps += s.Sweeps
	}
	return sum
}

func TestCloseStopsTimersForGood(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		fail := func() { t.Error("fired after Close") }
		timer := set.AfterFunc(time.Second, fail)
		set.Every(time.Second, fail)
		group := shard.NewGroup(set, func([]*shard.Slot[int]) { fail() })
		var slot shard.Slot[int]
		group.Start(&slot, set.Now()+1)
		set.Close()
		if timer.Stop() || timer.Reset(0) || set.AfterFunc(0, fail).Stop() || group.Stop(&slot) {
			t.Error("a timer is pending after Close")
		}
		group.Start(&slot, 0)
		pass(time.Hour)
		if s := total(t, set); s.Entries != 0 {
			t.Errorf("%+v", s)
		}
	})
}

func TestCallbackMayClose(t *testing.T) {
	inBubble(t, func(_ *testing.T, set *shard.Set) {
		closed := make(chan struct{})
		set.AfterFunc(0, func() {
			set.Close()
			close(closed)
		})
		<-closed
	})
}

func TestStartDuringCloseNeitherHangsNorLingers(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, shards := range []int{1, 2, 8} {
		for range 20 {
			set := shard.New(shard.WithShards(shards))
			var starters sync.WaitGroup
			for range 4 {
				starters.Go(func() {
					for range 200 {
						timer := set.AfterFunc(time.Hour, nothing)
						timer.Stop()
						timer.Reset(2 * time.Hour)
					}
				})
			}
			runtime.Gosched()
			set.Close()
			starters.Wait()
			if s := total(t, set); s.Entries != 0 {
				t.Fatalf("%+v", s)
			}
		}
	}
}

func TestChangingGOMAXPROCSLosesNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	set := newSet(t)
	var fired atomic.Int64
	procs := []int{1, 8, 2, 16, 1, 3}
	for _, n := range procs {
		runtime.GOMAXPROCS(n)
		everywhere(10, func(int) {
			for i := range 100 {
				set.AfterFunc(time.Duration(i)*100*time.Microsecond, func() { fired.Inc() })
			}
		})
	}
	eventually(t, "every timer", func() bool { return fired.Load() == int64(1000*len(procs)) })
}

func TestMisusePanicsWithItsCause(t *testing.T) {
	set := newSet(t)
	for cause, misuse := range map[string]func(){
		"WithShards(0)":           func() { shard.WithShards(0) },
		"WithShards(257)":         func() { shard.WithShards(257) },
		"slice must be positive":  func() { shard.WithSlice(0) },
		"period must be positive": func() { set.Every(0, nothing) },
		"NewTicker(-1ns)":         func() { set.NewTicker(-1) },
		"Ticker.Reset(0s)":        func() { set.NewTicker(time.Hour).Reset(0) },
		"not from NewTicker":      func() { new(shard.Ticker).Reset(1) },
		"needs a whole array":     func() { shard.NewGroup(newSet(t), func([]*shard.Slot[int]) {}).FreeSlots(make([]shard.Slot[int], 1)) },
		"before Init":             func() { new(shard.Timer).Reset(0) },
		"Init called twice":       func() { set.AfterFunc(time.Hour, nothing).Init(set, nothing) },
		"254 groups": func() {
			for range shard.MaxGroups + 1 {
				shard.NewGroup(set, func([]*shard.Slot[int]) {})
			}
		},
	} {
		t.Run(cause, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, cause) {
					t.Errorf("panicked with %q", got)
				}
			}()
			misuse()
		})
	}
}
