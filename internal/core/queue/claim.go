package queue

import "slices"

// A watcher of a single id has a claim on that timer. It does not get in line:
// it is called when the timer becomes ready, and other watchers pass the timer over.

// addClaim, dropClaim and callClaims need q.mu.
func (q *queue) addClaim(w *Watcher) {
	if q.claims == nil {
		q.claims = map[string][]*Watcher{}
	}
	q.claims[w.id] = append(q.claims[w.id], w)
	q.claimed.Store(true)
}

func (q *queue) dropClaim(w *Watcher) {
	if q.claims[w.id] = slices.DeleteFunc(q.claims[w.id], func(o *Watcher) bool { return o == w }); len(q.claims[w.id]) == 0 {
		delete(q.claims, w.id)
	}
	q.claimed.Store(len(q.claims) > 0)
}

func (q *queue) callClaims(id string) {
	for _, w := range q.claims[id] {
		if w.waiting && w.credit() > 0 && q.mayGoOutOfLine(w) {
			w.call()
		}
	}
}

func (w *Watcher) callIfClaiming() {
	if w.id != "" {
		w.call()
	}
}

// offerToClaims calls the watchers of a ready timer's id.
func (tb *table) offerToClaims(t *timer) {
	if q := tb.s.q; q.claimed.Load() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.callClaims(tb.idOf(t))
	}
}

// isClaimed reports whether a ready timer has watchers of its own.
func (tb *table) isClaimed(t *timer) bool {
	q := tb.s.q
	if !q.claimed.Load() {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.claims[tb.idOf(t)]) > 0
}

// withClaimed calls f with the timer that w watches alone, if it is ready.
func (w *Watcher) withClaimed(f func(*txn, *key)) {
	tx := w.n.begin()
	defer tx.end()
	tx.withClaimed(w, func(k *key) { f(tx, k) })
}

func (tx *txn) withClaimed(w *Watcher, f func(*key)) {
	p := tx.n.partitions[PartitionOf(w.q.name, w.id, len(tx.n.partitions))].Load()
	if p == nil || !p.firing.Load() {
		return
	}
	tx.eachTarget([]target{{w.q.name, w.id, p, p.hashOf(w.id)}}, func(_ int, k *key) {
		if k.t != nil && k.t.Value.state() == ready {
			f(k)
		}
	})
}

// thawClaimed brings back the timers that have watchers of their own, in a partition that has just been loaded.
func (n *Node) thawClaimed(p *partition) {
	var targets []target
	for _, q := range n.allQueues() {
		q.mu.Lock()
		for id := range q.claims {
			if t := n.targetOf(q.name, id); t.p == p {
				targets = append(targets, t)
			}
		}
		q.mu.Unlock()
	}
	tx := n.begin()
	defer tx.end()
	tx.eachTarget(targets, func(int, *key) {}) // a claimed timer that is looked up stays resident
}

// takeClaimed is take for the watcher of an id.
func (tx *txn) takeClaimed(w *Watcher, d *Delivery) {
	q := w.q
	q.mu.Lock()
	w.endTurn()
	q.mu.Unlock()
	tx.withClaimed(w, func(k *key) {
		q.mu.Lock()
		allowed := !q.paused.Load() && w.credit() > 0 && q.mayGoOutOfLine(w)
		if allowed {
			w.hold(1)
		}
		if q.mu.Unlock(); !allowed {
			return
		}
		h, delivery := k.s.holdingOf(w), tx.n.takeNumbers(1)
		w.unsentFrom.Store(delivery)
		tx.deliver(k.table, k.t, h, delivery, d, d.grow(1)[0])
		tx.maybeArmExpiry(h)
		if d.compact(); len(d.Firings) == 0 {
			q.mu.Lock()
			defer q.mu.Unlock()
			w.release(1)
		}
	})
}
