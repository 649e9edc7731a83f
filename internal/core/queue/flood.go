package queue

import (
	"math"
	"time"

	"go.uber.org/atomic"
)

const (
	// Timers are flooding in if one pass of the freezer is needed this soon after another.
	floodSpan = int64(3 * time.Second)
	// A timer is always armed if it is due within this long.
	leastUnarmed = int64(10 * time.Minute)
)

// A flood is a time in which most new timers are frozen within seconds. Those that are far enough off are
// not armed meanwhile, as their entries would only have to be swept from the heaps (bench's row "freezing").
type flood struct {
	since       atomic.Int64 // engine time
	until       atomic.Int64 // unless another pass prolongs it
	unarmedFrom atomic.Int64 // the due time past which timers are not armed
}

// prolong is for a pass that is freezing the timers that are due from a given time on.
func (f *flood) prolong(now, frozenFrom int64) {
	f.until.Store(now + floodSpan)
	if f.unarmedFrom.Swap(max(frozenFrom, now+leastUnarmed)) == math.MaxInt64 {
		f.since.Store(now)
	}
}

// maybeEndFlood has the timers armed that it left in memory, well before any can be due. It runs each tick, even if the freezer is stuck.
func (n *Node) maybeEndFlood() {
	f := &n.flood
	if n.set.Now() > min(f.until.Load(), f.since.Load()+leastUnarmed/2) && f.unarmedFrom.Swap(math.MaxInt64) != math.MaxInt64 {
		for _, p := range n.loaded() {
			p.unarmed.Store(true)
		}
	}
}

func (tx *txn) armIfNeeded(k *key) {
	if k.t.Value.state() == pending && !k.t.Armed() {
		tx.place(k.table, k.t)
	}
}
