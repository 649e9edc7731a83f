package shard

import (
	"time"
	"unsafe"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/zombie"
)

// Timer is a [time.Timer]. One from [Set.AfterFunc] calls a function once its
// delay has passed, as does one that is embedded in a struct and prepared with
// [Timer.Init]. One from [Set.NewTimer] sends the time on its channel:
//
//	C <-chan time.Time // nil if the Timer calls a function; do not assign to it
//
// Stop and Reset are safe for concurrent use, and allocate nothing.
//
// The Set may point to a Timer for some seconds after Stop, so a Timer that has
// been started must never be copied or overwritten. It may be Reset at once.
type Timer struct {
	state zombie.State // first, so that a heap entry points to the Timer too
	f     func()

	// The link to a shard is chosen at the first start and kept. If it could
	// change, a Stop that raced a Reset might count its zombie on the wrong shard.
	*link
}

// link leads from a Timer to its shard and its channel. A shard's Timers that have
// no channel share one link, so the field C makes them no larger.
type link struct {
	C      <-chan time.Time
	sender *sender // set with C
	shard  *shard
}

// sharedLink is t.link for when a first Reset may be changing it.
func (t *Timer) sharedLink() *atomic.UnsafePointer {
	return (*atomic.UnsafePointer)(unsafe.Pointer(&t.link))
}

func (t *Timer) loadLink() *link { return (*link)(t.sharedLink().Load()) }

func (t *Timer) home() *shard { return t.loadLink().shard }

func (t *Timer) relink(from, to *link) bool {
	return t.sharedLink().CompareAndSwap(unsafe.Pointer(from), unsafe.Pointer(to))
}

func (t *Timer) fire() {
	if n := t.loadLink().sender; n != nil {
		n.fire()
	} else {
		t.f()
	}
}

// AfterFunc calls f once d has passed. f may block, and a panic in it ends the
// program, as with [time.AfterFunc].
func (s *Set) AfterFunc(d time.Duration, f func()) *Timer { return s.callAt(after(s.Now(), d), f) }

func (s *Set) callAt(when int64, f func()) *Timer {
	t := &Timer{f: f}
	s.startNew(t, when)
	return t
}

// moveOnEvery is how much a heap grows before its P moves to the next. Timers that
// one goroutine starts by the million then fire on every P.
const moveOnEvery = 1 << 14

// startNew starts a Timer that no other goroutine can reach yet.
func (s *Set) startNew(t *Timer, when int64) {
	sh := s.lockLocal()
	if t.link == nil {
		t.link = &sh.link
	} else {
		t.shard = sh // a sender's own link
	}
	sh.startFree(&t.state, when)
	grown := (sh.heap.Len()+1)%moveOnEvery == 0
	sh.mu.Unlock()
	if grown {
		s.local.Get()
		s.local.Put(s.next(sh))
	}
}

// Sleep pauses the calling goroutine for at least d, even if the Set is closed.
// On Linux it is more punctual than [time.Sleep], which can be a millisecond late.
func (s *Set) Sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	over := make(chan struct{})
	t := &Timer{state: zombie.State{Kind: kindLasting}, f: func() { close(over) }}
	s.startNew(t, after(s.Now(), d))
	<-over
}

// Init prepares a zero Timer to call f, and leaves it stopped: Reset starts it.
// It panics if t has been prepared before.
func (t *Timer) Init(s *Set, f func()) {
	if !t.relink(nil, &s.unplaced.link) {
		panic("shard: Init called twice on one Timer; use Reset to start it again")
	}
	t.f = f
}

// Stop keeps t from firing. It reports false if t had fired or been stopped
// already, and does not wait for a callback to return.
//
// A Timer with a channel has fired once its value is received. After Stop, none is.
func (t *Timer) Stop() bool {
	if l := t.loadLink(); l != nil && l.sender != nil {
		return l.sender.stop()
	}
	if !t.stop() {
		return false
	}
	t.home().noteHeldCallback()
	return true
}

// stop is Stop for a Timer whose callback holds nothing of the user's.
func (t *Timer) stop() bool { return t.state.Armed() && t.home().heap.Stop(&t.state) }

// Reset makes t fire once d has passed. It reports true if that moved a pending
// firing, and false if t had fired or been stopped, and so will fire anew.
//
// After Reset, a Timer's channel gives no value from the setting before.
func (t *Timer) Reset(d time.Duration) bool {
	// Reading the clock waits for every load before it. So it comes first, and
	// the likely cache miss on t overlaps with what the caller does next.
	now := uptime()
	l := t.loadLink()
	switch {
	case l == nil:
		panic("shard: Reset called on a Timer before Init")
	case l.sender != nil:
		return l.sender.reset(now, d, 0)
	}
	return t.resetAt(after(l.shard.set.fromUptime(now), d))
}

func (t *Timer) resetAt(when int64) (wasArmed bool) {
	sh := t.home()
	if s := sh.set; sh == &s.unplaced {
		local := s.lockLocal()
		t.relink(&sh.link, &local.link) // unless another Reset has
		local.mu.Unlock()
		sh = t.home()
	}
	if wasArmed, ok := sh.heap.Postpone(&t.state, when); ok {
		return wasArmed
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if wasArmed = sh.start(&t.state, when); wasArmed {
		sh.noteHeldCallback() // the old entry may outlast the firing
	}
	return wasArmed
}
