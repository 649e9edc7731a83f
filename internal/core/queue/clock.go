package queue

import (
	"context"
	"math"
	"time"

	"github.com/timerd/timerd/internal/core/record"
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

var noOutage = &outage{}

func (n *Node) outageEnded(now int64) *outage { return &outage{now, n.numbers.Load() + 1} }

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

// checkClocks notices a pause of the process, and a step of the wall clock. It changes only memory.
func (n *Node) checkClocks() {
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	now := n.set.Now()
	if now-n.pulse.Load() > stallAfter {
		n.stalled.Store(n.outageEnded(now))
	}
	n.pulse.Store(now)

	old := n.offset.Load()
	offset, high := n.measureOffset()
	if offset-old <= stepForward && high-old >= stepBack {
		return
	}
	n.offset.Store(offset)
	if step := time.Duration(offset - old); step.Abs() > time.Millisecond {
		n.log.Warn("the wall clock was set", "by", step)
		for _, p := range n.loaded() {
			p.stepped.Store(true)
		}
	}
}

// maybeLogClock journals a step of the wall clock. It comes before anything else that is logged or sent after the step.
func (p *partition) maybeLogClock(n *Node) {
	if p.loggedOffset.Load() == n.offset.Load() {
		return
	}
	var offset int64
	p.amend(func(h *record.Header) {
		offset = n.offset.Load()
		// Among several owners, a step this large puts only this one's clock
		// wrong. The next, whose clock is right, would move every delay by it.
		if skew := offset - p.origin; n.clockError == 0 || time.Duration(skew-h.Skew).Abs() <= n.clockError {
			h.Skew = skew
		}
	})
	p.loggedOffset.Store(offset)
}

// mayHaveSent reports whether an earlier owner may have sent a timer. Sending is not logged, so that is whatever was due.
func (p *partition) mayHaveSent(deadline int64, flags record.Flags) bool {
	if flags&record.Wall != 0 {
		return deadline <= p.sentByWall
	}
	return deadline <= p.sentByLog && flags&record.Priority != record.Ended
}

// join starts a replayed partition's log time and numbers.
func (n *Node) join(p *partition) {
	n.checkClocks()
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	now, offset := n.set.Now(), n.offset.Load()
	p.origin = offset - p.Skew
	p.sentByWall = now + offset + int64(n.clockError)
	p.sentByLog = p.sentByWall - p.Skew
	// Taken at its word, a clock that is behind the log would delay every timer by
	// its error, and for good: putting it right counts as a step, which moves no delay.
	if p.Reached > p.sentByLog {
		behind := p.Reached - (now + p.origin)
		n.log.Warn("the wall clock is behind the journal, so no downtime is counted", "partition", p.number, "by", time.Duration(behind))
		p.sentByLog = p.Reached + noteTimeEvery + int64(tick)
		p.sentByWall = p.sentByLog + p.Skew
		p.origin, p.Skew = p.origin+behind, p.Skew-behind
		p.stepped.Store(true)
	}
	p.Reached = now + p.origin

	// The wall clock keeps numbers rising even without a journal, or from an old backup.
	floor := max(p.Reserved, uint64(max(now+offset, 0)))
	if last := n.numbers.Load(); last < floor {
		n.numbers.Add(floor - last)
	}
	p.floor = floor
	p.loggedOffset.Store(offset)
	p.cover(n.takeNumbers(1)) // logs the header
	n.partitions[p.number].Store(p)
}

func (n *Node) leave(p *partition) {
	n.checkClocks()
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	if n.partitions[p.number].CompareAndSwap(p, nil) {
		p.maybeLogClock(n)
	}
}

// keepTime makes a partition's wall-clock timers follow a step, arms those that a
// flood left, and commits the changes that no call is waiting for.
func (n *Node) keepTime(ctx context.Context, p *partition) {
	noted := n.numbers.Load()
	n.every(ctx, func() {
		if p.stepped.Swap(false) {
			n.wakeThawers()
			_ = n.scanAll(ctx, p, (*txn).followClock) // fails only with the partition
		}
		if p.unarmed.Swap(false) {
			_ = n.scanAll(ctx, p, (*txn).armIfNeeded)
		}
		if p.writer == nil {
			return
		}
		p.maybeLogClock(n)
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
	if now+p.origin-p.Reached < noteTimeEvery {
		return false
	}
	p.Reached = now + p.origin
	p.append(record.AppendHeader(nil, p.Header))
	return true
}

func (tx *txn) followClock(k *key) {
	switch f := &k.t.Value; {
	case !f.has(record.Wall):
	case f.has(record.Sent):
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

// Skip is for tests on a clock of their own. jump must move the Set's clock and Wall forward together.
// That counts as no pause of the process, and every ack timeout starts again.
func (n *Node) Skip(jump func()) {
	n.skipping.Inc()
	defer n.skipping.Dec()
	n.clockMu.Lock()
	jump()
	n.pulse.Store(n.set.Now())
	n.clockMu.Unlock()

	tx := n.begin()
	defer tx.end()
	for _, q := range n.allQueues() {
		tx.eachStripe(q, func(s *stripe) {
			for _, h := range s.holdings {
				tx.renewSince(h, math.MinInt64)
			}
		})
	}
}
