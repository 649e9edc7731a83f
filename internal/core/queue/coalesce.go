package queue

import "time"

const (
	// An engine batch this large means that more timers are due behind it.
	crowdedBatch = 200
	// Timers later than this are in a backlog, not in a busy millisecond.
	coalesceAfter = int64(2 * time.Millisecond)
	maxCoalesce   = int64(20 * time.Millisecond)
	// worthSending is a share that makes a response's own cost small.
	worthSending = 128
)

// maybeCoalesce lets ready timers gather while the engine works through a backlog.
// Called for each batch, hundreds of watchers would get one firing to a
// response, which is ten times slower and so makes all of them later.
func (n *Node) maybeCoalesce(q *queue, late int64) {
	if late < coalesceAfter {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.coalescing || q.inLine() == 0 {
		return
	}
	q.coalescing = true
	n.set.AfterFunc(time.Duration(min(late/4, maxCoalesce)), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.coalescing = false
		q.dispatch(worthSending)
	})
}
