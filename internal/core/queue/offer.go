package queue

import "slices"

// An offerRun is timers of one stripe that have become ready under a txn, and are bound for the same heap.
type offerRun struct {
	run
	priority int
	suspect  bool
	sorted   *run // a copy for the heap, made before the queue's lock is taken
}

// offer puts a ready timer in line when tx unlocks, unless it already is.
func (tx *txn) offer(tb *table, t *timer, due int64) {
	f := &t.Value
	if f.marks&markQueued == 0 {
		f.marks |= markQueued
		o := tx.offerRunFor(tb.s, f.priority(), f.suspect())
		o.entries, o.largest = append(o.entries, waiting{t, due, tb.rankOf(t)}), max(o.largest, tb.sizeOf(t))
	}
	tb.offerToClaims(t)
}

func (tx *txn) offerRunFor(s *stripe, priority int, suspect bool) *offerRun {
	for i := len(tx.offers) - 1; i >= 0; i-- {
		if o := &tx.offers[i]; o.s == s && o.priority == priority && o.suspect == suspect {
			return o
		}
	}
	tx.offers = slices.Grow(tx.offers, 1)[:len(tx.offers)+1]
	o := &tx.offers[len(tx.offers)-1]
	*o = offerRun{run{entries: o.entries[:0], s: s}, priority, suspect, nil}
	return o
}

// sortOffers comes before the queue's lock is taken. It reports whether s has any.
func (tx *txn) sortOffers(s *stripe) (offered bool) {
	for i := range tx.offers {
		if o := &tx.offers[i]; o.s == s {
			slices.SortFunc(o.entries, compareWaiting)
			o.sorted, offered = &run{entries: slices.Clone(o.entries), s: s, largest: o.largest}, true
		}
	}
	return offered
}

// pushOffers needs the queue's lock.
func (tx *txn) pushOffers(s *stripe) {
	for i := range tx.offers {
		o := &tx.offers[i]
		if o.s != s {
			continue
		}
		if o.suspect {
			s.q.suspects.push(o.priority, o.sorted)
			tx.n.offerSuspects(s.q)
		} else {
			s.q.ready.push(o.priority, o.sorted)
		}
		clear(o.entries)
		o.s, o.sorted = nil, nil
	}
}
