package memory

import (
	"context"
	"testing"
	"time"
)

const mib = 1 << 20

// A modelHeap is collected as Go would, at the pacer's percentage.
type modelHeap struct {
	pacer            *pacer
	now              sample
	garbage, most    int64
	cycleCost        time.Duration
	percent          int
	next             time.Time
	releases, cycles int
}

func newModelHeap(timers int64, cycleCost time.Duration) *modelHeap {
	first := sample{at: time.Unix(1, 0), timers: timers, live: timers + 4*mib}
	return &modelHeap{pacer: newPacer(first, 2), now: first, cycleCost: cycleCost, percent: 100}
}

// run takes bytes a millisecond, and counts afresh.
func (h *modelHeap) run(d time.Duration, growth, garbage int64) {
	h.most, h.releases, h.cycles = 0, 0, 0
	for range d.Milliseconds() {
		h.now.at = h.now.at.Add(time.Millisecond)
		h.now.timers += growth
		h.now.allocated += max(growth, 0) + garbage
		h.garbage += garbage + max(-growth, 0)
		h.most = max(h.most, h.garbage)
		due := h.now.timers+4*mib+h.garbage > h.now.live*int64(100+h.percent)/100
		if due {
			h.collect()
		}
		if due || !h.now.at.Before(h.next) {
			s := h.pacer.step(h.now)
			if h.percent, h.next = s.percent, h.now.at.Add(s.wait); s.release {
				h.releases++
				h.collect()
			}
		}
	}
}

func (h *modelHeap) collect() {
	h.garbage, h.now.live = 0, h.now.timers+4*mib
	h.now.cycles++
	h.now.cpu += h.cycleCost.Seconds()
	h.cycles++
}

func TestSlowGarbageStaysASmallShareOfTheHeap(t *testing.T) {
	h := newModelHeap(1000*mib, 100*time.Millisecond)
	h.run(time.Minute, 0, 10<<10)
	if h.most > 70*mib || h.most < 50*mib || h.releases > 0 {
		t.Errorf("garbage reached %d MiB, with %d releases", h.most/mib, h.releases)
	}
}

func TestFastGarbageDoesNotMakeTheCollectorThrash(t *testing.T) {
	h := newModelHeap(150*mib, 10*time.Millisecond)
	h.run(time.Second, 0, mib/2)
	h.run(10*time.Second, 0, mib/2)
	if share := float64(h.cycles) * h.cycleCost.Seconds() / 20; share > 1.2*collectorShare {
		t.Errorf("collecting took %.0f%% of the processors", 100*share)
	}
}

func TestGrowingSlabsNeedFewCollections(t *testing.T) {
	h := newModelHeap(0, 10*time.Millisecond)
	h.run(5*time.Second, mib/4, 0)
	if h.cycles > 8 {
		t.Errorf("%d collections", h.cycles)
	}
}

func TestAnIdleProcessGivesBackWhatRemovedTimersTookAndThenRests(t *testing.T) {
	h := newModelHeap(500*mib, 10*time.Millisecond)
	h.run(time.Second, -400<<10, 0)
	if h.run(20*time.Second, 0, 0); h.garbage > 0 || h.releases == 0 {
		t.Errorf("%d MiB remain after %d releases", h.garbage/mib, h.releases)
	}
	if h.run(10*time.Minute, 0, 0); h.cycles > 0 {
		t.Errorf("%d collections at rest", h.cycles)
	}
}

func TestTheUsersOwnSettingsAreLeftAlone(t *testing.T) {
	for _, name := range []string{"GOGC", "GOMEMLIMIT"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "off")
			ctx, cancel := context.WithCancel(t.Context())
			Pace(ctx, func() int64 {
				t.Error("it paces")
				cancel()
				return 0
			})
			cancel()
		})
	}
}

func TestTheGoalIsNeverLoweredToWhatIsInUse(t *testing.T) {
	h := newModelHeap(1000*mib, 100*time.Millisecond)
	h.run(time.Second, mib/4, 0)
	// The new timers go, and their slabs become garbage.
	s := h.now
	s.at, s.timers = s.at.Add(busyTick), 1000*mib
	goal := s.live * int64(100+h.pacer.step(s).percent) / 100
	if used := h.now.timers + 4*mib; goal < used+32*mib {
		t.Errorf("the goal is %d MiB with %d MiB in use", goal/mib, used/mib)
	}
}
