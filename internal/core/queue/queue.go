package queue

import (
	"container/list"
	"slices"
	"strings"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// A queue is what this node has of one named queue.
type queue struct {
	name   string
	number uint32 // stands for the name in its timers

	mu       sync.Mutex // guards the rest
	gone     bool
	admitted bool     // it counts towards the limit on queues
	tables   []*table // by partition
	counts   [dead + 1]int
	memory   int64
	apart    bool // it has grown large, and arms its timers on a spare shard
	spare    int

	pauses  int    // tables that are paused; any one pauses the queue
	resumed outage // the end of the last pause

	ready        readyHeaps
	suspects     readyHeaps
	suspectWait  *shard.Timer
	ticksGivenUp uint64
	flights      flights
	watchers     map[*Watcher]struct{}
	lines        [2]list.List          // watchers waiting for a turn: responsive ones, then the rest
	promised     int                   // ready entries set aside for watchers whose turn it is
	lingering    bool                  // their turns wait until there is enough for each
	claims       map[string][]*Watcher // watchers of a single id
}

func (q *queue) table(p *partition) *table {
	if q.tables[p.number] == nil {
		q.tables[p.number] = &table{p: p, overhead: len(appendQueue(nil, q.name))}
	}
	return q.tables[p.number]
}

func (q *queue) tableOf(t *timer) *table { return q.tables[t.Value.partition()] }

// unused relies on counts[absent] being minus the number of timers.
func (q *queue) unused() bool { return q.counts[absent] == 0 && len(q.watchers) == 0 && q.pauses == 0 }

func (n *Node) findQueue(name string) *queue {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.queues[name]
}

// queueNamed creates the queue if need be.
func (n *Node) queueNamed(name string) *queue {
	q := n.findQueue(name)
	if q != nil {
		return q
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if q = n.queues[name]; q != nil {
		return q
	}
	q = &queue{name: strings.Clone(name), number: uint32(len(n.numbered)), tables: make([]*table, len(n.partitions))}
	if last := len(n.vacant) - 1; last >= 0 {
		q.number, n.vacant = n.vacant[last], n.vacant[:last]
	} else {
		n.numbered = append(n.numbered, nil)
	}
	n.queues[q.name], n.numbered[q.number] = q, q
	return q
}

func (n *Node) queueNumbered(number uint32) *queue {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.numbered[number]
}

func (n *Node) allQueues() []*queue {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(n.numbered), func(q *queue) bool { return q == nil })
}

// admit is called before a queue gets a timer, a watcher or a pause.
func (tx *txn) admit() *refusal.Error {
	if tx.q.admitted {
		return nil
	}
	if limit := tx.n.limits.Queues; tx.n.admitted.Inc() > int64(limit) {
		tx.n.admitted.Dec()
		return refusal.Errorf(pb.ReasonTooManyQueues, "queue %.64q would be queue number %d; the limit is %d (--max-queues)", tx.q.name, limit+1, limit)
	}
	tx.q.admitted = true
	return nil
}

// retire drops a locked queue that has nothing in it.
func (n *Node) retire(q *queue) {
	q.gone = true
	if q.suspectWait != nil {
		q.suspectWait.Stop()
	}
	if q.admitted {
		n.admitted.Dec()
	}
	for _, tb := range q.tables {
		if tb != nil {
			tb.p.memory.Sub(tb.reported.memory)
		}
	}
	n.memory.Sub(q.memory)
	n.mu.Lock()
	defer n.mu.Unlock()
	if q.apart {
		n.onSpare[q.spare]--
	}
	delete(n.queues, q.name)
	n.numbered[q.number] = nil
	n.vacant = append(n.vacant, q.number)
}

// setPaused is a fourth journaled change, beside the three to timers.
func (tx *txn) setPaused(tb *table, paused bool) {
	if out := tx.change(tb, nil); out != nil {
		*out = appendPause(*out, paused)
	}
	q := tx.q
	switch {
	case paused && !tb.paused:
		q.pauses++
	case !paused && tb.paused:
		q.pauses--
		if tb.p.firing.Load() {
			q.resumed = tx.n.outageEnded(tx.now)
		}
		q.callAllClaims()
		tx.n.offerSuspects(q)
	}
	tb.paused = paused
}

// Pause holds back or resumes a queue's firings in the given partitions.
func (n *Node) Pause(req *pb.PauseRequest, partitions []int) (Commit, *refusal.Error) {
	if err := n.limits.checkQueue(req.Queue); err != nil {
		return nil, err
	}
	tx := n.begin()
	tx.lock(req.Queue)
	err := tx.pause(req.Paused, partitions)
	return tx.end(), err
}

func (tx *txn) pause(paused bool, partitions []int) *refusal.Error {
	if paused {
		if err := tx.admit(); err != nil {
			return err
		}
	}
	tables := make([]*table, len(partitions))
	for i, partition := range partitions { // first, so that a refusal changes nothing
		var err *refusal.Error
		if tables[i], err = tx.served(partition); err != nil {
			return err
		}
	}
	for _, tb := range tables {
		tx.setPaused(tb, paused)
	}
	return nil
}
