package queue

import (
	"context"
	"runtime"

	"github.com/timerd/timerd/internal/index"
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

// span returns the timers of the next stretch of a table, and where the one after begins.
// The keys' ids are the table's own bytes.
func (tx *txn) span(tb *table, keys []key, from uint64) ([]key, uint64) {
	var buffer [stride]index.Entry
	entries, next := tb.index.Span(buffer[:0], from)
	keys = keys[:0]
	for _, e := range entries {
		keys = append(keys, key{table: tb, hash: e.Hash(), ref: e.Ref(), t: tb.timer(e.Ref())})
	}
	// Passes of their own let the cache misses overlap.
	for i := range keys {
		tx.warmth += byte(keys[i].t.Value.generation) + byte(keys[i].t.Value.marks)
	}
	for i := range keys {
		keys[i].id = tb.idOf(keys[i].t)
		tx.warmth += keys[i].id[0]
	}
	return keys, next
}

// scan visits, once each, the timers that q has in p throughout. It holds the
// lock for a span at a time, and keeps pace with the journal if visit writes to it.
func (n *Node) scan(ctx context.Context, q *queue, p *partition, visit func(*txn, *key)) error {
	var keys []key
	paced := p.written.Load()
	for next := uint64(0); next < index.End; {
		from := next
		next = index.End
		n.withTable(q, p, func(tx *txn, tb *table) {
			keys, next = tx.span(tb, keys, from)
			for i := range keys {
				visit(tx, &keys[i])
			}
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
