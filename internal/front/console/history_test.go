package console

import (
	"testing"
	"time"

	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/shard"
)

func (r *reading) fire(n int, late time.Duration) {
	for range n {
		r.counts.Fired++
		r.lateness.Observe(late)
	}
}

func TestASampleCoversOnlyItsOwnInterval(t *testing.T) {
	var last reading
	last.fire(5000, time.Hour)
	now := last
	now.at = last.at.Add(2 * time.Second)
	if s := now.since(&last); s.Fired != 0 || s.Max != 0 {
		t.Errorf("with nothing fired, the sample is %+v", s)
	}
	now.fire(980, time.Second/8)
	now.fire(19, time.Second)
	now.fire(1, 4*time.Second)
	if s := now.since(&last); s.Fired != 500 || s.P50 != 0.125 || s.P99 != 1 || s.Max != 4 {
		t.Errorf("the sample is %+v", s)
	}
}

func TestHistoryIsBounded(t *testing.T) {
	h := newHistory(func() *gateway.Figures { return new(gateway.Figures) }, func() []shard.Stats { return nil })
	for range 3 * samplesKept {
		h.sample()
	}
	if got := len(h.all()); got != samplesKept {
		t.Errorf("%d samples, want %d", got, samplesKept)
	}
}
