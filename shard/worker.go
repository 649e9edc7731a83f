package shard

import (
	"runtime"
	"time"
)

const (
	// maxSpill caps the doubling in relieve at a million goroutines a time.
	maxSpill = 12

	// breather parts two slices. The scheduler polls the network only when it
	// has nothing to run, so workers that merely yielded would keep every
	// request waiting for its 10 ms fallback. On the system's clock it also parts
	// any two wake-ups: setting an alarm can take 10 µs, so a worker with timers
	// closer than that would ring again before any other goroutine had run.
	breather = 25 * time.Microsecond
)

// wake is the ring of fireAlarm. Its goroutine becomes the worker.
func (sh *shard) wake() {
	sh.mu.Lock()
	if sh.working {
		sh.mu.Unlock()
		return
	}
	sh.working = true
	sh.workAndUnlock()
}

// relieve is the ring of the watchdog. Its goroutine takes over from the worker,
// and gives a goroutine to each callback that was waiting behind the slow one.
//
// A worker also overruns when the system merely pauses it, and a goroutine for
// everything due would then make a burst thirty times slower. So the number of
// batches that get goroutines starts at one, and doubles while overruns go on.
// It does not for Groups alone: their batches share a callback, and more of
// them at once would only queue for whatever holds it up.
func (sh *shard) relieve() {
	sh.mu.Lock()
	if !sh.calling {
		sh.mu.Unlock()
		return
	}
	slow := sh.batch
	sh.batch, sh.calling = new(batch), false
	if len(slow.timers) == 0 {
		sh.overruns = 0
	}
	batches := 1 << sh.overruns
	sh.overruns = min(sh.overruns+1, maxSpill)
	for b, now := slow, sh.set.Now(); ; {
		sh.mu.Unlock()
		b.spill()
		sh.mu.Lock()
		if batches--; batches == 0 || sh.heap.Next() > now {
			break
		}
		b = new(batch)
		b.fill(sh, now)
	}
	sh.workAndUnlock()
}

// workAndUnlock fires timers until none is due, its slice is spent, or it is
// relieved.
func (sh *shard) workAndUnlock() {
	b, now := sh.batch, sh.set.Now()
	for sliceEnd := after(now, sh.set.slice); sh.heap.Next() <= now && now < sliceEnd; {
		b.fill(sh, now)
		sh.calling = true
		sh.watchdog.Reset(sh.set.slice)
		sh.mu.Unlock()

		b.run()
		now = sh.set.Now()

		sh.mu.Lock()
		if sh.batch != b {
			sh.mu.Unlock()
			return
		}
		sh.calling, sh.overruns = false, 0
		b.reset()
	}
	sh.watchdog.Stop()
	var notBefore int64
	if sh.set.system != nil {
		notBefore = after(now, breather)
	}
	if sh.heap.Next() <= now {
		sh.mu.Unlock()
		runtime.Gosched()
		sh.mu.Lock()
		notBefore = after(sh.set.Now(), breather)
	}
	sh.rest(notBefore)
	sh.mu.Unlock()
}

// rest ends the worker's duty. It holds mu from its last look at the heap until
// the alarm is set, so no Start can fall between the two.
func (sh *shard) rest(notBefore int64) {
	sh.heap.CleanHead()
	if sh.sweepAt < Never && sh.heap.Crowded() {
		sh.heap.Watch(false) // firing has shrunk the heap around its zombies
	}
	sh.working, sh.hastened = false, 0
	sh.aim(max(sh.heap.Next(), notBefore))
}
