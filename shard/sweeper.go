package shard

import "time"

const (
	// sweepDelay follows each alert, so that a stream of Stops wakes the
	// sweeper a hundred times a second at most.
	sweepDelay = 10 * time.Millisecond

	// zombieAge is how long zombies too few to crowd a heap are left alone. One
	// that a sweep misses goes in the next, so none lasts much over twice this.
	zombieAge = 5 * time.Second

	// callbackAge, for each entry of the heap, replaces zombieAge when a zombie holds
	// a callback. It keeps the time spent on such sweeps to about 1%.
	callbackAge = time.Microsecond

	// sweepSlice is how long the sweeper runs at a time. It is short because a
	// worker or a request may be waiting for its P.
	sweepSlice = 200 * time.Microsecond
)

// sweepSoon is the heap's alert. Stop calls it, so it must not take mu.
func (sh *shard) sweepSoon() { sh.sweepAlarm.Set(after(sh.set.Now(), sweepDelay)) }

// noteHeldCallback says that a zombie is keeping a callback alive, and with it any
// amount of memory. Stop cannot drop the callback, because Reset may need it.
func (sh *shard) noteHeldCallback() {
	if !sh.heldCallback.Load() && sh.heldCallback.CompareAndSwap(false, true) {
		sh.sweepSoon()
	}
}

// sweep is the ring of sweepAlarm. It sweeps for a slice, if that is called for.
func (sh *shard) sweep() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.sweepPaused {
		sh.sweepPaused = false
		sh.set.pausedSweeps.Dec()
	}
	began := sh.set.Now()
	if began >= sh.sweepAt && !sh.heap.Sweeping() {
		sh.sweepAt = Never
		sh.heap.BeginSweep()
	}
	sh.heap.CleanHead()
	sh.heap.Sweep()
	now := sh.set.Now()
	for sh.heap.Sweeping() && now < after(began, sweepSlice) {
		sh.mu.Unlock()
		now = sh.set.Now()
		sh.mu.Lock()
		sh.heap.Sweep()
	}
	sh.sweepTime += time.Duration(now - began)
	sh.maybeSleepOn()
	if sh.heap.Sweeping() {
		sh.pauseSweep(now)
		return
	}
	sh.planSweep()
}

// pauseSweep rests for longer than a slice of every other sweep takes. Sweeps that
// filled each other's rests could keep their P from other goroutines for 20 ms.
func (sh *shard) pauseSweep(now int64) {
	sh.sweepPaused = true
	sweeps := time.Duration(sh.set.pausedSweeps.Inc())
	sh.sweepAlarm.Set(after(now, (sweeps+1)*sweepSlice))
}

// planSweep arranges the sweeper's next ring: by the clock if there are
// zombies, and by an alert from the heap.
func (sh *shard) planSweep() {
	age := zombieAge
	if sh.heldCallback.Swap(false) {
		age = min(age, time.Duration(sh.heap.Len())*callbackAge)
	}
	none := sh.heap.Zombies() == 0
	if sh.sweepAt = min(sh.sweepAt, after(sh.set.Now(), age)); none {
		sh.sweepAt = Never
	}
	// In the other order, this could overwrite the alarm set by an alert.
	sh.sweepAlarm.Set(sh.sweepAt)
	sh.heap.Watch(none)
	if sh.heldCallback.Load() {
		sh.sweepSoon()
	}
}
