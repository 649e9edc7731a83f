package queue

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
	"github.com/timerd/timerd/shard"
)

const (
	// largeQueue is how many timers can come due together in about a millisecond.
	// A queue splits at this many, or at largeQueueBytes, while moving them all is still quick.
	largeQueue      = 4096
	largeQueueBytes = 4 << 20

	// With twice as many stripes as Ps, a batch nearly always finds one free.
	stripesPerShard = 2
	maxStripes      = 64
	// This many large queues have spare shards to themselves. More than that share them.
	queuesOnSpares = 16

	noSpare = -1
)

// A stripe is the timers of a queue whose hashes have the same leading bits.
type stripe struct {
	q      *queue
	number uint32 // stands for it in its timers
	bits   uint8  // how many leading bits; zero until the queue splits
	prefix uint32 // their value, which is also its place among the queue's stripes

	mu       sync.Mutex     // guards the rest
	gone     bool           // its queue has split or been retired
	tables   []*table       // by partition
	counts   [ended + 1]int // of resident timers
	frozen   int
	spare    int // the shard that it arms its timers on
	flights  flights
	holdings map[*Watcher]*holding

	// What the queue has yet to hear, and what it has heard: see publish.
	landed            []*holding
	publishedReady    int
	publishedOccupied bool

	_ [64]byte // another P is likely to be writing the next stripe
}

// timers relies on counts[absent] being minus the number of resident ones.
func (s *stripe) timers() int { return s.frozen - s.counts[absent] }

// firstHash and endHash bound the hashes of its timers.
func (s *stripe) firstHash() uint64 { return uint64(s.prefix) << 32 >> s.bits }
func (s *stripe) endHash() uint64   { return uint64(s.prefix+1) << 32 >> s.bits }

func (s *stripe) has(hash uint32) bool { return stripeOf(hash, 1<<s.bits) == int(s.prefix) }

func (s *stripe) tableOf(t *timer) *table { return s.tables[t.Value.partition()] }

// stripeOf returns the place, among a queue's stripes, of the one for a hash.
func stripeOf(hash uint32, stripes int) int { return int(uint64(hash) * uint64(stripes) >> 32) }

// stripeBitsFor returns how many bits of a hash pick the stripe in a large queue.
func stripeBitsFor(shards int) uint8 {
	return uint8(bits.Len(uint(min(stripesPerShard*shards, maxStripes) - 1)))
}

// newStripes needs n.mu.
func (n *Node) newStripes(q *queue, bits uint8) []*stripe {
	stripes := make([]*stripe, 1<<bits)
	for i := range stripes {
		s := &stripe{q: q, bits: bits, prefix: uint32(i), spare: noSpare, tables: make([]*table, len(n.partitions))}
		if last := len(n.vacant) - 1; last >= 0 {
			s.number, n.vacant = n.vacant[last], n.vacant[:last]
		} else {
			s.number = uint32(n.numbered.Size())
		}
		n.numbered.Store(s.number, s)
		stripes[i] = s
	}
	return stripes
}

