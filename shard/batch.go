package shard

import (
	"unsafe"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/zombie"
)

// batch is the timers that fired in one hold of a shard's lock. It is a list of
// calls: one for each Group that has Slots in it, then one for each Timer.
// It changes only under that lock, and never again once it has been spilled.
type batch struct {
	due    []zombie.Due
	groups []groupCall // only the first ngroup are in use; the rest keep their buffers
	ngroup int
	timers []*Timer
	next   atomic.Int64 // the first call that neither run nor spill has claimed
	_      [64]byte     // keeps two workers' batches off one cache line
}

type groupCall struct {
	kind  uint8
	fire  func([]*zombie.State)
	slots []*zombie.State
}

func (b *batch) fill(sh *shard, now int64) {
	b.due = sh.heap.Fire(now, b.due[:0])
	for _, d := range b.due {
		if d.Kind < kindFirstGroup {
			b.timers = append(b.timers, (*Timer)(unsafe.Pointer(d.Timer))) // the State is a Timer's first field
			continue
		}
		g := b.group(sh.set, d.Kind)
		g.slots = append(g.slots, d.Timer)
	}
	clear(b.due)
}

// group finds or adds the call for a kind of Slot.
func (b *batch) group(s *Set, kind uint8) *groupCall {
	for i := range b.groups[:b.ngroup] {
		if b.groups[i].kind == kind {
			return &b.groups[i]
		}
	}
	if b.ngroup == len(b.groups) {
		b.groups = append(b.groups, groupCall{})
	}
	g := &b.groups[b.ngroup]
	b.ngroup++
	g.kind, g.fire = kind, s.groups.fire[kind]
	return g
}

// claim returns a call that no one has made, if there is one.
func (b *batch) claim() (i int, ok bool) {
	i = int(b.next.Inc() - 1)
	return i, i < b.ngroup+len(b.timers)
}

func (b *batch) call(i int) {
	if i < b.ngroup {
		b.groups[i].fire(b.groups[i].slots)
		return
	}
	b.timers[i-b.ngroup].fire()
}

// run makes the calls one by one, until spill takes the rest.
func (b *batch) run() {
	for i, ok := b.claim(); ok; i, ok = b.claim() {
		b.call(i)
	}
}

// spill gives a goroutine to each call that has not begun.
func (b *batch) spill() {
	for i, ok := b.claim(); ok; i, ok = b.claim() {
		go b.call(i)
	}
}

// reset empties b, so that it keeps no callback alive.
func (b *batch) reset() {
	for i := range b.groups[:b.ngroup] {
		g := &b.groups[i]
		clear(g.slots)
		g.slots = g.slots[:0]
	}
	clear(b.timers)
	b.timers, b.ngroup = b.timers[:0], 0
	b.next.Store(0)
}
