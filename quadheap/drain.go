package quadheap

// sift is an entry on its way down from the root, and the hole it has reached.
type sift[T any] struct {
	p int
	e Entry[T]
}

// PopDue pops entries whose When is at most now into out, in order, until out
// is full. It returns how many it popped.
//
// A sift through a large heap is a chain of cache misses. PopDue keeps one sift
// going at each level and moves them all down a level in turn, so their misses
// overlap. The deepest goes first, so none looks at a family with a hole in it.
func (h *Heap[T]) PopDue(now int64, out []Entry[T]) int {
	var sifts [32]sift[T] // one for each level that an int can index
	active, n := 0, 0
	for {
		switch {
		case n < len(out) && h.n > 0 && h.top[root].When <= now:
			out[n] = h.top[root]
			n++
			// The tail is no hole: a sift ends as soon as it reaches a leaf.
			if tail := h.truncate(); h.n > 0 {
				sifts[active] = sift[T]{root, tail}
				active++
			}
		case active == 0:
			return n
		}
		active = h.descend(sifts[:active])
	}
}

// descend moves each sift down a level, and returns how many remain. Those are
// moved to the front.
func (h *Heap[T]) descend(sifts []sift[T]) int {
	end, remain := h.n+root, 0
	for _, s := range sifts {
		c := firstChild(s.p)
		if c+4 > end || h.Tie != nil {
			h.down(s.p, s.e)
			continue
		}
		family := h.family(c)
		k, when := earliest(family[0].When, family[1].When, family[2].When, family[3].When)
		if when >= s.e.When {
			*h.at(s.p) = s.e
			continue
		}
		*h.at(s.p) = family[k&3]
		if firstChild(c+k) >= end {
			family[k&3] = s.e
			continue
		}
		sifts[remain] = sift[T]{c + k, s.e}
		remain++
	}
	return remain
}
