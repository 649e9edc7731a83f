package queue

import (
	"sync"

	"github.com/timerd/timerd/internal/refusal"
)

// stride is how many timers are handled in one hold of a queue's lock.
const stride = 128

// A txn is one goroutine's work on the node: a reading of the clocks, at most
// one locked queue at a time, and the changes made under that lock.
type txn struct {
	n      *Node
	q      *queue // locked, or nil
	now    int64  // engine time
	offset int64  // wall time minus engine time

	parts   []txnPart             // by partition
	used    []int                 // the parts in use under this lock
	offered [priorities][]waiting // timers that have become ready under this lock
	suspect [priorities][]waiting // those of them that wait apart
	commit  Commit
	counts  Counts

	restoring bool // it is applying a batch's restores

	keys    [stride]key
	scratch []byte
	warmth  byte // keeps loads that only warm the cache from being optimised away
}

// A txnPart is what a txn has to tell one partition when it unlocks.
type txnPart struct {
	tb      *table
	out     []byte   // journal operations
	changed []*timer // to stamp with their record
	// reported means that a reply will tell of this table, so all that has been
	// logged so far must be durable first, even if this txn changed nothing.
	reported bool
}

var txns = sync.Pool{New: func() any { return new(txn) }}

func (n *Node) begin() *txn {
	tx := txns.Get().(*txn)
	tx.n = n
	if len(tx.parts) < len(n.partitions) {
		tx.parts = make([]txnPart, len(n.partitions))
	}
	tx.readClocks()
	return tx
}

// end returns what must be durable before anything that tx saw is reported.
func (tx *txn) end() Commit {
	tx.unlock()
	commit := tx.commit
	if tx.counts != (Counts{}) {
		tx.n.count(tx.counts)
	}
	tx.n, tx.commit, tx.counts = nil, nil, Counts{}
	txns.Put(tx)
	return commit
}

// lock moves tx to the named queue, which exists for as long as it is locked or in use.
func (tx *txn) lock(name string) {
	tx.unlock()
	for tx.q == nil { // it may empty and go while we wait
		tx.lockQueue(tx.n.queueNamed(name))
	}
}

func (tx *txn) lockNumber(number uint32) bool { return tx.lockQueue(tx.n.queueNumbered(number)) }

// lockQueue fails if q has gone.
func (tx *txn) lockQueue(q *queue) bool {
	tx.unlock()
	if q == nil {
		return false
	}
	q.mu.Lock()
	if q.gone {
		q.mu.Unlock()
		return false
	}
	tx.q = q
	return true
}

func (tx *txn) unlock() {
	q := tx.q
	if q == nil {
		return
	}
	for _, number := range tx.used {
		tx.hand(&tx.parts[number])
	}
	tx.used = tx.used[:0]
	tx.pushOffered()
	q.sweep(&q.ready)
	q.sweep(&q.suspects)
	q.dispatch(1)
	if q.unused() {
		tx.n.retire(q)
	}
	tx.q = nil
	q.mu.Unlock()
}

// hand passes a table's changes on to its partition.
func (tx *txn) hand(part *txnPart) {
	tb, p := part.tb, part.tb.p
	if len(part.out) > 0 {
		stamp := uint16(p.append(part.out))
		for _, t := range part.changed {
			t.Value.stamp = stamp
		}
	}
	if part.reported {
		tx.commit.need(p, p.tail())
	}
	tx.report(tb, tb.usage())
	if tb.timers.Sparse() || tb.bytes.Sparse() {
		p.sparse.Store(true)
	}
	clear(part.changed)
	*part = txnPart{out: part.out[:0], changed: part.changed[:0]}
}

func (tx *txn) part(tb *table) *txnPart {
	part := &tx.parts[tb.p.number]
	if part.tb == nil {
		part.tb = tb
		tx.used = append(tx.used, tb.p.number)
	}
	return part
}

// change notes that tb is changing, and t if it is not nil. It returns where
// to append the operation, or nil when there is no journal or this is replay.
func (tx *txn) change(tb *table, t *timer) *[]byte {
	part := tx.part(tb)
	if tb.p.writer == nil {
		return nil
	}
	if len(part.out) == 0 {
		part.out = appendQueue(part.out, tx.q.name)
	}
	if t != nil {
		part.changed = append(part.changed, t)
	}
	return &part.out
}

// served returns the locked queue's table in a partition, for a call to report on.
func (tx *txn) served(partition int) (*table, *refusal.Error) {
	p := tx.n.partitions[partition].Load()
	if p == nil || !p.serving.Load() {
		return nil, refusal.NotServing
	}
	tb := tx.q.table(p)
	tx.part(tb).reported = true
	return tb, nil
}

// encode's result is good until the next call.
func (tx *txn) encode(d *details) []byte {
	tx.scratch = d.encode(tx.scratch)
	return tx.scratch
}
