package zombie

import (
	"go.uber.org/atomic"

	"github.com/timerd/timerd/quadheap"
)

type entry = quadheap.Entry[*State]

// Step is the most entries that one call visits, which bounds how long the
// heap's lock is held.
const Step = 256

// startsPerStep paces the sweep by Start, so that zombies cannot pile up faster
// than they are reclaimed however little the owner gets to sweep.
const startsPerStep = 32

// Heap is a heap of timers and their zombies. The zero value is empty.
//
// Stop and Postpone may be called at any time. Every other method needs the
// heap's lock, which the owner provides. A timer that is not [State.Free] must
// be passed only to the heap that it started in.
type Heap struct {
	entries quadheap.Heap[*State]
	recent  int    // where the last Start put its entry; only a hint
	starts  uint   // paces the sweep
	cursor  int    // the sweep has yet to visit the indexes below this
	counts  Counts // but for those that the ledger keeps

	// suspectTwins makes a sweep part entries that share a fingerprint. That
	// costs time, so it is done only for zombies that outlast ordinary sweeps.
	suspectTwins bool

	ledger
}

// Due is a timer that has fired, with the Kind that it had at that moment.
type Due struct {
	Timer *State
	Kind  uint8
}

// Hide keeps the garbage collector from scanning the entries. Until Reveal, the
// owner must keep each timer alive until it sees it Free under the heap's lock.
func (h *Heap) Hide() { h.entries.Hide() }

// Reveal undoes Hide, if there was one, in time proportional to the heap.
func (h *Heap) Reveal() { h.entries.Reveal() }

// Len returns the number of entries, zombies included.
func (h *Heap) Len() int { return h.entries.Len() }

// Next returns a time before which no timer is due, or Never.
func (h *Heap) Next() int64 {
	if h.entries.Len() == 0 {
		return Never
	}
	return h.entries.At(0).When
}

// Stop makes t a zombie, and reports whether it was armed.
func (h *Heap) Stop(t *State) bool {
	for {
		w := t.word.Load()
		if w <= 0 {
			return false
		}
		if t.word.CompareAndSwap(w, -w) {
			h.mark()
			return true
		}
	}
}

// Postpone arms t for when if its entry can serve, which it can unless when is
// before t's last deadline. If ok is false nothing changed: use Start.
func (h *Heap) Postpone(t *State, when int64) (wasArmed, ok bool) {
	next := clamp(when) + 1
	for {
		w := t.word.Load()
		if w == free || w == retired || next < max(w, -w) {
			return false, false
		}
		if t.word.CompareAndSwap(w, next) {
			if w < 0 {
				h.revived.Inc()
			}
			return w > 0, true
		}
	}
}

// Start arms t for when with a new entry, and reports whether it was armed.
func (h *Heap) Start(t *State, when int64) (wasArmed bool) {
	when = clamp(when)
	w := t.word.Swap(when + 1)
	if w != free && w != retired {
		t.stale++
	}
	if w > 0 {
		h.mark()
	}
	h.add(t.rekey(when))
	return w > 0
}

// StartFree is Start for a free timer that no other goroutine is using, which
// saves an atomic write.
func (h *Heap) StartFree(t *State, when int64) {
	when = clamp(when)
	t.word = *atomic.NewInt64(when + 1)
	h.add(t.rekey(when))
}

func (h *Heap) add(e entry) {
	h.place(e)
	if h.starts++; h.starts%startsPerStep == 0 {
		h.Sweep()
	}
	h.check()
}

// place adds e. Most timers are stopped soon after they start, so the previous
// entry is the likeliest zombie, is still in the cache, and sits about where e
// belongs.
func (h *Heap) place(e entry) {
	if i := h.recent; i < h.entries.Len() && h.reclaim(i) {
		switch i {
		case h.entries.Len() - 1:
			h.counts.ReclaimedTail++
			if i > 0 && !h.entries.At(i-1).Ptr.Armed() {
				h.entries.Remove(i)
				h.cleanTail(Step)
				h.recent = h.entries.Insert(e)
				return
			}
		case 0:
			h.counts.ReclaimedHead++
		default:
			h.counts.ReclaimedSweep++
		}
		h.recent = h.entries.Replace(i, e)
		return
	}
	h.recent = h.entries.Insert(e)
}

// Fire takes up to Step entries that are due at now, and appends the timers
// that thereby fire to due, earliest entry first. Zombies and postponed timers
// count toward the step, so more may be due even if none was appended.
func (h *Heap) Fire(now int64, due []Due) []Due {
	if h.Next() > now {
		return due
	}
	var taken [Step]entry
	n := h.entries.PopDue(now, taken[:])
	// Plain loads overlap their cache misses; the swaps below would not.
	for _, e := range taken[:n] {
		e.Ptr.word.Load()
	}
	for _, e := range taken[:n] {
		if kind := e.Ptr.Kind; h.settle(e, now) {
			due = append(due, Due{e.Ptr, kind})
		}
	}
	h.check()
	return due
}

// settle fires, reclaims or puts back an entry that was taken from the head,
// and reports whether it fired.
func (h *Heap) settle(e entry, now int64) bool {
	t := e.Ptr
	for {
		switch w := t.word.Load(); {
		case w <= 0 || !t.current(e.When, w):
			if t.reclaim(e.When) {
				h.counts.ReclaimedHead++
				return false
			}
		case w-1 > now:
			h.entries.Push(t.rekey(w - 1))
			return false
		case t.release(w):
			h.counts.Fired++
			return true
		}
	}
}

// rekey returns the entry that is from now on t's current one.
func (t *State) rekey(when int64) entry {
	t.key = fingerprint(when)
	return entry{Ptr: t, When: when}
}

// Clear stops and reclaims every timer but those of the kind to keep. It is
// the one call that takes time in proportion to the heap.
func (h *Heap) Clear(keep uint8) {
	var kept []entry
	for h.entries.Len() > 0 {
		tail := h.entries.Len() - 1
		e := h.entries.At(tail)
		spare := e.Ptr.Kind == keep
		if !spare {
			h.Stop(e.Ptr)
		}
		switch {
		case h.reclaim(tail):
			h.counts.ReclaimedTail++
		case spare:
			kept = append(kept, e)
		default:
			continue // revived since the Stop
		}
		h.entries.Remove(tail)
	}
	for _, e := range kept {
		h.entries.Push(e)
	}
	h.check()
}