// closeStripe lets go of a locked stripe that has no timers.
func (n *Node) closeStripe(s *stripe) {
	s.gone = true
	for _, tb := range s.tables {
		if tb != nil {
			n.closeTable(tb)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if s.spare != noSpare {
		n.onSpare[s.spare]--
	}
	n.numbered.Delete(s.number)
	n.vacant = append(n.vacant, s.number)
}

// wantsSplit reports whether s is a whole queue that has grown large.
func (s *stripe) wantsSplit() bool {
	return s.bits == 0 && !s.gone && (s.timers() > largeQueue || s.q.memory.Load() > largeQueueBytes)
}

// split moves a queue's timers from its one stripe to many. Callers that were
// waiting for the old stripe find it gone, and look again.
func (n *Node) split(old *stripe) {
	q := old.q
	if !q.layout.TryLock() {
		return // a scan of so few timers is soon over, and the next call will try again
	}
	defer q.layout.Unlock()
	tx := n.begin()
	defer tx.end()
	if !tx.lock(old) {
		return
	}
	n.mu.Lock()
	stripes := n.newStripes(q, n.stripeBits)
	n.mu.Unlock()
	for _, s := range stripes {
		s.mu.Lock()
		tx.held = append(tx.held, s)
	}
	q.mu.Lock()
	q.ready, q.suspects = readyHeaps{}, readyHeaps{} // each ready timer is offered again as it moves
	q.mu.Unlock()

	tableFor := func(from *table, hash uint32) *table {
		to := n.table(stripes[stripeOf(hash, len(stripes))], from.p)
		to.floor = max(to.floor, from.floor)
		tx.touch(to)
		return to
	}
	move := func(from *table, t *timer) {
		k := from.keyOfTimer(t)
		tx.move(&k, tableFor(from, k.hash))
	}
	for _, h := range old.holdings { // first, so that they stay in order of expiry
		for h.first != 0 {
			t := old.flights.all[h.first].t
			move(old.tableOf(t), t)
		}
		h.stopExpiry()
	}
	for _, tb := range old.tables {
		if tb == nil {
			continue
		}
		for tb.history.first != 0 { // likewise
			move(tb, tb.oldestEnded().t)
		}
		for ref := tb.timers.Next(0); ref < tb.timers.End(); ref = tb.timers.Next(ref + 1) {
			move(tb, tb.timer(ref))
		}
		for e := range tb.frozen.All {
			tableFor(tb, e.Key().Hash()).indexFrozen(tb.runOf(e), e.Key())
		}
	}
	for _, s := range stripes {
		for _, h := range s.holdings {
			tx.maybeArmExpiry(h)
		}
	}
	q.stripes.Store(&stripes)
	n.closeStripe(old)
}

// move stores k's timer afresh in a table, which may be its own. Nothing about it changes, so nothing is logged.
func (tx *txn) move(k *key, to *table) {
	from, s := &k.t.Value, k.statusOf(k.t)
	moved := key{table: to, id: k.id, hash: k.hash}
	tx.touch(to)
	moved.insert()
	moved.setData(k.payloadOf(k.t))
	f := &moved.t.Value
	f.generation, f.stamp, f.marks = from.generation, from.stamp, from.marks&(markSends|markCopied)
	if from.state() == inFlight {
		fl := k.s.flights.remove(from.link)
		tx.launch(to, moved.t, to.s.holdingOf(fl.holding.w), fl.delivery, fl.expires)
	}
	if tx.setStatus(to, moved.t, s); f.ended() && to == k.table {
		to.history.insert(&moved, slab.Ref(from.link))
	} else if f.ended() {
		to.history.insert(&moved, to.history.last)
	}
	tx.touch(k.table)
	tx.enter(k.table, k.t, absent)
	k.erase()
}

// start arms a timer on the caller's shard while its stripe is small, and after
// that on a spare shard, so that a flood due all at once makes no other queue late.
func (tx *txn) start(s *stripe, t *timer, when int64) {
	if s.spare == noSpare && s.bits > 0 && s.counts[pending]+s.counts[ended] > largeQueue/2>>s.bits {
		s.spare = tx.n.takeSpare()
	}
	if s.spare == noSpare {
		tx.n.group.Start(t, when)
	} else {
		tx.n.group.StartApart(t, when, s.spare)
	}
}

// takeSpare returns the spare shard with the fewest stripes.
func (n *Node) takeSpare() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	spares := n.onSpare[:min(queuesOnSpares<<n.stripeBits, shard.Spares)]
	spare := slices.Index(spares, slices.Min(spares))
	spares[spare]++
	return spare
}

// table returns a locked stripe's table in p, which it makes if need be.
func (n *Node) table(s *stripe, p *partition) *table {
	tb := s.tables[p.number]
	if tb == nil {
		tb = &table{s: s, p: p, floor: max(p.floor, n.forgotten.Load()), overhead: len(record.AppendQueue(nil, s.q.name))}
		if tb.frozen = frozen.NewIndex(s.prefix, s.bits); s.bits > 0 {
			tb.timers.Arrays = slots{n.group}
		}
		s.tables[p.number] = tb
	}
	return tb
}

// closeTable lets go of a table that has no resident timers.
func (n *Node) closeTable(tb *table) {
	tb.s.frozen -= tb.frozen.Len()
	tb.frozen.Clear()
	tb.timers.Close()
	tb.bytes.Close()
	n.report(tb)
	for last := n.forgotten.Load(); last < tb.floor && !n.forgotten.CompareAndSwap(last, tb.floor); {
		last = n.forgotten.Load()
	}
	tb.s.tables[tb.p.number] = nil
}

// slots has the engine allocate a large queue's timers, which spares the collector a pointer to each.
type slots struct{ group *shard.Group[fields] }

func (s slots) New(n int) []timer  { return s.group.NewSlots(n) }
func (s slots) Free(array []timer) { s.group.FreeSlots(array) }
