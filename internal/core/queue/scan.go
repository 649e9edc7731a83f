package queue

import (
	"context"
	"runtime"

	"github.com/timerd/timerd/internal/core/slab"
)

// withTable calls f under q's lock, if q still has a table in p.
func (n *Node) withTable(q *queue, p *partition, f func(*txn, *table)) {
	tx := n.begin()
	defer tx.end()
	if tx.lockQueue(q) {
		if tb := q.tables[p.number]; tb != nil && tb.p == p {
			f(tx, tb)
		}
	}
}

// scan visits, once each, the timers that q has in p throughout. It holds the
// lock for a stride at a time, and keeps pace with the journal if visit writes to it.
func (n *Node) scan(ctx context.Context, q *queue, p *partition, visit func(*txn, *key)) error {
	p.layout.RLock()
	defer p.layout.RUnlock()
	return n.scanCells(ctx, q, p, visit)
}

// scanCells goes in the order of memory, which is four times as fast as the
// index's. It can miss a timer that is moved meanwhile.
func (n *Node) scanCells(ctx context.Context, q *queue, p *partition, visit func(*txn, *key)) error {
	var next, end slab.Ref
	n.withTable(q, p, func(_ *txn, tb *table) { end = tb.timers.End() })
	var k key
	for paced := p.written.Load(); next < end; {
		from := next
		next = end
		n.withTable(q, p, func(tx *txn, tb *table) {
			ref, part := tb.timers.Next(from), &tx.parts[p.number]
			for left := stride; left > 0 && ref < end && len(part.out) < scanCommitBytes; left, ref = left-1, tb.timers.Next(ref+1) {
				t := tb.timer(ref)
				k = tb.keyOf(tb.idOf(t))
				k.ref, k.t = ref, t
				visit(tx, &k)
			}
			next = ref
		})
		if err := ctx.Err(); err != nil {
			return err
		}
		// Small commits keep calls from queueing behind the scan's records.
		if p.written.Load()-paced > scanCommitBytes && p.firing.Load() {
			if err := p.writer.Wait(ctx, p.tail()); err != nil {
				return err
			}
			paced = p.written.Load()
		}
		runtime.Gosched()
	}
	return nil
}

const scanCommitBytes = 256 << 10

// scanAll scans every queue's table in p.
func (n *Node) scanAll(ctx context.Context, p *partition, visit func(*txn, *key)) error {
	for _, q := range n.allQueues() {
		if err := n.scan(ctx, q, p, visit); err != nil {
			return err
		}
	}
	return nil
}
