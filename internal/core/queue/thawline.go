package queue

import (
	"slices"
	"time"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/quadheap"
	"github.com/timerd/timerd/shard"
)

// thawLead is how long before its first timer is due a run is thawed, if there is room.
const thawLead = int64(5 * time.Second)

// A thawLine orders a queue's runs by when they are needed. As in the ready heaps, removal is lazy.
//
// A backlog stays frozen, and thaws in the order of firing as consumers make room. Meanwhile
// no resident timer may overtake a frozen one, so the queue is told where each heap begins.
type thawLine struct {
	byPriority [priorities]runHeaps
	// starting has the runs that have yet to come due. One that then has timers on both sides of the
	// present is thawed even in a backlog. So a frozen run is all pending or all ready, and easy to count.
	starting runHeaps
	left     int          // runs that have left the line since it was swept
	filling  []*frozenRun // they have a place in the order already, but cannot be thawed yet

	early       []earlyRun // thawed and not yet due, soonest first
	earlyTimers int
	alarm       shard.Timer
}

type earlyRun struct {
	due    int64
	timers int
}

// runHeaps are by first due time: one heap in engine time, and one in wall time, which a step of the clock leaves in order.
type runHeaps [2]quadheap.Heap[*frozenRun]

func earlierFirstRank(a, b *frozenRun) bool { return a.FirstRank < b.FirstRank }

func (h *runHeaps) push(r *frozenRun) {
	to := &h[0]
	if r.Lane&frozen.Wall != 0 {
		to = &h[1]
	}
	to.Tie = earlierFirstRank
	to.Push(quadheap.Entry[*frozenRun]{Ptr: r, When: r.engineTime(r.First, 0)})
}

func (r *frozenRun) inLine() bool { return !r.retired && !r.failing && !r.blob.p.halted.Load() }

// heads yields the first run of each heap.
func (h *runHeaps) heads(yield func(*quadheap.Heap[*frozenRun], *frozenRun) bool) {
	for i := range h {
		for h[i].Len() > 0 && !h[i].At(0).Ptr.inLine() {
			h[i].Pop()
		}
		if h[i].Len() > 0 && !yield(&h[i], h[i].At(0).Ptr) {
			return
		}
	}
}

func (h *runHeaps) sweep() {
	old := *h
	*h = runHeaps{}
	for i := range old {
		for j := range old[i].Len() {
			if r := old[i].At(j).Ptr; r.inLine() {
				h.push(r)
			}
		}
	}
}

// lineUp adds runs that have been filled.
func (f *frozenRuns) lineUp(runs ...*frozenRun) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range runs {
		if r.failing = false; r.filling {
			r.filling, f.filling = false, slices.DeleteFunc(f.filling, func(other *frozenRun) bool { return other == r })
		}
		if r.state() == pending {
			f.byPriority[r.priority()].push(r)
		}
		if r.state() != dead {
			f.starting.push(r)
		}
	}
	f.publishHeads()
	f.thawer.wake()
}

// beginFilling comes before any of r's timers leaves the ready heaps.
func (f *frozenRuns) beginFilling(r *frozenRun) {
	f.q.taking.Lock()
	defer f.q.taking.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	r.filling, f.filling = true, append(f.filling, r)
	f.publishHeads()
}

func (r *frozenRun) priority() int { return int(r.Lane & frozen.Priority) }

// urgency is that of r's first timer.
func (r *frozenRun) urgency(offset int64) waiting {
	return waiting{due: r.engineTime(r.First, offset), rank: r.FirstRank}.urgency(r.priority())
}

// publishHeads tells the queue which frozen timers come first. It needs f.mu.
func (f *frozenRuns) publishHeads() {
	if f.left > len(f.byNumber)-len(f.vacant) {
		for i := range f.byPriority {
			f.byPriority[i].sweep()
		}
		f.starting.sweep()
		f.left = 0
	}
	q := f.q
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.frozenHeads)
	q.frozenHeads = q.frozenHeads[:0]
	for i := range f.byPriority {
		for _, r := range f.byPriority[i].heads {
			q.frozenHeads = append(q.frozenHeads, r)
		}
	}
	for _, r := range f.filling {
		if r.state() == pending {
			q.frozenHeads = append(q.frozenHeads, r)
		}
	}
	if q.awaitingThaw && !f.n.heldUp(q) {
		q.awaitingThaw = false
		q.dispatch(1)
	}
}

// firstFrozen returns the most urgent of q's runs that have come due, or nil, and
// the urgency past which no ready timer may be sent. It needs q.mu.
func (n *Node) firstFrozen(q *queue) (first *frozenRun, urgency waiting) {
	urgency = leastUrgent
	if len(q.frozenHeads) == 0 {
		return nil, urgency
	}
	now, offset := n.set.Now(), n.offset.Load()
	for _, r := range q.frozenHeads {
		if u := r.urgency(offset); r.engineTime(r.First, offset) <= now && u.before(urgency) {
			first, urgency = r, u
		}
	}
	return first, urgency
}

// heldUp reports whether the next timer that q is to send is frozen. It needs q.mu.
func (n *Node) heldUp(q *queue) bool {
	first, urgency := n.firstFrozen(q)
	return first != nil && (q.readyTimers == 0 || !q.ready.hasAnyBy(urgency))
}

// maybeRefill wakes the thawer once the resident part of a frozen backlog runs low. It needs q.mu.
func (q *queue) maybeRefill() {
	if q.refillBelow > 0 && (q.readyTimers < q.refillBelow || q.frozen.Load().n.heldUp(q)) {
		q.refillBelow = 0
		q.wakeThawer()
	}
}

// wakeThawer may be called with any lock held.
func (q *queue) wakeThawer() {
	if f := q.frozen.Load(); f != nil {
		f.thawer.wake()
	}
}

// popForNext drops a heap's head, and returns the new one or nil.
func popForNext(h *quadheap.Heap[*frozenRun]) *frozenRun {
	if h.Pop(); h.Len() == 0 {
		return nil
	}
	return h.At(0).Ptr
}

func (n *Node) wakeThawers() {
	for _, q := range n.allQueues() {
		q.wakeThawer()
	}
}
