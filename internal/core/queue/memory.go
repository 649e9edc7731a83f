package queue

import (
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
	"github.com/timerd/timerd/internal/refusal"
)

// report brings the totals up to date with a table's usage.
func (n *Node) report(tb *table) {
	now := tb.usage()
	n.use(tb.s.q, tb.p, now.minus(tb.reported))
	if tb.reported = now; tb.sparse() {
		tb.p.sparse.Store(true)
	}
}

// use adds to the totals.
func (n *Node) use(q *queue, p *partition, more usage) {
	if more.memory != 0 {
		q.memory.Add(more.memory)
		p.memory.Add(more.memory)
		if all := n.memory.Add(more.memory); more.memory > 0 {
			n.freezer.noteGrowth(all, more.memory)
		}
	}
	if more.indexed != 0 {
		q.indexed.Add(more.indexed)
		n.indexed.Add(more.indexed)
	}
	if more.logged != 0 {
		p.live.Add(more.logged)
	}
	if more.timers != 0 {
		p.timers.Add(more.timers)
	}
}

func (tb *table) sparse() bool { return tb.timers.Sparse() || tb.bytes.Sparse() }
func (tb *table) loose() bool  { return tb.timers.Loose() || tb.bytes.Loose() }

// SetAside keeps this much of the memory limit from timers, as something else is using it.
func (n *Node) SetAside(bytes int64) { n.setAside.Store(bytes) }

// checkGrowth refuses to store these sizes under k if that would take disk or
// memory that the queue may not have. Reusing a free cell is not growth.
func (tx *txn) checkGrowth(k *key, payloadSize, detailsSize int) *refusal.Error {
	growth := len(k.id) + payloadSize + detailsSize + record.PutOverhead
	if k.t != nil && k.t != tx.loan {
		growth -= k.t.Value.dataSize() + len(k.encodedDetails(k.t)) + record.PutOverhead
	}
	if growth > 0 {
		growth += int(k.usage().logged - k.reported.logged)
	}
	if err := k.p.checkDisk(growth, k.s.q.frozenSize.Load()); err != nil {
		return err
	}
	unreported := k.usage().memory - k.reported.memory + int64(len(k.id)+payloadSize+detailsSize+timerCost)
	mine, all, limit := k.s.q.memory.Load()+unreported, tx.n.memory.Load()+tx.n.setAside.Load()+unreported, tx.n.limits.Memory
	if tx.leavesRoom(mine, all, limit) || !k.grows(payloadSize, detailsSize) && (tx.loan == nil || k.usage().memory == k.reported.memory) {
		return nil
	}
	if mine > limit/20 && !tx.restoring {
		return refusal.Errorf(pb.ReasonQueueFull, "queue %.64q holds %s of the %s memory limit (--max-memory), and the rest is kept for other queues; consume or stop some of its timers",
			k.s.q.name, inBytes(mine), inBytes(limit))
	}
	return refusal.Errorf(pb.ReasonMemoryFull, "timers take %s of memory; the limit is %s (--max-memory)",
		inBytes(all), inBytes(limit))
}

func (k *key) grows(payloadSize, detailsSize int) bool {
	var data, details slab.Ref
	if k.t != nil {
		data, details = k.t.Value.data, k.t.Value.details
	} else if !k.timers.HasRoom(1) {
		return true
	}
	needsMore := func(ref slab.Ref, size int) bool {
		return (ref == 0 || len(k.bytes.Get(ref)) < size) && !k.bytes.HasRoom(size)
	}
	return needsMore(data, len(k.id)+payloadSize) || detailsSize > 0 && needsMore(details, 2+detailsSize)
}
