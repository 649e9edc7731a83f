package queue

// This file passes on to a queue what has changed in its stripes.

// news is what a queue has yet to hear of the timers that a txn has sent, stopped or acked.
//
// A batch goes through every stripe of a large queue, and all Ps share the queue's lock. So news
// that makes no timer ready is saved up, and told once for the batch (bench's row "locks").
type news struct {
	q       *queue
	unready int // timers that have ceased to be ready, less those that have become so
	credits []credit
	landed  int // the sum of the credits
}

// A credit is some flights of a watcher's that have ended.
type credit struct {
	w       *Watcher
	flights int
}

// collect needs the stripe's lock. Any earlier news must be for the same queue.
func (n *news) collect(s *stripe) {
	n.q = s.q
	n.unready += s.publishedReady - s.counts[ready]
	s.publishedReady = s.counts[ready]
	for _, h := range s.landed {
		if last := len(n.credits) - 1; last >= 0 && n.credits[last].w == h.w {
			n.credits[last].flights += h.landed
		} else {
			n.credits = append(n.credits, credit{h.w, h.landed})
		}
		n.landed += h.landed
		h.landed = 0
		h.maybeClose()
	}
	clear(s.landed)
	s.landed = s.landed[:0]
}

// tell needs the queue's lock. locked is the one stripe of the queue that the caller holds, or nil.
func (n *news) tell(locked *stripe) {
	q := n.q
	if q == nil {
		return
	}
	q.readyTimers -= n.unready
	for _, c := range n.credits {
		c.w.ended.Add(uint64(c.flights))
		signal(c.w.endedWakes)
		c.w.release(c.flights)
	}
	for range 1 + max(n.unready-1, 0)/stride {
		q.sweep(&q.ready, locked)
		q.sweep(&q.suspects, locked)
	}
	q.maybeRefill()
	q.dispatch(1)
	clear(n.credits)
	*n = news{credits: n.credits[:0]}
}

// flush is tell for a caller that does not hold the queue's lock.
func (n *news) flush() {
	if q := n.q; q != nil {
		lockSoon(&q.mu)
		defer q.mu.Unlock()
		n.tell(nil)
	}
}

// publish tells s's queue, now or by the end of tx, of the timers that have become or ceased to
// be ready, and of the deliveries that have ended. It reports whether that leaves the queue unused.
func (tx *txn) publish(s *stripe) (unused bool) {
	offered, occupied := tx.sortOffers(s), s.timers() > 0
	urgent := offered || s.counts[ready] > s.publishedReady || !occupied || !s.publishedOccupied
	if !urgent && len(s.landed) == 0 && s.counts[ready] == s.publishedReady {
		return false
	}
	q := s.q
	if tx.news.q != q {
		tx.news.flush()
	}
	if tx.news.collect(s); !urgent && s.bits > 0 && max(tx.news.unready, tx.news.landed) <= maxTake {
		return false
	}

	lockSoon(&q.mu)
	defer q.mu.Unlock()
	if occupied && !s.publishedOccupied {
		q.occupied++
	} else if !occupied && s.publishedOccupied {
		q.occupied--
	}
	if s.publishedOccupied = occupied; offered {
		tx.pushOffers(s)
	}
	tx.news.tell(s)
	return q.unused() && !s.gone
}
