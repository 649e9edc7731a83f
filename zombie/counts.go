package zombie

import "go.uber.org/atomic"

// Counts describes a Heap. At rest, Zombies is Marked less Revived and the
// three kinds of Reclaimed.
type Counts struct {
	Live, Zombies, Entries uint64 // now

	Marked, Revived                              uint64
	ReclaimedTail, ReclaimedHead, ReclaimedSweep uint64
	Fired, Sweeps                                uint64
}

// ledger has the counters that are written without the heap's lock, padded so
// that a Stop on one core does not take the heap's cache lines from another.
type ledger struct {
	_       [64]byte
	marked  atomic.Uint64
	revived atomic.Uint64
	limit   atomic.Uint64 // alert when marked-revived reaches this; 0 for never

	// Alert is called as [Heap.Watch] describes, with or without the heap's
	// lock held. Set it before the heap is used.
	Alert func()
	_     [64]byte
}

func (l *ledger) mark() { l.maybeAlert(l.marked.Inc()) }

func (l *ledger) maybeAlert(marked uint64) {
	limit := l.limit.Load()
	if limit != 0 && marked >= limit+l.revived.Load() && l.limit.CompareAndSwap(limit, 0) {
		l.Alert()
	}
}

func (c *Counts) reclaimed() uint64 { return c.ReclaimedTail + c.ReclaimedHead + c.ReclaimedSweep }

// Zombies returns the number of entries that stand for no armed timer.
func (h *Heap) Zombies() int {
	gone := h.revived.Load() + h.counts.reclaimed()
	return min(max(int(h.marked.Load()-gone), 0), h.entries.Len())
}

// Watch asks for one call of Alert: at the first zombie if first is set, and
// otherwise by the time that the heap, at its present length, is Crowded. It
// replaces the request before it.
func (h *Heap) Watch(first bool) {
	limit := h.counts.reclaimed() + 1
	if !first {
		limit += uint64(h.entries.Len() / 4)
	}
	h.limit.Store(limit)
	// A Stop that came before the store did not see it.
	h.maybeAlert(h.marked.Load())
}

// Counts returns the heap's counters.
func (h *Heap) Counts() Counts {
	c := h.counts
	c.Revived = h.revived.Load()
	c.Marked = h.marked.Load()
	c.Entries = uint64(h.entries.Len())
	c.Zombies = min(c.Marked-min(c.Marked, c.Revived+c.reclaimed()), c.Entries)
	c.Live = c.Entries - c.Zombies
	return c
}
