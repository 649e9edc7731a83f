package shard_test

import (
	"context"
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

// startSlots is startRising for Slots, whose zombies hold no callback.
func startSlots(set *shard.Set, n int) (*shard.Group[int], []shard.Slot[int]) {
	group, slots := shard.NewGroup(set, func([]*shard.Slot[int]) {}), make([]shard.Slot[int], n)
	for i := range slots {
		group.Start(&slots[i], int64(time.Hour)+int64(i))
	}
	return group, slots
}

func TestLoneZombieIsReclaimedWithinSeconds(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	group, slots := startSlots(set, 2000)
	group.Stop(&slots[1000])
	for second := 1; second <= 10; second++ {
		clock.advance(time.Second)
		if s := total(t, set); second <= 3 && s.Zombies != 1 || second == 10 && s.Zombies != 0 {
			t.Fatalf("after %d s: %+v", second, s)
		}
	}
}

func TestEndedTimersLetGoOfWhatTheyHold(t *testing.T) {
	type buffer [1024]byte
	for name, test := range map[string]struct {
		within time.Duration
		use    func(*shard.Set, *buffer) (end func())
	}{
		"cancelled context": {0, func(set *shard.Set, b *buffer) func() {
			_, cancel := set.WithTimeout(context.WithValue(context.Background(), key{}, b), 2*time.Hour)
			return cancel
		}},
		"cancelled context that was awaited": {0, func(set *shard.Set, b *buffer) func() {
			ctx, cancel := set.WithTimeout(context.WithValue(t.Context(), key{}, b), 2*time.Hour)
			ctx.Done()
			return cancel
		}},
		"stopped ticker": {0, func(set *shard.Set, b *buffer) func() {
			ticker := set.Every(2*time.Hour, func() { b[0]++ })
			return func() { ticker.Stop() }
		}},
		"stopped timer": {20 * time.Millisecond, func(set *shard.Set, b *buffer) func() {
			timer := set.AfterFunc(2*time.Hour, func() { b[0]++ })
			return func() { timer.Stop() }
		}},
		"timer that was moved earlier and fired": {20 * time.Millisecond, func(set *shard.Set, b *buffer) func() {
			timer := set.AfterFunc(2*time.Hour, func() { b[0]++ })
			return func() { timer.Reset(0) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			set, clock := newFakeSet(t, 1)
			startRising(set, 1000, nothing)
			held := func() weak.Pointer[buffer] {
				b := new(buffer)
				end := test.use(set, b)
				startRising(set, 1000, nothing) // buries the entry
				end()
				return weak.Make(b)
			}()
			clock.advance(test.within / 2)
			clock.advance(test.within / 2)
			if runtime.GC(); held.Value() != nil {
				t.Errorf("still held: %+v", total(t, set))
			}
		})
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
		group, slots := startSlots(set, 4000)
		for i := range 1000 {
			group.Stop(&slots[1000+i])
		}
		pass(time.Second)
		if s := total(t, set); s.Zombies != 1000 {
			t.Errorf("at a quarter: %+v", s)
		}
		group.Stop(&slots[2000])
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
