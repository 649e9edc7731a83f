package queue

import (
	"slices"
	"testing/synctest"

	"github.com/timerd/timerd/internal/core/index"
	"github.com/timerd/timerd/internal/core/record"
)

// checkInvariants waits for the node to come to rest, and recounts all that it keeps count of.
func (r *rig) checkInvariants() {
	r.Helper()
	synctest.Wait()
	var memory int64
	admitted, stripes := 0, 0
	byPartition := map[*partition]usage{}
	for _, q := range r.n.allQueues() {
		r.checkQueue(q, byPartition)
		memory += q.memory.Load()
		admitted, stripes = admitted+1, stripes+len(q.allStripes())
	}
	r.require(r.n.memory.Load() == memory, "the node counts %d bytes, and its queues %d", r.n.memory.Load(), memory)
	r.n.mu.Lock()
	defer r.n.mu.Unlock()
	r.require(r.n.admitted == admitted, "the node counts %d queues, and has %d", r.n.admitted, admitted)
	r.require(r.n.numbered.Size() == stripes, "the node has numbered %d stripes, and has %d", r.n.numbered.Size(), stripes)
	for _, p := range r.n.loaded() {
		counted := usage{memory: p.memory.Load(), logged: p.live.Load(), timers: p.timers.Load()}
		r.require(counted == byPartition[p], "partition %d counts %+v, and has %+v", p.number, counted, byPartition[p])
	}
}

