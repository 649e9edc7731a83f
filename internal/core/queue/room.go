package queue

import (
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// This file decides whether a timer may grow. At a limit, timers are first frozen, then
// the queue's own history is forgotten, oldest first, and only then is the timer refused.

// errAwaitRoom is never shown. The step that returns it has changed nothing, and is run again after awaitRoom.
var errAwaitRoom = refusal.Errorf(pb.ReasonMemoryFull, "timers are being frozen")

// makeRoom refuses to store these sizes under k if there is no room for them, and none can be made.
func (tx *txn) makeRoom(k *key, payloadSize, detailsSize int) *refusal.Error {
	if q := k.s.q; tx.n.indexed.Load() > 0 && (k.t == nil || payloadSize > len(k.payloadOf(k.t))) {
		if err := tx.checkFrozen(q); err != nil && !tx.noRoom && q.hasFrozenHistory() {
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
	case min(k.history.len, maxForgotten)*timerCost < payloadSize+detailsSize:
		return err // forgetting it all would not be enough
	}
	for forgotten := 0; err != nil && forgotten < maxForgotten && tx.forgetOldest(k); forgotten++ {
		err = tx.checkGrowth(k, payloadSize, detailsSize)
	}
	return err
}

// checkFrozen refuses growth once frozen timers take all that they may, of memory or of the store.
func (tx *txn) checkFrozen(q *queue) *refusal.Error {
	n := tx.n
	if mine, all, limit := q.frozenSize.Load(), n.frozenSize.Load(), n.limits.Frozen; !tx.leavesRoom(mine, all, limit) {
		return refusal.Errorf(pb.ReasonDiskFull, "frozen timers take %s of the %s that they may in the store (--max-frozen), %s of it in queue %.64q, and a queue leaves a quarter of its own size for others; consume or stop some timers",
			inBytes(all), inBytes(limit), inBytes(mine), q.name)
	}
	mine, all, limit := q.indexed.Load(), n.indexed.Load(), n.share(indexShare)
	switch {
	case tx.leavesRoom(mine, all, limit):
		return nil
	case mine > limit/20 && !tx.restoring:
		return refusal.Errorf(pb.ReasonQueueFull, "the index of queue %.64q's frozen timers takes %s, and the rest of the %s that such indexes may take (of --max-memory) is kept for other queues; consume or stop some of its timers",
			q.name, inBytes(mine), inBytes(limit))
	}
	return refusal.Errorf(pb.ReasonMemoryFull, "the index of frozen timers takes %s, which is all that it may of the %s memory limit (--max-memory)",
		inBytes(all), inBytes(n.limits.Memory))
}

// leavesRoom is the rule by which queues share a limit. A queue leaves a quarter of its own size free:
// four fifths of the limit when it is alone, and always some room for smaller queues.
//
// Restores may use it all: the timers had room where they came from, in another order
// and so with slightly different gaps between them.
func (tx *txn) leavesRoom(mine, all, limit int64) bool {
	return limit-all >= mine/4 || tx.restoring && all-limit/32 <= limit
}

// awaitRoom puts k off until findRoom has run.
func (tx *txn) awaitRoom(k *key) {
	tx.putOff(k)
	tx.crowded = k.s.q
}

// findRoom waits for the freezer, or forgets some frozen history, with no lock held.
func (tx *txn) findRoom() {
	q := tx.crowded
	switch tx.crowded = nil; {
	case q == nil:
		tx.awaitRoomToThaw()
	case tx.checkFrozen(q) == nil && tx.n.freezer.await():
	default:
		tx.noRoom = !tx.n.forgetFrozenHistory(q)
	}
	tx.readClocks()
}

func (tx *txn) awaitRoomToThaw() { tx.noRoom = tx.noRoom || !tx.n.awaitRoomToThaw() }

// MakeRoom freezes timers until so many bytes of the memory limit are free, as a partition
// needs in order to be loaded. It freezes none if the frozen index leaves no hope of that.
func (n *Node) MakeRoom(bytes int64) {
	for allowed := n.limits.Memory - bytes; n.memory.Load() > allowed && n.indexed.Load() < allowed; {
		if !n.freezer.await() {
			return
		}
	}
}
