package shard

import (
	"time"
	"unsafe"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/zombie"
)

// Timer calls a function once its delay has passed. Get one from
// [Set.AfterFunc], or embed one in a struct and call [Timer.Init]. Stop and
// Reset are safe for concurrent use, and allocate nothing.
//
// The Set may point to a Timer for some seconds after Stop, so a Timer that has
// been started must never be copied or overwritten. It may be Reset at once.
type Timer struct {
	state zombie.State // first, so that a heap entry points to the Timer too
	f     func()

	// home is chosen at the first start and kept. If it could change, a Stop
	// that raced a Reset might count its zombie on the wrong shard. It is not
	// an atomic.Pointer, because that cannot be initialised by a plain write.
	home atomic.UnsafePointer
}

func (t *Timer) shard() *shard { return (*shard)(t.home.Load()) }

func (t *Timer) move(from, to *shard) bool {
	return t.home.CompareAndSwap(unsafe.Pointer(from), unsafe.Pointer(to))
}

// AfterFunc calls f once d has passed. f may block, and a panic in it ends the
// program, as with [time.AfterFunc].
func (s *Set) AfterFunc(d time.Duration, f func()) *Timer {
	t := &Timer{f: f}
	s.startNew(t, after(s.Now(), d))
	return t
}

// startNew starts a Timer that no other goroutine can reach yet.
func (s *Set) startNew(t *Timer, when int64) {
	sh := s.lockLocal()
	t.home = *atomic.NewUnsafePointer(unsafe.Pointer(sh))
	sh.startFree(&t.state, when)
	sh.mu.Unlock()
}

// Init prepares a zero Timer to call f, and leaves it stopped: Reset starts it.
// It panics if t has been prepared before.
func (t *Timer) Init(s *Set, f func()) {
	if !t.move(nil, &s.unplaced) {
		panic("shard: Init called twice on one Timer; use Reset to start it again")
	}
	t.f = f
}

// Stop keeps t from firing. It reports false if t had fired or been stopped
// already, and does not wait for a callback to return.
func (t *Timer) Stop() bool {
	return t.state.Armed() && t.shard().heap.Stop(&t.state)
}

// Reset makes t fire once d has passed. It reports true if that moved a pending
// firing, and false if t had fired or been stopped, and so will fire anew.
func (t *Timer) Reset(d time.Duration) bool {
	// Reading the clock waits for every load before it. So it comes first, and
	// the likely cache miss on t overlaps with what the caller does next.
	now := uptime()
	sh := t.shard()
	if sh == nil {
		panic("shard: Reset called on a Timer before Init")
	}
	if system := sh.set.system; system != nil {
		now -= system.origin
	} else {
		now = sh.set.Now()
	}
	return t.resetAt(sh, after(now, d))
}

func (t *Timer) resetAt(sh *shard, when int64) (wasArmed bool) {
	if s := sh.set; sh == &s.unplaced {
		local := s.lockLocal()
		t.move(sh, local) // unless another Reset has
		local.mu.Unlock()
		sh = t.shard()
	}
	if wasArmed, ok := sh.heap.Postpone(&t.state, when); ok {
		return wasArmed
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.start(&t.state, when)
}