func (r *rig) checkQueue(q *queue, byPartition map[*partition]usage) {
	for _, s := range q.allStripes() {
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	runs := q.matchingRuns(func(*frozenRun) bool { return true })
	q.mu.Lock()
	defer q.mu.Unlock()
	r.require(!q.gone && !q.unused() && q.admitted.Load() && r.n.findQueue(q.name) == q, "queue %q should have gone", q.name)
	inLine := r.checkReadyHeaps(q, &q.ready)
	for t := range r.checkReadyHeaps(q, &q.suspects) {
		inLine[t] = true
	}
	var memory, indexed, frozenSize int64
	use := func(p *partition, u usage) {
		sum := byPartition[p]
		byPartition[p] = usage{memory: sum.memory + u.memory, logged: sum.logged + u.logged, timers: sum.timers + u.timers}
		memory, indexed = memory+u.memory, indexed+u.indexed
	}
	entries := map[*frozenRun]int{}
	occupied, readyTimers, held := 0, 0, map[*Watcher]int{}
	for _, s := range q.allStripes() {
		var counts [ended + 1]int
		inStore := 0
		for _, tb := range s.tables {
			if tb != nil {
				r.checkTable(tb, &counts, inLine)
				r.checkFrozenIndex(tb, entries)
				use(tb.p, tb.reported)
				inStore += tb.frozen.Len()
			}
		}
		r.require(!s.gone && counts == s.counts && inStore == s.frozen, "a stripe of %q counts %v, and has %v", q.name, s.counts, counts)
		occupied, readyTimers = occupied+min(s.timers(), 1), readyTimers+counts[ready]
		r.checkFlights(s, held)
	}
	for _, run := range runs {
		live := countBits(run.places())
		r.require(live > 0 && live == entries[run] && live == int(run.live.Load()), "a run has %d timers, %d entries, and counts %d", live, entries[run], run.live.Load())
		use(run.blob.p, run.usage())
		frozenSize += run.size.Load()
		delete(entries, run)
	}
	r.require(len(entries) == 0, "the index of %q refers to a run that has gone", q.name)
	r.require(!r.n.heldUp(q) && !q.awaitingThaw, "the next timer of %q is frozen, and is not being thawed", q.name)
	r.require(frozenSize == q.frozenSize.Load() && memory == q.memory.Load() && indexed == q.indexed.Load(), "queue %q counts %d bytes, and has %d", q.name, q.memory.Load(), memory)
	r.require(occupied == q.occupied && readyTimers == q.readyTimers,
		"queue %q counts %d stripes in use and %d timers ready, and has %d and %d", q.name, q.occupied, q.readyTimers, occupied, readyTimers)
	r.checkWatchers(q, held)
}

func (r *rig) checkTable(tb *table, counts *[ended + 1]int, inLine map[*timer]bool) {
	logged, answered, history, s := 0, 0, 0, tb.s
	var entries []index.Entry
	for from := uint64(0); from < index.End; {
		entries, from = tb.index.Span(entries, from)
	}
	for _, e := range entries {
		t := tb.timer(e.Ref())
		f, id := &t.Value, tb.idOf(t)
		counts[f.state()]++
		counts[absent]--
		logged += record.PutOverhead + f.dataSize() + len(tb.encodedDetails(t))
		if tb.hasDetail(t, hasAnswer) {
			answered++
		}
		if f.ended() {
			history++
		}
		k := tb.keyOf(id)
		k.find()
		home, _ := r.n.numbered.Load(f.home >> partitionBits)
		r.require(k.t == t && home == s && s.tableOf(t) == tb && stripeOf(k.hash, 1<<s.bits) == int(s.prefix), "%q is not where it is looked for", id)
		r.require(f.has(record.Dead) == (f.state() == dead), "%q is %v with flags %b", id, f.state(), f.flags)
		r.require(f.state() != inFlight || tb.flightOf(t).t == t && f.has(record.Sent), "%q has no flight", id)
		r.require(f.state() != ready || inLine[t] || len(s.q.claims[id]) > 0, "%q is ready and not in line", id)
	}
	for link := tb.history.first; link != 0; link = tb.history.at(link).next {
		f := &tb.timer(tb.history.at(link).timer).Value
		r.require(f.state() == ended && f.link == uint32(link), "the history has a timer that is %v", f.state())
		history--
	}
	r.require(history == 0, "the history lacks %d timers", history)
	r.require(logged == tb.logged && answered == tb.answered && tb.reported == tb.usage(), "a table reports %+v, and has %+v with %d logged", tb.reported, tb.usage(), logged)
}

// checkFrozenIndex counts a table's entries by their runs.
func (r *rig) checkFrozenIndex(tb *table, entries map[*frozenRun]int) {
	var counts [ended + 1]int
	for e := range tb.frozen.All {
		run := tb.runOf(e)
		r.require(run != nil && run.blob.p == tb.p && tb.s.has(e.Key().Hash()), "a frozen timer's entry is in the wrong table")
		entries[run]++
		counts[run.state()]++
	}
	r.require(counts == tb.frozenCounts, "a table counts %v frozen timers, and has %v", tb.frozenCounts, counts)
}

// checkReadyHeaps returns the timers that have a current entry.
func (r *rig) checkReadyHeaps(q *queue, heaps *readyHeaps) map[*timer]bool {
	inLine, count := map[*timer]bool{}, 0
	for priority := range heaps.heaps {
		h := &heaps.heaps[priority]
		for i := range h.Len() {
			entries, s := h.At(i).Ptr.entries, h.At(i).Ptr.s
			r.require(len(entries) > 0 && entries[0].due == h.At(i).When && slices.IsSortedFunc(entries, compareWaiting), "a run is empty or out of order")
			r.require(compareWaiting(h.At(0).Ptr.entries[0], entries[0]) <= 0 && !s.gone, "a heap's head is not its least, or a run's stripe has gone")
			count += len(entries)
			for _, w := range entries {
				if f := &w.t.Value; f.marks&markQueued != 0 && f.priority() == priority && f.suspect() == (heaps == &q.suspects) && s.tableOf(w.t).rankOf(w.t) == w.rank {
					inLine[w.t] = true
				}
			}
		}
	}
	r.require(count == heaps.len, "the ready heaps count %d entries, and have %d", heaps.len, count)
	return inLine
}

func (r *rig) checkFlights(s *stripe, held map[*Watcher]int) {
	listed := 0
	for w, h := range s.holdings {
		for i, expires := h.first, int64(0); i != 0; i = s.flights.all[i].next {
			f := s.flights.all[i]
			r.require(f.holding == h && f.expires >= expires && f.t.Value.state() == inFlight && f.t.Value.link == i, "a watcher's list of flights is broken")
			listed, expires, held[w] = listed+1, f.expires, held[w]+1
		}
		r.require(h.armed || h.first == 0, "a watcher's flights will never time out")
		r.require(h.landed == 0 && (h.first != 0 || !w.detached.Load()), "a holding is left over")
	}
	r.require(listed == s.flights.used && s.flights.used == s.counts[inFlight], "%d flights are counted as %d and %d", listed, s.flights.used, s.counts[inFlight])
}

func (r *rig) checkWatchers(q *queue, held map[*Watcher]int) {
	for w := range q.watchers {
		r.require(w.held == held[w] && w.held <= w.limit, "a watcher counts %d flights and has %d, of %d", w.held, held[w], w.limit)
	}
	all := 0
	for _, n := range held {
		all += n
	}
	r.require(q.held == all, "the queue counts %d flights, and has %d", q.held, all)
	r.require(q.promised >= 0 && (len(q.watchers) > 0 || q.promised == 0), "%d timers are promised to %d watchers", q.promised, len(q.watchers))
	for i := range q.lines {
		for e := q.lines[i].Front(); e != nil; e = e.Next() {
			w := e.Value.(*Watcher)
			r.require(w.waiting && w.share == 0 && w.credit() > 0, "a watcher is wrongly in line")
			r.require(q.unpromised() <= 0, "a watcher waits beside %d ready timers", q.unpromised())
		}
	}
}
