package queue

// This file decides which watcher gets ready timers next. All of it needs the queue's lock.

// A watcher hardly notices this part of its max_in_flight. Splitting finer would only add
// responses and acks, which make all firings later (bench's row "lateness").
const finestShare = 64

// dispatch splits the ready timers evenly among the watchers in line, but no finer than least or finestShare.
func (q *queue) dispatch(least int) {
	q.wakeThrottle()
	if q.coalescing && q.unpromised() < worthSending*q.inLine() {
		return
	}
	for i := range q.lines {
		for line := &q.lines[i]; line.Len() > 0 && q.unpromised() > 0; {
			w := line.Front().Value.(*Watcher)
			even := (q.unpromised() + line.Len() - 1) / line.Len()
			w.share = min(max(even, least, min(w.limit/finestShare, worthSending)), q.unpromised(), w.credit(), maxTake)
			q.promised += w.share
			w.leaveLine()
			w.call()
		}
	}
}

// unpromised is how many ready timers no watcher has been called for.
func (q *queue) unpromised() int {
	if q.paused.Load() || q.awaitingThaw {
		return 0
	}
	return min(q.ready.len, q.readyTimers, q.permits()) - q.promised
}

func (q *queue) inLine() int { return q.lines[0].Len() + q.lines[1].Len() }

// credit is how many more firings w may be sent.
func (w *Watcher) credit() int {
	if w.alone || w.draining.Load() || w.detached.Load() {
		return 0
	}
	return w.limit - w.held
}

// release gives w back the credit for some firings.
func (w *Watcher) release(firings int) {
	w.q.held -= firings
	if w.held -= firings; w.held == 0 {
		w.alone = false
	}
	w.maybeOfferSuspect()
	w.maybeGetInLine()
	w.callIfClaiming() // its timer may have become ready while it had no credit
}

func (w *Watcher) call() {
	if w.waiting && w.credit() > 0 && !w.q.paused.Load() {
		w.waiting = false
		signal(w.turn)
	}
}

func (w *Watcher) maybeGetInLine() {
	if !w.waiting || w.inLine != nil || w.credit() == 0 || w.id != "" {
		return
	}
	w.line = &w.q.lines[0]
	if w.silent.Load() {
		w.line = &w.q.lines[1]
	}
	w.inLine = w.line.PushBack(w)
}

func (w *Watcher) leaveLine() {
	if w.inLine != nil {
		w.line.Remove(w.inLine)
		w.inLine = nil
	}
}

func (w *Watcher) endTurn() {
	w.leaveLine()
	w.q.unblock(w)
	w.q.promised -= w.share
	w.waiting, w.share = false, 0
	select {
	case <-w.turn:
	default:
	}
}
