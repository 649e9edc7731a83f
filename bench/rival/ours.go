package rival

import (
	"unsafe"

	"github.com/timerd/timerd/zombie"
)

// ours drives the product's heap as a shard's worker does. Alone among the
// structures, it pays for a Stop that is safe from any goroutine.
type ours struct {
	Tally
	timers []ourTimer
	heap   zombie.Heap
	due    []zombie.Due
}

type ourTimer struct {
	zombie.State // First, so that a pointer to it is a pointer to the timer.
	id           int32
}

func newOurs(timers int) Structure {
	o := &ours{timers: make([]ourTimer, timers)}
	for id := range o.timers {
		o.timers[id].id = int32(id)
	}
	return o
}

func (o *ours) Start(id int, when int64) { o.heap.Start(&o.timers[id].State, when) }

func (o *ours) Stop(id int) bool { return o.heap.Stop(&o.timers[id].State) }

func (o *ours) Advance(now int64, fire func(int)) {
	for o.heap.Sweep(); o.heap.Sweeping(); {
		o.heap.Sweep()
	}
	for o.heap.Next() <= now {
		o.due = o.heap.Fire(now, o.due[:0])
		for _, due := range o.due {
			fire(int((*ourTimer)(unsafe.Pointer(due.Timer)).id))
		}
	}
	o.heap.CleanHead()
}
