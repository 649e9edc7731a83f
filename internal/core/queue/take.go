package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
)

// One Take stops at either bound, which caps the lock's hold and a response's size.
const (
	maxTake      = 512
	maxTakeBytes = 128 << 10
)

// A Delivery is the firings of one Take. They are good until Release.
type Delivery struct {
	Firings []*pb.Firing

	data       []byte          // their ids, payloads and headers
	lateness   []time.Duration // of those sent for the first time
	throttling []time.Duration // how long those that a limit held back waited for it, which is no part of their lateness
}

var deliveries = sync.Pool{New: func() any { return new(Delivery) }}

// Release lets d's memory be used again.
func (d *Delivery) Release() {
	*d = Delivery{d.Firings[:0], d.data[:0], d.lateness[:0], d.throttling[:0]}
	deliveries.Put(d)
}

// grow adds n firings, with no delivery number yet, and returns them.
func (d *Delivery) grow(n int) []*pb.Firing {
	start := len(d.Firings)
	d.Firings = slices.Grow(d.Firings, n)[:start+n]
	for i, f := range d.Firings[start:] {
		if f == nil {
			d.Firings[start+i] = new(pb.Firing)
		} else {
			f.Delivery = 0
		}
	}
	return d.Firings[start:]
}

// compact drops the firings that got no delivery number, and keeps their memory for the next.
func (d *Delivery) compact() {
	kept := 0
	for i, f := range d.Firings {
		if f.Delivery != 0 {
			d.Firings[kept], d.Firings[i] = f, d.Firings[kept]
			kept++
		}
	}
	d.Firings = d.Firings[:kept]
}

// Take ends w's turn, and returns up to limit firings, perhaps none, that are
// ready to send: their timers are durable, and their ack timeouts are running.
func (w *Watcher) Take(ctx context.Context, limit int) *Delivery {
	return w.takeWith(ctx, func(tx *txn, d *Delivery) {
		if w.id == "" {
			tx.take(w, d, limit)
		} else {
			tx.takeClaimed(w, d)
		}
	})
}

func (w *Watcher) takeWith(ctx context.Context, take func(*txn, *Delivery)) *Delivery {
	defer w.unsentFrom.Store(0)
	d := deliveries.Get().(*Delivery)
	tx := w.n.begin()
	started, tally := tx.now, &w.n.tallies[tx.tally]
	take(tx, d)
	commit := tx.end()
	if len(d.Firings) == 0 {
		return d
	}

	slow := !commit.Done()
	if commit.Wait(ctx) != nil {
		w.handBackUnsent(d)
		return d
	}
	if slow { // the wait was no part of the consumer's time
		tx := w.n.begin()
		tx.eachHolding(w, func(h *holding) { tx.renewSince(h, started) })
		for i := range d.lateness {
			d.lateness[i] += time.Duration(tx.now - started)
		}
		tx.end()
	}
	tally.add(&Counts{Fired: uint64(len(d.lateness)), Redelivered: uint64(len(d.Firings) - len(d.lateness))}, d)
	return d
}

// handBackUnsent undoes a Take whose timers the journal did not confirm.
func (w *Watcher) handBackUnsent(d *Delivery) {
	w.HandBackAfter(d.Firings[0].Delivery - 1)
	w.ended.Sub(uint64(len(d.Firings))) // they never began
	d.Firings = d.Firings[:0]
}

// take picks the most urgent entries under the queue's lock, and then delivers them under their stripes'.
func (tx *txn) take(w *Watcher, d *Delivery, limit int) {
	q := w.q
	q.taking.RLock()
	defer q.taking.RUnlock()
	lockSoon(&q.mu)
	defer w.n.unlockQueue(q)
	share := w.share
	w.endTurn()
	// More may have come due since w was called. Anyone still in line got a share of that.
	limit = min(limit, w.credit(), maxTake, max(share, q.unpromised()))
	for pops := 0; pops < 2*maxTake && !q.ready.enough(len(d.Firings), limit) && !q.paused.Load(); {
		popped := tx.takeFrom(&q.ready, w, d, min(limit-len(d.Firings), q.permits()))
		if pops += popped; popped == 0 {
			break
		}
	}
}

