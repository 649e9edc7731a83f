package queue

import (
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// Pause holds back or resumes a queue's firings in the given partitions. Any one of them pauses the queue on this node.
func (n *Node) Pause(req *pb.PauseRequest, partitions []int) (Commit, *refusal.Error) {
	if err := n.limits.checkQueue(req.Queue); err != nil {
		return nil, err
	}
	q := n.lockQueue(req.Queue)
	defer n.unlockQueue(q)
	served, err := n.served(partitions) // first, so that a refusal changes nothing
	if err == nil && req.Paused {
		err = n.admit(q)
	}
	if err != nil {
		return nil, err
	}
	var commit Commit
	for _, p := range served {
		n.setPaused(q, p, req.Paused)
		commit.need(p, p.logPause(q, req.Paused))
	}
	return commit, nil
}

// logPause needs q.mu, which orders a queue's pauses in the log.
func (p *partition) logPause(q *queue, paused bool) (seq uint64) {
	if p.writer == nil {
		return 0
	}
	return p.append(record.AppendPause(record.AppendQueue(nil, q.name), paused))
}

// copyPause logs q's pause in p again, if it has one.
func (p *partition) copyPause(q *queue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, paused := q.pausedIn[p]; paused {
		p.logPause(q, true)
	}
}

// setPaused needs q.mu.
func (n *Node) setPaused(q *queue, p *partition, paused bool) {
	_, was := q.pausedIn[p]
	switch {
	case paused && !was:
		if q.pausedIn == nil {
			q.pausedIn = map[*partition]struct{}{}
		}
		q.pausedIn[p] = struct{}{}
		q.paused.Store(true)
	case !paused && was:
		delete(q.pausedIn, p)
		if p.firing.Load() {
			q.resumed.Store(n.outageEnded(n.set.Now()))
		}
		q.paused.Store(len(q.pausedIn) > 0)
		for id := range q.claims { // each looks for itself, as none was called during the pause
			q.callClaims(id)
		}
		n.offerSuspects(q)
	}
}
