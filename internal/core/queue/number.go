package queue

import "github.com/timerd/timerd/internal/core/record"

// reservation is how many generations and delivery numbers one header sets
// aside. A restart skips what is left: a quarter second's worth of wall clock.
const reservation = 1 << 28

// A generationBlock has a generation for each item of a call, in the order of the request.
// So timers with one deadline fire in that order, whichever stripe is reached first.
type generationBlock struct {
	size, item int
	first      uint64 // zero until one is needed
}

// takeNumbers returns the first of count numbers that this node has not used.
func (n *Node) takeNumbers(count int) uint64 { return n.numbers.Add(uint64(count)) - uint64(count) + 1 }

// newGeneration returns a generation above any that t's id has had. t is nil for a new timer.
func (tx *txn) newGeneration(tb *table, t *timer) uint64 {
	var generation uint64
	if b := &tx.generations; b.size > 0 {
		if b.first == 0 {
			b.first = tx.n.takeNumbers(b.size)
		}
		generation = b.first + uint64(b.item)
	}
	// A call that took its block later may have reached this id first.
	if generation <= tb.floor || t != nil && generation <= t.Value.generation {
		generation = tx.n.takeNumbers(1)
	}
	tb.p.cover(generation)
	return generation
}

// cover makes sure that no later owner of p will use a number again.
func (p *partition) cover(number uint64) {
	if number >= p.renewAt.Load() {
		p.amend(func(h *record.Header) { h.Reserved = max(h.Reserved, number+reservation) })
	}
}
