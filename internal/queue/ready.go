package queue

import (
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/quadheap"
)

// patience is how long a due timer of each priority lets more urgent ones go first.
var patience = [...]int64{
	pb.Priority_PRIORITY_UNSPECIFIED: int64(5 * time.Second),
	pb.Priority_PRIORITY_IMMEDIATE:   int64(-time.Millisecond),
	pb.Priority_PRIORITY_HIGH:        int64(250 * time.Millisecond),
	pb.Priority_PRIORITY_NORMAL:      int64(5 * time.Second),
	pb.Priority_PRIORITY_LOW:         int64(10 * time.Second),
	pb.Priority_PRIORITY_IDLE:        int64(12 * 24 * time.Hour),
}

// readyHeaps order a queue's due timers. There is a heap for each priority, by
// due time, so that both the most urgent timer and the oldest are at a head.
//
// Removal is lazy, as in the shards: a timer that leaves READY leaves a stale
// entry, which is dropped at the head or by a sweep.
type readyHeaps struct {
	heaps   [len(patience)]quadheap.Heap[waiting]
	cursors [len(patience)]int // of the sweep
	len     int
}

type waiting struct {
	t    *timer
	rank uint64
}

func earlierRank(a, b waiting) bool { return a.rank < b.rank }

// offer puts a ready timer in line, unless it already is.
func (q *queue) offer(tb *table, t *timer, due int64) {
	f := &t.Value
	if f.marks&markQueued == 0 {
		f.marks |= markQueued
		h := &q.ready.heaps[f.flags&flagPriority]
		h.Tie = earlierRank
		h.Push(quadheap.Entry[waiting]{Ptr: waiting{t, tb.rankOf(t)}, When: due})
		q.ready.len++
	}
	if len(q.claims) > 0 {
		q.callClaims(tb.idOf(t))
	}
}

// owns reports whether w is its timer's present entry, though the timer may not be ready.
func (q *queue) owns(w waiting, priority int) bool {
	f := &w.t.Value
	return f.marks&markQueued != 0 && int(f.flags&flagPriority) == priority && q.tableOf(w.t).rankOf(w.t) == w.rank
}

// dropIfStale removes an entry whose timer is no longer waiting on it.
func (q *queue) dropIfStale(priority, i int) bool {
	w := q.ready.heaps[priority].At(i).Ptr
	if q.owns(w, priority) {
		if w.t.Value.state() == ready {
			return false
		}
		w.t.Value.marks &^= markQueued
	}
	q.ready.heaps[priority].Remove(i)
	q.ready.len--
	return true
}

// popReady takes the most urgent entry. The timer is nil if that was stale.
func (q *queue) popReady() (t *timer, due int64) {
	best, urgency, rank := -1, int64(0), uint64(0)
	for priority := range q.ready.heaps {
		if h := &q.ready.heaps[priority]; h.Len() > 0 {
			head := h.At(0)
			if u := head.When + patience[priority]; best < 0 || u < urgency || u == urgency && head.Ptr.rank < rank {
				best, urgency, rank = priority, u, head.Ptr.rank
			}
		}
	}
	if q.dropIfStale(best, 0) {
		return nil, 0
	}
	head := q.ready.heaps[best].Pop()
	q.ready.len--
	head.Ptr.t.Value.marks &^= markQueued
	return head.Ptr.t, head.When
}

// sweepReady keeps stale entries to half of the heaps. It runs at each unlock,
// and outpaces the stride of entries that can have gone stale since the last.
func (q *queue) sweepReady() {
	r := &q.ready
	for priority := 0; priority < len(r.heaps) && r.len > 2*q.counts[ready]; priority++ {
		h, cursor := &r.heaps[priority], &r.cursors[priority]
		// From the tail, where removal needs the least sifting.
		for steps := min(h.Len(), 4*stride); steps > 0; steps-- {
			if *cursor <= 0 || *cursor > h.Len() {
				*cursor = h.Len()
			}
			*cursor--
			q.dropIfStale(priority, *cursor)
		}
	}
}

// oldestReady returns when the longest-waiting timer came due, or else now.
func (tx *txn) oldestReady() int64 {
	q, oldest := tx.q, tx.now
	for priority := range q.ready.heaps {
		h := &q.ready.heaps[priority]
		for h.Len() > 0 && q.dropIfStale(priority, 0) {
			// A long run of stale heads must not hold up firings.
			if q.ready.len%(4*stride) == 0 && !tx.lockQueue(q) {
				return tx.now
			}
		}
		if h.Len() > 0 {
			oldest = min(oldest, h.At(0).When)
		}
	}
	return oldest
}
