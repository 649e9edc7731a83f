package queue

import (
	"cmp"
	"math"
	"slices"
)

// This file picks the timers to freeze, from a sample: first the farthest of all queues, and then,
// if those are too few, the timers that are furthest back in the queues that have many due soon.

const (
	sampleSize      = 4096
	leastTableShare = 4 // timers of the sample

	// keptHeads is how many times headBytes stay resident in each queue. It is more than the thawer brings back.
	keptHeads = 3

	// nearSpan keeps a run that has been thawed early from being frozen again as far off.
	nearSpan = 2 * thawLead
)

// A residentTable is a reading of a table whose timers could be frozen.
type residentTable struct {
	s      *stripe
	p      *partition
	timers int
}

// residents returns those tables, and the memory that their timers take, free cells aside.
func (n *Node) residents() (tables []residentTable, bytes int64) {
	tx := n.begin()
	defer tx.end()
	for _, q := range n.allQueues() {
		tx.eachStripe(q, func(s *stripe) {
			for _, tb := range s.tables {
				if tb != nil && tb.index.Len() > 0 && tb.p.serving.Load() && tb.p.writer != nil {
					tables = append(tables, residentTable{s, tb.p, tb.index.Len()})
					bytes += int64(tb.index.Len()*timerCost + tb.bytes.Used())
				}
			}
		})
	}
	return tables, bytes
}

// canFreeze leaves the timers that a watcher has, or is particular about.
func (tb *table) canFreeze(t *timer) bool {
	return t.Value.state() != inFlight && !t.Value.suspect() && !tb.isClaimed(t)
}

// A choice is the timers that a pass freezes: those that are needed no sooner than a cutoff.
type choice struct {
	bytes     int64 // about what they take
	nearUntil int64
	far       waiting
	near      map[*queue]waiting
}

// needOf says when a timer is needed: by its due time if it is far off, and otherwise by its place in its queue.
func (tx *txn) needOf(c *choice, tb *table, t *timer) (need waiting, far bool) {
	need = waiting{due: tx.dueAt(tb, t), rank: tb.rankOf(t)}
	switch state := t.Value.state(); {
	case state == dead:
		need.due = math.MaxInt64
	case need.due <= c.nearUntil && state == ended:
		return need, false
	case need.due <= c.nearUntil:
		return need.urgency(t.Value.priority()), false
	case state == ended: // never, and the oldest goes first, so that it is also the first to be forgotten
		need.due = math.MaxInt64 - (need.due - c.nearUntil)
	}
	return need, true
}

// A sampled timer stands for so many bytes of others like it.
type sampled struct {
	need  waiting
	q     *queue
	bytes int64
	ahead int64 // bytes in its queue that are needed sooner
	ready bool
}

// choose returns cutoffs that will free about so many bytes.
func (f *freezer) choose(tables []residentTable, bytes int64) *choice {
	c := &choice{bytes: bytes, nearUntil: f.n.set.Now() + nearSpan, far: waiting{due: math.MinInt64}, near: map[*queue]waiting{}}
	far, near := f.n.sample(c, tables)
	f.shareHeads(near)
	slices.SortFunc(far, func(a, b sampled) int { return compareWaiting(b.need, a.need) })
	for _, s := range far {
		if bytes -= s.bytes; bytes <= 0 {
			c.far = s.need
			return c
		}
	}
	for _, s := range furthestBack(near, keptHeads*f.headBytes.Load()) {
		if cutoff, has := c.near[s.q]; !has || s.need.before(cutoff) {
			c.near[s.q] = s.need
		}
		if bytes -= s.bytes; bytes <= 0 {
			break
		}
	}
	return c
}

// shareHeads divides the room for backlogs among the queues. What a small one does not need goes to the others.
func (f *freezer) shareHeads(near map[*queue][]sampled) {
	var needs []int64
	for _, line := range near {
		var bytes int64
		for _, s := range line {
			bytes += s.bytes
		}
		needs = append(needs, bytes/keptHeads)
	}
	slices.Sort(needs)
	room := min(f.n.share(headsShare), f.at/8)
	for len(needs) > 1 && needs[0] < room/int64(len(needs)) {
		room, needs = room-needs[0], needs[1:]
	}
	f.headBytes.Store(room / int64(max(len(needs), 1)))
}

func (n *Node) sample(c *choice, tables []residentTable) (far []sampled, near map[*queue][]sampled) {
	near = map[*queue][]sampled{}
	timers := 0
	for _, t := range tables {
		timers += t.timers
	}
	var keys []key
	for _, t := range tables {
		size := min(max(t.timers*sampleSize/timers, leastTableShare), t.timers)
		n.withTable(t.s, t.p, func(tx *txn, tb *table) {
			// The order of hashes has nothing to do with deadlines.
			for left, from := size, tb.s.firstHash(); left > 0 && from < tb.s.endHash(); {
				keys, from = tx.span(tb, keys, from)
				for _, k := range keys[:min(left, len(keys))] {
					if left--; !tb.canFreeze(k.t) {
						continue
					}
					need, isFar := tx.needOf(c, tb, k.t)
					s := sampled{need: need, q: t.s.q, bytes: int64((timerCost + tb.sizeOf(k.t)) * t.timers / size), ready: k.t.Value.state() == ready}
					if isFar {
						far = append(far, s)
					} else {
						near[s.q] = append(near[s.q], s)
					}
				}
			}
		})
	}
	return far, near
}

// furthestBack orders the timers that have so many bytes ahead of them in their queues. It
// leaves out each queue's next firing too, which would be thawed again at once.
func furthestBack(near map[*queue][]sampled, keep int64) (back []sampled) {
	for _, line := range near {
		slices.SortFunc(line, func(a, b sampled) int { return compareWaiting(a.need, b.need) })
		next := slices.IndexFunc(line, func(s sampled) bool { return s.ready })
		var ahead int64
		for i, s := range line {
			if s.ahead, ahead = ahead, ahead+s.bytes; s.ahead >= keep && i > next {
				back = append(back, s)
			}
		}
	}
	slices.SortFunc(back, func(a, b sampled) int { return cmp.Compare(b.ahead, a.ahead) })
	return back
}
