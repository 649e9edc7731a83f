package rival

import "slices"

// A task is a timer in an array heap.
type task struct {
	when     int64
	id       int32
	sequence int32
	position int32
	armed    bool
}

// An arrayHeap is a binary heap of pointers, keyed by deadline and then by the
// order of starting. Its three users differ only in how they stop a timer.
type arrayHeap struct {
	Tally
	tasks   []task
	heap    []*task
	started int32
	indexed bool // Keeps each task's position.
}

func newArrayHeap(timers int, indexed bool) arrayHeap {
	tasks := make([]task, timers)
	for id := range tasks {
		tasks[id].id = int32(id)
	}
	return arrayHeap{tasks: tasks, indexed: indexed}
}

func (h *arrayHeap) Start(id int, when int64) {
	t := &h.tasks[id]
	t.when, t.sequence, t.armed = when, h.started, true
	h.started++
	h.heap = append(h.heap, nil)
	h.put(h.up(len(h.heap)-1, t), t)
}

func (h *arrayHeap) Advance(now int64, fire func(int)) {
	for len(h.heap) > 0 && (h.heap[0].when <= now || !h.heap[0].armed) {
		t := h.heap[0]
		h.remove(0)
		if t.disarm() {
			fire(int(t.id))
		}
	}
}

func (t *task) disarm() (was bool) {
	was, t.armed = t.armed, false
	return was
}

// remove fills slot i with the last task, which may belong above or below it.
func (h *arrayHeap) remove(i int) {
	last := h.heap[len(h.heap)-1]
	if h.heap = h.heap[:len(h.heap)-1]; i == len(h.heap) {
		return
	}
	hole := h.down(i, last)
	if hole == i {
		hole = h.up(i, last)
	}
	h.put(hole, last)
}

// up moves the hole at i toward the head until t fits it.
func (h *arrayHeap) up(i int, t *task) int {
	for ; i > 0 && h.less(t, h.heap[(i-1)/2]); i = (i - 1) / 2 {
		h.put(i, h.heap[(i-1)/2])
	}
	return i
}

// down moves the hole at i away from the head until t fits it.
func (h *arrayHeap) down(i int, t *task) int {
	for child := 2*i + 1; child < len(h.heap); i, child = child, 2*child+1 {
		if child+1 < len(h.heap) && h.less(h.heap[child+1], h.heap[child]) {
			child++
		}
		if !h.less(h.heap[child], t) {
			break
		}
		h.put(i, h.heap[child])
	}
	return i
}

func (h *arrayHeap) less(a, b *task) bool {
	h.Comparisons++
	return a.when < b.when || a.when == b.when && a.sequence < b.sequence
}

func (h *arrayHeap) put(i int, t *task) {
	h.heap[i] = t
	h.Writes++
	if h.indexed {
		t.position = int32(i)
		h.Writes++
	}
}

// A tombstoneHeap leaves a stopped timer until it reaches the head, as React's scheduler does.
type tombstoneHeap struct{ arrayHeap }

func newTombstoneHeap(timers int) Structure { return &tombstoneHeap{newArrayHeap(timers, false)} }

func (h *tombstoneHeap) Stop(id int) bool { return h.tasks[id].disarm() }

// An indexedHeap removes a stopped timer at once, from the position that it keeps.
type indexedHeap struct{ arrayHeap }

func newIndexedHeap(timers int) Structure { return &indexedHeap{newArrayHeap(timers, true)} }

func (h *indexedHeap) Stop(id int) bool {
	t := &h.tasks[id]
	if !t.disarm() {
		return false
	}
	h.remove(int(t.position))
	return true
}

// An unindexedHeap removes a stopped timer at once, and must search for it.
type unindexedHeap struct{ arrayHeap }

func newUnindexedHeap(timers int) Structure { return &unindexedHeap{newArrayHeap(timers, false)} }

func (h *unindexedHeap) Stop(id int) bool {
	t := &h.tasks[id]
	if !t.disarm() {
		return false
	}
	i := slices.Index(h.heap, t)
	h.Searched += i + 1
	h.remove(i)
	return true
}
