package queue

import (
	"slices"
	"strings"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/settings"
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

func (c *Counts) add(more *Counts) {
	c.Scheduled += more.Scheduled
	c.Rescheduled += more.Rescheduled
	c.Stopped += more.Stopped
	c.Fired += more.Fired
	c.Redelivered += more.Redelivered
	c.Acked += more.Acked
	c.FailedAttempts += more.FailedAttempts
	c.DeadLetters += more.DeadLetters
	c.StaleReceipts += more.StaleReceipts
	c.Reclamations += more.Reclamations
}

// A node has this many tallies, so that Ps seldom count in the same one.
const tallies = 32

type tally struct {
	mu                   sync.Mutex
	counts               Counts
	lateness, throttling histogram.Histogram
}

// add takes a Delivery or nil.
func (t *tally) add(counts *Counts, d *Delivery) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts.add(counts); d == nil {
		return
	}
	for _, late := range d.lateness {
		t.lateness.Observe(late)
	}
	for _, waited := range d.throttling {
		t.throttling.Observe(waited)
	}
}

func (n *Node) count(c Counts) { n.tallies[0].add(&c, nil) }

// Counts returns the totals, and the lateness of every first send.
func (n *Node) Counts() (counts Counts, lateness histogram.Histogram) {
	for i := range n.tallies {
		t := &n.tallies[i]
		t.mu.Lock()
		counts.add(&t.counts)
		lateness.Add(&t.lateness)
		t.mu.Unlock()
	}
	return counts, lateness
}

// Throttling returns how long firings have waited for their queues' limits.
func (n *Node) Throttling() (waits histogram.Histogram) {
	for i := range n.tallies {
		t := &n.tallies[i]
		t.mu.Lock()
		waits.Add(&t.throttling)
		t.mu.Unlock()
	}
	return waits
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
		if stats := tx.statsOf(q); stats != nil {
			all = append(all, stats)
		}
	}
	commit := tx.end()
	for _, p := range n.loaded() {
		commit.need(p, p.tail())
	}
	slices.SortFunc(all, func(a, b *pb.QueueStats) int { return strings.Compare(a.Queue, b.Queue) })
	return all, commit
}

// statsOf returns nil if q is unused.
func (tx *txn) statsOf(q *queue) *pb.QueueStats {
	q.mu.Lock()
	unused, watchers := q.unused(), len(q.watchers)
	q.mu.Unlock()
	if unused {
		return nil
	}
	stats := &pb.QueueStats{
		Queue: q.name, Watchers: uint32(watchers), Paused: q.paused.Load(), TicksGivenUp: q.ticksGivenUp.Load(),
		Settings: settings.Redacted(q.settings.Load()), ForgottenEarly: q.forgottenEarly.Load(),
	}
	tx.eachStripe(q, func(s *stripe) {
		if s.prefix == 0 { // the queue may have split since its one stripe was counted
			stats.Pending, stats.Ready, stats.InFlight, stats.Dead, stats.Ended = 0, 0, 0, 0, 0
		}
		stats.Pending += uint64(s.counts[pending])
		stats.Ready += uint64(s.counts[ready])
		stats.InFlight += uint64(s.counts[inFlight])
		stats.Dead += uint64(s.counts[dead])
		stats.Ended += uint64(s.counts[ended])
	})
	heldBack := q.heldBackUntil.Load()
	stats.Throttled = stats.Ready > 0 && heldBack != 0 && tx.now < heldBack+throttledFor
	stats.OldestReadyMs = (tx.now - min(tx.oldestReady(q, &q.ready), tx.oldestReady(q, &q.suspects))) / millisecond
	return stats
}
