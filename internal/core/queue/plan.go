package queue

import "slices"

// enoughToOverlap is how many timers it takes for their cache misses to overlap well.
const enoughToOverlap = 32

const noItem = -1

// A plan sorts numbered items of work by their stripes, so that each stripe is locked once
// however they are interleaved. The items of one stripe keep their order.
type plan struct {
	groups []group
	next   []int32 // by item: the one after it in its group
	few    bool    // so few items that they may hold several stripes of a large queue

	// What carryOut has in hand.
	items   []int32
	stripes [stride]*stripe

	// Visits that have to wait for something with no lock held.
	puttingOff bool // the one in progress
	anyPutOff  bool
	putOff     hashSet

	// The queues that have been seen, so that a queue that splits or is retired meanwhile still has one set of groups.
	last   planned
	queues map[string]planned
}

type group struct {
	s           *stripe
	first, last int32
}

// planned says where a queue's groups are: one for each of its stripes.
type planned struct {
	name           string
	start, stripes int
}

func (pl *plan) reset(items int) {
	clear(pl.groups)
	if len(pl.queues) > 0 {
		clear(pl.queues)
	}
	pl.groups, pl.next, pl.last, pl.few = pl.groups[:0], slices.Grow(pl.next[:0], items)[:items], planned{}, false
}

// addStripes makes a group for each stripe.
func (pl *plan) addStripes(stripes []*stripe) {
	for _, s := range stripes {
		pl.groups = append(pl.groups, group{s, noItem, noItem})
	}
}

func (pl *plan) add(group int, item int32) {
	g := &pl.groups[group]
	if g.first == noItem {
		g.first = item
	} else {
		pl.next[g.last] = item
	}
	g.last, pl.next[item] = item, noItem
}

// groupOf returns the group for a timer.
func (pl *plan) groupOf(n *Node, queue string, hash uint32) int {
	if queue != pl.last.name {
		pl.turnTo(n, queue)
	}
	return pl.last.start + stripeOf(hash, pl.last.stripes)
}

func (pl *plan) turnTo(n *Node, queue string) {
	if pl.queues == nil {
		pl.queues = map[string]planned{}
	}
	if len(pl.queues) == 0 && pl.last.name != "" { // most batches have one queue, and never use the map
		pl.queues[pl.last.name] = pl.last
	}
	var seen bool
	if pl.last, seen = pl.queues[queue]; seen {
		return
	}
	q := n.queueNamed(queue)
	stripes := q.allStripes()
	pl.last = planned{q.name, len(pl.groups), len(stripes)}
	if pl.addStripes(stripes); len(pl.queues) > 0 {
		pl.queues[q.name] = pl.last
	}
}

// carryOut calls work with up to a stride of items at a time, and with their stripes, which are locked.
// It goes first to the stripes that are free. It returns the items whose stripes have gone.
func (tx *txn) carryOut(work func(items []int32, stripes []*stripe)) (missed []int32) {
	tx.unlock()
	pl := &tx.plan
	pl.groups = slices.DeleteFunc(pl.groups, func(g group) bool { return g.first == noItem })
	// The groups from at on are waiting. One that is busy, or not finished, goes to the back.
	for at := 0; at < len(pl.groups); tx.unlock() {
		items := pl.items[:0]
		for last := len(pl.groups) - 1; at <= last && len(items) < enoughToOverlap; {
			g := pl.groups[at]
			if at++; !g.s.mu.TryLock() {
				if at <= last || len(items) > 0 {
					pl.groups = append(pl.groups, g)
					continue
				}
				lockSoon(&g.s.mu) // all are busy, and none is held
			}
			if !tx.hold(g.s) {
				for ; g.first != noItem; g.first = pl.next[g.first] {
					missed = append(missed, g.first)
				}
				continue
			}
			for ; g.first != noItem && len(items) < stride; g.first = pl.next[g.first] {
				pl.stripes[len(items)], items = g.s, append(items, g.first)
			}
			if g.first != noItem {
				pl.groups = append(pl.groups, g)
			}
			if g.s.bits > 0 && !pl.few {
				break // leave the rest of a large queue to other Ps
			}
		}
		pl.items = items
		work(items, pl.stripes[:len(items)])
		clear(pl.stripes[:len(items)])
	}
	return missed
}

// A target is a timer that a call or a record names.
type target struct {
	queue, id string
	p         *partition // nil if it is to be passed over
	hash      uint32
}

// targetOf returns a target with no partition if this node does not serve the timer.
func (n *Node) targetOf(queue, id string) target {
	p := n.partitions[PartitionOf(queue, id, len(n.partitions))].Load()
	if p == nil || !p.serving.Load() {
		return target{}
	}
	return target{queue, id, p, p.hashOf(id)}
}

// eachResident looks each target up in memory, and calls visit with its stripe locked. Those of one
// timer are visited in order, and those whose partition has halted are passed over.
func (tx *txn) eachResident(targets []target, visit func(i int, k *key)) {
	pl := &tx.plan
	add := func(i int32) {
		if t := &targets[i]; t.p != nil {
			pl.add(pl.groupOf(tx.n, t.queue, t.hash), i)
		}
	}
	pl.reset(len(targets))
	pl.few = len(targets) <= enoughToOverlap
	for i := range int32(len(targets)) {
		add(i)
	}
	for {
		var later []int32
		missed := tx.carryOut(func(items []int32, stripes []*stripe) {
			keys := tx.keys[:len(items)]
			for i, item := range items {
				if t := &targets[item]; !t.p.halted.Load() {
					keys[i] = key{table: tx.n.table(stripes[i], t.p), id: t.id, hash: t.hash}
				}
			}
			tx.prefetch(keys)
			var visited hashSet
			for i, item := range items {
				if k := &keys[i]; k.table != nil {
					k.confirm(visited.add(k.hash))
					if visit(int(item), k); pl.puttingOff {
						pl.puttingOff, later = false, append(later, item)
					}
				}
			}
			clear(keys)
		})
		if len(later) > 0 {
			tx.catchUp()
			missed = append(missed, later...)
		}
		if pl.reset(len(targets)); len(missed) == 0 {
			return
		}
		slices.Sort(missed)
		for _, i := range missed {
			add(i)
		}
	}
}

// putOff has k visited again, once tx has read the blocks that it wants and got the room that it awaits.
func (tx *txn) putOff(k *key) {
	tx.plan.puttingOff, tx.plan.anyPutOff = true, true
	tx.plan.putOff.add(k.hash)
}

// follows reports whether an earlier visit to k's timer may have been put off, so that this one must be too.
func (tx *txn) follows(k *key) bool { return tx.plan.anyPutOff && tx.plan.putOff.has(k.hash) }

func (tx *txn) catchUp() {
	tx.plan.anyPutOff, tx.plan.putOff = false, hashSet{}
	tx.news.flush()
	tx.dropBlocks()
	tx.findRoom()
	tx.fetchBlocks(nil)
}
