package queue

import (
	"slices"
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

const (
	priorities = len(patience)
	maxRun     = 256
)

// readyHeaps order a queue's due timers. There is a heap for each priority, by
// due time, so that both the most urgent timer and the oldest are at a head.
//
// Timers come due in batches that are nearly in order, so a heap holds sorted
// runs of them: a backlog of a million is a heap of a few thousand, in cache.
//
// Removal is lazy, as in the shards: a timer that leaves READY leaves a stale
// entry, which is dropped at the head or by a sweep. The queue's lock guards the
// heaps, and the timers that they point to are read only under their stripes' locks.
type readyHeaps struct {
	heaps   [priorities]quadheap.Heap[*run]
	newest  [priorities]*run // to extend while entries arrive in order
	cursors [priorities]int  // of the sweep
	len     int              // entries in all runs
}

// A run is sorted entries of one stripe. One in a heap is never empty.
type run struct {
	entries []waiting
	s       *stripe
	largest int // the most bytes of id and payload that any of them had
	counted int // how many of them are about to be popped
}

type waiting struct {
	t    *timer
	due  int64
	rank uint64
}

func (w waiting) before(other waiting) bool {
	return w.due < other.due || w.due == other.due && w.rank < other.rank
}

func compareWaiting(a, b waiting) int {
	switch {
	case a.before(b):
		return -1
	case b.before(a):
		return 1
	}
	return 0
}

func earlierRank(a, b *run) bool { return a.entries[0].rank < b.entries[0].rank }

// push adds a run to a heap, and may keep it.
func (r *readyHeaps) push(priority int, from *run) {
	r.len += len(from.entries)
	if last := r.newest[priority]; last != nil && last.s == from.s && len(last.entries)+len(from.entries) <= maxRun &&
		!from.entries[0].before(last.entries[len(last.entries)-1]) {
		last.entries, last.largest = append(last.entries, from.entries...), max(last.largest, from.largest)
		return
	}
	r.newest[priority] = from
	r.heaps[priority].Tie = earlierRank
	r.heaps[priority].Push(quadheap.Entry[*run]{Ptr: from, When: from.entries[0].due})
}

// shorten leaves the run at index i with the given part of its entries.
func (r *readyHeaps) shorten(priority, i int, entries []waiting) {
	h := &r.heaps[priority]
	shortened := h.At(i).Ptr
	r.len -= len(shortened.entries) - len(entries)
	if len(entries) > 0 {
		shortened.entries = entries
		h.Replace(i, quadheap.Entry[*run]{Ptr: shortened, When: entries[0].due})
		return
	}
	h.Remove(i)
	if r.newest[priority] == shortened {
		r.newest[priority] = nil
	}
}

func (r *readyHeaps) head(priority int) *run { return r.heaps[priority].At(0).Ptr }

// stale reports whether an entry is no longer its timer's place in line. The caller must then drop it.
func (s *stripe) stale(w waiting, priority int, suspect bool) bool {
	f := &w.t.Value
	if f.marks&markQueued == 0 || f.priority() != priority || f.suspect() != suspect || s.tableOf(w.t).rankOf(w.t) != w.rank {
		return true
	}
	if f.state() != ready {
		f.marks &^= markQueued
		return true
	}
	return false
}

// sweepRun drops the stale entries of the run at index i. It needs the lock of the run's stripe too.
func (q *queue) sweepRun(r *readyHeaps, priority, i int) {
	swept := r.heaps[priority].At(i).Ptr
	kept := slices.DeleteFunc(swept.entries, func(w waiting) bool { return swept.s.stale(w, priority, r == &q.suspects) })
	if len(kept) < cap(kept)/4 {
		kept = slices.Clone(kept)
		clear(swept.entries)
	}
	r.shorten(priority, i, kept)
}

// sweep keeps stale entries to half of the heaps. It runs whenever a stripe, which is locked,
// has fewer timers ready, and outpaces the stride of entries that can have gone stale since the last.
func (q *queue) sweep(r *readyHeaps, locked *stripe) {
	for priority := 0; priority < priorities && r.len > 2*q.readyTimers; priority++ {
		q.sweepOn(r, priority, locked)
	}
}

// sweepOn goes through the next few runs of a heap, and returns how many it passed.
func (q *queue) sweepOn(r *readyHeaps, priority int, locked *stripe) (passed int) {
	h, cursor := &r.heaps[priority], &r.cursors[priority]
	// From the tail, where removal needs the least sifting.
	for runs, seen := h.Len(), 0; passed < runs && seen < 4*stride; passed++ {
		if *cursor <= 0 || *cursor > h.Len() {
			*cursor = h.Len()
		}
		*cursor--
		next := h.At(*cursor).Ptr
		if seen += len(next.entries); next.s == locked {
			q.sweepRun(r, priority, *cursor)
		} else if next.s.mu.TryLock() { // waiting would be against the order of locks
			q.sweepRun(r, priority, *cursor)
			next.s.mu.Unlock()
		}
	}
	return passed
}

// sweepAll goes through all of q's runs, a few in each hold of its lock.
func (q *queue) sweepAll() {
	for priority := range priorities {
		q.mu.Lock()
		for left := q.ready.heaps[priority].Len(); left > 0; q.mu.Lock() {
			left -= max(q.sweepOn(&q.ready, priority, nil), 1)
			q.mu.Unlock()
		}
		q.mu.Unlock()
	}
}

// oldestReady returns when the longest-waiting timer of r came due, or else now.
func (tx *txn) oldestReady(q *queue, r *readyHeaps) int64 {
	oldest := tx.now
	var locked *stripe
	defer tx.unlock()
	for priority := 0; priority < priorities; {
		var wanted *stripe
		q.mu.Lock()
		if r.heaps[priority].Len() == 0 || q.gone {
			priority++
		} else if head := r.head(priority); head.s != locked {
			wanted = head.s
		} else if locked.stale(head.entries[0], priority, r == &q.suspects) {
			q.sweepRun(r, priority, 0)
			wanted = locked // let go and lock it again, as many stale heads must not hold up firings
		} else {
			oldest = min(oldest, head.entries[0].due)
			priority++
		}
		q.mu.Unlock()
		if wanted != nil {
			if locked = nil; tx.lock(wanted) {
				locked = wanted
			}
		}
	}
	return oldest
}
