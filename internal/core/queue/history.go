package queue

import (
	"cmp"
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
)

// A timer that ends stays in its table, in the state ENDED, if its queue keeps history. It has
// no payload, and its deadline is when it is forgotten. Forgetting it then is not journaled, as replay does the same.

// maxForgotten bounds the work that one timer can cause by needing room.
const maxForgotten = 8192

// history lists a table's ended timers, oldest first.
type history struct {
	links       slab.Slab[historyLink]
	first, last slab.Ref
	len         int
}

type historyLink struct{ timer, prev, next slab.Ref }

func (h *history) at(ref slab.Ref) *historyLink { return &h.links.Get(ref)[0] }

// insert puts k's timer after a link, or first if that is zero.
func (h *history) insert(k *key, after slab.Ref) {
	ref := h.links.Alloc(1)
	h.len++
	k.t.Value.link = uint32(ref)
	next := h.first
	if after != 0 {
		next = h.at(after).next
	}
	h.at(ref).timer = k.ref
	h.join(after, ref)
	h.join(ref, next)
}

func (h *history) remove(t *timer) {
	ref := slab.Ref(t.Value.link)
	h.join(h.at(ref).prev, h.at(ref).next)
	h.links.Free(ref)
	h.len--
}

// join makes two links neighbours. Zero stands for an end of the list.
func (h *history) join(prev, next slab.Ref) {
	if prev != 0 {
		h.at(prev).next = next
	} else {
		h.first = next
	}
	if next != 0 {
		h.at(next).prev = prev
	} else {
		h.last = prev
	}
}

// sortHistory is needed after replay, as a reclamation copies timers in no order.
func (tb *table) sortHistory() {
	type ending struct {
		ms   int64
		link slab.Ref
	}
	h := &tb.history
	var endings []ending
	for ref := h.first; ref != 0; ref = h.at(ref).next {
		endings = append(endings, ending{tb.detailsOf(tb.timer(h.at(ref).timer)).EndedMs, ref})
	}
	slices.SortStableFunc(endings, func(a, b ending) int { return cmp.Compare(a.ms, b.ms) })
	var prev slab.Ref
	for _, e := range endings {
		h.join(prev, e.link)
		prev = e.link
	}
	h.join(prev, 0)
}

// oldestEnded returns the key of the timer that ended longest ago. The history must not be empty.
func (tb *table) oldestEnded() key {
	return tb.keyOfTimer(tb.timer(tb.history.at(tb.history.first).timer))
}

func (tx *txn) keepEndedMs(q *queue) int64 {
	if s := q.settings.Load(); s != nil && s.KeepEndedMs != nil {
		return *s.KeepEndedMs
	}
	return tx.n.keepEndedMs
}

// conclude ends k's timer, with any firing that it has.
func (tx *txn) conclude(k *key, ending pb.Ending) {
	keepMs := tx.keepEndedMs(k.s.q)
	if keepMs == 0 {
		tx.remove(k)
		return
	}
	f, old := &k.t.Value, k.detailsOf(k.t)
	d := record.Details{
		End:      record.End{Ending: int64(ending), EndedMs: tx.wallMs(tx.now), EndedBy: tx.caller},
		Progress: record.Progress{Ticks: old.Ticks, LastSuccessMs: old.LastSuccessMs},
		Tick:     tx.deadlineOf(k.table, k.t) + tx.offset,
	}
	if ending == pb.Ending_ENDING_ACKED {
		if old.Repeats() || f.has(record.Stopped) {
			d.Ticks, d.LastSuccessMs = old.Ticks+tickCount(&old), d.EndedMs
		}
		if f.has(record.Stopped) { // the ack only lets it end
			d.Ending, d.EndedBy = int64(pb.Ending_ENDING_STOPPED), old.EndedBy
		}
	}
	if k.t == tx.loan { // it takes memory that it did not, and is never refused that
		_ = tx.makeRoom(k, 0, len(tx.encode(&d)))
	}
	tx.land(k.table, k.t)
	tx.put(k, record.Status{
		Generation: f.generation, Deadline: tx.after(k.p, keepMs).at, Flags: record.Ended | f.flags&record.Sent, Details: tx.encode(&d),
	}, nil)
}

// forgetOldest makes room for k by forgetting a timer of its queue's history, and reports whether there was one.
func (tx *txn) forgetOldest(k *key) bool {
	if k.history.first == 0 {
		return false
	}
	oldest := k.oldestEnded()
	if oldest.t == k.t { // it is about to be replaced
		next := k.history.at(k.history.first).next
		if next == 0 {
			return false
		}
		oldest = k.keyOfTimer(k.timer(k.history.at(next).timer))
	}
	tx.remove(&oldest)
	k.s.q.forgottenEarly.Inc()
	return true
}
