package shard_test

import (
	"slices"
	"testing"
	"time"

	"github.com/timerd/timerd/shard"
)

func TestTickerKeepsPhaseAndSkipsTicksWhileItRuns(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var ticks []time.Duration
		ticker := set.Every(10*time.Second, func() {
			if ticks = append(ticks, time.Duration(set.Now())/time.Second); len(ticks) == 2 {
				time.Sleep(25 * time.Second)
			}
		})
		pass(65 * time.Second)
		if !ticker.Stop() || ticker.Stop() {
			t.Error("only the first Stop should report true")
		}
		pass(time.Hour)
		if want := []time.Duration{10, 20, 50, 60}; !slices.Equal(ticks, want) {
			t.Errorf("ticked at %d s, want %d", ticks, want)
		}
	})
}

func TestLateTickerDoesNotCatchUp(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	var ticks counter
	set.Every(time.Second, ticks.call)
	clock.advance(1000*time.Second + 1)
	ticks.want(t, 1)
	clock.advance(time.Second - 1)
	ticks.want(t, 2)
}

func TestTickerStopsFromItsOwnTick(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	var ticker *shard.Ticker
	ticker = set.Every(time.Second, func() { ticker.Stop() })
	clock.advance(time.Second)
	if s := total(t, set); s.Fired != 1 || s.Live != 0 {
		t.Errorf("%+v", s)
	}
}

func TestResetRestartsATickerThatCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var ticks []time.Duration
		ticker := set.Every(10*time.Second, func() {
			if ticks = append(ticks, time.Duration(set.Now())/time.Second); len(ticks) == 1 {
				time.Sleep(5 * time.Second)
			}
		})
		pass(11 * time.Second)
		ticker.Reset(3 * time.Second) // the tick at 14 s would overlap the first
		pass(10 * time.Second)
		ticker.Stop()
		pass(9 * time.Second)
		ticker.Reset(20 * time.Second)
		pass(20 * time.Second)
		if want := []time.Duration{10, 17, 20, 50}; !slices.Equal(ticks, want) {
			t.Errorf("ticked at %d s, want %d", ticks, want)
		}
	})
}
