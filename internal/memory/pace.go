package memory

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// Garbage may reach a sixteenth of the live heap, or this if it is more.
	minHeadroom = 8 << 20
	// When it is made so fast that collecting would take over this share of the
	// processors, it may reach half of the live heap, or maxSmallHeadroom.
	collectorShare   = 0.05
	maxSmallHeadroom = 64 << 20

	busyTick, quietTick = 100 * time.Millisecond, time.Second
	minWindow           = busyTick / 4 // for a rate; short enough to catch a burst at its first collections
	quietRate           = 512 << 10    // bytes a second
	// A stopped timer's slab is reachable until the engine has swept its entry.
	zombieLife = 12 * time.Second
)

// Pace runs the collector so as to keep little garbage, and gives free memory
// back to the system, until ctx ends. timers returns the bytes that timers take.
// It does nothing if the user has set GOGC or GOMEMLIMIT.
//
// Go's default lets the heap double, which suits heaps that are costly to mark.
// This one is mostly slabs without pointers.
func Pace(ctx context.Context, timers func() int64) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	percent := 100
	defer debug.SetGCPercent(debug.SetGCPercent(percent))
	collected := make(chan struct{}, 1)
	afterEachCollection(ctx, collected)
	p := newPacer(takeSample(timers()), runtime.GOMAXPROCS(0))
	for tick := time.NewTimer(0); ; {
		select {
		case <-collected:
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		s := p.step(takeSample(timers()))
		// Each change stops the world for some microseconds, so small ones are let go.
		if change := s.percent - percent; change > percent/8 || -change > percent/8 {
			percent = s.percent
			debug.SetGCPercent(percent)
		}
		if s.release {
			runtime.GC() // a sync.Pool takes two collections to empty
			debug.FreeOSMemory()
		}
		tick.Reset(s.wait)
	}
}

func afterEachCollection(ctx context.Context, c chan struct{}) {
	runtime.AddCleanup(new(*int), func(struct{}) {
		select {
		case c <- struct{}{}:
		default:
		}
		if ctx.Err() == nil {
			afterEachCollection(ctx, c)
		}
	}, struct{}{})
}

// A sample is the state of the heap at one time.
type sample struct {
	at        time.Time
	timers    int64
	live      int64 // at the end of the last collection
	allocated int64 // ever
	cycles    int64
	cpu       float64 // seconds spent collecting, ever
}

func takeSample(timers int64) sample {
	m := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"},
		{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/cpu/classes/gc/total:cpu-seconds"},
	}
	metrics.Read(m)
	return sample{time.Now(), timers, int64(m[0].Value.Uint64()), int64(m[1].Value.Uint64()), int64(m[2].Value.Uint64()), m[3].Value.Float64()}
}

// A pacer turns samples into settings. It has no clock and touches nothing.
type pacer struct {
	procs int

	measured, collected, released sample // at the last measure of rates, collection and release

	growth, garbage float64 // bytes a second, of timers and of all else
	cycleCost       float64 // seconds of processor time
	headroom        int64   // as last set
	peak            int64   // of timers, since the last release
	shrunk          time.Time
}

// A setting is what to do now, and how long to wait before the next sample.
type setting struct {
	percent int
	release bool
	wait    time.Duration
}

func newPacer(first sample, procs int) *pacer {
	return &pacer{procs: procs, measured: first, collected: first, released: first, peak: first.timers}
}

func (p *pacer) step(now sample) setting {
	if cycles := now.cycles - p.collected.cycles; cycles > 0 {
		p.cycleCost += ((now.cpu-p.collected.cpu)/float64(cycles) - p.cycleCost) / 2
		p.collected = now
	}
	p.peak = max(p.peak, now.timers)
	s := setting{wait: busyTick}
	least := max(now.live/16, minHeadroom)
	if elapsed := now.at.Sub(p.measured.at); elapsed >= minWindow {
		grown, allocated := max(now.timers-p.measured.timers, 0), now.allocated-p.measured.allocated
		p.growth, p.garbage = float64(grown)/elapsed.Seconds(), float64(max(allocated-grown, 0))/elapsed.Seconds()
		s.release = elapsed >= quietTick && p.quiet() && p.worthReleasing(now, least)
		p.measured = now
	}
	if p.quiet() {
		s.wait = quietTick
	}

	affordable := int64(p.garbage * p.cycleCost / (collectorShare * float64(p.procs)))
	headroom := min(max(affordable, least), max(now.live/2, maxSmallHeadroom))
	// New slabs are not garbage: allow for those since the last collection, and those before the next sample.
	headroom += max(now.timers-p.collected.timers, 0) + int64(p.growth*busyTick.Seconds())
	// A goal lowered to what is already in use starts a collection with no room to run
	// in, and then every goroutine that allocates is held up to help with the marking.
	headroom = max(headroom, min(p.headroom, now.allocated-p.collected.allocated+least))
	p.headroom = headroom
	// Go collects no heap below 4 MiB times the percentage.
	s.percent = int(100 * headroom / max(now.live, 4<<20))
	return s
}

func (p *pacer) quiet() bool { return p.growth+p.garbage < quietRate }

// worthReleasing reports whether a burst or a removal has left much to give back.
func (p *pacer) worthReleasing(now sample, least int64) bool {
	switch {
	case p.peak-now.timers > least/2:
		p.shrunk = now.at
	case !p.shrunk.IsZero() && now.at.Sub(p.shrunk) >= zombieLife:
		p.shrunk = time.Time{}
	case now.allocated-p.released.allocated <= least:
		return false
	}
	p.released, p.peak = now, now.timers
	return true
}
