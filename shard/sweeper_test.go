package shard_test

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/timerd/timerd/shard"
)

func startRising(set *shard.Set, n int, f func()) []*shard.Timer {
	timers := make([]*shard.Timer, n)
	for i := range timers {
		timers[i] = set.AfterFunc(time.Hour+time.Duration(i), f)
	}
	return timers
}

func TestLoneZombieLetsGoOfItsCallbackWithinSeconds(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	startRising(set, 1000, nothing)
	held := func() weak.Pointer[[1024]byte] {
		buffer := new([1024]byte)
		timer := set.AfterFunc(2*time.Hour, func() { buffer[0]++ })
		startRising(set, 1000, nothing)
		timer.Stop()
		return weak.Make(buffer)
	}()
	for second := 1; second <= 10; second++ {
		clock.advance(time.Second)
		if s := total(t, set); second <= 3 && s.Zombies != 1 {
			t.Fatalf("after %d s the zombie should still show: %+v", second, s)
		}
	}
	runtime.GC()
	if held.Value() != nil {
		t.Errorf("the callback is still held: %+v", total(t, set))
	}
}

func TestFiredTimerLetsGoOfItsCallback(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	held := weak.Make(set.AfterFunc(time.Second, nothing))
	clock.advance(time.Second)
	runtime.GC()
	if held.Value() != nil {
		t.Error("the timer is still held")
	}
}

func TestSweepStartsOnceZombiesPassAQuarter(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		timers := startRising(set, 4000, nothing)
		for _, timer := range timers[1000:2000] {
			timer.Stop()
		}
		pass(time.Second)
		if s := total(t, set); s.Zombies != 1000 {
			t.Errorf("at a quarter: %+v", s)
		}
		timers[2000].Stop()
		pass(20 * time.Millisecond)
		if s := total(t, set); s.Zombies != 0 || s.Sweeps != 1 || s.Live != 2999 {
			t.Errorf("past a quarter: %+v", s)
		}
	})
}

func TestTimerStoppedDuringASweepNeverFires(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	var fired counter
	timers := startRising(set, 30_000, fired.call)
	stopThird := func(first int) {
		for i := first; i < len(timers); i += 3 {
			if !timers[i].Stop() {
				t.Errorf("timer %d was not pending", i)
			}
		}
	}
	stopThird(0)
	everywhere(2, func(g int) {
		if g == 0 {
			stopThird(1)
		} else {
			clock.advance(time.Second)
		}
	})
	clock.advance(2 * time.Hour)
	fired.want(t, 10_000)
	if s := total(t, set); s.Entries != 0 || s.Sweeps == 0 {
		t.Errorf("%+v", s)
	}
}
