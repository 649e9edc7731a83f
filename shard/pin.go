package shard

import (
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/timerd/timerd/zombie"
)

// pinned is a bit of a Slot's Home. It says that the Set keeps the Slot's array
// alive, so a heap that is hidden from the collector may point to it.
const pinned = 1 << 15

// pins has the first Slot of each array, from NewSlots until FreeSlots.
type pins struct {
	mu     sync.Mutex
	arrays map[*zombie.State]struct{}
}

// NewSlots returns an array of n stopped Slots, which the Set keeps alive until
// FreeSlots. Its capacity is what the allocator set aside, and may all be used.
// The Slots must not be copied, even before they are started.
//
// The garbage collector follows one pointer for each timer in every cycle. A
// spare shard saves it that work, for as long as it is given only these Slots.
func (g *Group[T]) NewSlots(n int) []Slot[T] {
	slots := slices.Grow([]Slot[T](nil), max(n, 1))
	slots = slots[:cap(slots)]
	for i := range slots {
		slots[i].state.Home = pinned
	}
	p := &g.set.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.arrays == nil {
		p.arrays = make(map[*zombie.State]struct{})
	}
	p.arrays[&slots[0].state] = struct{}{}
	return slots[:n]
}

// FreeSlots makes ordinary Slots of an array from NewSlots, so that it can be
// collected once nothing refers to it and its zombies are gone. It stops none of
// them, and must be serialised with Start and Stop on each. It panics if the
// array is not from NewSlots, or has been freed already.
func (g *Group[T]) FreeSlots(slots []Slot[T]) {
	slots = slots[:cap(slots)]
	if len(slots) == 0 || !g.set.pins.remove(&slots[0].state) {
		panic("shard: FreeSlots needs a whole array from NewSlots, and takes each only once")
	}
	for i := range slots {
		slots[i].state.Home &^= pinned
	}
	g.keepWhileInHeaps(&slots[0], len(slots))
}

func (p *pins) remove(first *zombie.State) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, ok := p.arrays[first]
	delete(p.arrays, first)
	return ok
}

// keepWhileInHeaps keeps an array of n Slots alive until each has been seen Free.
// One that starts after that is not pinned, so the collector sees its entry.
// It takes a finalizer, because a cleanup runs too late to keep its object.
func (g *Group[T]) keepWhileInHeaps(first *Slot[T], n int) {
	runtime.SetFinalizer(first, func(first *Slot[T]) {
		slots := unsafe.Slice(first, n)
		for i := range slots {
			if !slots[i].state.Free() {
				g.keepWhileInHeaps(first, n)
				return
			}
		}
		// A Slot is Free just before its entry is erased, in one hold of the lock.
		for _, sh := range g.set.open()[g.set.perP:] {
			sh.mu.Lock()
			runtime.KeepAlive(first)
			sh.mu.Unlock()
		}
	})
}
