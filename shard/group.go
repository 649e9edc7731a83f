package shard

import (
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/timerd/timerd/zombie"
)

// MaxGroups is the most groups that a Set can have.
const MaxGroups = math.MaxUint8 + 1 - kindFirstGroup

// Slot is a timer of a [Group]. It adds 16 bytes and no pointers to its Value,
// so the collector need not scan a slab of them. The zero value is stopped.
//
// The Set may point to a Slot for some seconds after Stop. So once it has been
// started, a Slot must never be copied, overwritten or used with another Set.
// To reuse it, which is allowed at once, assign Value and Start it again.
type Slot[T any] struct {
	state zombie.State // first, so that a heap entry points to the Slot too
	Value T
}

// Armed reports whether t is waiting to fire.
func (t *Slot[T]) Armed() bool { return t.state.Armed() }

// Group starts and stops Slots that share one callback. Calls for different
// Slots may be concurrent; the caller must serialise those for one Slot.
type Group[T any] struct {
	set  *Set
	kind uint8
}

// groups has each Group's callback, by kind. An element is written once, before
// any Slot can have that kind, so workers read it without the lock.
type groups struct {
	mu    sync.Mutex
	count int
	fire  [kindFirstGroup + MaxGroups]func([]*zombie.State)
}

// NewGroup returns a Group whose Slots are passed to fire when they are due, up
// to 256 at a time. fire is called with no lock held, perhaps concurrently, and
// must not keep the slice. It may be given a Slot for which Stop has just
// reported false, or which has just been started again.
//
// A Group lasts as long as its Set. NewGroup panics past MaxGroups.
func NewGroup[T any](s *Set, fire func(due []*Slot[T])) *Group[T] {
	s.groups.mu.Lock()
	defer s.groups.mu.Unlock()
	if s.groups.count == MaxGroups {
		panic(fmt.Sprintf("shard: a Set can have %d groups; share one among more Slots", MaxGroups))
	}
	kind := uint8(kindFirstGroup + s.groups.count)
	s.groups.count++
	s.groups.fire[kind] = func(due []*zombie.State) {
		fire(*(*[]*Slot[T])(unsafe.Pointer(&due))) // each State is a Slot's first field
	}
	return &Group[T]{set: s, kind: kind}
}

// Start arms t to fire once [Set.Now] reaches when, or moves it if it is armed.
func (g *Group[T]) Start(t *Slot[T], when int64) { g.set.startSlot(&t.state, g.kind, when, nil) }

// StartApart is Start on a spare shard, from 0 to Spares-1, in place of the
// caller's. A burst of timers there holds up none of those on other shards.
// A Slot stays on its old shard for as long as it has an entry there.
func (g *Group[T]) StartApart(t *Slot[T], when int64, spare int) {
	g.set.startSlot(&t.state, g.kind, when, g.set.spare(spare))
}

// Stop keeps t from firing, and reports whether it was armed.
func (g *Group[T]) Stop(t *Slot[T]) bool {
	return t.state.Armed() && g.set.homeOf(&t.state).heap.Stop(&t.state)
}

// homeOf returns the shard in which a Slot was last started.
func (s *Set) homeOf(t *zombie.State) *shard { return s.shards[t.Home&^pinned] }

func (s *Set) startSlot(t *zombie.State, kind uint8, when int64, sh *shard) {
	if t.Free() {
		if sh == nil {
			sh = s.lockLocal()
		} else {
			sh.mu.Lock()
		}
		if t.Home&pinned == 0 {
			sh.heap.Reveal()
		}
		t.Home, t.Kind = t.Home&pinned|sh.index, kind
		sh.startFree(t, when)
		sh.mu.Unlock()
		return
	}
	sh = s.homeOf(t)
	if t.Kind == kind {
		if _, ok := sh.heap.Postpone(t, when); ok {
			return
		}
	}
	sh.mu.Lock()
	t.Kind = kind
	sh.start(t, when)
	sh.mu.Unlock()
}
