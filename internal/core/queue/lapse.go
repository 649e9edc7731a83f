package queue

import "github.com/timerd/timerd/internal/store/journal"

// While a partition's lease has lapsed, firings and replies are held back, so a
// consumer cannot work or extend as usual. An ack timeout that meets such a time starts again.

// NoteLapse is to be called now and then while a partition's log is journal.Paused.
func (n *Node) NoteLapse(number int) {
	if p := n.partitions[number].Load(); p != nil {
		p.lapsedAt.Store(n.set.Now())
	}
}

// lapsedSince asks the log too, as a process that was frozen has had no time to take note.
func (p *partition) lapsedSince(time int64) bool {
	return p.lapsedAt.Load() > time || p.log != nil && journal.IsPaused(p.log.Held())
}
