package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// One Take stops at either bound, which caps the lock's hold and a response's size.
const (
	maxTake      = 512
	maxTakeBytes = 128 << 10
)

const takeGroup = 32

// A Delivery is the firings of one Take. They are good until Release.
type Delivery struct {
	Firings []*pb.Firing

	data     []byte // their ids and payloads
	timers   []*timer
	lateness []time.Duration // of those sent for the first time
}

var deliveries = sync.Pool{New: func() any { return new(Delivery) }}

// Release lets d's memory be used again.
func (d *Delivery) Release() {
	clear(d.timers)
	*d = Delivery{d.Firings[:0], d.data[:0], d.timers[:0], d.lateness[:0]}
	deliveries.Put(d)
}

// Take ends w's turn, and returns up to limit firings, perhaps none, that are
// ready to send: their timers are durable, and their ack timeouts are running.
func (w *Watcher) Take(ctx context.Context, limit int) *Delivery {
	return w.takeWith(ctx, func(tx *txn, d *Delivery) { tx.take(w, d, min(limit, w.credit(), maxTake)) })
}

func (w *Watcher) takeWith(ctx context.Context, take func(*txn, *Delivery)) *Delivery {
	d := deliveries.Get().(*Delivery)
	tx := w.n.begin()
	tx.lockQueue(w.q)
	take(tx, d)
	slow := !tx.commit.Done()
	w.committing = slow
	tx.maybeArmExpiry(w)
	commit, started := tx.commit, tx.now
	tx.end()

	err := commit.Wait(ctx)
	var waited time.Duration
	if slow || err != nil {
		waited = time.Duration(w.afterCommit(d, err == nil) - started)
	}
	if len(d.Firings) > 0 {
		w.n.countDelivery(d, waited)
	}
	return d
}

func (tx *txn) take(w *Watcher, d *Delivery, limit int) {
	q, share := w.q, w.share
	w.endTurn()
	if q.pauses > 0 || limit <= 0 {
		return
	}
	if w.id != "" {
		if t := tx.claimed(w); t != nil {
			tx.deliver(w, d, t)
		}
		return
	}
	// More may have come due since w was called. Anyone still in line got a share of that.
	limit = min(limit, max(share, q.unpromised()))
	for pops := 0; pops < 2*maxTake && len(d.Firings) < limit && len(d.data) < maxTakeBytes && q.ready.len > 0; {
		n := min(limit-len(d.Firings), q.ready.len, takeGroup)
		tx.takeGroup(w, d, &q.ready, n)
		pops += n
	}
}

// takeGroup delivers the next n entries, in passes that let their cache misses overlap.
func (tx *txn) takeGroup(w *Watcher, d *Delivery, from *readyHeaps, n int) {
	q := w.q
	var group [takeGroup]struct {
		waiting
		priority int
	}
	for i := range n {
		group[i].waiting, group[i].priority = from.pop()
	}
	for i := range n {
		tx.warmth += touch(group[i].t)
	}
	for i := range n {
		if t := group[i].t; t.Value.state() == ready {
			tx.warmth += q.tableOf(t).touchData(t)
		}
	}
	for _, e := range group[:n] {
		if q.stale(from, e.waiting, e.priority) {
			continue
		}
		e.t.Value.marks &^= markQueued
		switch tb := q.tableOf(e.t); {
		case !tb.p.firing.Load() || len(q.claims) > 0 && len(q.claims[tb.idOf(e.t)]) > 0:
		case len(d.data) >= maxTakeBytes:
			tx.offer(tb, e.t, e.due)
		default:
			tx.deliver(w, d, e.t)
		}
	}
}

func (tx *txn) deliver(w *Watcher, d *Delivery, t *timer) {
	tb, f := w.q.tableOf(t), &t.Value
	// It came due under other clock readings than tx's, which may be the older.
	due := tx.dueAt(tb, t)
	if due > tx.now {
		if tx.now = tx.n.set.Now(); due > tx.now {
			tx.place(tb, t)
			return
		}
	}
	if tx.maybeGrace(tb, t) {
		return
	}
	delivery := tx.n.number(tb.p)
	tx.launch(w, t, delivery)
	if p := tb.p; p.writer != nil {
		tx.commit.need(p, max(p.recordOf(t), p.headerAt.Load()))
	}
	if f.sends() == neverSent {
		d.lateness = append(d.lateness, time.Duration(tx.now-due))
	}
	if f.sends() < sentAgain {
		f.setSends(f.sends() + 1)
	}
	f.flags |= flagSent

	start := len(d.data)
	d.data = append(d.data, tb.bytes.Get(f.data)[:f.dataSize()]...)
	firing := d.add(t)
	firing.Id, firing.Payload = view(d.data[start:][:f.idSize()]), d.data[start+f.idSize():]
	firing.Generation, firing.Delivery = f.generation, delivery
	firing.DeadlineMs = tx.wallMs(tx.deadlineOf(tb, t))
	firing.Overdue = tx.now-due > patience[f.flags&flagPriority]
	firing.Attempt, firing.Missed = 1, 0
	if f.details != 0 {
		details := tb.detailsOf(t)
		firing.Attempt, firing.Missed = uint32(details.failed+1), uint64(details.missed)
	}
}

func (d *Delivery) add(t *timer) *pb.Firing {
	n := len(d.Firings)
	if d.Firings = slices.Grow(d.Firings, 1)[:n+1]; d.Firings[n] == nil {
		d.Firings[n] = new(pb.Firing)
	}
	d.timers = append(d.timers, t)
	return d.Firings[n]
}

// afterCommit starts the ack timeouts of firings that waited for the journal,
// or takes the firings back if it failed them. It returns engine time.
func (w *Watcher) afterCommit(d *Delivery, durable bool) int64 {
	tx := w.n.begin()
	defer tx.end()
	q := w.q
	tx.lockQueue(q)
	for i, t := range d.timers {
		switch {
		case t.Value.state() != inFlight || q.flights.at(t).delivery != d.Firings[i].Delivery:
		case durable:
			tx.renew(t.Value.flight)
		default:
			tx.handBack(q.tableOf(t), t)
		}
	}
	if !durable {
		w.ended.Sub(uint64(len(d.Firings))) // they never began
		d.Firings = d.Firings[:0]
	}
	w.committing = false
	tx.maybeArmExpiry(w)
	return tx.now
}
