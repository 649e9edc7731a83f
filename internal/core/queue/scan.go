package queue

import (
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/timerd/timerd/internal/core/slab"
)

// withTable calls f under s's lock, if s still has a table in p.
func (n *Node) withTable(s *stripe, p *partition, f func(*txn, *table)) {
	tx := n.begin()
	defer tx.end()
	if tx.lock(s) {
		if tb := s.tables[p.number]; tb != nil && tb.p == p {
			f(tx, tb)
		}
	}
}

// scan visits, once each, the timers that are resident in q and p throughout. It holds a
// lock for a stride at a time, and keeps pace with the journal if visit writes to it.
func (n *Node) scan(ctx context.Context, q *queue, p *partition, visit func(*txn, *key)) error {
	q.layout.RLock()
	defer q.layout.RUnlock()
	for _, s := range q.allStripes() {
		if err := n.scanTable(ctx, s, p, nil, visit); err != nil {
			return err
		}
	}
	return nil
}

// scanAll scans every queue.
func (n *Node) scanAll(ctx context.Context, p *partition, visit func(*txn, *key)) error {
	for _, q := range n.allQueues() {
		if err := n.scan(ctx, q, p, visit); err != nil {
			return err
		}
	}
	return nil
}

// scanAllAtOnce is scanAll on every P, for when calls are waiting for it.
func (n *Node) scanAllAtOnce(ctx context.Context, p *partition, visit func(*txn, *key)) error {
	var scans errgroup.Group
	scans.SetLimit(runtime.GOMAXPROCS(0))
	for _, q := range n.allQueues() {
		q.layout.RLock()
		defer q.layout.RUnlock()
		for _, s := range q.allStripes() {
			scans.Go(func() error { return n.scanTable(ctx, s, p, nil, visit) })
		}
	}
	return scans.Wait()
}

// scanTable goes in the order of memory, which is four times as fast as the
// index's. It can miss a timer that is moved meanwhile. visit may remove only its own.
// If around is not nil, it is held for each stride.
func (n *Node) scanTable(ctx context.Context, s *stripe, p *partition, around sync.Locker, visit func(*txn, *key)) error {
	var next, end slab.Ref
	n.withTable(s, p, func(_ *txn, tb *table) { end = tb.timers.End() })
	for pace := newPace(p); next < end; {
		from := next
		if next = end; around != nil {
			around.Lock()
		}
		n.withTable(s, p, func(tx *txn, tb *table) {
			keys, bytes := tx.keys[:0], 0
			for next = tb.timers.Next(from); len(keys) < stride && next < end && bytes < scanCommitBytes; next = tb.timers.Next(next + 1) {
				t := tb.timer(next)
				keys, bytes = append(keys, key{table: tb, ref: next, t: t}), bytes+t.Value.dataSize()
			}
			for i := range keys { // a pass of its own lets the cache misses overlap
				tx.prefetched += tb.loadData(keys[i].t)
			}
			for i := range keys {
				k := &keys[i]
				k.id = tb.idOf(k.t)
				k.hash = p.hashOf(k.id)
				visit(tx, k)
			}
			clear(keys)
			pace.count(tx)
		})
		if around != nil {
			around.Unlock()
		}
		if err := pace.keep(ctx); err != nil {
			return err
		}
	}
	return nil
}
