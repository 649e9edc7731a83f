package queue

import (
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
)

// put creates k's timer, or overwrites it.
func (tx *txn) put(k *key, s record.Status, payload []byte) {
	if k.t == nil {
		k.insert()
	}
	if d := tx.change(k.table, k.t); d != nil {
		d.put(k.id, s, payload)
	}
	k.setData(payload)
	if k.t.Value.ended() {
		k.history.remove(k.t)
	}
	if tx.setStatus(k.table, k.t, s); k.t.Value.ended() {
		k.history.insert(k, k.history.last)
	}
}

// update changes all but the payload of a timer that has not ended.
func (tx *txn) update(tb *table, t *timer, s record.Status) {
	if d := tx.change(tb, t); d != nil {
		d.ops = record.AppendUpdate(d.ops, tb.idOf(t), s)
	}
	tx.setStatus(tb, t, s)
}

// remove deletes k's timer, whatever its state.
func (tx *txn) remove(k *key) {
	if d := tx.change(k.table, nil); d != nil {
		d.ops = record.AppendRemove(d.ops, k.id)
	}
	tx.forget(k)
}

// forget is remove for this process alone.
func (tx *txn) forget(k *key) {
	k.floor = max(k.floor, k.t.Value.generation)
	tx.evict(k)
}

// evict takes k's timer out of its cell. It lives on elsewhere, unless forget is the caller.
func (tx *txn) evict(k *key) {
	tx.touch(k.table)
	tx.land(k.table, k.t)
	tx.enter(k.table, k.t, absent)
	k.erase()
}

func (tx *txn) setStatus(tb *table, t *timer, s record.Status) {
	f := &t.Value
	if s.Generation != f.generation {
		tx.land(tb, t) // a new generation supersedes the firing
		f.setSends(neverSent)
	}
	var rank uint64 // of its entry in a ready heap, if that is still the right heap
	if f.marks&markQueued != 0 && (s.Flags^f.flags)&record.Priority == 0 {
		rank = tb.rankOf(t)
	}
	f.generation, f.deadline, f.flags = s.Generation, s.Deadline, s.Flags
	tb.setDetails(t, s.Details)
	if f.marks&markQueued != 0 && rank != tb.rankOf(t) {
		f.marks &^= markQueued
	}
	tx.place(tb, t)
}

// place puts a timer in the state that its status and the clock call for.
// It is safe to call at any time.
func (tx *txn) place(tb *table, t *timer) {
	switch {
	case t.Value.state() == inFlight:
	case t.Value.ended():
		if tx.enter(tb, t, ended); tb.p.firing.Load() {
			tx.start(tb.s, t, tx.deadlineOf(tb, t))
		}
	case t.Value.has(record.Dead):
		tx.enter(tb, t, dead)
	case !tb.p.firing.Load():
		tx.enter(tb, t, pending)
	default:
		if due := tx.dueAt(tb, t); due > tx.now {
			if tx.enter(tb, t, pending); due < tx.n.flood.unarmedFrom.Load() {
				tx.start(tb.s, t, due)
			} else {
				tx.n.group.Stop(t)
			}
		} else if !tx.maybeGrace(tb, t) {
			// Not by way of the engine, or ceaseless debouncing could keep it from ever being ready.
			tx.enter(tb, t, ready)
			tx.offer(tb, t, due)
		}
	}
}

// enter is the only place where a timer's state changes. Only a pending or ended timer is armed.
func (tx *txn) enter(tb *table, t *timer, to pb.State) {
	f := &t.Value
	from := f.state()
	if from == to {
		return
	}
	if from == pending || from == ended {
		tx.n.group.Stop(t)
	}
	tb.s.counts[from]--
	tb.s.counts[to]++
	f.marks = f.marks&^markState | marks(to)
}

// deadlineOf returns a timer's deadline in engine time.
func (tx *txn) deadlineOf(tb *table, t *timer) int64 {
	if t.Value.has(record.Wall) {
		return t.Value.deadline - tx.offset
	}
	return t.Value.deadline - tb.p.origin
}

// dueAt is deadlineOf, or later while a retry or a grace holds the timer.
func (tx *txn) dueAt(tb *table, t *timer) int64 {
	due := tx.deadlineOf(tb, t)
	if tb.hasDetail(t, record.HasHold) {
		due = max(due, tb.detailsOf(t).Hold-tb.p.origin)
	}
	return due
}

func (k *key) hasGrace() bool { return k.hasDetail(k.t, record.HasGraceMs) }

// maybeGrace holds a due timer whose owner could not renew it during an outage.
func (tx *txn) maybeGrace(tb *table, t *timer) bool {
	f := &t.Value
	if !tb.hasDetail(t, record.HasGraceMs) || f.has(record.Graced) || f.sends() != neverSent {
		return false
	}
	d := tb.detailsOf(t)
	until := tx.now
	for _, o := range [...]*outage{tb.p.recovered.Load(), tb.s.q.resumed.Load(), tx.n.stalled.Load()} {
		if f.generation < o.generations {
			until = max(until, o.ended+d.GraceMs*millisecond)
		}
	}
	if until == tx.now {
		return false
	}
	d.Hold = until + tb.p.origin
	s := f.withDetails(tx.encode(&d))
	s.Flags |= record.Graced
	tx.update(tb, t, s)
	return true
}

// due is the engine's callback. A timer may have been stopped, moved or even
// replaced since the engine took it, all of which place sees.
func (n *Node) due(timers []*timer) {
	tx := n.begin()
	defer tx.end()
	for _, t := range timers { // a pass of its own lets the cache misses overlap
		tx.prefetched += byte(t.Value.home)
	}
	var s *stripe
	for _, t := range timers {
		first := s == nil || s.number != t.Value.home>>partitionBits
		if first {
			if s, _ = n.numbered.Load(t.Value.home >> partitionBits); s == nil || !tx.lock(s) {
				s = nil
				continue
			}
		}
		switch tb := s.tableOf(t); t.Value.state() {
		case pending:
			if tx.place(tb, t); first && len(timers) >= crowdedBatch {
				n.maybeCoalesce(s.q, tx.now-tx.dueAt(tb, t))
			}
		case ended:
			if k := tb.keyOfTimer(t); tx.deadlineOf(tb, t) <= tx.now {
				tx.forget(&k)
			} else {
				tx.place(tb, t)
			}
		}
	}
}
