package queue

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/store/journal"
)

// handOverTimeout bounds the last commit of a partition that is being dropped. It outlasts a lapse of its lease.
const handOverTimeout = 4 * time.Second

// A partition is one log and the timers in it, from Load to Drop.
type partition struct {
	number int
	log    journal.Log
	ctx    context.Context // ends when it halts
	cancel context.CancelFunc
	blobs  blobSet
	// These are set after replay, before anything but the loader uses the partition.
	writer *journal.Writer // nil without a journal
	origin int64           // log time minus engine time
	floor  uint64          // earlier owners may have used the numbers up to this
	// The latest deadlines that an earlier owner may have sent, in log time and in wall time.
	sentByLog, sentByWall int64
	upkeep                sync.WaitGroup

	mu sync.Mutex // guards header, whose seed never changes, and orders its copies in the log
	record.Header
	renewAt  atomic.Uint64 // the number at which to reserve more
	headerAt atomic.Uint64 // the record with the last header

	loggedOffset atomic.Int64 // the node's offset that the header allows for
	recovered    atomic.Pointer[outage]
	lapsedAt     atomic.Int64 // when its log was last seen to be paused

	firing     atomic.Bool // its timers are armed and sent
	serving    atomic.Bool // it takes calls
	halted     atomic.Bool // it takes no changes, not even replay's
	handedOver atomic.Bool // it was dropped while held, with everything durable
	sparse     atomic.Bool // a table wants compacting
	unarmed    atomic.Bool // a flood may have left pending timers unarmed
	stepped    atomic.Bool // the wall clock was set

	_ [64]byte // every call writes what follows, and reads the above

	cleared cleared
	disk    diskState
	written atomic.Int64 // bytes in the log
	live    atomic.Int64 // bytes that a copy of its timers would take
	memory  atomic.Int64
	timers  atomic.Int64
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
	p := &partition{number: number, log: log, Header: record.Header{Seed: rand.Uint64()}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.recovered.Store(noOutage)
	defer func() {
		if err != nil {
			n.halt(p)
			n.unload(p)
		}
	}()
	var holders []*Watcher
	if log != nil {
		r, err := n.replay(ctx, p, log)
		if err == nil {
			err = n.loadBlobs(ctx, p, r.runs.byName)
		}
		if err != nil {
			return err
		}
		p.writer = journal.NewWriter(log, r.last, func(err error) { n.fail(p, err) })
		holders = n.restoreFlights(r.held)
		n.eachTable(p, (*table).sortHistory)
	}

	n.join(p)
	// Replay may have seen records that were never confirmed. This commit confirms them.
	if log != nil {
		if err := p.writer.Wait(ctx, p.tail()); err != nil {
			return err
		}
	}
	n.lineUpRuns(p)
	p.firing.Store(true)
	var graceful atomic.Bool
	err = n.scanAllAtOnce(ctx, p, func(tx *txn, k *key) {
		if f := &k.t.Value; p.mayHaveSent(f.deadline, f.flags) {
			f.flags |= record.Sent
		}
		if k.hasGrace() {
			graceful.Store(true)
		} else {
			tx.place(k.table, k.t)
		}
	})
	if err != nil {
		return err
	}
	// A grace counts from when its timer can be renewed, however long that scan took.
	p.recovered.Store(n.outageEnded(n.set.Now()))
	p.serving.Store(true)
	n.startTimeouts(holders)
	signal(n.webhooksChanged)
	n.wakeThawers()
	n.thawClaimed(p)
	if graceful.Load() {
		err = n.scanAllAtOnce(ctx, p, func(tx *txn, k *key) {
			if k.hasGrace() {
				tx.place(k.table, k.t)
			}
		})
	}
	if err != nil {
		return err
	}

	p.upkeep.Go(func() { n.keepSpace(p.ctx, p) })
	p.upkeep.Go(func() { n.keepTime(p.ctx, p) })
	if log != nil {
		p.upkeep.Go(func() { n.keepDisk(p.ctx, p) })
		p.upkeep.Go(func() { n.keepBlobs(p.ctx, p) })
		resident, inStore := 0, 0
		n.eachTable(p, func(tb *table) { resident, inStore = resident+tb.index.Len(), inStore+tb.frozen.Len() })
		n.log.Info("recovered", "partition", number, "timers", resident+inStore, "frozen", inStore, "bytes_read", p.written.Load(), "took", time.Since(started))
	}
	if used := n.memory.Load(); used > n.limits.Memory {
		n.log.Warn("the timers take more memory than --max-memory allows; all are kept, and new ones wait until enough have been frozen",
			"memory", inBytes(used), "max_memory", inBytes(n.limits.Memory))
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
	if p.ctx.Err() == nil {
		p.cancel()
		p.upkeep.Wait()
		p.blobs.inUse.Lock() // for good
	}
	p.firing.Store(false)
	p.halted.Store(true)
	n.wakeThawers()
	signal(n.webhooksChanged)
	n.leave(p)
	// Whoever saw the partition serving holds a stripe's or a queue's lock until it has logged.
	tx := n.begin()
	for _, q := range n.allQueues() {
		q.mu.Lock()
		if q.held > 0 { // the lender is to go on counting these until their next owner reports them
			q.borrower = rand.Uint64()
		}
		n.unlockQueue(q)
		tx.eachStripe(q, func(s *stripe) { tx.logFlights(s, p) })
	}
	if tx.end(); p.writer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	p.handedOver.Store(p.writer.Wait(ctx, p.tail()) == nil)
	p.writer.Close()
}

func (n *Node) unload(p *partition) {
	_ = n.scanAllAtOnce(context.Background(), p, (*txn).forget) // cannot fail: it neither logs nor ends early
	tx := n.begin()
	defer tx.end()
	for _, q := range n.allQueues() {
		tx.eachStripe(q, func(s *stripe) {
			if tb := s.tables[p.number]; tb != nil && tb.p == p {
				n.closeTable(tb)
			}
		})
		q.mu.Lock()
		n.setState(q, p, queueState{})
		n.unlockQueue(q)
	}
	for _, b := range p.allBlobs() {
		p.removeBlob(b)
	}
}

func (n *Node) eachTable(p *partition, f func(*table)) {
	for _, q := range n.allQueues() {
		for _, s := range q.allStripes() {
			n.withTable(s, p, func(_ *txn, tb *table) { f(tb) })
		}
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
		if p.sparse.Swap(false) {
			n.compact(ctx, p, (*table).sparse, false)
		}
	})
}

func (p *partition) hashOf(id string) uint32 { return uint32(xxh3.HashStringSeed(id, p.Seed)) }

func (p *partition) frozenKeyOf(id string) frozen.Key {
	return frozen.KeyOf(xxh3.HashStringSeed(id, p.Seed))
}

func (p *partition) append(parts ...[]byte) uint64 {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	p.written.Add(int64(size))
	return p.writer.Add(parts...)
}

func (p *partition) tail() uint64 {
	if p.writer == nil {
		return 0
	}
	return p.writer.Tail()
}

// amend changes the header and logs it.
func (p *partition) amend(change func(*record.Header)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.Header)
	if p.writer != nil {
		p.headerAt.Store(p.append(record.AppendHeader(nil, p.Header)))
	}
	// Only now, so that whoever uses a number also sees the record that covers it.
	p.renewAt.Store(p.Reserved)
}

// cut begins a record from which replay could start, and returns about how many bytes precede it.
func (p *partition) cut() (seq uint64, before int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writer.Begin(record.AppendCut(record.AppendHeader(nil, p.Header))), p.written.Load()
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
