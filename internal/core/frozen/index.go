package frozen

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"slices"
	"unsafe"
)

const (
	runBits = 20
	// MaxRuns is how many runs an Index can tell apart.
	MaxRuns = 1 << runBits

	maxLeaf  = 128
	maxDepth = 24 // the last byte of a hash is its tag
	lowBits  = checkBits + runBits
	lowMask  = 1<<lowBits - 1

	leafCost = int(unsafe.Sizeof(leaf{})) + 8
)

// An Entry says which run has a timer. Entries sort by hash.
type Entry uint64

// NewEntry takes a run's number below MaxRuns.
func NewEntry(k Key, run uint32) Entry { return Entry(k)<<runBits | Entry(run) }

// Key is the timer's.
func (e Entry) Key() Key { return Key(e >> runBits) }

// Run is the run's number.
func (e Entry) Run() uint32 { return uint32(e % MaxRuns) }

// An Index is a set of entries, in 5 to 7 bytes each. It is not safe for concurrent use.
//
// The leading bits of a hash choose a leaf, which splits when it is full. A leaf does not store
// those bits, so entries get smaller as there are more of them. It is in no order, so adding is quick.
type Index struct {
	prefix    uint32 // the leading bits that all its hashes have, and then zeros
	shared    uint8  // how many bits that is
	depth     uint8  // how many choose a place in directory, those included
	directory []*leaf
	len       int
	leafBytes int
	freeBytes int // in leaves, for entries to come
}

// A leaf keeps the last byte of each hash apart, as its tag. A search reads the tags, and little else.
type leaf struct {
	data     []byte // the rest of each entry, width bytes apiece, and then the tags
	len, cap uint16
	depth    uint8
	width    uint8
}

// NewIndex returns an Index for the hashes whose first few bits have a given value.
func NewIndex(value uint32, bits uint8) Index {
	return Index{prefix: uint32(uint64(value) << (32 - bits)), shared: bits, depth: bits}
}

// Len is the number of entries.
func (x *Index) Len() int { return x.len }

// Bytes is the memory that it takes.
func (x *Index) Bytes() int { return x.leafBytes + 8*len(x.directory) }

// Used is Bytes without the room that it has for more entries.
func (x *Index) Used() int { return x.Bytes() - x.freeBytes }

// Find yields the entries with a hash.
func (x *Index) Find(hash uint32) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if x.len == 0 {
			return
		}
		l := x.leafOf(hash)
		for i := l.nextWithTag(byte(hash), 0); i >= 0; i = l.nextWithTag(byte(hash), i+1) {
			if e := l.at(i, hash); e.Key().Hash() == hash && !yield(e) {
				return
			}
		}
	}
}

// Insert adds an entry.
func (x *Index) Insert(e Entry) {
	x.Reserve(0)
	hash := e.Key().Hash()
	l := x.leafOf(hash)
	for ; l.len >= maxLeaf && l.depth < maxDepth; l = x.leafOf(hash) {
		x.split(hash, 0)
	}
	if l.len == l.cap {
		x.resize(l, int(l.len))
	}
	x.add(l, e)
	x.len++
}

// Delete removes an entry that is present.
func (x *Index) Delete(e Entry) {
	hash := e.Key().Hash()
	tag, l := byte(hash), x.leafOf(hash)
	i := l.nextWithTag(tag, 0)
	for l.at(i, hash) != e {
		i = l.nextWithTag(tag, i+1)
	}
	l.set(i, l.at(int(l.len)-1, hash))
	l.len--
	x.freeBytes += l.entrySize()
	if x.len--; x.len == 0 {
		x.Clear()
	} else if l.len+8 < l.cap-l.cap/4 {
		x.resize(l, int(l.len))
	}
}

// Clear removes every entry.
func (x *Index) Clear() { *x = Index{prefix: x.prefix, shared: x.shared, depth: x.shared} }

// Reserve makes room for this many entries in all, which spares them being moved as the Index grows.
func (x *Index) Reserve(entries int) {
	if x.directory == nil {
		x.directory = []*leaf{x.newLeaf(x.shared, 0)}
	}
	levels := uint8(bits.Len(uint(entries / (maxLeaf * 7 / 8))))
	depth := min(x.shared+levels, maxDepth)
	if depth <= x.depth {
		return
	}
	for hash := uint64(x.prefix); hash < x.end(); {
		switch l := x.leafOf(uint32(hash)); {
		case l.depth >= depth:
			hash = l.end(uint32(hash))
		case l.depth == depth-1:
			x.split(uint32(hash), entries>>levels)
		default:
			x.split(uint32(hash), 0)
		}
	}
}

