package queue

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/zeebo/xxh3"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
)

const (
	// reservation is how many generations and delivery numbers one header sets
	// aside. A restart skips what is left: a quarter second's worth of wall clock.
	reservation = 1 << 28
	// handOverTimeout bounds the last commit of a partition that is being dropped.
	handOverTimeout = 2 * time.Second
)

// A partition is one log and the timers in it, from Load to Drop.
type partition struct {
	number int
	log    journal.Log
	// These are set after replay, before anything but the loader uses the partition.
	writer    *journal.Writer // nil without a journal
	origin    int64           // log time minus engine time
	recovered outage
	cancel    context.CancelFunc
	upkeep    sync.WaitGroup

	mu sync.Mutex // guards header, whose seed never changes, and orders its copies in the log
	header
	renewAt  atomic.Uint64 // the number at which to reserve more
	headerAt atomic.Uint64 // the record with the last header

	layout sync.RWMutex // held by scans to read, and by compaction to move timers

	firing     atomic.Bool // its timers are armed and sent
	serving    atomic.Bool // it takes calls
	handedOver atomic.Bool // it was dropped while held, with everything durable
	sparse     atomic.Bool // a table wants compacting
	stepped    atomic.Bool // the wall clock was set

	disk    diskState
	written atomic.Int64 // bytes in the log
	live    atomic.Int64 // bytes that a copy of its timers would take
	memory  atomic.Int64
}

// PartitionOf says which of a store's partitions holds a timer. It is part of the stored format.
func PartitionOf(queue, id string, partitions int) int {
	if partitions == 1 {
		return 0
	}
	return int(xxh3.HashStringSeed(id, xxh3.HashString(queue)) >> 32 * uint64(partitions) >> 32)
}

// Load replays a partition's log, and then serves its timers. With a nil log
// they live in memory alone. The caller closes the log after Drop or Close.
func (n *Node) Load(ctx context.Context, number int, log journal.Log) (err error) {
	started := time.Now()
	p := &partition{number: number, log: log, header: header{seed: rand.Uint64()}}
	defer func() {
		if err != nil {
			n.halt(p)
			n.unload(p)
		}
	}()
	var holders []*Watcher
	if log != nil {
		last, held, err := n.replay(ctx, p, log)
		if err != nil {
			return err
		}
		p.writer = journal.NewWriter(log, last, func(err error) { n.fail(p, err) })
		holders = n.restoreFlights(p, held)
	}

	sentByLog, sentByWall := n.join(p)
	// Replay may have seen records that were never confirmed. This commit confirms them.
	if log != nil {
		if err := p.writer.Wait(ctx, p.tail()); err != nil {
			return err
		}
	}
	p.firing.Store(true)
	timers, graceful := 0, false
	err = n.scanAll(ctx, p, func(tx *txn, k *key) {
		// Sending is not logged, so whatever was due may have been sent.
		if f := &k.t.Value; f.has(flagWall) && f.deadline <= sentByWall || !f.has(flagWall) && f.deadline <= sentByLog {
			f.flags |= flagSent
		}
		if timers++; k.hasGrace() {
			graceful = true
		} else {
			tx.place(k.table, k.t)
		}
	})
	if err != nil {
		return err
	}
	// A grace counts from when its timer can be renewed, however long that scan took.
	p.recovered = n.outageEnded(n.set.Now())
	p.serving.Store(true)
	n.startTimeouts(holders)
	if graceful {
		err = n.scanAll(ctx, p, func(tx *txn, k *key) {
			if k.hasGrace() {
				tx.place(k.table, k.t)
			}
		})
	}
	if err != nil {
		return err
	}

	upkeep, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	p.upkeep.Go(func() { n.keepSpace(upkeep, p) })
	p.upkeep.Go(func() { n.keepTime(upkeep, p) })
	if log != nil {
		p.upkeep.Go(func() { n.keepDisk(upkeep, p) })
		n.log.Info("recovered", "partition", number, "timers", timers, "bytes_read", p.written.Load(), "took", time.Since(started))
	}
	if used := n.memory.Load(); used > n.limits.Memory {
		n.log.Warn("the timers take more memory than --max-memory allows; all are kept, but new ones are refused until enough have gone",
			"memory", humanize.IBytes(uint64(used)), "max_memory", humanize.IBytes(uint64(n.limits.Memory)))
	}
	return nil
}

// Drop commits what it can of a partition, and forgets its timers.
func (n *Node) Drop(number int) {
	if p := n.partitions[number].Load(); p != nil {
		n.halt(p)
		n.unload(p)
	}
}

// halt ends all use of a partition's log.
func (n *Node) halt(p *partition) {
	p.serving.Store(false)
	if p.cancel != nil {
		p.cancel()
	}
	p.upkeep.Wait()
	p.firing.Store(false)
	n.leave(p)
	if p.writer == nil {
		return
	}
	// Whoever saw the partition serving holds a queue's lock until it has logged.
	for _, q := range n.allQueues() {
		n.logFlights(q, p)
	}
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	p.handedOver.Store(p.log.Held() == nil && p.writer.Wait(ctx, p.tail()) == nil)
	p.writer.Close()
}

func (n *Node) unload(p *partition) {
	_ = n.scanAll(context.Background(), p, func(tx *txn, k *key) { // cannot fail: it neither logs nor ends early
		tx.part(k.table)
		tx.forget(k)
	})
	for _, q := range n.allQueues() {
		n.withTable(q, p, func(tx *txn, tb *table) {
			if tb.paused {
				q.pauses--
				q.callAllClaims()
			}
			tx.report(tb, usage{})
			q.tables[p.number] = nil
		})
	}
}

func (n *Node) fail(p *partition, err error) {
	p.serving.Store(false)
	p.firing.Store(false)
	n.failed(p.number, err)
}

// keepSpace keeps memory in step with the number of live timers.
func (n *Node) keepSpace(ctx context.Context, p *partition) {
	n.every(ctx, func() {
		if p.sparse.Load() && p.layout.TryLock() {
			p.sparse.Store(false)
			n.compact(ctx, p)
			p.layout.Unlock()
		}
	})
}

func (p *partition) append(b []byte) uint64 {
	p.written.Add(int64(len(b)))
	return p.writer.Add(b)
}

func (p *partition) tail() uint64 {
	if p.writer == nil {
		return 0
	}
	return p.writer.Tail()
}

// amend changes the header and logs it.
func (p *partition) amend(change func(*header)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.header)
	if p.writer != nil {
		p.headerAt.Store(p.append(appendHeader(nil, p.header)))
	}
	// Only now, so that whoever uses a number also sees the record that covers it.
	p.renewAt.Store(p.reserved)
}

// cut begins a record from which replay could start, and returns about how many bytes precede it.
func (p *partition) cut() (seq uint64, before int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writer.Begin(append(appendHeader(nil, p.header), byte(opCut))), p.written.Load()
}

// number returns a generation or delivery number that p has never used and never will again.
func (n *Node) number(p *partition) uint64 {
	number := n.numbers.Inc()
	if number >= p.renewAt.Load() {
		p.amend(func(h *header) { h.reserved = max(h.reserved, number+reservation) })
	}
	return number
}

// recordOf returns the record that must be durable before t is sent.
func (p *partition) recordOf(t *timer) uint64 {
	durable := p.writer.Durable()
	// An old stamp can pass for a new one, which costs only a wait.
	if seq := durable + uint64(t.Value.stamp-uint16(durable)); seq <= p.writer.Tail() {
		return seq
	}
	return 0
}
