package queue

import "slices"

// largeQueue is how many timers can come due together in about a millisecond.
const largeQueue = 4096

// start arms a timer on the caller's shard while its queue is small, and after
// that on a spare shard, so that a flood due all at once makes no other queue late.
func (tx *txn) start(t *timer, when int64) {
	q := tx.q
	if !q.apart && q.counts[pending] > largeQueue {
		q.apart, q.spare = true, tx.n.takeSpare()
	}
	if q.apart {
		tx.n.group.StartApart(t, when, q.spare)
	} else {
		tx.n.group.Start(t, when)
	}
}

// takeSpare returns the spare shard with the fewest queues.
func (n *Node) takeSpare() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	spare := slices.Index(n.onSpare[:], slices.Min(n.onSpare[:]))
	n.onSpare[spare]++
	return spare
}
