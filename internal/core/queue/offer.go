package queue

import "slices"

// An offerRun is timers of one stripe that have become ready under a txn, and are bound for the same heap.
type offerRun struct {
	run
	priority int
	suspect  bool
	copied   []waiting // its entries, if the heap need not copy them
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
			if offered = true; len(o.entries) >= crowdedBatch { // a backlog, whose memory is best found with the queue free
				o.copied = slices.Clone(o.entries)
			}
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
		pushed, keep := o.run, o.copied != nil
		if keep {
			pushed.entries = o.copied
		}
		if o.suspect {
			s.q.suspects.push(o.priority, pushed, keep)
			tx.n.offerSuspects(s.q)
		} else {
			s.q.ready.push(o.priority, pushed, keep)
		}
		clear(o.entries)
		o.s, o.copied = nil, nil
	}
}
