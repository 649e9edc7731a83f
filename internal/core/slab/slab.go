// Package slab stores many small arrays in a few large ones.
//
// Cells are addressed by 32-bit references, so a structure built on a slab of
// pointer-free values is invisible to the garbage collector. A chunk is let go
// when its last cell is freed, and Drain helps to empty the sparse ones.
package slab

import (
	"math/bits"
	"slices"
	"unsafe"
)

const (
	cellBits   = 9
	maxCells   = 1 << cellBits
	chunkBytes = 32 << 10
	pageBytes  = 4 << 10
	// Less waste than this is not worth moving cells for.
	tolerated = 64 << 10
)

// A Ref names a cell. The zero Ref names none.
type Ref uint32

// A Slab is empty as a zero value. It is not safe for concurrent use.
type Slab[T any] struct {
	// Arrays, if it is set before the first Alloc, supplies the chunks.
	Arrays Arrays[T]

	chunks  []chunk[T]
	vacant  []uint32 // places in chunks to use again
	classes []class

	// Counts of elements.
	reserved, used int
	freed          int // since the last Drain
}

// Arrays makes arrays, and wants to be told when each is let go.
type Arrays[T any] interface {
	// New may return more capacity than was asked for.
	New(n int) []T
	Free([]T)
}

// A class is all the cells of one width.
type class struct {
	width, used int
	open        []uint32 // chunks with a free cell, unless draining

	_ [24]byte // fills a cache line, as its neighbour may be another P's
}

type chunk[T any] struct {
	cells    []T
	width    uint32
	size     uint16 // in cells
	used     uint16
	openAt   uint32 // its place in its class's open list
	class    uint16
	draining bool
	taken    [maxCells / 64]uint64
}

// Width is the length of the cell that holds n elements: at most an eighth more, past 64.
func Width(n int) int {
	if n <= 1 {
		return 1
	}
	step := 1 << max(3, bits.Len(uint(n-1))-4)
	return (n + step - 1) &^ (step - 1)
}

// Get returns a cell, Width elements long.
func (s *Slab[T]) Get(r Ref) []T {
	c := &s.chunks[r>>cellBits-1]
	start := uint32(r%maxCells) * c.width
	return c.cells[start : start+c.width : start+c.width]
}

// Alloc returns a cell for n elements. It holds whatever its last user left.
func (s *Slab[T]) Alloc(n int) Ref {
	k := s.classOf(Width(n))
	cl := &s.classes[k]
	if len(cl.open) == 0 {
		s.addChunk(k)
	}
	number := cl.open[len(cl.open)-1]
	c := &s.chunks[number]
	word := 0
	for c.taken[word] == 1<<64-1 {
		word++
	}
	bit := bits.TrailingZeros64(^c.taken[word])
	c.taken[word] |= 1 << bit
	if c.used++; c.used == c.size {
		s.shut(number)
	}
	cl.used++
	s.used += cl.width
	return Ref((number+1)<<cellBits | uint32(word*64+bit))
}

// Free gives a cell back.
func (s *Slab[T]) Free(r Ref) {
	number, cell := uint32(r>>cellBits-1), r%maxCells
	c := &s.chunks[number]
	cl := &s.classes[c.class]
	if c.used == c.size {
		s.reopen(number)
	}
	c.taken[cell/64] &^= 1 << (cell % 64)
	c.used--
	cl.used--
	s.used -= cl.width
	s.freed += cl.width
	// Keeping a class's last open chunk saves making one for every other call.
	if c.used > 0 || !c.draining && len(cl.open) == 1 && c.size > 1 {
		return
	}
	if !c.draining {
		s.shut(number)
	}
	s.dropChunk(c)
	s.vacant = append(s.vacant, number)
}

func (s *Slab[T]) dropChunk(c *chunk[T]) {
	if s.reserved -= cap(c.cells); s.Arrays != nil && c.cells != nil {
		s.Arrays.Free(c.cells)
	}
	*c = chunk[T]{}
}

// Close frees every cell, and leaves the zero Slab.
func (s *Slab[T]) Close() {
	for i := range s.chunks {
		s.dropChunk(&s.chunks[i])
	}
	*s = Slab[T]{}
}

// End is above every cell in use, and never falls.
func (s *Slab[T]) End() Ref { return Ref(len(s.chunks)+1) << cellBits }

// Next returns the first cell in use at or above r, or End if there is none.
func (s *Slab[T]) Next(r Ref) Ref {
	for r = max(r, maxCells); r < s.End(); r = r&^63 + 64 {
		if c := &s.chunks[r>>cellBits-1]; c.used > 0 {
			if rest := c.taken[r%maxCells/64] >> (r % 64); rest != 0 {
				return r + Ref(bits.TrailingZeros64(rest))
			}
		}
	}
	return s.End()
}

