package zombie

// lookahead bounds CleanHead. It is less than a Step because the work is not
// yet needed, and a timer may be about to come due.
const lookahead = 64

func (h *Heap) reclaim(i int) bool {
	e := h.entries.At(i)
	return e.Ptr.reclaim(e.When)
}

// cleanTail reclaims up to limit zombies from the tail, which needs no sifting.
func (h *Heap) cleanTail(limit int) {
	for tail := h.entries.Len() - 1; limit > 0 && tail >= 0 && h.reclaim(tail); tail-- {
		h.entries.Remove(tail)
		h.counts.ReclaimedTail++
		limit--
	}
}

// CleanHead does a bounded amount of work toward making [Heap.Next] a real
// deadline, so that the owner does not wake for nothing. It tries the tail
// before each removal from the head, which would otherwise sift a zombie down
// the whole heap.
func (h *Heap) CleanHead() {
	for range lookahead {
		h.cleanTail(4)
		if h.entries.Len() == 0 {
			return
		}
		e := h.entries.At(0)
		if h.reclaim(0) {
			h.entries.Pop()
			h.counts.ReclaimedHead++
			continue
		}
		w := e.Ptr.word.Load()
		if w-1 <= e.When {
			return
		}
		h.entries.Replace(0, e.Ptr.rekey(w-1))
	}
}

// Crowded reports whether zombies are more than a quarter of the heap.
func (h *Heap) Crowded() bool { return h.Zombies() > h.entries.Len()/4 }

// BeginSweep starts a sweep however few the zombies, unless one is under way.
func (h *Heap) BeginSweep() {
	if h.cursor == 0 && h.Zombies() > 0 {
		h.cursor = h.entries.Len()
		h.counts.Sweeps++
	}
}

// Sweeping reports whether a sweep is under way.
func (h *Heap) Sweeping() bool { return h.cursor > 0 }

// Sweep takes one step of the sweep, first beginning one if the heap is Crowded.
//
// The cursor runs from tail to head, so the entry that fills a gap has been
// visited already. A Start between steps can push an entry down past the
// cursor; if that is a zombie, it waits for the next sweep.
func (h *Heap) Sweep() {
	if h.cursor == 0 {
		if !h.Crowded() {
			return
		}
		h.BeginSweep()
	}
	i := min(h.cursor, h.entries.Len())
	// Plain loads overlap their cache misses.
	for j := max(0, i-Step); j < i; j++ {
		h.entries.At(j).Ptr.word.Load()
	}
	for budget := Step; budget > 0 && i > 0; budget-- {
		e := h.entries.At(i - 1)
		switch t := e.Ptr; {
		case t.stale == 0 && t.Armed():
			i--
		case t.reclaim(e.When):
			// The gap may be filled by its parent, so look at it again.
			h.entries.Remove(i - 1)
			h.counts.ReclaimedSweep++
			i = min(i, h.entries.Len())
		case t.stale > 0:
			// A stale twin would pass for current for ever. Moving this
			// entry by a nanosecond gives the twin away.
			if h.entries.Replace(i-1, t.rekey(e.When-1)) == i-1 {
				i--
			}
		default:
			i-- // revived just now
		}
	}
	h.cursor = i
	if h.Zombies() == 0 {
		h.cursor = 0
	}
}
