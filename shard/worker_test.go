package shard_test

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/timerd/timerd/shard"
)

func TestCallbacksThatWaitForEachOtherAllRun(t *testing.T) {
	withShards(t, func(t *testing.T, set *shard.Set) {
		const n = 2000
		var arrived sync.WaitGroup
		var left counter
		arrived.Add(n)
		for range n {
			set.AfterFunc(time.Millisecond, func() {
				arrived.Done()
				arrived.Wait()
				left.call()
			})
		}
		eventually(t, "every callback", func() bool { return left.Load() == n })
	})
}

func TestManyBlockedCallbacksDelayOthersByFewSlices(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		const n = 5000 // twenty batches
		var begun counter
		release := make(chan struct{})
		defer close(release)
		for range n {
			set.AfterFunc(time.Second, func() {
				begun.call()
				<-release
			})
		}
		pass(time.Second)
		begun.want(t, 1)
		pass(5 * time.Millisecond)
		begun.want(t, n)
	})
}

func TestCallbackThatEndsItsGoroutineHoldsNothingUp(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var fired counter
		set.AfterFunc(time.Second, runtime.Goexit)
		set.AfterFunc(2*time.Second, fired.call)
		pass(2 * time.Second)
		fired.want(t, 1)
	})
}

func TestBlockedCallbackLeavesCountsAtZero(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var timers []*shard.Timer
		var ran counter
		release := make(chan struct{})
		for range 11 {
			timers = append(timers, set.AfterFunc(time.Second, func() {
				if ran.Inc() == 1 {
					<-release
				}
			}))
		}
		pass(time.Second)
		var stopped int64
		for _, timer := range timers {
			if timer.Stop() {
				stopped++
			}
		}
		close(release)
		pass(time.Second)
		ran.want(t, 11-stopped)
		if s := total(t, set); s.Entries != 0 || s.Fired != uint64(11-stopped) {
			t.Errorf("%+v", s)
		}
	})
}

func TestTimerThatRearmsForEverStarvesNoOther(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	set := newSet(t, shard.WithShards(1))
	var spinner shard.Timer
	var spins, other counter
	spinner.Init(set, func() {
		spins.call()
		spinner.Reset(0)
	})
	spinner.Reset(0)
	eventually(t, "the spinner", func() bool { return spins.Load() > 100 })
	set.AfterFunc(time.Millisecond, other.call)
	eventually(t, "the other timer", func() bool { return other.Load() == 1 })
	set.Close()
	if spinner.Stop() {
		t.Error("the spinner outlived Close")
	}
}

// Each timer starts just as the worker that fired the last one is finishing.
func TestStartWakesAWorkerThatIsGoingToSleep(t *testing.T) {
	withShards(t, func(t *testing.T, set *shard.Set) {
		set.AfterFunc(time.Hour, nothing)
		var fired counter
		began := time.Now()
		for i := range int64(2000) {
			set.AfterFunc(time.Duration(i%3)*time.Microsecond, fired.call)
			for fired.Load() <= i {
				if runtime.Gosched(); time.Since(began) > time.Minute {
					t.Fatal("the worker slept through timer", i)
				}
			}
		}
	})
}

func TestIdleSetDoesNotWake(t *testing.T) {
	set, clock := newFakeSet(t, 2)
	if !clock.idle() {
		t.Error("a new Set has an alarm set")
	}
	timer := set.AfterFunc(time.Hour, nothing)
	timer.Reset(time.Minute)
	timer.Stop()
	clock.advance(time.Second)
	if rings := clock.rings.Load(); !clock.idle() || rings != 1 {
		t.Errorf("after %d rings, idle is %v; want one ring, to reclaim", rings, clock.idle())
	}
}

func TestFallingDeadlinesSeldomMoveTheAlarm(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	var fired counter
	for i := range 10_000 {
		set.AfterFunc(time.Hour-time.Duration(i), fired.call)
	}
	if sets := clock.sets.Load(); sets > 20 {
		t.Errorf("the alarm was set %d times", sets)
	}
	clock.advance(time.Hour - 9999)
	fired.want(t, 1)
}

func TestPanicInACallbackEndsTheProgram(t *testing.T) {
	if os.Getenv("SHARD_TEST_PANIC") != "" {
		shard.New().AfterFunc(0, func() { panic("from a callback") })
		time.Sleep(time.Minute)
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "SHARD_TEST_PANIC=1")
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "panic: from a callback") {
		t.Errorf("the program ended with %v:\n%s", err, out)
	}
}
