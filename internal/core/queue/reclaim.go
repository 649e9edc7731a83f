package queue

import "context"

// reclaimDue lets the log reach twice its live data, so that copying costs at
// most one byte for each byte written, and the disk peaks at three times.
func (n *Node) reclaimDue(p *partition) bool {
	return p.writer != nil && p.written.Load() > 2*p.live.Load()+n.logSlack/int64(len(n.partitions))
}

// reclaim logs every live timer again, and then drops the records before those.
//
// Each copy is made under its queue's lock, so it is ordered like any other
// change: a Stop either comes first, and nothing is copied, or follows the copy.
func (n *Node) reclaim(ctx context.Context, p *partition) error {
	cut, before := p.cut()
	for _, q := range n.allQueues() {
		n.withTable(q, p, func(tx *txn, tb *table) {
			if tb.paused {
				tx.setPaused(tb, true)
			}
		})
		err := n.scan(ctx, q, p, func(tx *txn, k *key) {
			// No stamp: the timer is as durable as it was, so its firing need not wait.
			out := tx.change(k.table, nil)
			*out = appendPut(*out, k.id, k.statusOf(k.t), k.payloadOf(k.t))
		})
		if err != nil {
			return err
		}
	}
	if err := p.writer.Wait(ctx, p.tail()); err != nil {
		return err
	}
	if err := p.log.Truncate(ctx, cut); err != nil {
		return err
	}
	p.written.Sub(before)
	n.count(Counts{Reclamations: 1})
	return nil
}
