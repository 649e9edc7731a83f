package queue

import (
	"context"
	"math"
	"time"
)

const (
	millisecond = int64(time.Millisecond)

	// tick is how often an idle node looks at the wall clock and its own upkeep.
	tick = 250 * time.Millisecond
	// A node that has not run for this long was paused, and its clients were shut out.
	stallAfter = int64(2 * time.Second)

	// A partition that is in use logs the time this often.
	noteTimeEvery = int64(time.Second)

	// The wall clock counts as set once it is this far off. Running behind it
	// makes timers late, but running ahead would make them early.
	stepForward = millisecond
	stepBack    = -10 * int64(time.Microsecond)
)

// An outage is a time in which clients could not renew their timers.
type outage struct {
	ended       int64  // engine time
	generations uint64 // those below this were armed before it ended
}

func (n *Node) outageEnded(now int64) outage { return outage{now, n.numbers.Load() + 1} }

func (tx *txn) readClocks() {
	n := tx.n
	tx.now, tx.offset = n.set.Now(), n.offset.Load()
	// Being preempted between the readings looks like a step forward, never back.
	step := n.wall().UnixNano() - tx.now - tx.offset
	if step > stepForward || step < stepBack || tx.now-n.pulse.Load() > stallAfter {
		n.checkClocks()
		tx.now, tx.offset = n.set.Now(), n.offset.Load()
	}
}

// wallMs turns engine time into the API's.
func (tx *txn) wallMs(when int64) int64 { return (when + tx.offset) / millisecond }

// measureOffset returns bounds on wall time minus engine time.
func (n *Node) measureOffset() (low, high int64) {
	low, high = 0, math.MaxInt64
	for range 3 {
		before := n.set.Now()
		wall := n.wall().UnixNano()
		if after := n.set.Now(); after-before < high-low {
			low, high = wall-after, wall-before
		}
	}
	return low, high
}

// checkClocks notices a pause of the process, and journals a step of the wall clock.
func (n *Node) checkClocks() {
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	now := n.set.Now()
	if now-n.pulse.Load() > stallAfter {
		stall := n.outageEnded(now)
		n.stalled.Store(&stall)
	}
	n.pulse.Store(now)

	old := n.offset.Load()
	offset, high := n.measureOffset()
	if offset-old <= stepForward && high-old >= stepBack {
		return
	}
	loaded := n.loaded()
	for _, p := range loaded {
		p.amend(func(h *header) {
			// Among several owners, a step this large puts only this one's clock
			// wrong. The next, whose clock is right, would move every delay by it.
			if skew := offset - p.origin; n.clockError == 0 || time.Duration(skew-h.skew).Abs() <= n.clockError {
				h.skew = skew
			}
		})
	}
	n.offset.Store(offset)
	if step := time.Duration(offset - old); step.Abs() > time.Millisecond {
		n.log.Warn("the wall clock was set", "by", step)
		for _, p := range loaded {
			p.stepped.Store(true)
		}
	}
}

// join starts a replayed partition's log time and numbers. It returns, in log
// time and in wall time, the latest deadline that an earlier owner may have sent.
func (n *Node) join(p *partition) (sentByLog, sentByWall int64) {
	n.checkClocks()
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	now, offset := n.set.Now(), n.offset.Load()
	p.origin = offset - p.skew
	sentByWall = now + offset + int64(n.clockError)
	sentByLog = sentByWall - p.skew
	// Taken at its word, a clock that is behind the log would delay every timer by
	// its error, and for good: putting it right counts as a step, which moves no delay.
	if p.reached > sentByLog {
		behind := p.reached - (now + p.origin)
		n.log.Warn("the wall clock is behind the journal, so no downtime is counted", "partition", p.number, "by", time.Duration(behind))
		sentByLog = p.reached + noteTimeEvery + int64(tick)
		sentByWall = sentByLog + p.skew
		p.origin, p.skew = p.origin+behind, p.skew-behind
		p.stepped.Store(true)
	}
	p.reached = now + p.origin

	// The wall clock keeps numbers rising even without a journal, or from an old backup.
	floor := max(p.reserved, uint64(max(now+offset, 0)))
	if last := n.numbers.Load(); last < floor {
		n.numbers.Add(floor - last)
	}
	n.number(p) // logs the header
	n.partitions[p.number].Store(p)
	return sentByLog, sentByWall
}

func (n *Node) leave(p *partition) {
	n.checkClocks()
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	n.partitions[p.number].CompareAndSwap(p, nil)
}

// keepTime makes a partition's wall-clock timers follow a step, and commits
// the changes that no call is waiting for.
func (n *Node) keepTime(ctx context.Context, p *partition) {
	noted := n.numbers.Load()
	n.every(ctx, func() {
		if p.stepped.Swap(false) {
			_ = n.scanAll(ctx, p, (*txn).followClock) // fails only with the partition
		}
		if p.writer == nil {
			return
		}
		// Arming and sending both take a number, so an idle node writes nothing.
		if last := n.numbers.Load(); last != noted && p.maybeNoteTime(n.set.Now()) {
			noted = last
		}
		p.writer.Flush()
	})
}

// maybeNoteTime logs how far log time has come. No firing waits for this header.
func (p *partition) maybeNoteTime(now int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now+p.origin-p.reached < noteTimeEvery {
		return false
	}
	p.reached = now + p.origin
	p.append(appendHeader(nil, p.header))
	return true
}

func (tx *txn) followClock(k *key) {
	switch f := &k.t.Value; {
	case !f.has(flagWall):
	case f.has(flagSent):
		// Recovery can no longer tell from its deadline that it was sent.
		tx.update(k.table, k.t, k.statusOf(k.t))
	default:
		tx.place(k.table, k.t)
	}
}

// every calls f each tick until ctx ends, off the engine's workers as f may be slow.
func (n *Node) every(ctx context.Context, f func()) {
	ticks := make(chan struct{}, 1)
	defer n.set.Every(tick, func() { signal(ticks) }).Stop()
	for {
		select {
		case <-ticks:
			f()
		case <-ctx.Done():
			return
		}
	}
}
