package queue

import (
	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/index"
)

// At a million timers, cache misses are most of the cost of a call. These
// functions load what many timers will need, a level at a time, so that the misses overlap.

// prefetch loads what finding each key will read, and gives each the first timer with its hash, for confirm.
func (tx *txn) prefetch(keys []key) {
	sum := tx.prefetched
	// The fewer instructions there are between two loads, the more of them overlap (BenchmarkStop).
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
	for i := range keys {
		if k := &keys[i]; k.table != nil {
			for ref := range k.index.Find(k.indexHash()) {
				k.ref = ref
				break
			}
		}
	}
	for i := range keys {
		if k := &keys[i]; k.ref != 0 {
			k.t = k.timer(k.ref)
			sum += loadTimer(k.t)
		}
	}
	for i := range keys {
		if k := &keys[i]; k.t != nil {
			sum += k.loadData(k.t)
		}
	}
	tx.prefetched = sum
	if tx.n.indexed.Load() > 0 {
		tx.prefetchFrozen(keys)
	}
}

// prefetchFrozen loads the frozen index's entries for the keys that are not resident, or are about to be frozen.
func (tx *txn) prefetchFrozen(keys []key) {
	var buffer [stride]frozen.Lookup
	lookups := buffer[:0]
	for i := range keys {
		if k := &keys[i]; k.table != nil && k.frozen.Len() > 0 && (k.t == nil || tx.freezing) {
			lookups = append(lookups, frozen.Lookup{Index: &k.frozen, Hash: k.hash})
		}
	}
	tx.prefetched += frozen.Prefetch(lookups, tx.freezing)
}

// confirm is find for a key that has been prefetched. Since then any timer may
// have been removed, but k's can have been added only if its hash has been visited.
func (k *key) confirm(visited bool) {
	if k.t == nil && !visited || k.t != nil && k.t.Value.state() != absent && k.idOf(k.t) == k.id {
		return
	}
	k.ref, k.t = 0, nil
	k.find()
}

// A hashSet can mistake a new hash for one that it has, and never the reverse.
type hashSet [32]uint64

func (s *hashSet) has(hash uint32) bool { return s[hash/64%uint32(len(s))]>>(hash%64)&1 != 0 }

func (s *hashSet) add(hash uint32) (had bool) {
	had = s.has(hash)
	s[hash/64%uint32(len(s))] |= 1 << (hash % 64)
	return had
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
		cell = tb.bytes.Get(t.Value.details)
		sum += cell[0] + cell[min(len(cell)-1, 63)]
	}
	return sum
}
