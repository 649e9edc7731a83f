// Package quadheap is a 4-ary min-heap of entries ordered by deadline.
//
// An entry carries a copy of its deadline, so sifting reads nothing but the
// heap, and four 16-byte siblings fill exactly one cache line. Entries are
// stored in pages: a heap grows and shrinks without copying more than one.
//
// A Heap is not safe for concurrent use.
package quadheap

// Entry is one element of a Heap. It takes 16 bytes when T is a pointer.
type Entry[T any] struct {
	Ptr  T
	When int64
}

// Heap keeps the entry with the least When at index 0. The zero value is an
// empty heap. Every change may move any entry to another index.
type Heap[T any] struct {
	// Tie, if set, reports whether a goes before b when their When is equal.
	// Without it ties have no order. Set it while the heap is empty.
	Tie func(a, b T) bool

	pages[T]
}

// root is the position of index 0. Starting at 3 puts every family of four
// siblings at a multiple of four, so none straddles a cache line or a page.
const root = 3

func parent(p int) int     { return p>>2 + 2 }
func firstChild(p int) int { return p<<2 - 8 }

// Len returns the number of entries.
func (h *Heap[T]) Len() int { return h.n }

// At returns the entry at index i: 0 is the head and Len()-1 the tail.
func (h *Heap[T]) At(i int) Entry[T] { return *h.at(h.position(i)) }

// Children returns the range of indexes that lie directly under index i, which is empty for a leaf.
// No entry there or further down comes before i's, so a search for early entries can stop at a late one.
func (h *Heap[T]) Children(i int) (first, end int) {
	first = min(firstChild(h.position(i))-root, h.n)
	return first, min(first+4, h.n)
}

// Run returns up to limit entries that end at index i, for a fast scan. There
// is at least one, and none is above another, so removing one cannot move those
// before it. The slice is read-only, and valid until the heap changes.
func (h *Heap[T]) Run(i, limit int) []Entry[T] {
	p := h.position(i)
	return h.span(max(p+1-limit, parent(p)+1, p&^(pageSize-1)), p+1)
}

// Push adds e.
func (h *Heap[T]) Push(e Entry[T]) { h.Insert(e) }

// Insert adds e and returns the index at which it came to rest.
func (h *Heap[T]) Insert(e Entry[T]) int { return h.up(h.extend(), e) - root }

// Pop removes and returns the head. It panics if the heap is empty.
func (h *Heap[T]) Pop() Entry[T] {
	head := h.At(0)
	if tail := h.truncate(); h.n > 0 {
		h.down(root, tail)
	}
	return head
}

// Remove removes the entry at index i. Removing the tail moves no other entry.
func (h *Heap[T]) Remove(i int) { h.Delete(i) }

// Delete is Remove, and reports whether the entry's parent took its place.
// Otherwise no entry before index i has moved.
func (h *Heap[T]) Delete(i int) (parentFell bool) {
	h.position(i)
	tail := h.truncate()
	return i < h.n && h.Replace(i, tail) < i
}

// Replace swaps the entry at index i for e, and returns the index at which e
// came to rest.
func (h *Heap[T]) Replace(i int, e Entry[T]) int {
	p := h.position(i)
	if p > root && h.before(&e, h.at(parent(p))) {
		return h.up(p, e) - root
	}
	if firstChild(p) >= h.n+root { // three in four entries are leaves
		*h.at(p) = e
		return i
	}
	return h.down(p, e) - root
}

func (h *Heap[T]) position(i int) int {
	if uint(i) >= uint(h.n) {
		panic("quadheap: index out of range")
	}
	return i + root
}

func (h *Heap[T]) before(a, b *Entry[T]) bool {
	return a.When < b.When || h.Tie != nil && a.When == b.When && h.Tie(a.Ptr, b.Ptr)
}

// up settles e at or above the hole at position p, and returns where.
func (h *Heap[T]) up(p int, e Entry[T]) int {
	hole := h.at(p)
	for ; p > root; p = parent(p) {
		above := h.at(parent(p))
		if e.When >= above.When && (h.Tie == nil || !h.before(&e, above)) {
			break
		}
		*hole, hole = *above, above
	}
	*hole = e
	return p
}

// down settles e at or below the hole at position p, and returns where.
func (h *Heap[T]) down(p int, e Entry[T]) int {
	hole, end := h.at(p), h.n+root
	c := firstChild(p)
	for ; h.Tie == nil && c+4 <= end; c = firstChild(p) {
		family := h.family(c)
		k, when := earliest(family[0].When, family[1].When, family[2].When, family[3].When)
		if when >= e.When {
			*hole = e
			return p
		}
		child := &family[k&3]
		*hole, hole, p = *child, child, c+k
	}
	// The general case: ties to break, or a last family with fewer than four.
	for ; c < end; c = firstChild(p) {
		family, k := h.family(c), 0
		for j := 1; j < min(4, end-c); j++ {
			if a, b := &family[j], &family[k]; a.When < b.When || a.When == b.When && h.Tie != nil && h.Tie(a.Ptr, b.Ptr) {
				k = j
			}
		}
		child := &family[k]
		if !h.before(child, &e) {
			break
		}
		*hole, hole, p = *child, child, c+k
	}
	*hole = e
	return p
}

// earliest returns the place and value of the least of four. It has no
// branches, because which sibling is least cannot be predicted.
func earliest(a, b, c, d int64) (int, int64) {
	left, right := min(a, b), min(c, d)
	l, r := bit(b < a), 2+bit(d < c)
	return l ^ (l^r)&-bit(right < left), min(left, right)
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}
