package queue

import "context"

// compact moves timers out of the emptiest chunks of the tables that are worth it, so that a few survivors do
// not pin the memory of a peak. It reports whether that freed any.
func (n *Node) compact(ctx context.Context, p *partition, worthIt func(*table) bool, waitForScans bool) (freed bool) {
	for _, q := range n.allQueues() {
		moved := false
		for _, s := range q.allStripes() {
			var before, after int64
			n.withTable(s, p, func(_ *txn, tb *table) {
				if worthIt(tb) {
					before = tb.reported.memory
				}
			})
			if before == 0 {
				continue
			}
			if waitForScans {
				q.layout.Lock()
			} else if !q.layout.TryLock() {
				p.sparse.Store(true)
				break
			}
			after, moved = n.compactTable(ctx, s, p), true
			q.layout.Unlock()
			freed = freed || after < before
		}
		if moved {
			q.sweepAll() // an entry for a timer's old place would pin that chunk
		}
	}
	return freed
}

// compactTable returns the memory that the table is left with.
func (n *Node) compactTable(ctx context.Context, s *stripe, p *partition) (memory int64) {
	n.withTable(s, p, func(_ *txn, tb *table) {
		tb.timers.Drain()
		tb.bytes.Drain()
	})
	_ = n.scanTable(ctx, s, p, &s.q.taking, func(tx *txn, k *key) { // fails only with ctx
		f := &k.t.Value
		// Moving a flight would take it out of its order of expiry.
		if f.state() != inFlight && (k.timers.Draining(k.ref) || k.bytes.Draining(f.data) || k.bytes.Draining(f.details)) {
			tx.move(k, k.table)
		}
	})
	n.withTable(s, p, func(_ *txn, tb *table) {
		tb.timers.EndDrain()
		tb.bytes.EndDrain()
		memory = tb.reported.memory
	})
	return memory
}