// HasRoom reports whether Alloc(n) would take no more memory.
func (s *Slab[T]) HasRoom(n int) bool { return len(s.classes[s.classOf(Width(n))].open) > 0 }

// Reserved is the number of elements in memory, in use or not.
func (s *Slab[T]) Reserved() int { return s.reserved }

// Used is the number of elements in cells that are in use.
func (s *Slab[T]) Used() int { return s.used }

// Sparse reports whether most of the slab has fallen out of use since the last Drain.
func (s *Slab[T]) Sparse() bool {
	return s.reserved > 2*s.used+tolerated/s.elementSize() && s.freed > s.reserved/4
}

// Loose is Sparse for when memory is short: a sixteenth is enough, however small the slab.
func (s *Slab[T]) Loose() bool { return min(s.reserved-s.used, s.freed) > s.reserved/16 }

// Drain closes to Alloc as many of the emptiest chunks as the others have room for. The caller
// then moves each cell that is Draining, and calls EndDrain.
func (s *Slab[T]) Drain() {
	for k := range s.classes {
		emptiest, spare := slices.Clone(s.classes[k].open), 0
		slices.SortFunc(emptiest, func(a, b uint32) int { return int(s.chunks[a].used) - int(s.chunks[b].used) })
		for _, number := range emptiest {
			spare += int(s.chunks[number].size - s.chunks[number].used)
		}
		for _, number := range emptiest {
			// A chunk that is at most half full is worth moving to a new, smaller one.
			if c := &s.chunks[number]; c.used > 0 && (int(c.size) <= spare || c.used <= c.size/2) {
				s.shut(number)
				c.draining, spare = true, spare-int(c.size)
			}
		}
	}
}

// Draining reports whether a cell should be moved.
func (s *Slab[T]) Draining(r Ref) bool { return r != 0 && s.chunks[r>>cellBits-1].draining }

// EndDrain opens the chunks that could not be emptied.
func (s *Slab[T]) EndDrain() {
	s.freed = 0
	for i := range s.chunks {
		if c := &s.chunks[i]; c.draining {
			c.draining = false
			s.reopen(uint32(i))
		}
	}
}

func (s *Slab[T]) elementSize() int {
	var element T
	return int(unsafe.Sizeof(element))
}

// classOf searches from the start: most slabs see only a few widths.
func (s *Slab[T]) classOf(width int) int {
	for k := range s.classes {
		if s.classes[k].width == width {
			return k
		}
	}
	s.classes = append(s.classes, class{width: width})
	return len(s.classes) - 1
}

// addChunk grows a small class by a quarter, so that a slab with few cells is small.
func (s *Slab[T]) addChunk(k int) {
	cl := &s.classes[k]
	size := max(1, min(cl.used/4+2, maxCells, chunkBytes/(cl.width*s.elementSize())))
	var cells []T
	switch bytes := size * cl.width * s.elementSize(); {
	case s.Arrays != nil:
		cells = s.Arrays.New(size * cl.width)
	case bytes > chunkBytes/2: // the allocator gives these whole pages, and make leaves new ones untouched
		cells = make([]T, (bytes+pageBytes-1)&^(pageBytes-1)/s.elementSize())
		populate(cells)
	default:
		cells = slices.Grow(cells, size*cl.width) // the capacity shows what the allocator really set aside
	}
	size = min(cap(cells)/cl.width, maxCells)

	number := uint32(len(s.chunks))
	if last := len(s.vacant) - 1; last >= 0 {
		number, s.vacant = s.vacant[last], s.vacant[:last]
	} else {
		s.chunks = append(s.chunks, chunk[T]{})
	}
	s.chunks[number] = chunk[T]{
		cells: cells[:size*cl.width],
		width: uint32(cl.width),
		size:  uint16(size),
		class: uint16(k),
	}
	s.reserved += cap(cells)
	s.reopen(number)
}

func (s *Slab[T]) reopen(number uint32) {
	c := &s.chunks[number]
	cl := &s.classes[c.class]
	c.openAt = uint32(len(cl.open))
	cl.open = append(cl.open, number)
}

func (s *Slab[T]) shut(number uint32) {
	c := &s.chunks[number]
	cl := &s.classes[c.class]
	last := cl.open[len(cl.open)-1]
	cl.open[c.openAt] = last
	s.chunks[last].openAt = c.openAt
	cl.open = cl.open[:len(cl.open)-1]
}
