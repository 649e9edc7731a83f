package queue

import (
	"slices"
	"testing/synctest"

	"github.com/timerd/timerd/internal/core/index"
)

// checkInvariants waits for the node to come to rest, and recounts all that it keeps count of.
func (r *rig) checkInvariants() {
	r.Helper()
	synctest.Wait()
	var memory, admitted int64
	byPartition := map[*partition]usage{}
	for _, q := range r.n.allQueues() {
		func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			r.require(!q.gone && !q.unused() && q.admitted && r.n.findQueue(q.name) == q, "queue %q should have gone", q.name)
			r.checkTables(q, byPartition)
			r.checkWatchers(q)
			memory += q.memory
			admitted++
		}()
	}
	r.require(r.n.memory.Load() == memory, "the node counts %d bytes, and its queues %d", r.n.memory.Load(), memory)
	r.require(r.n.admitted.Load() == admitted, "the node counts %d queues, and has %d", r.n.admitted.Load(), admitted)
	for _, p := range r.n.loaded() {
		counted := usage{p.memory.Load(), p.live.Load()}
		r.require(counted == byPartition[p], "partition %d counts %+v, and has %+v", p.number, counted, byPartition[p])
	}
}

func (r *rig) checkTables(q *queue, byPartition map[*partition]usage) {
	var counts [dead + 1]int
	var memory int64
	pauses, inLine, suspects := 0, r.checkReadyHeaps(q, &q.ready), r.checkReadyHeaps(q, &q.suspects)
	for _, tb := range q.tables {
		if tb == nil {
			continue
		}
		logged := 0
		var entries []index.Entry
		for from := uint64(0); from < index.End; {
			entries, from = tb.index.Span(entries, from)
		}
		for _, e := range entries {
			t := tb.timer(e.Ref())
			f, id := &t.Value, tb.idOf(t)
			counts[f.state()]++
			counts[absent]--
			logged += putOverhead + f.dataSize() + len(tb.encodedDetails(t))
			k := tb.keyOf(id)
			k.find()
			r.require(k.t == t && q.tableOf(t) == tb, "%q is not where it is looked for", id)
			r.require(f.has(flagDead) == (f.state() == dead), "%q is %v with flags %b", id, f.state(), f.flags)
			r.require(f.state() != inFlight || q.flights.at(t).t == t && f.has(flagSent), "%q has no flight", id)
			r.require(f.state() != ready || inLine[t] && !f.suspect() || suspects[t] && f.suspect() || len(q.claims[id]) > 0, "%q is ready and not in line", id)
		}
		r.require(logged == tb.logged && tb.reported == tb.usage(), "a table reports %+v, and has %+v with %d logged", tb.reported, tb.usage(), logged)
		sum := byPartition[tb.p]
		byPartition[tb.p] = usage{sum.memory + tb.reported.memory, sum.logged + tb.reported.logged}
		memory += tb.reported.memory
		if tb.paused {
			pauses++
		}
	}
	r.require(counts == q.counts, "queue %q counts %v, and has %v", q.name, q.counts, counts)
	r.require(memory == q.memory && pauses == q.pauses, "queue %q counts %d bytes and %d pauses, and has %d and %d", q.name, q.memory, q.pauses, memory, pauses)
}

// checkReadyHeaps returns the timers that have a current entry.
func (r *rig) checkReadyHeaps(q *queue, heaps *readyHeaps) map[*timer]bool {
	inLine, entries := map[*timer]bool{}, 0
	for priority := range heaps.heaps {
		h := &heaps.heaps[priority]
		for i := range h.Len() {
			run := h.At(i).Ptr.entries
			r.require(len(run) > 0 && run[0].due == h.At(i).When && slices.IsSortedFunc(run, compareWaiting), "a run is empty or out of order")
			r.require(compareWaiting(h.At(0).Ptr.entries[0], run[0]) <= 0, "a heap's head is not its least")
			entries += len(run)
			for _, w := range run {
				if f := &w.t.Value; f.marks&markQueued != 0 && int(f.flags&flagPriority) == priority && q.tableOf(w.t).rankOf(w.t) == w.rank {
					inLine[w.t] = true
				}
			}
		}
	}
	r.require(entries == heaps.len, "the ready heaps count %d entries, and have %d", heaps.len, entries)
	return inLine
}

func (r *rig) checkWatchers(q *queue) {
	held := map[*Watcher]int{}
	for _, f := range q.flights.all {
		if f.t != nil {
			held[f.w]++
		}
	}
	flights := 0
	for w, n := range held {
		listed, expires := 0, int64(0)
		for i := w.first; i != 0; i = q.flights.all[i].next {
			f := q.flights.all[i]
			r.require(f.w == w && f.expires >= expires && f.t.Value.state() == inFlight && f.t.Value.flight == i, "a watcher's list of flights is broken")
			listed, expires = listed+1, f.expires
		}
		r.require(listed == n && w.held == n && (n <= w.limit || w.detached), "a watcher counts %d flights, lists %d and has %d, of %d", w.held, listed, n, w.limit)
		r.require(w.armed, "a watcher's flights will never time out")
		flights += n
	}
	r.require(flights == q.flights.used && q.flights.used == q.counts[inFlight], "%d flights are counted as %d and %d", flights, q.flights.used, q.counts[inFlight])
	r.require(q.promised >= 0 && (len(q.watchers) > 0 || q.promised == 0), "%d timers are promised to %d watchers", q.promised, len(q.watchers))
	for i := range q.lines {
		for e := q.lines[i].Front(); e != nil; e = e.Next() {
			w := e.Value.(*Watcher)
			r.require(w.waiting && w.share == 0 && w.held < w.limit, "a watcher is wrongly in line")
			r.require(q.unpromised() <= 0, "a watcher waits beside %d ready timers", q.unpromised())
		}
	}
}
