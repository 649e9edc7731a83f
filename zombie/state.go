// Package zombie lets timers be stopped and postponed without their heap's
// lock, and reclaims the entries that this leaves behind.
//
// # States
//
// One atomic word holds a timer's state and deadline. Double arrows need the
// heap's lock; single arrows are one compare-and-swap from anywhere.
//
//	                 Postpone
//	                  +----+
//	                  |    v       Stop
//	FREE ==Start==>   ARMED  ---------------->  ZOMBIE ==reclaimed==> FREE
//	 ^                 ||    <----------------
//	 +======fired======++    Postpone (revives)
//
// An armed timer has one current entry, whose When is at most its deadline.
// Postponing keeps that true, so the entry is mended only when it reaches the
// head. Moving a timer earlier does not, so Start pushes a new entry, and the
// old one is stale. Stale entries and the current entries of stopped timers
// are the heap's zombies. A timer with nothing but stale entries is RETIRED
// rather than FREE, so all of a timer's entries are always in one heap.
//
// # Races
//
//   - Stop or Postpone against firing, and reviving against reclaiming: both
//     sides swap the same word, so exactly one wins. The loser reads it again.
//   - A word may change and change back under a caller. That is harmless: the
//     word alone says that an entry will come due in time.
//   - Counters are updated after the word, so while calls are in progress the
//     zombie count may be off by one for each. At rest it is exact.
package zombie

import (
	"math"

	"go.uber.org/atomic"
)

// Never is the last deadline. Deadlines run from 0 to Never, and others are
// taken as the nearer of the two.
const Never = math.MaxInt64 - 1

// Besides these two, a word is deadline+1 when armed, and the negative of that
// when a zombie.
const (
	free    = 0
	retired = math.MinInt64
)

func clamp(when int64) int64 { return min(max(when, 0), Never) }

// State is the part of a timer that a Heap works on. It takes 16 bytes and has
// no pointers. The zero value is free. Once started, a State must not be copied
// or overwritten, because entries go on pointing to it after Stop.
type State struct {
	word atomic.Int64

	// Guarded by the lock of the heap that has the timer's entries.
	stale uint32 // how many of them are stale
	key   uint8  // fingerprint of the current one's When

	// Home and Kind are the owner's, to record which heap has the timer and
	// what to do when it fires. A Heap reads Kind under its lock.
	Kind uint8
	Home uint16
}

// Free reports whether no entry points to t, so that it may start in any heap.
func (t *State) Free() bool { return t.word.Load() == free }

// Armed reports whether t is waiting to fire.
func (t *State) Armed() bool { return t.word.Load() > 0 }

// fingerprint tells a timer's entries apart. Two may share one, as when a timer
// is moved back to an old deadline; either then serves, and the sweep parts them.
func fingerprint(when int64) uint8 {
	return uint8(uint64(when) * 0x9e3779b97f4a7c15 >> 56)
}

// current reports whether an entry at when stands for t, whose word is w.
func (t *State) current(when, w int64) bool {
	return t.stale == 0 || w != retired && t.key == fingerprint(when) && when < max(w, -w)
}

// suspect returns 1 if any entry of t may be a zombie, and otherwise 0.
func (t *State) suspect() int {
	return int(uint64(t.word.Load()|-int64(t.stale)) >> 63)
}

// release gives up t's current entry, unless the word is no longer w. After it
// t may be starting in another heap, so the caller must not touch it.
func (t *State) release(w int64) bool {
	if t.stale > 0 {
		return t.word.CompareAndSwap(w, retired)
	}
	return t.word.CompareAndSwap(w, free)
}

// reclaim reports whether t's entry at when is a zombie, and if so lets go of
// it: the caller must take it out of the heap.
func (t *State) reclaim(when int64) bool {
	w := t.word.Load()
	if t.current(when, w) {
		return w <= 0 && t.release(w)
	}
	if t.stale--; t.stale == 0 && w == retired {
		t.word.Store(free)
	}
	return true
}
