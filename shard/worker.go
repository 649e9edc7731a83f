package shard

import "runtime"

// maxSpill caps the doubling in relieve at a million goroutines per overrun.
const maxSpill = 12

// wake is the ring of fireAlarm. Its goroutine becomes the worker.
func (sh *shard) wake() {
	sh.mu.Lock()
	if sh.working {
		sh.mu.Unlock()
		return
	}
	sh.working = true
	sh.workAndUnlock(0)
}

// relieve is the ring of the watchdog. Its goroutine takes over from the worker,
// and gives a goroutine to each callback that was waiting behind the slow one.
//
// A worker also overruns when the system merely pauses it, and a goroutine for
// everything due would then make a burst thirty times slower. So the number of
// batches that get goroutines starts at one, and doubles while overruns go on.
func (sh *shard) relieve() {
	sh.mu.Lock()
	if !sh.working {
		sh.mu.Unlock()
		return
	}
	sh.batch.spill()
	sh.batch = new(batch)
	spill := 1<<sh.overruns - 1
	sh.overruns = min(sh.overruns+1, maxSpill)
	sh.workAndUnlock(spill)
}

// workAndUnlock fires timers until none is due or it is relieved. The first
// spill batches get a goroutine for each callback.
func (sh *shard) workAndUnlock(spill int) {
	b := sh.batch
	now := sh.set.Now()
	yieldAt := after(now, sh.set.slice)
	for sh.heap.Next() <= now {
		b.fill(sh, now)
		spilled := spill > 0
		if spilled {
			spill--
			b.spill()
			b = new(batch)
			sh.batch = b
		} else {
			sh.watchdog.Reset(sh.set.slice)
		}
		sh.mu.Unlock()

		if !spilled {
			b.run()
		}
		now = sh.set.Now()

		sh.mu.Lock()
		if sh.batch == b && now >= yieldAt && sh.heap.Next() <= now {
			sh.watchdog.Stop()
			sh.mu.Unlock()
			runtime.Gosched()
			now = sh.set.Now()
			yieldAt = after(now, sh.set.slice)
			sh.mu.Lock()
		}
		if sh.batch != b {
			sh.mu.Unlock()
			return
		}
		if !spilled {
			sh.overruns = 0
		}
		b.reset()
	}
	sh.rest()
	sh.mu.Unlock()
}

// rest ends the worker's duty. It holds mu from its last look at the heap until
// the alarm is set, so no Start can fall between the two.
func (sh *shard) rest() {
	sh.watchdog.Stop()
	sh.heap.CleanHead()
	if sh.sweepAt < Never && sh.heap.Crowded() {
		sh.heap.Watch(false) // firing has shrunk the heap around its zombies
	}
	sh.working, sh.hastened, sh.wakeAt = false, 0, Never
	sh.maybeAim()
}
