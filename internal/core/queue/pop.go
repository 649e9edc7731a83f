package queue

import (
	"math"
	"slices"

	"github.com/timerd/timerd/quadheap"
)

// This file takes the most urgent entries from the ready heaps. The runs of a large queue's
// stripes interleave, and every P needs the queue's lock. So under it popMany only finds where
// to cut each run, and the caller merges the pieces after letting go (BenchmarkTakeAndAckParallel).

// A piece is the start of a run, which has been cut off. Nothing else refers to its entries.
type piece struct {
	entries  []waiting
	s        *stripe
	priority int
}

// popped is an entry that has been taken from a heap. Only its stripe can say whether it is stale.
type popped struct {
	waiting
	s        *stripe
	priority int
}

var leastUrgent = waiting{due: math.MaxInt64}

// urgency makes entries of different priorities comparable.
func (w waiting) urgency(priority int) waiting {
	w.due += patience[priority]
	return w
}

// room is a number of entries, and the most bytes that their timers can have.
type room struct{ entries, bytes int }

// A cut is what popMany has taken so far, and the room that it has left.
type cut struct {
	pieces []piece
	left   room
}

// mostUrgent returns the priority whose head is to go next, and the urgency of the best of the others.
func (r *readyHeaps) mostUrgent() (best int, runnerUp waiting) {
	urgent := leastUrgent
	runnerUp = urgent
	for p := range r.heaps {
		if r.heaps[p].Len() == 0 {
			continue
		}
		if head := r.head(p).entries[0].urgency(p); head.before(urgent) {
			best, urgent, runnerUp = p, head, urgent
		} else if head.before(runnerUp) {
			runnerUp = head
		}
	}
	return best, runnerUp
}

// hasAnyBy reports whether an entry is at least as urgent as last.
func (r *readyHeaps) hasAnyBy(last waiting) bool {
	priority, _ := r.mostUrgent()
	return r.len > 0 && !last.before(r.head(priority).entries[0].urgency(priority))
}

// popMany appends the most urgent entries as far as until, for mergePieces to put in order, while their timers
// are sure to fit in so many bytes, and counts them. With atLeastOne, the first is taken whatever its size.
func (r *readyHeaps) popMany(to []piece, until waiting, limit, bytes int, atLeastOne bool) ([]piece, int) {
	c := cut{to, room{limit, bytes}}
	for inBulk := true; r.len > 0 && !r.enough(limit-c.left.entries, limit); {
		priority, runnerUp := r.mostUrgent()
		h, head := &r.heaps[priority], r.head(priority)
		if until.before(head.entries[0].urgency(priority)) {
			break
		} else if until.before(runnerUp) {
			runnerUp = until
		}
		if inBulk && len(head.entries) > 1 {
			var last waiting
			if last, inBulk = lastThatFits(h, priority, runnerUp, c.left); inBulk {
				r.popThrough(&c, priority, last)
				continue
			}
		}
		if head.largest > c.left.bytes && (c.left.entries < limit || !atLeastOne) {
			break
		}
		r.popFrom(&c, priority, 0, 1)
	}
	return c.pieces, limit - c.left.entries
}

// enough lets a quarter of a large limit go unused in a backlog, as the last few entries cost the most to find.
func (r *readyHeaps) enough(taken, limit int) bool {
	return taken >= limit || limit >= 2*worthSending && taken >= limit-limit/4 && taken+r.len > limit
}

// lastThatFits returns an entry of the head run up to which the whole heap can be popped, and which
// about fills the room. It fails if only the first will do, and then the rest are cheaper to pop one by one.
func lastThatFits(h *quadheap.Heap[*run], priority int, runnerUp waiting, left room) (last waiting, ok bool) {
	head := h.At(0).Ptr
	// The first guess is that every stripe has as many entries to give.
	for n := min(max(left.entries>>head.s.bits, 2), len(head.entries)); n > 1; {
		if last = head.entries[n-1]; runnerUp.before(last.urgency(priority)) {
			n /= 2
			continue
		}
		var need room
		if need.add(h, 0, last, 2*left.entries); need.entries <= left.entries && need.bytes <= left.bytes {
			return last, true
		}
		n = min(n*left.entries/need.entries, int(int64(n)*int64(left.bytes)/int64(need.bytes)))
	}
	return last, false
}

