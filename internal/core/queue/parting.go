package queue

import "slices"

// A Parting is why a watcher's stream ended, which decides what becomes of the firings that it holds.
type Parting int

const (
	// Cancelled means that the client ended the stream. Its firings go to other watchers.
	Cancelled Parting = iota
	// Broken means that the client's connection broke. Its firings go to other watchers, and count as lost.
	Broken
	// Interrupted means that timerd ended the stream. Its firings stay the consumer's for an ack timeout.
	Interrupted
)

// Close is Part(Cancelled).
func (w *Watcher) Close() { w.Part(Cancelled) }

// Part removes w from its queue.
func (w *Watcher) Part(why Parting) {
	tx := w.n.begin()
	defer tx.end()
	q := w.q
	tx.lockQueue(q)
	w.endTurn()
	w.detached = true
	if why == Interrupted {
		for i := w.first; i != 0; i = q.flights.all[i].next {
			q.flights.all[i].expires = tx.now + w.timeout
		}
	} else {
		for n := 1; w.first != 0; n++ {
			if t := q.flights.all[w.first].t; why == Broken {
				tx.lose(q.tableOf(t), t)
			} else {
				tx.handBack(q.tableOf(t), t)
			}
			if n%stride == 0 {
				tx.lockQueue(q)
			}
		}
	}
	w.maybeStopExpiry()
	if w.id != "" {
		if q.claims[w.id] = slices.DeleteFunc(q.claims[w.id], func(o *Watcher) bool { return o == w }); len(q.claims[w.id]) == 0 {
			delete(q.claims, w.id)
		}
		if t := tx.claimed(w); t != nil {
			tx.place(q.tableOf(t), t) // others passed it over
		}
	}
	if delete(q.watchers, w); len(q.watchers) == 0 && q.flights.used == 0 {
		q.flights = flights{}
	}
}

// HandBackAfter gives other watchers the firings that never reached w's client:
// those whose delivery numbers are above the last one that did.
func (w *Watcher) HandBackAfter(delivery uint64) {
	tx := w.n.begin()
	defer tx.end()
	q := w.q
	tx.lockQueue(q)
	for i := w.first; i != 0; {
		f := q.flights.all[i]
		if i = f.next; f.delivery > delivery {
			tx.handBack(q.tableOf(f.t), f.t)
		}
	}
}

// logFlights ends the deliveries of a partition that is stopping, and journals them for its next owner.
func (n *Node) logFlights(q *queue, p *partition) {
	for next, more := 0, true; more; {
		more = false
		n.withTable(q, p, func(tx *txn, tb *table) {
			for end := next + stride; next < min(end, len(q.flights.all)); next++ {
				if f := q.flights.all[next]; f.t != nil && q.tableOf(f.t) == tb {
					out := tx.change(tb, nil)
					*out = appendHeld(*out, tb.idOf(f.t), held{f.t.Value.generation, f.delivery, uint64(f.w.timeout / millisecond)})
					tx.handBack(tb, f.t)
				}
			}
			more = next < len(q.flights.all)
		})
	}
}

// A heldFiring is a delivery that the last owner of a partition left with its consumer.
type heldFiring struct {
	queue, id string
	held
}

// restoreFlights puts firings in flight again. Their ack timeouts do not run until startTimeouts.
func (n *Node) restoreFlights(p *partition, firings []heldFiring) (holders []*Watcher) {
	tx := n.begin()
	defer tx.end()
	type alike struct {
		q         *queue
		timeoutMs uint64
	}
	byTimeout := map[alike]*Watcher{}
	for _, h := range firings {
		tx.lock(h.queue)
		k := tx.q.table(p).keyOf(h.id)
		if k.find(); k.t == nil || k.t.Value.generation != h.generation || k.t.Value.state() != pending {
			continue
		}
		w := byTimeout[alike{tx.q, h.timeoutMs}]
		if w == nil {
			w = &Watcher{n: n, q: tx.q, timeout: int64(h.timeoutMs) * millisecond, detached: true}
			byTimeout[alike{tx.q, h.timeoutMs}], holders = w, append(holders, w)
		}
		k.t.Value.flags |= flagSent
		k.t.Value.setSends(sentOnce)
		tx.launch(w, k.t, h.delivery)
	}
	return holders
}

func (n *Node) startTimeouts(holders []*Watcher) {
	tx := n.begin()
	defer tx.end()
	for _, w := range holders {
		if tx.lockQueue(w.q) {
			for i := w.first; i != 0; i = w.q.flights.all[i].next {
				w.q.flights.all[i].expires = tx.now + w.timeout
			}
			tx.maybeArmExpiry(w)
		}
	}
}
