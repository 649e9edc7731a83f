package shard_test

import (
	"math"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/shard"
)

// counter is a callback that counts its calls.
type counter struct{ atomic.Int64 }

func (c *counter) call() { c.Inc() }

func (c *counter) want(t *testing.T, n int64) {
	t.Helper()
	if got := c.Load(); got != n {
		t.Fatalf("%d calls, want %d", got, n)
	}
}

func TestTimerFiresAtItsDeadlineAndNotBefore(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var fired counter
		timer := set.AfterFunc(time.Second, fired.call)
		pass(time.Second - 1)
		fired.want(t, 0)
		pass(1)
		fired.want(t, 1)
		if timer.Stop() || timer.Reset(time.Second) || !timer.Reset(2*time.Second) {
			t.Error("Stop or Reset disagrees with package time")
		}
		pass(2*time.Second - 1)
		fired.want(t, 1)
		pass(1)
		fired.want(t, 2)
	})
}

func TestResetIntoThePastFiresAtOnceEveryTime(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var fired counter
		timer := set.AfterFunc(time.Hour, fired.call)
		for i := range int64(1000) {
			timer.Reset(time.Hour)
			timer.Stop()
			timer.Reset(-time.Second)
			pass(0)
			fired.want(t, i+1)
		}
		pass(2 * time.Hour)
		fired.want(t, 1000)
	})
}

func TestResetBackToAnOldDeadlineFiresOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		for i := range 100 {
			set.AfterFunc(time.Duration(i+2)*time.Minute, nothing)
		}
		var fired counter
		timer := set.AfterFunc(time.Hour, fired.call)
		set.AfterFunc(2*time.Hour, nothing)
		timer.Reset(time.Second)
		timer.Reset(time.Hour)
		pass(11 * time.Second)
		if s := total(t, set); s.Zombies != 0 {
			t.Errorf("%+v", s)
		}
		pass(time.Hour - 11*time.Second - 1)
		fired.want(t, 0)
		pass(1)
		fired.want(t, 1)
		pass(time.Hour)
		fired.want(t, 1)
	})
}

func TestExtremeDurationsSaturate(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, uptime := range []time.Duration{0, 3 * year, 200 * year} {
		set, clock := newFakeSet(t, 1)
		clock.advance(uptime)
		var never, now counter
		longest := set.AfterFunc(math.MaxInt64, never.call)
		set.AfterFunc(time.Hour, never.call).Reset(math.MaxInt64)
		set.Every(math.MaxInt64, never.call)
		set.AfterFunc(math.MinInt64, now.call)
		set.AfterFunc(math.MaxInt64, now.call).Reset(math.MinInt64)
		clock.advance(0)
		now.want(t, 2)
		clock.advance(90 * year)
		never.want(t, 0)
		if !longest.Stop() {
			t.Error("the longest timer was not pending")
		}
	}
}

func TestEmbeddedTimerAllocatesNothing(t *testing.T) {
	set := newSet(t, shard.WithSlice(time.Hour))
	var conn struct{ idle shard.Timer }
	if conn.idle.Stop() {
		t.Error("a zero Timer was pending")
	}
	fired := make(chan struct{}, 1)
	conn.idle.Init(set, func() { fired <- struct{}{} })
	life := func() {
		conn.idle.Reset(time.Hour)
		conn.idle.Stop()
		conn.idle.Reset(0)
		<-fired
	}
	if n := testing.AllocsPerRun(1000, life); n > 0 {
		t.Errorf("%v allocations to start, stop and fire", n)
	}
}

func TestTimersFromOneGoroutineSpreadOverTheShards(t *testing.T) {
	set, _ := newFakeSet(t, 4)
	startRising(set, 200_000, nothing)
	for i, s := range set.Stats() {
		if s.Live > 100_000 {
			t.Errorf("shard %d has %d of 200000", i, s.Live)
		}
	}
}
