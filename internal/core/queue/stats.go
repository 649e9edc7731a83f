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
	Frozen         uint64 // times a timer was moved to the store
	Thawed         uint64 // times one was moved back
	BlobsRewritten uint64
	DamagedReads   uint64
}

// Usage is how much room a node's timers take.
type Usage struct {
	Memory, MemoryLimit int64
	FrozenIndex         int64 // the part of Memory that frozen timers need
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
	c.Frozen += more.Frozen
	c.Thawed += more.Thawed
	c.BlobsRewritten += more.BlobsRewritten
	c.DamagedReads += more.DamagedReads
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
	u := Usage{Memory: n.memory.Load(), MemoryLimit: n.limits.Memory, FrozenIndex: n.indexed.Load()}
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

// PartitionWeight is about the memory that a partition would take if none of its timers were frozen.
func (n *Node) PartitionWeight(partition int) int64 {
	p := n.partitions[partition].Load()
	if p == nil {
		return 0
	}
	weight := p.timers.Load()*int64(timerCost) + p.live.Load()
	for _, b := range p.allBlobs() {
		weight += b.live.Load()
	}
	return weight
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
	counts, oldest := tx.countsOf(q, stats)
	stats.Pending, stats.Ready, stats.InFlight = uint64(counts[pending]), uint64(counts[ready]), uint64(counts[inFlight])
	stats.Dead, stats.Ended = uint64(counts[dead]), uint64(counts[ended])
	heldBack := q.heldBackUntil.Load()
	stats.Throttled = stats.Ready > 0 && heldBack != 0 && tx.now < heldBack+throttledFor
	stats.OldestReadyMs = (tx.now - min(oldest, tx.oldestReady(q, &q.ready), tx.oldestReady(q, &q.suspects))) / millisecond
	return stats
}

// countsOf returns how many timers q has in each state, and when the longest-waiting of the frozen
// ones came due, or else now. It fills in the figures for frozen timers.
func (tx *txn) countsOf(q *queue, stats *pb.QueueStats) (counts [ended + 1]int, oldest int64) {
	oldest = tx.now
	q.withAllStripes(func(stripes []*stripe) { // so that a timer that freezes or thaws is counted once
		for _, s := range stripes {
			s.addCounts(&counts)
			stats.Frozen += uint64(s.frozen)
		}
		if f := q.frozen.Load(); f != nil {
			oldest = f.describe(tx, stats, &counts)
		}
	})
	return counts, oldest
}

// addCounts counts frozen timers that are ready as pending.
func (s *stripe) addCounts(counts *[ended + 1]int) {
	for state := pending; state <= ended; state++ {
		counts[state] += s.counts[state]
		for _, tb := range s.tables {
			if tb != nil {
				counts[state] += tb.frozenCounts[state]
			}
		}
	}
}

// describe adds the runs' figures, and moves those that are due from pending to ready. It
// returns when the first of them came due, or else now. It needs all the queue's stripes locked.
func (f *frozenRuns) describe(tx *txn, stats *pb.QueueStats, counts *[ended + 1]int) (oldest int64) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	stats.FrozenZombies, stats.FrozenBytes = uint64(f.places)-stats.Frozen, uint64(f.bytes)
	f.q.mu.Lock()
	first, _ := f.n.firstFrozen(f.q)
	f.q.mu.Unlock()
	if oldest = tx.now; first == nil {
		return oldest
	}
	for _, r := range f.byNumber {
		if r == nil || r.state() != pending || !r.blob.p.firing.Load() || r.engineTime(r.Last, tx.offset) > tx.now {
			continue
		}
		live := int(r.live.Load())
		if r.filling {
			live = countBits(r.places())
		}
		counts[pending], counts[ready], oldest = counts[pending]-live, counts[ready]+live, min(oldest, r.engineTime(r.First, tx.offset))
	}
	return oldest
}
