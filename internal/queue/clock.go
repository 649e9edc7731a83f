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
		p.amend(func(h *header) { h.skew = offset - p.origin })
	}
	n.offset.Store(offset)
	if step := time.Duration(offset - old); step.Abs() > time.Millisecond {
		n.log.Warn("the wall clock was set", "by", step)
		for _, p := range loaded {
			p.stepped.Store(true)
		}
	}
}

// join starts a replayed partition's log time and numbers, and returns engine time.
func (n *Node) join(p *partition) int64 {
	n.checkClocks()
	n.clockMu.Lock()
	defer n.clockMu.Unlock()
	now, offset := n.set.Now(), n.offset.Load()
	p.origin = offset - p.skew

	// The wall clock keeps numbers rising even without a journal, or from an old backup.
	floor := max(p.reserved, uint64(max(now+offset, 0)))
	if last := n.numbers.Load(); last < floor {
		n.numbers.Add(floor - last)
	}
	n.number(p) // logs the header
	p.recovered = n.outageEnded(now)
	n.partitions[p.number].Store(p)
	return now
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
	n.every(ctx, func() {
		if p.stepped.Swap(false) {
			_ = n.scanAll(ctx, p, (*txn).followClock) // fails only with the partition
		}
		if p.writer != nil {
			p.writer.Flush()
		}
	})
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
