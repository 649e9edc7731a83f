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
	defer h.check()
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
	h.suspectTwins = true
	h.maybeBeginSweep()
}

func (h *Heap) maybeBeginSweep() {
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
	if h.cursor == 0 && h.Crowded() {
		h.maybeBeginSweep()
	}
	if h.cursor == 0 {
		return
	}
	h.cursor = min(h.cursor, h.entries.Len())
	for budget := Step; budget > 0 && h.cursor > 0; {
		budget -= h.sweepRun(budget)
	}
	if h.cursor == 0 || h.Zombies() == 0 {
		h.cursor, h.suspectTwins = 0, h.Crowded()
	}
	h.check()
}

// sweepRun moves the cursor over at most limit entries, and returns how many.
func (h *Heap) sweepRun(limit int) int {
	run := h.entries.Run(h.cursor-1, limit)
	h.cursor -= len(run)

	// This loop has no branch to mispredict, so its cache misses overlap.
	var suspects [Step]uint8
	n := 0
	for i, e := range run {
		suspects[n%Step] = uint8(i)
		n += e.Ptr.suspect()
	}
	for n--; n >= 0; n-- {
		h.sweepAt(h.cursor + int(suspects[n]))
	}
	return len(run)
}

// sweepAt reclaims zombies until the entry at index i is not one: a gap may be
// filled by its parent, which the cursor would otherwise miss.
func (h *Heap) sweepAt(i int) {
	for i < h.entries.Len() {
		e := h.entries.At(i)
		switch t := e.Ptr; {
		case t.reclaim(e.When):
			h.counts.ReclaimedSweep++
			if !h.entries.Delete(i) {
				return
			}
		case t.stale > 0 && h.suspectTwins:
			// A stale entry with the same fingerprint would pass for current
			// for ever. Moving this one by a nanosecond gives it away.
			if h.entries.Replace(i, t.rekey(e.When-1)) == i {
				return
			}
		default:
			return
		}
	}
}
