package shard

import (
	"runtime"
	"time"
)

const (
	// sweepDelay follows each alert, so that a stream of Stops wakes the
	// sweeper a hundred times a second at most.
	sweepDelay = 10 * time.Millisecond

	// zombieAge is how long zombies too few to crowd a heap are left alone. One
	// that a sweep misses goes in the next, so none lasts much over twice this.
	zombieAge = 5 * time.Second

	// sweepSlice is how long the sweeper runs before it yields. It is short
	// because a worker may be waiting for its P.
	sweepSlice = 200 * time.Microsecond
)

// sweepSoon is the heap's alert. Stop calls it, so it must not take mu.
func (sh *shard) sweepSoon() { sh.sweepAlarm.Set(after(sh.set.Now(), sweepDelay)) }

// sweep is the ring of sweepAlarm. It finishes one sweep, if one is called for.
func (sh *shard) sweep() {
	sh.mu.Lock()
	now := sh.set.Now()
	if now >= sh.sweepAt && !sh.heap.Sweeping() {
		sh.sweepAt = Never
		sh.heap.BeginSweep()
	}
	sh.heap.CleanHead()
	yieldAt := after(now, sweepSlice)
	for more := sh.heap.Sweeping() || sh.heap.Crowded(); more; {
		began := sh.set.Now()
		sh.heap.Sweep()
		more = sh.heap.Sweeping()
		now = sh.set.Now()
		sh.sweepTime += time.Duration(now - began)
		sh.mu.Unlock()
		if now >= yieldAt {
			runtime.Gosched()
			yieldAt = after(sh.set.Now(), sweepSlice)
		}
		sh.mu.Lock()
	}
	if sh.heap.Next() > sh.wakeAt {
		sh.maybeAim()
	}
	sh.planSweep()
	sh.mu.Unlock()
}

// planSweep arranges the sweeper's next ring: by the clock if there are
// zombies, and by an alert from the heap.
func (sh *shard) planSweep() {
	none := sh.heap.Zombies() == 0
	switch {
	case none:
		sh.sweepAt = Never
	case sh.sweepAt == Never:
		sh.sweepAt = after(sh.set.Now(), zombieAge)
	}
	// In the other order, this could overwrite the alarm set by an alert.
	sh.sweepAlarm.Set(sh.sweepAt)
	sh.heap.Watch(none)
}
