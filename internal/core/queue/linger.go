package queue

import "time"

const (
	// An engine batch this large means that more timers are due behind it.
	crowdedBatch = 200
	// Timers later than this are in a backlog, not in a busy millisecond.
	lingerAfter = int64(2 * time.Millisecond)
	maxLinger   = int64(20 * time.Millisecond)
	// worthSending is a share that makes a response's own cost small.
	worthSending = 128
)

// maybeLinger lets ready timers gather while the engine works through a backlog.
// Called for each batch, hundreds of watchers would get one firing to a
// response, which is ten times slower and so makes all of them later.
func (tx *txn) maybeLinger(due int64) {
	q, late := tx.q, tx.now-due
	if q.lingering || late < lingerAfter || q.inLine() == 0 {
		return
	}
	q.lingering = true
	n := tx.n
	n.set.AfterFunc(time.Duration(min(late/4, maxLinger)), func() {
		tx := n.begin()
		defer tx.end()
		if tx.lockQueue(q) {
			q.lingering = false
			q.dispatch(worthSending)
		}
	})
}

func (q *queue) inLine() int { return q.lines[0].Len() + q.lines[1].Len() }

func (q *queue) gathering() bool { return q.lingering && q.unpromised() < worthSending*q.inLine() }
