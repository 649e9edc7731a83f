package queue

import "github.com/timerd/timerd/internal/core/index"

// At a million timers, cache misses are most of the cost of a call. These
// functions load what many timers will need, a level at a time, so that the misses overlap.

// prefetch loads what finding each key will read.
func (tx *txn) prefetch(keys []key) {
	if len(keys) < 2 {
		return
	}
	sum := tx.prefetched
	// The fewer instructions there are between two loads, the more of them overlap.
	var first, last [stride]*index.Entry
	near := 0
	for i := range keys {
		if k := &keys[i]; k.table != nil && k.index.Len() > 0 {
			first[near], last[near] = k.index.Near(k.indexHash())
			near++
		}
	}
	for i := range near {
		sum += byte(*first[i] + *last[i])
	}
	var found [stride]*timer
	for i := range keys {
		if k := &keys[i]; k.table != nil {
			for ref := range k.index.Find(k.indexHash()) {
				found[i] = k.timer(ref)
				break
			}
		}
	}
	for _, t := range found[:len(keys)] {
		if t != nil {
			sum += loadTimer(t)
		}
	}
	for i, t := range found[:len(keys)] {
		if t != nil {
			sum += keys[i].loadData(t)
		}
	}
	tx.prefetched = sum
}

// prefetchReady loads what delivering some entries of s will read.
func (tx *txn) prefetchReady(s *stripe, entries []popped, items []int32) {
	for _, i := range items {
		tx.prefetched += loadTimer(entries[i].t)
	}
	for _, i := range items {
		if t := entries[i].t; t.Value.state() == ready {
			tx.prefetched += s.tableOf(t).loadData(t)
		}
	}
}

// loadTimer reads both ends of a timer, which may lie in two cache lines.
func loadTimer(t *timer) byte {
	if t.Armed() {
		return 0xff - byte(t.Value.marks)
	}
	return byte(t.Value.marks)
}

// loadData reads the start of a timer's id and payload, and of its details.
func (tb *table) loadData(t *timer) byte {
	cell := tb.bytes.Get(t.Value.data)
	sum := cell[0] + cell[min(len(cell)-1, 63)]
	if t.Value.details != 0 {
		sum += tb.bytes.Get(t.Value.details)[0]
	}
	return sum
}
