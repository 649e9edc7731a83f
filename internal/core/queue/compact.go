package queue

import "context"

// compact moves timers out of chunks that are mostly free, so that a few
// survivors do not pin the memory of a peak.
func (n *Node) compact(ctx context.Context, p *partition) {
	for _, q := range n.allQueues() {
		if !q.layout.TryLock() { // it is being scanned
			p.sparse.Store(true)
			continue
		}
		moved := false
		for _, s := range q.allStripes() {
			moved = n.compactTable(ctx, s, p) || moved
		}
		if q.layout.Unlock(); moved {
			q.sweepAll() // an entry for a timer's old place would pin that chunk
		}
	}
}

func (n *Node) compactTable(ctx context.Context, s *stripe, p *partition) (sparse bool) {
	n.withTable(s, p, func(_ *txn, tb *table) {
		if sparse = tb.sparse(); sparse {
			tb.timers.Drain()
			tb.bytes.Drain()
		}
	})
	if !sparse {
		return false
	}
	_ = n.scanTable(ctx, s, p, func(tx *txn, k *key) { // fails only with ctx
		f := &k.t.Value
		// Moving a flight would take it out of its order of expiry.
		if f.state() != inFlight && (k.timers.Draining(k.ref) || k.bytes.Draining(f.data) || k.bytes.Draining(f.details)) {
			tx.move(k, k.table)
		}
	})
	n.withTable(s, p, func(_ *txn, tb *table) {
		tb.timers.EndDrain()
		tb.bytes.EndDrain()
	})
	return true
}
