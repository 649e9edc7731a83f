package queue

import pb "github.com/timerd/timerd/api/timerd/v1"

// put creates k's timer, or overwrites it.
func (tx *txn) put(k *key, s status, payload []byte) {
	if k.t == nil {
		k.insert(tx.q.number<<partitionBits | uint32(k.p.number))
	}
	if out := tx.change(k.table, k.t); out != nil {
		*out = appendPut(*out, k.id, s, payload)
	}
	k.setData(payload)
	tx.setStatus(k.table, k.t, s)
}

// update changes all but a timer's payload.
func (tx *txn) update(tb *table, t *timer, s status) {
	if out := tx.change(tb, t); out != nil {
		*out = appendUpdate(*out, tb.idOf(t), s)
	}
	tx.setStatus(tb, t, s)
}

// remove deletes k's timer, whatever its state.
func (tx *txn) remove(k *key) {
	if out := tx.change(k.table, nil); out != nil {
		*out = appendRemove(*out, k.id)
	}
	tx.forget(k)
}

// forget is remove for this process alone.
func (tx *txn) forget(k *key) {
	tx.land(k.t)
	tx.enter(k.t, absent)
	k.erase()
}

func (tx *txn) setStatus(tb *table, t *timer, s status) {
	f := &t.Value
	if s.generation != f.generation {
		tx.land(t) // a new generation supersedes the firing
		f.setSends(neverSent)
	}
	var rank uint64 // of its entry in a ready heap, if that is still the right heap
	if f.marks&markQueued != 0 && (s.flags^f.flags)&flagPriority == 0 {
		rank = tb.rankOf(t)
	}
	f.generation, f.deadline, f.flags = s.generation, s.deadline, s.flags
	tb.setDetails(t, s.details)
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
	case t.Value.has(flagDead):
		tx.enter(t, dead)
	case !tb.p.firing.Load():
		tx.enter(t, pending)
	default:
		if due := tx.dueAt(tb, t); due > tx.now {
			tx.enter(t, pending)
			tx.start(t, due)
		} else if !tx.maybeGrace(tb, t) {
			// Not by way of the engine, or ceaseless debouncing could keep it from ever being ready.
			tx.enter(t, ready)
			tx.offer(tb, t, due)
		}
	}
}

// enter is the only place where a timer's state changes. Only a pending timer is armed.
func (tx *txn) enter(t *timer, to pb.State) {
	f := &t.Value
	from := f.state()
	if from == to {
		return
	}
	if from == pending {
		tx.n.group.Stop(t)
	}
	tx.q.counts[from]--
	tx.q.counts[to]++
	f.marks = f.marks&^markState | marks(to)
}

// deadlineOf returns a timer's deadline in engine time.
func (tx *txn) deadlineOf(tb *table, t *timer) int64 {
	if t.Value.has(flagWall) {
		return t.Value.deadline - tx.offset
	}
	return t.Value.deadline - tb.p.origin
}

// dueAt is deadlineOf, or later while a retry or a grace holds the timer.
func (tx *txn) dueAt(tb *table, t *timer) int64 {
	due := tx.deadlineOf(tb, t)
	if tb.hasDetail(t, hasHold) {
		due = max(due, tb.detailsOf(t).hold-tb.p.origin)
	}
	return due
}

func (k *key) hasGrace() bool { return k.hasDetail(k.t, hasGraceMs) }

// maybeGrace holds a due timer whose owner could not renew it during an outage.
func (tx *txn) maybeGrace(tb *table, t *timer) bool {
	f := &t.Value
	if !tb.hasDetail(t, hasGraceMs) || f.has(flagGraced) || f.sends() != neverSent {
		return false
	}
	d := tb.detailsOf(t)
	until := tx.now
	for _, o := range [...]*outage{&tb.p.recovered, &tx.q.resumed, tx.n.stalled.Load()} {
		if f.generation < o.generations {
			until = max(until, o.ended+d.graceMs*millisecond)
		}
	}
	if until == tx.now {
		return false
	}
	d.hold = until + tb.p.origin
	tx.update(tb, t, status{f.generation, f.deadline, f.flags | flagGraced, tx.encode(&d)})
	return true
}

// due is the engine's callback. A timer may have been stopped, moved or even
// replaced since the engine took it, all of which place sees.
func (n *Node) due(timers []*timer) {
	tx := n.begin()
	defer tx.end()
	for _, t := range timers { // a pass of its own lets the cache misses overlap
		tx.warmth += byte(t.Value.home)
	}
	for _, t := range timers {
		if number := t.Value.home >> partitionBits; tx.q == nil || tx.q.number != number {
			if !tx.lockNumber(number) {
				continue
			}
		}
		if t.Value.state() == pending {
			tb := tx.q.tableOf(t)
			if tx.place(tb, t); len(timers) >= crowdedBatch && !tx.q.lingering {
				tx.maybeLinger(tx.dueAt(tb, t))
			}
		}
	}
}
