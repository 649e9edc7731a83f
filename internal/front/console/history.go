package console

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/histogram"
	"github.com/timerd/timerd/shard"
)

// The charts cover five minutes.
const (
	sampleEvery = 2 * time.Second
	samplesKept = 150
)

// A sample is what happened on a node since the one before it.
type sample struct {
	At      int64   `json:"at"`      // Unix milliseconds
	Seconds float64 `json:"seconds"` // since the one before

	// Per second.
	Scheduled float64 `json:"scheduled"`
	Stopped   float64 `json:"stopped"`
	Fired     float64 `json:"fired"`
	Failed    float64 `json:"failed"`

	// Zombies per second: made, and then gone in each of four ways.
	Marked  float64 `json:"marked"`
	Swept   float64 `json:"swept"`
	Head    float64 `json:"head"`
	Tail    float64 `json:"tail"`
	Revived float64 `json:"revived"`

	// Lateness in seconds, rounded up to the end of a bucket; zero if nothing fired.
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// A reading is a node's totals at one moment.
type reading struct {
	at       time.Time
	counts   queue.Counts
	lateness histogram.Histogram
	heaps    shard.Stats // the counts of zombies, over all shards
}

// history is kept by the server, so that the page opens with its charts drawn.
type history struct {
	figures func() *gateway.Figures
	shards  func() []shard.Stats
	last    reading // only sample, which never overlaps itself, uses this

	mu      sync.Mutex
	samples []sample
}

func newHistory(figures func() *gateway.Figures, shards func() []shard.Stats) *history {
	h := &history{figures: figures, shards: shards, samples: []sample{}}
	h.last = h.read()
	return h
}

func (h *history) read() reading {
	figures := h.figures()
	r := reading{at: time.Now(), counts: figures.Counts, lateness: figures.Lateness}
	for _, s := range h.shards() {
		r.heaps.Marked += s.Marked
		r.heaps.ReclaimedSweep += s.ReclaimedSweep
		r.heaps.ReclaimedHead += s.ReclaimedHead
		r.heaps.ReclaimedTail += s.ReclaimedTail
		r.heaps.Revived += s.Revived
	}
	return r
}

func (h *history) sample() {
	now := h.read()
	s := now.since(&h.last)
	h.last = now
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(len(h.samples)+1-samplesKept, 0):], s)
}

func (h *history) all() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}

func (r *reading) since(last *reading) sample {
	seconds := max(r.at.Sub(last.at), time.Millisecond).Seconds()
	rate := func(now, then uint64) float64 { return float64(now-then) / seconds }
	quantile := func(q float64) float64 {
		rank := uint64(math.Ceil(q * float64(r.counts.Fired-last.counts.Fired)))
		var seen uint64
		for i, n := range r.lateness.Counts {
			if seen += n - last.lateness.Counts[i]; seen > 0 && seen >= rank {
				return histogram.UpperBound(i)
			}
		}
		return 0
	}
	return sample{
		At:        r.at.UnixMilli(),
		Seconds:   seconds,
		Scheduled: rate(r.counts.Scheduled, last.counts.Scheduled),
		Stopped:   rate(r.counts.Stopped, last.counts.Stopped),
		Fired:     rate(r.counts.Fired, last.counts.Fired),
		Failed:    rate(r.counts.FailedAttempts, last.counts.FailedAttempts),
		Marked:    rate(r.heaps.Marked, last.heaps.Marked),
		Swept:     rate(r.heaps.ReclaimedSweep, last.heaps.ReclaimedSweep),
		Head:      rate(r.heaps.ReclaimedHead, last.heaps.ReclaimedHead),
		Tail:      rate(r.heaps.ReclaimedTail, last.heaps.ReclaimedTail),
		Revived:   rate(r.heaps.Revived, last.heaps.Revived),
		P50:       quantile(0.5), P99: quantile(0.99), Max: quantile(1),
	}
}
