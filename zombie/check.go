//go:build invariants

package zombie

import (
	"fmt"
	"math/rand/v2"
)

// check panics if the heap is out of order, or disagrees with its timers. What
// it tests holds even while Stop and Postpone are running. It takes time in
// proportion to the heap, so a large one is checked only now and then.
func (h *Heap) check() {
	if rand.N(h.entries.Len()+1) > 16 {
		return
	}
	type tally struct {
		entries    uint32
		hasCurrent bool
	}
	timers := make(map[*State]tally)
	for i := range h.entries.Len() {
		e := h.entries.At(i)
		if i > 0 && e.When < h.entries.At((i-1)/4).When {
			panic(fmt.Sprintf("zombie: entry %d is earlier than its parent", i))
		}
		w, seen := e.Ptr.word.Load(), timers[e.Ptr]
		current := w != retired && e.Ptr.key == fingerprint(e.When) && e.When < max(w, -w)
		timers[e.Ptr] = tally{seen.entries + 1, seen.hasCurrent || current}
	}
	for t, seen := range timers {
		switch w := t.word.Load(); {
		case w == free:
			panic("zombie: an entry points to a free timer")
		case w == retired && seen.entries != t.stale, w != retired && seen.entries != t.stale+1:
			panic(fmt.Sprintf("zombie: a timer with word %d has %d entries and counts %d stale", w, seen.entries, t.stale))
		case w != retired && !seen.hasCurrent:
			panic(fmt.Sprintf("zombie: a timer with word %d has no entry that is due in time", w))
		}
	}
}