// add counts the entries up to last, of the run at index i and those under it, and
// notes each run's count for trim. It gives up beyond most.
func (need *room) add(h *quadheap.Heap[*run], i int, last waiting, most int) {
	from := h.At(i).Ptr
	n := from.countThrough(last)
	from.counted, need.entries, need.bytes = n, need.entries+n, need.bytes+n*from.largest
	for child, end := h.Children(i); n > 0 && child < end && need.entries <= most; child++ {
		need.add(h, child, last, most)
	}
}

// popThrough pops every entry up to last, which lastThatFits has just returned.
func (r *readyHeaps) popThrough(c *cut, priority int, last waiting) {
	r.trim(c, priority, 0)
	for r.heaps[priority].Len() > 0 && !last.before(r.head(priority).entries[0]) {
		r.popFrom(c, priority, 0, len(r.head(priority).entries))
	}
}

// trim pops what was counted of the run at index i and those under it, but passes over any that it would
// empty, as removing one moves others. It works from the bottom up, so that each has little way to sink.
func (r *readyHeaps) trim(c *cut, priority, i int) {
	h := &r.heaps[priority]
	from := h.At(i).Ptr
	if from.counted == 0 {
		return
	}
	for child, end := h.Children(i); child < end; child++ {
		r.trim(c, priority, child)
	}
	if from.counted < len(from.entries) {
		r.popFrom(c, priority, i, from.counted)
	}
}

// countThrough returns how many of r's entries do not come after last.
func (r *run) countThrough(last waiting) int {
	if !last.before(r.entries[len(r.entries)-1]) {
		return len(r.entries)
	}
	n := 0
	for !last.before(r.entries[n]) {
		n++
	}
	return n
}

// popFrom pops the first n entries of the run at index i.
func (r *readyHeaps) popFrom(c *cut, priority, i, n int) {
	from := r.heaps[priority].At(i).Ptr
	c.left = room{c.left.entries - n, c.left.bytes - n*from.largest}
	c.pieces = append(c.pieces, piece{from.entries[:n], from.s, priority})
	r.shorten(priority, i, from.entries[n:])
}

func (a *popped) moreUrgent(b *popped) bool {
	return a.urgency(a.priority).before(b.urgency(b.priority))
}

// mergePieces moves the entries of tx.pieces to tx.popped, in order. It merges two pieces at a time.
func (tx *txn) mergePieces() {
	ends := make([]int, 0, 2*maxStripes)
	tx.popped = tx.popped[:0]
	for _, p := range tx.pieces {
		for _, w := range p.entries {
			tx.popped = append(tx.popped, popped{w, p.s, p.priority})
		}
		clear(p.entries) // the rest of the run must not keep these timers alive
		ends = append(ends, len(tx.popped))
	}
	clear(tx.pieces)
	for ; len(ends) > 1; ends = ends[:(len(ends)+1)/2] {
		from, to := tx.popped, slices.Grow(tx.merged, len(tx.popped))[:len(tx.popped)]
		for i, start := 0, 0; i < len(ends); i += 2 {
			middle, end := ends[i], ends[min(i+1, len(ends)-1)]
			merge(to[start:end], from[start:middle], from[middle:end])
			ends[i/2], start = end, end
		}
		clear(from)
		tx.popped, tx.merged = to, from[:0]
	}
}

func merge(to, a, b []popped) {
	for ; len(a) > 0 && len(b) > 0; to = to[1:] {
		if b[0].moreUrgent(&a[0]) {
			to[0], b = b[0], b[1:]
		} else {
			to[0], a = a[0], a[1:]
		}
	}
	copy(to[copy(to, a):], b)
}
