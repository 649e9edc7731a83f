package queue

import (
	"math"

	"github.com/timerd/timerd/internal/core/record"
)

// A Parting is why a watcher's stream ended, which decides what becomes of the firings that it holds.
type Parting int

const (
	// Cancelled means that the client ended the stream. Its firings go to other watchers.
	Cancelled Parting = iota
	// Broken means that the client's connection broke. Its firings go to other watchers, and count as lost.
	Broken
	// Interrupted means that timerd ended the stream. Its firings stay the consumer's for an ack timeout.
	Interrupted
	// Polled means that the client asked for firings once. They stay the consumer's, and time out as if it were still watching.
	Polled
)

// Part removes w from its queue.
func (w *Watcher) Part(why Parting) {
	q := w.q
	w.excused.Store(why == Interrupted)
	w.detached.Store(true)
	q.mu.Lock()
	w.endTurn()
	if delete(q.watchers, w); w.id != "" {
		q.dropClaim(w)
	}
	w.n.unlockQueue(q)
	if w.id != "" {
		w.withClaimed(func(tx *txn, k *key) { tx.place(k.table, k.t) }) // others passed it over
	}

	tx := w.n.begin()
	defer tx.end()
	tx.eachHolding(w, func(h *holding) {
		if h.maybeClose(); why == Interrupted || why == Polled {
			tx.renewSince(h, math.MinInt64)
			return
		}
		for n := 1; h.first != 0; n++ {
			if t := h.s.flights.all[h.first].t; why == Broken {
				tx.lose(h.s.tableOf(t), t)
			} else {
				tx.handBack(h.s.tableOf(t), t)
			}
			if n%stride == 0 && !tx.lock(h.s) {
				return
			}
		}
	})
}

// HandBackAfter gives other watchers the firings that never reached w's client:
// those whose delivery numbers are above the last one that did.
func (w *Watcher) HandBackAfter(delivery uint64) {
	tx := w.n.begin()
	defer tx.end()
	tx.eachHolding(w, func(h *holding) {
		for i := h.first; i != 0; {
			f := h.s.flights.all[i]
			if i = f.next; f.delivery > delivery {
				tx.handBack(h.s.tableOf(f.t), f.t)
			}
		}
	})
}

// logFlights ends the deliveries of a partition that is stopping, and journals them for its next owner.
func (tx *txn) logFlights(s *stripe, p *partition) {
	for i := 1; i < len(s.flights.all); i++ { // the length can change while the lock is let go
		if f := s.flights.all[i]; f.t != nil && s.tableOf(f.t).p == p {
			tb := s.tableOf(f.t)
			if d := tx.change(tb, nil); d != nil {
				d.ops = record.AppendHeld(d.ops, tb.idOf(f.t), record.Held{
					Generation: f.t.Value.generation, Delivery: f.delivery, TimeoutMs: uint64(f.holding.w.timeout / millisecond),
				})
			}
			tx.handBack(tb, f.t)
		}
		if i%stride == 0 && !tx.lock(s) {
			return
		}
	}
}

// heldFirings are the deliveries that the last owner of a partition left with their consumers.
type heldFirings struct {
	targets []target
	held    []record.Held
}

// restoreFlights puts firings in flight again. Their ack timeouts do not run until startTimeouts.
func (n *Node) restoreFlights(firings heldFirings) (holders []*Watcher) {
	tx := n.begin()
	defer tx.end()
	type alike struct {
		q         *queue
		timeoutMs uint64
	}
	byTimeout := map[alike]*Watcher{}
	tx.eachResident(firings.targets, func(i int, k *key) {
		held, q := firings.held[i], k.s.q
		if k.t == nil || k.t.Value.generation != held.Generation || k.t.Value.state() != pending {
			return
		}
		w := byTimeout[alike{q, held.TimeoutMs}]
		if w == nil {
			w = &Watcher{n: n, q: q, timeout: int64(held.TimeoutMs) * millisecond}
			w.excused.Store(true)
			w.detached.Store(true)
			w.unsentFrom.Store(1)
			byTimeout[alike{q, held.TimeoutMs}], holders = w, append(holders, w)
		}
		q.mu.Lock()
		w.hold(1)
		q.wakeThrottle()
		q.mu.Unlock()
		k.t.Value.flags |= record.Sent
		k.t.Value.setSends(sentOnce)
		tx.launch(k.table, k.t, k.s.holdingOf(w), held.Delivery, tx.now+w.timeout)
	})
	return holders
}

func (n *Node) startTimeouts(holders []*Watcher) {
	tx := n.begin()
	defer tx.end()
	for _, w := range holders {
		tx.eachHolding(w, func(h *holding) { tx.renewSince(h, math.MinInt64) })
		w.unsentFrom.Store(0)
	}
}
