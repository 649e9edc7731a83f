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
		tx.fail(tb, t, failure{cause: causeConnectionLost, retryAfterMs: backoffMs(tb.detailsOf(t).failed)})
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
		w.endTurn()
		for w.mayTakeSuspect() && q.suspects.len > 0 {
			tx.takeGroup(w, d, &q.suspects, 1)
		}
		w.alone = w.alone || len(d.Firings) > 0
	})
}

func (w *Watcher) mayTakeSuspect() bool {
	return w.held == 0 && w.credit() > 0 && w.id == "" && w.q.pauses == 0
}

func (w *Watcher) maybeOfferSuspect() {
	if w.q.suspects.len > 0 && w.mayTakeSuspect() {
		signal(w.suspects)
	}
}

// offerSuspects tells the idle watchers, and starts the wait anew.
func (n *Node) offerSuspects(q *queue) {
	if q.suspects.len == 0 {
		return
	}
	for w := range q.watchers {
		w.maybeOfferSuspect()
	}
	if q.suspectWait == nil {
		q.suspectWait = n.set.AfterFunc(suspectWait, func() { n.clearSuspects(q) })
	} else {
		q.suspectWait.Reset(suspectWait)
	}
}

// clearSuspects puts the suspects back in line, one loss short of being suspects again.
func (n *Node) clearSuspects(q *queue) {
	tx := n.begin()
	defer tx.end()
	for tx.lockQueue(q) && q.suspects.len > 0 && len(q.watchers) > 0 && q.pauses == 0 {
		if e, priority := q.suspects.pop(); !q.stale(&q.suspects, e, priority) {
			e.t.Value.setSends(lostOnce)
			tx.place(q.tableOf(e.t), e.t)
		}
	}
}
