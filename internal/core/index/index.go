// Package index maps 32-bit hashes to slab cells, in 8 bytes an entry.
//
// It is an extendible hash table: the leading bits of a hash choose a segment,
// and the next bits a place in it, from which probing is linear. Growth splits
// one small segment at a time, so it never stalls. Entries lie nearly in hash
// order, so a hash is a cursor that outlasts any growth, shrinking or restart.
package index

import (
	"iter"

	"github.com/timerd/timerd/internal/core/slab"
)

const (
	minBits  = 3
	maxBits  = 12 // a segment of 32 KiB splits in about 20 µs
	spanBits = 7

	usualSearch = 4 // places past the first
)

// End is the cursor past the last hash.
const End = 1 << 32

// An Entry is a hash and a cell. Entries sort by hash; the zero Entry is a free place.
type Entry uint64

func entry(hash uint32, ref slab.Ref) Entry { return Entry(hash)<<32 | Entry(ref) }

// Hash is the entry's key.
func (e Entry) Hash() uint32 { return uint32(e >> 32) }

// Ref is the entry's value.
func (e Entry) Ref() slab.Ref { return slab.Ref(e) }

// An Index is empty as a zero value. It is not safe for concurrent use.
type Index struct {
	directory []*segment // by the first depth bits of a hash
	depth     uint8
	len       int
}

type segment struct {
	places []Entry // 1<<bits of them, at most three quarters used
	used   int
	bits   uint8
	depth  uint8 // its hashes share this many leading bits

	_ [24]byte // fills a cache line, as its neighbour may be another P's
}

// Len is the number of entries.
func (x *Index) Len() int { return x.len }

// Near returns the ends of the places that a search for hash usually reads, so that
// the caller can bring them into the cache. The Index must not be empty.
func (x *Index) Near(hash uint32) (first, last *Entry) {
	s := x.segmentOf(hash)
	home := s.home(hash)
	return &s.places[home], &s.places[(home+usualSearch)&(len(s.places)-1)]
}

// Find yields the cells that were inserted with hash.
func (x *Index) Find(hash uint32) iter.Seq[slab.Ref] {
	return func(yield func(slab.Ref) bool) {
		if x.len == 0 {
			return
		}
		s := x.segmentOf(hash)
		for i := s.home(hash); s.places[i] != 0; i = s.next(i) {
			if e := s.places[i]; e.Hash() == hash && !yield(e.Ref()) {
				return
			}
		}
	}
}

// Insert adds an entry.
func (x *Index) Insert(hash uint32, ref slab.Ref) {
	if x.directory == nil {
		x.directory = []*segment{newSegment(minBits, 0)}
	}
	s := x.segmentOf(hash)
	for s.used >= len(s.places)/4*3 {
		if s.bits < maxBits {
			s.resize(s.bits + 1)
		} else {
			x.split(s, hash)
			s = x.segmentOf(hash)
		}
	}
	s.insert(entry(hash, ref))
	x.len++
}

// Delete removes an entry that is present.
func (x *Index) Delete(hash uint32, ref slab.Ref) {
	s := x.segmentOf(hash)
	hole := s.home(hash)
	for s.places[hole] != entry(hash, ref) {
		hole = s.next(hole)
	}
	// Shift the rest of the run back, so that churn leaves no tombstones.
	mask := len(s.places) - 1
	for i := s.next(hole); s.places[i] != 0; i = s.next(i) {
		if e := s.places[i]; (i-s.home(e.Hash()))&mask >= (i-hole)&mask {
			s.places[hole], hole = e, i
		}
	}
	s.places[hole] = 0
	s.used--
	x.len--
	if s.used < len(s.places)/16 && s.bits >= minBits+2 {
		s.resize(s.bits - 2)
	}
}

// Span appends, in no order, every entry whose hash is at least from and less
// than next, which it picks so that they number about a hundred at most.
func (x *Index) Span(dst []Entry, from uint64) (entries []Entry, next uint64) {
	if x.len == 0 {
		return dst, End
	}
	s := x.segmentOf(uint32(from))
	width := uint64(End) >> (s.depth + s.bits - min(s.bits, spanBits))
	next = from&^(width-1) + width
	i := s.home(uint32(from))
	homes := s.home(uint32(next-1)) - i + 1
	for n := 0; n < len(s.places) && (n < homes || s.places[i] != 0); n, i = n+1, s.next(i) {
		if e := s.places[i]; e != 0 && uint64(e.Hash()) >= from && uint64(e.Hash()) < next {
			dst = append(dst, e)
		}
	}
	return dst, next
}

func (x *Index) segmentOf(hash uint32) *segment {
	return x.directory[uint64(hash)<<x.depth>>32]
}

// split divides s, which holds hash, by one more leading bit.
func (x *Index) split(s *segment, hash uint32) {
	if s.depth == x.depth {
		doubled := make([]*segment, 2*len(x.directory))
		for i := range doubled {
			doubled[i] = x.directory[i/2]
		}
		x.directory = doubled
		x.depth++
	}
	s.depth++
	upper := newSegment(maxBits, s.depth)
	half := 1 << (x.depth - s.depth)
	first := int(uint64(hash)<<x.depth>>32)&^(2*half-1) + half
	for i := range half {
		x.directory[first+i] = upper
	}

	// The lower half stays where it is, so that growth makes no garbage.
	var old [1 << maxBits]Entry
	copy(old[:], s.places)
	clear(s.places)
	s.used = 0
	for _, e := range &old {
		if e != 0 {
			x.segmentOf(e.Hash()).insert(e)
		}
	}
}

func newSegment(bits, depth uint8) *segment {
	s := &segment{places: make([]Entry, 1<<bits), bits: bits, depth: depth}
	clear(s.places) // a new page that is read before it is written faults twice, and interrupts every other core
	return s
}

func (s *segment) home(hash uint32) int { return int(uint64(hash<<s.depth) << s.bits >> 32) }

func (s *segment) next(i int) int { return (i + 1) & (len(s.places) - 1) }

func (s *segment) insert(e Entry) {
	i := s.home(e.Hash())
	for s.places[i] != 0 {
		i = s.next(i)
	}
	s.places[i] = e
	s.used++
}

func (s *segment) resize(bits uint8) {
	old := s.places
	*s = *newSegment(bits, s.depth)
	for _, e := range old {
		if e != 0 {
			s.insert(e)
		}
	}
}
