package frozen

import (
	"iter"
	"math/bits"
)

const (
	runBits = 20
	// MaxRuns is how many runs an Index can tell apart.
	MaxRuns = 1 << runBits

	fullBucket  = 128 // a segment is divided when its buckets have this many entries on average
	segmentBits = 5   // so a segment has up to 4,096 entries, and is quick to divide
	maxKnown    = 24  // the last byte of a hash is its tag
)

// An Entry says which run has a timer. Entries sort by hash.
type Entry uint64

// NewEntry takes a run's number below MaxRuns.
func NewEntry(k Key, run uint32) Entry { return Entry(k)<<runBits | Entry(run) }

// Key is the timer's.
func (e Entry) Key() Key { return Key(e >> runBits) }

// Run is the run's number.
func (e Entry) Run() uint32 { return uint32(e % MaxRuns) }

// An Index is a set of entries, in 5 to 8 bytes each. It is not safe for concurrent use.
//
// The leading bits of a hash choose a segment, and the next a bucket in it. A bucket does not store
// those bits, so entries get smaller as there are more of them. It is in no order, so adding is quick.
type Index struct {
	prefix    uint32 // the leading bits that all its hashes have, and then zeros
	shared    uint8  // how many bits that is
	depth     uint8  // how many choose a place in directory, those included
	directory []*segment
	len       int
	bytes     int // of the segments
	free      int // in them, for entries to come
}

// NewIndex returns an Index for the hashes whose first few bits have a given value.
func NewIndex(value uint32, bits uint8) Index {
	return Index{prefix: uint32(uint64(value) << (32 - bits)), shared: bits, depth: bits}
}

// Len is the number of entries.
func (x *Index) Len() int { return x.len }

// Bytes is the memory that it takes.
func (x *Index) Bytes() int { return x.bytes + 8*len(x.directory) }

// Used is Bytes without the room that it has for more entries.
func (x *Index) Used() int { return x.Bytes() - x.free }

// Find yields the entries with a hash.
func (x *Index) Find(hash uint32) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if x.len == 0 {
			return
		}
		s := x.segmentOf(hash)
		b := s.bucketOf(hash)
		for i := s.nextWithTag(b, byte(hash), 0); i >= 0; i = s.nextWithTag(b, byte(hash), i+1) {
			if e := s.at(b, i, hash); e.Key().Hash() == hash && !yield(e) {
				return
			}
		}
	}
}

// Insert adds an entry.
func (x *Index) Insert(e Entry) {
	if x.directory == nil {
		x.Reserve(0)
	}
	hash := e.Key().Hash()
	if s := x.segmentOf(hash); s.len >= fullBucket*len(s.buckets) && s.known < maxKnown {
		x.divide(hash, 0)
	}
	x.add(e)
	x.len++
}

func (x *Index) add(e Entry) {
	hash := e.Key().Hash()
	s := x.segmentOf(hash)
	b := s.bucketOf(hash)
	if b.len == b.cap {
		x.layOut(s)
	}
	b.len++
	s.set(b, int(b.len)-1, e)
	s.len, x.free = s.len+1, x.free-s.entrySize()
}

// Delete removes an entry that is present.
func (x *Index) Delete(e Entry) {
	hash := e.Key().Hash()
	s := x.segmentOf(hash)
	b := s.bucketOf(hash)
	i := s.nextWithTag(b, byte(hash), 0)
	for s.at(b, i, hash) != e {
		i = s.nextWithTag(b, byte(hash), i+1)
	}
	s.set(b, i, s.at(b, int(b.len)-1, hash))
	b.len--
	s.len, x.free = s.len-1, x.free+s.entrySize()
	if x.len--; x.len == 0 {
		x.Clear()
	} else if (s.len+bucketSlack*len(s.buckets))*s.entrySize() < cap(s.data)/4*3 {
		s.reserved = 0
		x.layOut(s)
	}
}

// Clear removes every entry.
func (x *Index) Clear() { *x = Index{prefix: x.prefix, shared: x.shared, depth: x.shared} }

// Reserve makes room for this many entries in all, which spares them being moved as the Index grows.
func (x *Index) Reserve(entries int) {
	if x.directory == nil {
		x.directory = []*segment{x.newSegment(x.shared, x.shared, 0)}
	}
	levels := uint8(bits.Len(uint(entries / fullBucket)))
	known := min(x.shared+levels, maxKnown)
	if x.directory[0].known >= known {
		return
	}
	for hash := uint64(x.prefix); hash < x.end(); {
		switch s := x.segmentOf(uint32(hash)); {
		case s.known >= known:
			hash = endOf(uint32(hash), s.depth)
		case s.known == known-1:
			x.divide(uint32(hash), entries>>levels)
		default:
			x.divide(uint32(hash), 0)
		}
	}
}

// Span appends, in no order, every entry whose hash is at least from and less than
// next, which it picks so that they number about a hundred.
func (x *Index) Span(dst []Entry, from uint32) (entries []Entry, next uint64) {
	if x.len == 0 {
		return dst, x.end()
	}
	s := x.segmentOf(from)
	b := s.bucketOf(from)
	for i := range int(b.len) {
		if e := s.at(b, i, from); e.Key().Hash() >= from {
			dst = append(dst, e)
		}
	}
	return dst, endOf(from, s.known)
}

// All yields every entry.
func (x *Index) All(yield func(Entry) bool) {
	for hash := uint64(x.prefix); x.len > 0 && hash < x.end(); {
		s := x.segmentOf(uint32(hash))
		for e := range s.all(uint32(hash)) {
			if !yield(e) {
				return
			}
		}
		hash = endOf(uint32(hash), s.depth)
	}
}

func (x *Index) end() uint64 { return endOf(x.prefix, x.shared) }

func (x *Index) placeOf(hash uint32) int { return int(uint64(hash-x.prefix) >> (32 - x.depth)) }

func (x *Index) segmentOf(hash uint32) *segment { return x.directory[x.placeOf(hash)] }

// divide replaces a hash's segment with twice as many buckets, which have room for at least so many
// entries each. They are in two segments if that is too many for one.
func (x *Index) divide(hash uint32, room int) {
	old := x.segmentOf(hash)
	depth := max(old.depth+segmentBits, old.known+1) - segmentBits
	if depth > x.depth {
		doubled := make([]*segment, 2*len(x.directory))
		for i := range doubled {
			doubled[i] = x.directory[i/2]
		}
		x.directory, x.depth = doubled, depth
	}
	places := x.directory[x.placeOf(startOf(hash, old.depth)):][:1<<(x.depth-old.depth)]
	for i := range places {
		if i%(1<<(x.depth-depth)) == 0 {
			places[i] = x.newSegment(depth, old.known+1, max(room, old.len/len(old.buckets)/2))
		} else {
			places[i] = places[i-1]
		}
	}
	for e := range old.all(hash) {
		x.add(e)
	}
	x.bytes, x.free = x.bytes-old.bytes(), x.free-old.free()
}

func (x *Index) newSegment(depth, known uint8, room int) *segment {
	s := &segment{buckets: make([]bucket, 1<<(known-depth)), depth: depth, known: known, width: (maxKnown - known + lowBits + 7) / 8}
	x.bytes += s.bytes()
	s.reserved = room
	x.layOut(s)
	return s
}

func (x *Index) layOut(s *segment) {
	before := cap(s.data)
	s.layOut()
	x.bytes, x.free = x.bytes+cap(s.data)-before, x.free+cap(s.data)-before
}
