package queue

import (
	"github.com/dustin/go-humanize"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
	"github.com/timerd/timerd/internal/refusal"
)

// report brings the totals up to date with a table's usage.
func (n *Node) report(tb *table) {
	now := tb.usage()
	if grown := now.memory - tb.reported.memory; grown != 0 {
		tb.s.q.memory.Add(grown)
		tb.p.memory.Add(grown)
		n.memory.Add(grown)
	}
	if grown := now.logged - tb.reported.logged; grown != 0 {
		tb.p.live.Add(grown)
	}
	if tb.reported = now; tb.sparse() {
		tb.p.sparse.Store(true)
	}
}

func (tb *table) sparse() bool { return tb.timers.Sparse() || tb.bytes.Sparse() }

// SetAside keeps this much of the memory limit from timers, as something else is using it.
func (n *Node) SetAside(bytes int64) { n.setAside.Store(bytes) }

// makeRoom is checkGrowth, but first has the queue forget what history it must.
func (tx *txn) makeRoom(k *key, payloadSize, detailsSize int) *refusal.Error {
	err := tx.checkGrowth(k, payloadSize, detailsSize)
	if min(k.history.len, maxForgotten)*timerCost < payloadSize+detailsSize {
		return err // forgetting it all would not be enough
	}
	for forgotten := 0; err != nil && forgotten < maxForgotten && tx.forgetOldest(k); forgotten++ {
		err = tx.checkGrowth(k, payloadSize, detailsSize)
	}
	return err
}

// checkGrowth refuses to store these sizes under k if that would take disk or
// memory that the queue may not have. Reusing a free cell is not growth.
func (tx *txn) checkGrowth(k *key, payloadSize, detailsSize int) *refusal.Error {
	growth := len(k.id) + payloadSize + detailsSize + record.PutOverhead
	if k.t != nil {
		growth -= k.t.Value.dataSize() + len(k.encodedDetails(k.t)) + record.PutOverhead
	}
	if growth > 0 {
		growth += int(k.usage().logged - k.reported.logged)
	}
	if err := k.p.checkDisk(growth); err != nil {
		return err
	}
	unreported := k.usage().memory - k.reported.memory + int64(len(k.id)+payloadSize+detailsSize+timerCost)
	mine, all, limit := k.s.q.memory.Load()+unreported, tx.n.memory.Load()+tx.n.setAside.Load()+unreported, tx.n.limits.Memory
	// A queue leaves a quarter of its own size free: four fifths of the limit
	// when it is alone, and always some room for smaller queues.
	// Restores may use it all: the timers had room where they came from, in another order
	// and so with slightly different gaps between them.
	if limit-all >= mine/4 || tx.restoring && all-limit/32 <= limit || !k.grows(payloadSize, detailsSize) {
		return nil
	}
	if mine > limit/20 && !tx.restoring {
		return refusal.Errorf(pb.ReasonQueueFull, "queue %.64q holds %s of the %s memory limit (--max-memory), and the rest is kept for other queues; consume or stop some of its timers",
			k.s.q.name, humanize.IBytes(uint64(mine)), humanize.IBytes(uint64(limit)))
	}
	return refusal.Errorf(pb.ReasonMemoryFull, "timers take %s of memory; the limit is %s (--max-memory)",
		humanize.IBytes(uint64(all)), humanize.IBytes(uint64(limit)))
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
