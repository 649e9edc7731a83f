package queue

import (
	"context"
	"time"
)

// A firing that crashes its consumer never gets a Nack, and takes its neighbours
// down with it. So one that was lost with a connection twice is a suspect: it waits
// apart from other ready timers, for a watcher that holds nothing, and that watcher
// gets nothing more until it answers. If it is lost then, it has failed.

// After this long beside watchers that are never idle, suspects go back in line.
// One that is guilty then crashes a consumer, which comes back idle.
const suspectWait = 30 * time.Second

// lose ends a delivery whose connection broke.
func (tx *txn) lose(tb *table, t *timer) {
	if t.Value.suspect() {
		tx.fail(tb, t, failure{cause: causeConnectionLost, retryAfterMs: tb.s.q.backoffMs(tb.detailsOf(t).Failed)})
		return
	}
	t.Value.setSends(max(t.Value.sends()+1, lostOnce))
	tx.handBack(tb, t)
}

// Suspects returns a channel that receives when a suspect may be waiting, and w holds nothing.
func (w *Watcher) Suspects() <-chan struct{} { return w.suspects }

// TakeSuspect is Take for one suspect, if there is any and w holds nothing.
func (w *Watcher) TakeSuspect(ctx context.Context) *Delivery {
	return w.takeWith(ctx, func(tx *txn, d *Delivery) {
		q := w.q
		q.mu.Lock()
		defer w.n.unlockQueue(q)
		w.endTurn()
		for w.mayTakeSuspect() && len(d.Firings) == 0 && q.suspects.len > 0 && q.mayGoOutOfLine(w) {
			tx.takeFrom(&q.suspects, w, d, 1)
		}
	})
}

func (w *Watcher) mayTakeSuspect() bool {
	return w.held == 0 && w.credit() > 0 && w.id == "" && !w.q.paused.Load()
}

func (w *Watcher) maybeOfferSuspect() {
	if w.q.suspects.len > 0 && w.mayTakeSuspect() && w.q.mayGoOutOfLine(w) {
		signal(w.suspects)
	}
}

// offerSuspects tells the idle watchers, and starts the wait for one. It needs the queue's lock.
func (n *Node) offerSuspects(q *queue) {
	if q.suspects.len == 0 {
		return
	}
	for w := range q.watchers {
		w.maybeOfferSuspect()
	}
	if q.suspectWait == nil {
		q.suspectWait = n.set.AfterFunc(suspectWait, func() { n.clearSuspects(q) })
	}
}

// clearSuspects puts the suspects back in line, one loss short of being suspects again.
func (n *Node) clearSuspects(q *queue) {
	tx := n.begin()
	defer tx.end()
	for {
		var next []piece
		if q.mu.Lock(); len(q.watchers) > 0 && !q.paused.Load() {
			next, _ = q.suspects.popMany(nil, leastUrgent, 1, 0, true)
		}
		if len(next) == 0 {
			q.suspectWait = nil // the next watcher or suspect starts it again
		}
		if q.mu.Unlock(); len(next) == 0 {
			return
		}
		if s, e := next[0].s, next[0].entries[0]; tx.lock(s) && !s.stale(e, next[0].priority, true) {
			e.t.Value.setSends(lostOnce)
			tx.place(s.tableOf(e.t), e.t)
		}
	}
}
