package queue

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/timerd/timerd/internal/core/record"
)

// stride is how many timers are handled in one hold of a lock.
const stride = 128

// A txn is one goroutine's work on the node: a reading of the clocks, the
// stripes that it holds, and the changes made since it locked them.
type txn struct {
	n      *Node
	now    int64 // engine time
	offset int64 // wall time minus engine time

	// These last until unlock.
	held    []*stripe
	touched []*table   // whose usage may have changed
	offers  []offerRun // timers that have become ready
	drafts  []draft    // by partition
	zombies []zombie
	drafted []*draft // those in use

	// These last until end.
	commit    Commit
	news      news
	counts    Counts
	logged    int64  // bytes
	caller    string // the name of the token that it acts for
	restoring bool   // it is applying a batch's restores

	freezing bool   // it is filling a run
	loan     *timer // the frozen timer that is being visited
	crowded  *queue // one that a visit awaits room for
	noRoom   bool   // the freezer has failed to make any, so that refusals are final
	blocks   blocks

	generations generationBlock
	tally       int // which of the node's tallies it counts in

	// Buffers.
	plan       plan
	pieces     []piece
	merged     []popped
	targets    []target
	keys       [stride]key
	popped     []popped
	declared   record.Details
	headers    []byte
	scratch    []byte
	prefetched byte // keeps loads that only fill the cache from being optimised away
}

var txns = sync.Pool{New: func() any { return &txn{tally: rand.IntN(tallies)} }}

func (n *Node) begin() *txn {
	tx := txns.Get().(*txn)
	tx.n = n
	if len(tx.drafts) < len(n.partitions) {
		tx.drafts = make([]draft, len(n.partitions))
	}
	tx.readClocks()
	return tx
}

// end returns what must be durable before anything that tx saw is reported.
func (tx *txn) end() Commit {
	tx.unlock()
	tx.news.flush()
	tx.dropBlocks()
	commit := tx.commit
	if tx.counts != (Counts{}) {
		tx.n.tallies[tx.tally].add(&tx.counts, nil)
	}
	tx.n, tx.commit, tx.counts, tx.logged, tx.caller, tx.noRoom = nil, nil, Counts{}, 0, "", false
	txns.Put(tx)
	return commit
}

// lock moves tx to one stripe. It fails if that has gone.
func (tx *txn) lock(s *stripe) bool {
	tx.unlock()
	s.mu.Lock()
	return tx.hold(s)
}

// hold takes charge of a stripe that has just been locked. It fails if that has gone.
func (tx *txn) hold(s *stripe) bool {
	if s.gone {
		s.mu.Unlock()
		return false
	}
	tx.held = append(tx.held, s)
	return true
}

// eachStripe calls f with each of q's stripes locked in turn. If q splits
// meanwhile, f goes on to the new stripes, and so may meet a timer twice.
func (tx *txn) eachStripe(q *queue, f func(*stripe)) {
	for done := (*[]*stripe)(nil); done != q.stripes.Load(); tx.unlock() {
		done = q.stripes.Load()
		for _, s := range *done {
			if tx.lock(s) {
				f(s)
			}
		}
	}
}

// unlock passes on all that has changed, to the journal and then to the queues, and lets go of the stripes.
func (tx *txn) unlock() {
	if len(tx.held) == 0 {
		return
	}
	tx.log()
	for _, tb := range tx.touched {
		tx.n.report(tb)
		tb.touched = false
	}
	var grown []*stripe
	var emptied []*queue
	for _, s := range slices.Backward(tx.held) { // so that a queue that has just split never looks empty
		if tx.publish(s) {
			emptied = append(emptied, s.q)
		} else if s.wantsSplit() {
			grown = append(grown, s)
		}
	}
	tx.countZombies()
	for _, s := range tx.held {
		s.mu.Unlock()
	}
	clear(tx.held)
	clear(tx.touched)
	tx.held, tx.touched, tx.offers = tx.held[:0], tx.touched[:0], tx.offers[:0]

	for _, q := range emptied {
		tx.n.maybeRetire(q)
	}
	for _, s := range grown {
		tx.n.split(s)
	}
}

func (tx *txn) touch(tb *table) {
	if !tb.touched {
		tb.touched = true
		tx.touched = append(tx.touched, tb)
	}
}

// encode's result is good until the next call.
func (tx *txn) encode(d *record.Details) []byte {
	tx.scratch = d.Encode(tx.scratch)
	return tx.scratch
}