// Span appends, in no order, every entry whose hash is at least from and less than
// next, which it picks so that they number about a hundred at most.
func (x *Index) Span(dst []Entry, from uint32) (entries []Entry, next uint64) {
	if x.len == 0 {
		return dst, x.end()
	}
	l := x.leafOf(from)
	for i := range int(l.len) {
		if e := l.at(i, from); e.Key().Hash() >= from {
			dst = append(dst, e)
		}
	}
	return dst, l.end(from)
}

// All yields every entry.
func (x *Index) All(yield func(Entry) bool) {
	for hash := uint64(x.prefix); x.len > 0 && hash < x.end(); {
		l := x.leafOf(uint32(hash))
		for i := range int(l.len) {
			if !yield(l.at(i, uint32(hash))) {
				return
			}
		}
		hash = l.end(uint32(hash))
	}
}

func (x *Index) end() uint64 { return uint64(x.prefix) + 1<<(32-x.shared) }

func (x *Index) placeOf(hash uint32) int { return int(uint64(hash-x.prefix) >> (32 - x.depth)) }

func (x *Index) leafOf(hash uint32) *leaf { return x.directory[x.placeOf(hash)] }

// split replaces a hash's leaf with two, which have room for at least so many entries each.
func (x *Index) split(hash uint32, room int) {
	l := x.leafOf(hash)
	if l.depth == x.depth {
		doubled := make([]*leaf, 2*len(x.directory))
		for i := range doubled {
			doubled[i] = x.directory[i/2]
		}
		x.directory, x.depth = doubled, x.depth+1
	}
	middle := l.start(hash) | 1<<(31-l.depth)
	lower := 0
	for i := range int(l.len) {
		if l.at(i, hash).Key().Hash() < middle {
			lower++
		}
	}
	halves := [2]*leaf{x.newLeaf(l.depth+1, max(lower, room)), x.newLeaf(l.depth+1, max(int(l.len)-lower, room))}
	places := x.directory[x.placeOf(l.start(hash)):][:1<<(x.depth-l.depth)]
	for i := range places {
		places[i] = halves[2*i/len(places)]
	}
	for i := range int(l.len) {
		e := l.at(i, hash)
		x.add(x.leafOf(e.Key().Hash()), e)
	}
	x.leafBytes -= leafCost + cap(l.data)
	x.freeBytes -= cap(l.data) - int(l.len)*l.entrySize()
}

func (x *Index) newLeaf(depth uint8, entries int) *leaf {
	l := &leaf{depth: depth, width: (maxDepth - depth + lowBits + 7) / 8}
	x.leafBytes += leafCost
	x.resize(l, entries)
	return l
}

// resize leaves room for a few more entries than it is given: at least 8, which lets at and set use whole words.
func (x *Index) resize(l *leaf, entries int) {
	old, size := *l, l.entrySize()
	l.data = slices.Grow([]byte(nil), (entries+8)*size) // the capacity shows what the allocator really set aside
	l.data, l.cap = l.data[:cap(l.data)], uint16(cap(l.data)/size)
	copy(l.data, old.data[:int(old.len)*int(old.width)])
	copy(l.tags(), old.tags())
	x.leafBytes += cap(l.data) - cap(old.data)
	x.freeBytes += cap(l.data) - cap(old.data)
}

func (x *Index) add(l *leaf, e Entry) {
	l.len++
	l.set(int(l.len)-1, e)
	x.freeBytes -= l.entrySize()
}

func (l *leaf) entrySize() int { return int(l.width) + 1 }

// start, end and at take any hash that belongs in l, for the bits that it does not store.
func (l *leaf) start(hash uint32) uint32 { return hash &^ (math.MaxUint32 >> l.depth) }
func (l *leaf) end(hash uint32) uint64   { return uint64(l.start(hash)) + 1<<(32-l.depth) }

func (l *leaf) tags() []byte { return l.data[int(l.cap)*int(l.width):][:l.len] }

// nextWithTag returns -1 if there is none.
func (l *leaf) nextWithTag(tag byte, from int) int {
	if i := bytes.IndexByte(l.tags()[from:], tag); i >= 0 {
		return from + i
	}
	return -1
}

func (l *leaf) at(i int, near uint32) Entry {
	rest := binary.LittleEndian.Uint64(l.data[i*int(l.width):]) & (1<<(8*l.width) - 1)
	hash := uint64(l.start(near)) | rest>>lowBits<<8 | uint64(l.tags()[i])
	return Entry(hash<<lowBits | rest&lowMask)
}

func (l *leaf) set(i int, e Entry) {
	hash := e.Key().Hash()
	word, mask := l.data[i*int(l.width):], uint64(1)<<(8*l.width)-1
	rest := uint64(hash>>8)<<lowBits | uint64(e)&lowMask
	binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)&^mask|rest&mask)
	l.tags()[i] = byte(hash)
}
