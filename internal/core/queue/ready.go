package queue

import (
	"cmp"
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
// entry, which is dropped at the head or by a sweep.
type readyHeaps struct {
	heaps   [priorities]quadheap.Heap[*run]
	newest  [priorities]*run // to extend while entries arrive in order
	cursors [priorities]int  // of the sweep
	len     int              // entries in all runs
	first   []waiting        // reused while consumers keep up, so that steady firing brings on no collection
}

// A run in a heap is never empty.
type run struct{ entries []waiting }

type waiting struct {
	t    *timer
	due  int64
	rank uint64
}

func compareWaiting(a, b waiting) int {
	if a.due != b.due {
		return cmp.Compare(a.due, b.due)
	}
	return cmp.Compare(a.rank, b.rank)
}

func earlierRank(a, b *run) bool { return a.entries[0].rank < b.entries[0].rank }

// push adds entries, which it sorts and copies.
func (r *readyHeaps) push(priority int, entries []waiting) {
	r.len += len(entries)
	slices.SortFunc(entries, compareWaiting)
	if last := r.newest[priority]; last != nil && len(last.entries)+len(entries) <= maxRun &&
		compareWaiting(last.entries[len(last.entries)-1], entries[0]) <= 0 {
		old := last.entries
		if last.entries = append(last.entries, entries...); cap(last.entries) != cap(old) {
			clear(old) // it may be first, which must pin no timer
		}
		return
	}
	if r.len == len(entries) {
		r.first = append(r.first[:0], entries...)
		r.newest[priority] = &run{r.first}
	} else {
		r.newest[priority] = &run{slices.Clone(entries)}
	}
	r.heaps[priority].Tie = earlierRank
	r.heaps[priority].Push(quadheap.Entry[*run]{Ptr: r.newest[priority], When: entries[0].due})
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

func (r *readyHeaps) headRun(priority int) []waiting { return r.heaps[priority].At(0).Ptr.entries }

// pop takes the most urgent entry, which may be stale.
func (r *readyHeaps) pop() (w waiting, priority int) {
	best := -1
	var urgent waiting
	for p := range r.heaps {
		if r.heaps[p].Len() > 0 {
			head := r.headRun(p)[0]
			if head.due += patience[p]; best < 0 || compareWaiting(head, urgent) < 0 {
				best, urgent = p, head
			}
		}
	}
	entries := r.headRun(best)
	w, entries[0] = entries[0], waiting{}
	r.shorten(best, 0, entries[1:])
	return w, best
}

// offer puts a ready timer in line when tx unlocks, unless it already is.
func (tx *txn) offer(tb *table, t *timer, due int64) {
	f := &t.Value
	if f.marks&markQueued == 0 {
		f.marks |= markQueued
		offered := &tx.offered[f.flags&flagPriority]
		if f.suspect() {
			offered = &tx.suspect[f.flags&flagPriority]
		}
		*offered = append(*offered, waiting{t, due, tb.rankOf(t)})
	}
	if len(tx.q.claims) > 0 {
		tx.q.callClaims(tb.idOf(t))
	}
}

func (tx *txn) pushOffered() {
	tx.q.ready.pushAll(&tx.offered)
	if tx.q.suspects.pushAll(&tx.suspect) {
		tx.n.offerSuspects(tx.q)
	}
}

// pushAll empties offered into r, and reports whether it had any entry.
func (r *readyHeaps) pushAll(offered *[priorities][]waiting) (pushed bool) {
	for priority, entries := range offered {
		if len(entries) > 0 {
			r.push(priority, entries)
			clear(entries)
			offered[priority], pushed = entries[:0], true
		}
	}
	return pushed
}

// stale reports whether an entry of r is no longer its timer's place in line. The caller must then drop it.
func (q *queue) stale(r *readyHeaps, w waiting, priority int) bool {
	f := &w.t.Value
	if f.marks&markQueued == 0 || int(f.flags&flagPriority) != priority || f.suspect() != (r == &q.suspects) || q.tableOf(w.t).rankOf(w.t) != w.rank {
		return true
	}
	if f.state() != ready {
		f.marks &^= markQueued
		return true
	}
	return false
}

// sweepRun drops the stale entries of the run at index i, and returns how many it looked at.
func (q *queue) sweepRun(r *readyHeaps, priority, i int) int {
	entries := r.heaps[priority].At(i).Ptr.entries
	kept := slices.DeleteFunc(entries, func(w waiting) bool { return q.stale(r, w, priority) })
	if len(kept) < cap(kept)/4 {
		kept = slices.Clone(kept)
		clear(entries)
	}
	r.shorten(priority, i, kept)
	return len(entries)
}

// sweep keeps stale entries to half of the heaps. It runs at each unlock,
// and outpaces the stride of entries that can have gone stale since the last.
func (q *queue) sweep(r *readyHeaps) {
	for priority := 0; priority < priorities && r.len > 2*q.counts[ready]; priority++ {
		h, cursor := &r.heaps[priority], &r.cursors[priority]
		// From the tail, where removal needs the least sifting.
		for runs, seen := h.Len(), 0; runs > 0 && seen < 4*stride; runs-- {
			if *cursor <= 0 || *cursor > h.Len() {
				*cursor = h.Len()
			}
			*cursor--
			seen += q.sweepRun(r, priority, *cursor)
		}
	}
}

// oldestReady returns when the longest-waiting timer of r came due, or else now.
func (tx *txn) oldestReady(q *queue, r *readyHeaps) int64 {
	oldest := tx.now
	for priority := range r.heaps {
		for h := &r.heaps[priority]; tx.q == q && h.Len() > 0; {
			if head := r.headRun(priority)[0]; !q.stale(r, head, priority) {
				oldest = min(oldest, head.due)
				break
			}
			q.sweepRun(r, priority, 0)
			tx.lockQueue(q) // many stale heads must not hold up firings
		}
	}
	return oldest
}
