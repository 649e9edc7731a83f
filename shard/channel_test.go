package shard_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/timerd/timerd/shard"
)

// poll returns the zero time if c has no value.
func poll(c <-chan time.Time) (v time.Time) {
	select {
	case v = <-c:
	default:
	}
	return v
}

func TestChannelsAgreeWithPackageTime(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			delay := func(least int) time.Duration { return time.Duration(least+random.IntN(6)) * 300 * time.Millisecond }
			d, period := delay(-1), delay(1)
			timer, standardTimer := shard.NewTimer(d), time.NewTimer(d)
			ticker, standardTicker := shard.NewTicker(period), time.NewTicker(period)
			defer ticker.Stop()
			for step := range 200 {
				var got, want any
				op := random.IntN(8)
				switch op {
				case 0:
					got, want = timer.Stop(), standardTimer.Stop()
				case 1:
					d = delay(-1)
					got, want = timer.Reset(d), standardTimer.Reset(d)
				case 2:
					got, want = poll(timer.C).UnixNano(), poll(standardTimer.C).UnixNano()
				case 3:
					ticker.Stop()
					standardTicker.Stop()
				case 4:
					period = delay(1)
					ticker.Reset(period)
					standardTicker.Reset(period)
				case 5:
					got, want = poll(ticker.C).UnixNano(), poll(standardTicker.C).UnixNano()
				default:
					pass(delay(0))
				}
				if got != want {
					t.Fatalf("seed %d, step %d, operation %d: got %v, want %v", seed, step, op, got, want)
				}
			}
		})
	}
}

func TestNoStaleValueFollowsAStopOrResetThatRacesTheFiring(t *testing.T) {
	set := newSet(t)
	everywhere(4, func(int) {
		timer, ticker := set.NewTimer(time.Hour), set.NewTicker(time.Hour)
		defer ticker.Stop()
		for i := range 3000 {
			d := time.Duration(1+i%30) * time.Microsecond
			timer.Reset(d)
			ticker.Reset(d)
			for began := time.Now(); time.Since(began) < 15*time.Microsecond; {
				runtime.Gosched()
			}
			var pending bool
			if i%2 == 0 {
				pending = timer.Stop()
				ticker.Stop()
			} else {
				pending = timer.Reset(time.Hour)
				ticker.Reset(time.Hour)
			}
			runtime.Gosched()
			if fired, ticked := poll(timer.C), poll(ticker.C); !pending || !fired.IsZero() || !ticked.IsZero() {
				t.Errorf("pending %v; received %v and %v", pending, fired, ticked)
				return
			}
		}
	})
}

func TestUnreferencedChannelsAreCollected(t *testing.T) {
	set, began := newSet(t), time.Now()
	for range 100 {
		set.After(time.Hour)
		set.NewTimer(time.Hour)
		set.Tick(100 * time.Millisecond)
		set.NewTicker(time.Hour)
	}
	const wait = 1500 * time.Millisecond // longer than a channel is held
	kept, reset, ticks := set.After(wait), set.NewTimer(time.Hour), set.Tick(wait/2)
	var waiter sync.WaitGroup
	waiter.Go(func() { <-set.After(wait) })
	eventually(t, "the timers to be dropped", func() bool {
		runtime.GC()
		var live uint64
		for _, s := range set.Stats() {
			live += s.Live
		}
		return live <= 4
	})
	<-ticks
	<-ticks
	reset.Reset(time.Millisecond)
	<-reset.C
	waiter.Wait()
	if due := <-kept; due.Sub(began) < wait {
		t.Errorf("received a time %v after the start", due.Sub(began))
	}
}

func TestTimerThatCallsHasNoChannelAndIsNoLargerForIt(t *testing.T) {
	timer := newSet(t).AfterFunc(time.Hour, nothing)
	if size := unsafe.Sizeof(*timer); timer.C != nil || size != 32 {
		t.Errorf("C is %v, and the size %d", timer.C, size)
	}
}

func TestSleepOutlastsClose(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		began := time.Now()
		set.AfterFunc(time.Second, set.Close)
		set.Sleep(time.Minute)
		set.Sleep(-time.Minute)
		shard.Sleep(time.Minute)
		if slept := time.Since(began); slept != 2*time.Minute {
			t.Errorf("slept for %v", slept)
		}
	})
}

func TestTickWithoutAPeriodIsNil(t *testing.T) {
	if shard.Tick(0) != nil {
		t.Error("got a channel")
	}
}

func TestDefaultSetRunsCallbacksThatAllBlock(t *testing.T) {
	const n = 5000
	var arrived sync.WaitGroup
	arrived.Add(n)
	release := make(chan struct{})
	defer close(release)
	for range n {
		shard.AfterFunc(time.Millisecond, func() {
			arrived.Done()
			<-shard.After(time.Millisecond)
			<-release
		})
	}
	arrived.Wait()
	ctx, cancel := shard.WithDeadline(t.Context(), time.Now().Add(time.Millisecond))
	defer cancel()
	<-ctx.Done()
	<-shard.After(time.Millisecond)
}