// takeFrom delivers those of r's next entries that are not stale, and returns how many entries it used up.
// It needs the queue's lock, and lets go of it meanwhile.
func (tx *txn) takeFrom(r *readyHeaps, w *Watcher, d *Delivery, limit int) int {
	q := w.q
	until := leastUrgent
	if r == &q.ready {
		_, until = tx.n.firstFrozen(q)
	}
	var n int
	tx.pieces, n = r.popMany(tx.pieces[:0], until, limit, maxTakeBytes-len(d.data), len(d.Firings) == 0)
	if n == 0 {
		if until != leastUrgent && !r.hasAnyBy(until) {
			q.awaitingThaw = true
			q.wakeThawer()
		}
		return 0
	}
	w.hold(n)
	loan := q.beginTaking()
	w.alone = r == &q.suspects
	stripes := q.allStripes() // they have gone if these entries are from before a split
	q.dispatch(1)
	q.mu.Unlock()

	tx.mergePieces()
	entries := tx.popped
	before, firings, first := len(d.Firings), d.grow(len(entries)), tx.n.takeNumbers(len(entries))
	w.unsentFrom.CompareAndSwap(0, first)
	tx.plan.reset(len(entries))
	tx.plan.addStripes(stripes)
	for i := range entries {
		if s := entries[i].s; int(s.prefix) < len(stripes) && stripes[s.prefix] == s {
			tx.plan.add(int(s.prefix), int32(i))
		}
	}
	tx.carryOut(func(items []int32, held []*stripe) {
		if len(items) == 0 {
			return
		}
		s := held[0]
		tx.prefetchReady(s, entries, items)
		h := s.holdingOf(w)
		for _, i := range items {
			if e := &entries[i]; !s.stale(e.waiting, e.priority, r == &q.suspects) {
				e.t.Value.marks &^= markQueued
				tx.maybeDeliver(s.tableOf(e.t), e.t, h, first+uint64(i), d, firings[i])
			}
		}
		tx.maybeArmExpiry(h)
	})
	d.compact()
	clear(entries)

	lockSoon(&q.mu)
	tx.news.tell(nil)
	q.maybeRefill()
	undelivered := len(entries) - (len(d.Firings) - before)
	if q.endTaking(loan, undelivered); undelivered > 0 {
		w.release(undelivered)
	}
	return len(entries)
}

// maybeDeliver is deliver for a timer whose place in line has just been given up.
func (tx *txn) maybeDeliver(tb *table, t *timer, h *holding, delivery uint64, d *Delivery, firing *pb.Firing) {
	switch {
	case !tb.p.firing.Load() || tb.isClaimed(t):
	case len(d.data) >= maxTakeBytes || tb.s.q.paused.Load():
		tx.place(tb, t)
	default:
		tx.deliver(tb, t, h, delivery, d, firing)
	}
}

// deliver starts a ready timer's flight and fills in its firing, unless it turns out that it must wait.
func (tx *txn) deliver(tb *table, t *timer, h *holding, delivery uint64, d *Delivery, firing *pb.Firing) {
	f, p := &t.Value, tb.p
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
	p.cover(delivery)
	tx.launch(tb, t, h, delivery, tx.now+h.w.timeout)
	if p.writer != nil {
		draft := tx.draftFor(p)
		draft.sending = max(draft.sending, p.recordOf(t), 1)
	}
	if f.sends() == neverSent {
		allowed := due
		if heldBack := tb.s.q.heldBackUntil.Load(); heldBack != 0 {
			allowed = min(max(heldBack, due), tx.now)
		}
		if d.lateness = append(d.lateness, time.Duration(tx.now-allowed)); allowed > due {
			d.throttling = append(d.throttling, time.Duration(allowed-due))
		}
	}
	if f.sends() < sentAgain {
		f.setSends(f.sends() + 1)
	}
	f.flags |= record.Sent

	start := len(d.data)
	d.data = append(d.data, tb.bytes.Get(f.data)[:f.dataSize()]...)
	firing.Id, firing.Payload = record.View(d.data[start:][:f.idSize()]), d.data[start+f.idSize():]
	firing.Generation, firing.Delivery = f.generation, delivery
	firing.DeadlineMs = tx.wallMs(tx.deadlineOf(tb, t))
	firing.Overdue = tx.now-due > patience[f.priority()]
	firing.Attempt, firing.Missed, firing.TickMs = 1, 0, 0
	if len(firing.Headers) > 0 {
		clear(firing.Headers)
	}
	if f.details != 0 {
		tx.addDetails(tb, t, d, firing)
	}
}

func (tx *txn) addDetails(tb *table, t *timer, d *Delivery, firing *pb.Firing) {
	details := tb.detailsOf(t)
	firing.Attempt, firing.Missed = uint32(details.Failed+1), uint64(details.Missed)
	if (details.Repeats() || details.Tick != 0) && details.ExtraRun == 0 {
		firing.TickMs = tx.tickMs(tb, t, &details)
	}
	d.data = append(d.data, details.Headers...)
	firing.Headers = addHeaders(firing.Headers, d.data[len(d.data)-len(details.Headers):])
}
