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
}

func (tb *table) sparse() bool { return tb.timers.Sparse() || tb.bytes.Sparse() }
func (tb *table) loose() bool  { return tb.timers.Loose() || tb.bytes.Loose() }

// SetAside keeps this much of the memory limit from timers, as something else is using it.
func (n *Node) SetAside(bytes int64) { n.setAside.Store(bytes) }

// errAwaitRoom is never shown. The step that returns it has changed nothing, and is run again after awaitRoom.
var errAwaitRoom = refusal.Errorf(pb.ReasonMemoryFull, "timers are being frozen")

// awaitRoom puts k off until the freezer has made room, or failing that until its queue has forgotten some frozen history.
func (tx *txn) awaitRoom(k *key) {
	tx.putOff(k)
	tx.crowded = k.s.q
}

// findRoom does the waiting, with no lock held.
func (tx *txn) findRoom() {
	q := tx.crowded
	switch tx.crowded = nil; {
	case q == nil:
		tx.awaitRoomToThaw()
	case tx.checkIndex(q) == nil && tx.n.freezer.await():
	default:
		tx.noRoom = !tx.n.forgetFrozenHistory(q)
	}
	tx.readClocks()
}

func (tx *txn) awaitRoomToThaw() { tx.noRoom = tx.noRoom || !tx.n.awaitRoomToThaw() }

// checkIndex refuses a new timer once frozen ones take all the memory that they may. It shares that out as checkGrowth does.
func (tx *txn) checkIndex(q *queue) *refusal.Error {
	mine, all, limit := q.indexed.Load(), tx.n.indexed.Load(), tx.n.share(indexShare)
	if limit-all >= mine/4 || tx.restoring && all <= limit+limit/16 {
		return nil
	}
	if mine > limit/20 && !tx.restoring {
		return refusal.Errorf(pb.ReasonQueueFull, "the index of queue %.64q's frozen timers takes %s, and the rest of the %s that such indexes may take (of --max-memory) is kept for other queues; consume or stop some of its timers",
			q.name, inBytes(mine), inBytes(limit))
	}
	return refusal.Errorf(pb.ReasonMemoryFull, "the index of frozen timers takes %s, which is all that it may of the %s memory limit (--max-memory)",
		inBytes(all), inBytes(tx.n.limits.Memory))
}

// makeRoom is checkGrowth, but first has timers frozen, and failing that has the queue forget what history it must.
func (tx *txn) makeRoom(k *key, payloadSize, detailsSize int) *refusal.Error {
	if k.t == nil && tx.n.indexed.Load() > tx.n.limits.Memory/2 {
		if err := tx.checkIndex(k.s.q); err != nil && !tx.noRoom && k.s.q.hasFrozenHistory() {
			return errAwaitRoom
		} else if err != nil {
			return err
		}
	}
	err := tx.checkGrowth(k, payloadSize, detailsSize)
	switch {
	case err == nil:
		return nil
	case err.Reason != pb.ReasonDiskFull && k.p.writer != nil && !tx.noRoom:
		return errAwaitRoom
	}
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
	if k.t != nil && k.t != tx.loan {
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
	if limit-all >= mine/4 || tx.restoring && all-limit/32 <= limit || !k.grows(payloadSize, detailsSize) && (tx.loan == nil || k.usage().memory == k.reported.memory) {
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
