package quadheap

import "unsafe"

const (
	// A page of 16-byte entries is 64 KiB. The allocator aligns objects that
	// large, while smaller ones start behind an 8-byte header.
	pageSize = 4096

	minTop  = 8    // the first page starts this small and doubles
	maxKept = 1024 // the most that an empty heap holds on to
)

// pages is the array under a Heap, addressed by position.
type pages[T any] struct {
	n    int                   // entries; they fill positions root to root+n-1
	top  []Entry[T]            // the first page; whole whenever rest is in use
	rest []*[pageSize]Entry[T] // the pages after it
	kept int                   // top does not shrink below this

	hidden bool // the collector does not scan rest's pages
}

func (a *pages[T]) at(p int) *Entry[T] {
	if uint(p) < uint(len(a.top)) {
		return &a.top[p]
	}
	return &a.rest[uint(p)/pageSize-1][uint(p)%pageSize]
}

// family returns the four siblings that start at position p.
func (a *pages[T]) family(p int) *[4]Entry[T] {
	if p < pageSize {
		return (*[4]Entry[T])(a.top[p : p+4])
	}
	i := uint(p) % pageSize &^ 3
	return (*[4]Entry[T])(a.rest[uint(p)/pageSize-1][i : i+4])
}

// span returns the positions from lo up to hi, which are on one page.
func (a *pages[T]) span(lo, hi int) []Entry[T] {
	if lo < pageSize {
		return a.top[lo:hi]
	}
	return a.rest[lo/pageSize-1][lo%pageSize:][:hi-lo]
}

func (a *pages[T]) capacity() int { return len(a.top) + len(a.rest)*pageSize }

// extend adds a position at the end and returns it.
func (a *pages[T]) extend() int {
	p := a.n + root
	if p >= a.capacity() {
		a.grow()
	}
	a.n++
	return p
}

// truncate takes away the last position and returns what it held.
func (a *pages[T]) truncate() Entry[T] {
	a.n--
	last := a.at(a.n + root)
	e := *last
	*last = Entry[T]{}
	if a.n%4 == 0 {
		a.maybeShrink()
	}
	return e
}

func (a *pages[T]) grow() {
	if len(a.top) < pageSize {
		a.resizeTop(max(minTop, 2*len(a.top)))
		return
	}
	a.rest = append(a.rest, a.newPage())
}

func (a *pages[T]) newPage() *[pageSize]Entry[T] {
	if !a.hidden {
		return new([pageSize]Entry[T])
	}
	// The collector goes by the type that memory was allocated with.
	words := make([]uint64, unsafe.Sizeof([pageSize]Entry[T]{})/8)
	return (*[pageSize]Entry[T])(unsafe.Pointer(&words[0]))
}

// Hide keeps the garbage collector from scanning the pages that the heap adds
// from now on. Until Reveal, an entry does not keep alive what it points to: the
// caller must, for as long as the entry is in the heap.
func (h *Heap[T]) Hide() { h.hidden = true }

// Reveal undoes Hide. If the heap was hidden, it copies every page.
func (h *Heap[T]) Reveal() {
	if !h.hidden {
		return
	}
	h.hidden = false
	for i, old := range h.rest {
		h.rest[i] = h.newPage()
		*h.rest[i] = *old
	}
}

// maybeShrink leaves enough room that a heap of wavering length does not
// allocate at each turn, even if it loses a quarter of its entries, as in a sweep.
func (a *pages[T]) maybeShrink() {
	used := a.n + root
	if last := len(a.rest) - 1; last >= 0 {
		if a.capacity()-used > pageSize+pageSize/2+used/3 {
			a.rest[last] = nil
			a.rest = a.rest[:last]
		}
		return
	}
	floor := max(a.kept, 4*minTop)
	if len(a.top) <= floor || used > len(a.top)/8 {
		return
	}
	a.rest = nil
	a.resizeTop(max(floor, len(a.top)/4))
	if len(a.top) == floor {
		// A heap that fills and drains again and again keeps more each time.
		a.kept = min(2*floor, maxKept)
	}
}

func (a *pages[T]) resizeTop(size int) {
	top := make([]Entry[T], size)
	copy(top, a.top)
	a.top = top
}
