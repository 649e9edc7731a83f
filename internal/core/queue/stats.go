package queue

import (
	"slices"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/histogram"
)

// Counts are a node's totals since it started.
type Counts struct {
	Scheduled      uint64 // timers created, replaced, updated or restored
	Rescheduled    uint64
	Stopped        uint64 // timers removed by Stop or Purge
	Fired          uint64 // generations sent for the first time
	Redelivered    uint64
	Acked          uint64
	FailedAttempts uint64 // nacks and ack timeouts
	DeadLetters    uint64
	StaleReceipts  uint64 // in any answer
	Reclamations   uint64 // times a log's prefix was dropped
}

// Usage is how much room a node's timers take.
type Usage struct {
	Memory, MemoryLimit int64
	Journal             int64 // bytes in the logs
	JournalLive         int64 // what a fresh copy of every timer would take
}

func (n *Node) count(c Counts) {
	n.statsMu.Lock()
	defer n.statsMu.Unlock()
	n.counts.Scheduled += c.Scheduled
	n.counts.Rescheduled += c.Rescheduled
	n.counts.Stopped += c.Stopped
	n.counts.Acked += c.Acked
	n.counts.FailedAttempts += c.FailedAttempts
	n.counts.DeadLetters += c.DeadLetters
	n.counts.StaleReceipts += c.StaleReceipts
	n.counts.Reclamations += c.Reclamations
}

func (n *Node) countDelivery(d *Delivery, waited time.Duration) {
	n.statsMu.Lock()
	defer n.statsMu.Unlock()
	n.counts.Fired += uint64(len(d.lateness))
	n.counts.Redelivered += uint64(len(d.Firings) - len(d.lateness))
	for _, late := range d.lateness {
		n.lateness.Observe(late + waited)
	}
}

// Counts returns the totals, and the lateness of every first send.
func (n *Node) Counts() (Counts, histogram.Histogram) {
	n.statsMu.Lock()
	defer n.statsMu.Unlock()
	return n.counts, n.lateness
}

// Usage returns the room in use.
func (n *Node) Usage() Usage {
	u := Usage{Memory: n.memory.Load(), MemoryLimit: n.limits.Memory}
	for _, p := range n.loaded() {
		if p.writer != nil {
			u.Journal += p.written.Load()
			u.JournalLive += p.live.Load()
		}
	}
	return u
}

// PartitionMemory is the memory that one partition's timers take.
func (n *Node) PartitionMemory(partition int) int64 {
	if p := n.partitions[partition].Load(); p != nil {
		return p.memory.Load()
	}
	return 0
}

// Queues describes this node's part of every queue, in order of name.
func (n *Node) Queues() ([]*pb.QueueStats, Commit) {
	var all []*pb.QueueStats
	tx := n.begin()
	for _, q := range n.allQueues() {
		if !tx.lockQueue(q) || q.unused() {
			continue
		}
		stats := &pb.QueueStats{
			Queue:        q.name,
			Pending:      uint64(q.counts[pending]),
			Ready:        uint64(q.counts[ready]),
			InFlight:     uint64(q.counts[inFlight]),
			Dead:         uint64(q.counts[dead]),
			Watchers:     uint32(len(q.watchers)),
			TicksGivenUp: q.ticksGivenUp,
			Paused:       q.pauses > 0,
		}
		stats.OldestReadyMs = (tx.now - min(tx.oldestReady(q, &q.ready), tx.oldestReady(q, &q.suspects))) / millisecond
		all = append(all, stats)
	}
	commit := tx.end()
	for _, p := range n.loaded() {
		commit.need(p, p.tail())
	}
	slices.SortFunc(all, func(a, b *pb.QueueStats) int { return strings.Compare(a.Queue, b.Queue) })
	return all, commit
}
