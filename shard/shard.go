package shard

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/zombie"
)

// A timer's kind says what it is embedded in, and so how to fire it.
const (
	kindTimer      = iota // a Timer
	kindLasting           // a Timer that outlives Close: a context's or a sleeper's
	kindFirstGroup        // a Slot; each Group has a kind of its own
)

// shard is one heap, with the worker that fires its timers and the sweeper that
// reclaims its zombies. Each is a goroutine that lasts from the ring of an
// alarm until its work is done. Methods need mu unless they take it or say not.
type shard struct {
	set          *Set
	link         link // of this shard's Timers
	index        uint16
	fireAlarm    Alarm
	sweepAlarm   Alarm
	watchdog     *time.Timer // rings when a batch overruns its slice
	heldCallback atomic.Bool // see noteHeldCallback
	_            [64]byte    // Stop and Reset read the fields above without mu

	mu          sync.Mutex // guards what follows, but for heap.Stop and heap.Postpone
	closed      bool
	wakeAt      int64  // what fireAlarm is set to, while there is no worker
	hastened    int    // times that Start has moved fireAlarm since it rang
	working     bool   // a worker is on duty, and will set fireAlarm when it ends
	calling     bool   // it is making the calls of a batch, and may be relieved
	batch       *batch // that worker's, or the next one's
	overruns    int    // batches in a row that have overrun
	sweepAt     int64  // when to sweep however few the zombies; Never if there are none
	sweepPaused bool   // between two slices of a sweep, and counted in the Set's pausedSweeps
	sweepTime   time.Duration
	heap        zombie.Heap
}

func newShard(s *Set, index uint16) *shard {
	sh := &shard{set: s, index: index, wakeAt: Never, sweepAt: Never, batch: new(batch)}
	sh.link.shard = sh
	sh.fireAlarm = s.clock.NewAlarm(sh.wake)
	sh.sweepAlarm = s.clock.NewAlarm(sh.sweep)
	sh.sweepAlarm.Release() // a sweep need not be punctual, so it holds no descriptor
	sh.watchdog = stoppedTimer(sh.relieve)
	sh.heap.Alert = sh.sweepSoon
	sh.heap.Watch(true)
	if int(index) >= s.perP {
		sh.heap.Hide() // until it is given a Slot that is not pinned
	}
	return sh
}

// start gives t a new entry, and reports whether it was armed.
func (sh *shard) start(t *zombie.State, when int64) (wasArmed bool) {
	if !sh.accepts(t) {
		return false
	}
	sh.maybeHasten(when)
	return sh.heap.Start(t, when)
}

// startFree is start for a free timer that no other goroutine is using.
func (sh *shard) startFree(t *zombie.State, when int64) {
	if sh.accepts(t) {
		sh.maybeHasten(when)
		sh.heap.StartFree(t, when)
	}
}

func (sh *shard) accepts(t *zombie.State) bool { return !sh.closed || t.Kind == kindLasting }

func (sh *shard) maybeHasten(when int64) {
	if when < sh.wakeAt && !sh.working {
		sh.hasten(when)
	}
}

// hasten makes the worker wake by when.
func (sh *shard) hasten(when int64) {
	when = max(when, 0)
	// Ever earlier deadlines would cost a system call each. Waking halfway
	// there costs one idle ring for all of them.
	if sh.hastened++; sh.hastened > 16 {
		when -= max(when-sh.set.Now(), 0) / 2
	}
	sh.aim(when)
}

// maybeSleepOn puts off the worker's waking if the head that it was for is gone.
func (sh *shard) maybeSleepOn() {
	if next := sh.heap.Next(); !sh.working && next > sh.wakeAt {
		sh.aim(next)
	}
}

func (sh *shard) aim(when int64) {
	sh.wakeAt = when
	sh.fireAlarm.Set(when)
}

func (sh *shard) close() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.closed = true
	sh.heap.Clear(kindLasting)
	sh.maybeSleepOn()
	sh.planSweep()
	sh.fireAlarm.Release()
}
