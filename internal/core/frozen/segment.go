package frozen

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"slices"
	"unsafe"
)

const (
	// bucketSlack is the fewest entries that a bucket can take before its segment is laid out again.
	// It also lets at and set use whole words.
	bucketSlack = 8

	lowBits = checkBits + runBits
	lowMask = 1<<lowBits - 1
)

// A segment keeps many buckets in one array, so that the collector has little to mark.
type segment struct {
	data     []byte
	buckets  []bucket
	len      int
	reserved int   // entries that each bucket is expected to get
	depth    uint8 // how many leading bits its hashes share
	known    uint8 // how many those of one bucket share
	width    uint8 // of an entry without those bits and its tag, in bytes
}

// A bucket is the rest of each entry, and then their tags: the last byte of each hash. A search reads the tags, and little else.
type bucket struct {
	start    uint32 // in data
	len, cap uint16
}

// startOf and endOf bound the hashes that have the same leading bits as one.
func startOf(hash uint32, bits uint8) uint32 { return hash &^ (math.MaxUint32 >> bits) }
func endOf(hash uint32, bits uint8) uint64   { return uint64(startOf(hash, bits)) + 1<<(32-bits) }

func (s *segment) entrySize() int { return int(s.width) + 1 }

func (s *segment) bytes() int {
	return int(unsafe.Sizeof(*s)) + len(s.buckets)*int(unsafe.Sizeof(bucket{})) + cap(s.data)
}

func (s *segment) free() int { return cap(s.data) - s.len*s.entrySize() }

func (s *segment) bucketOf(hash uint32) *bucket {
	return &s.buckets[int(uint64(hash)>>(32-s.known))&(len(s.buckets)-1)]
}

// layOut moves the buckets to a new array, in which each has room for some more entries.
func (s *segment) layOut() {
	old, size := *s, 0
	needs := func(b *bucket) int { return max(int(b.len), s.reserved) + bucketSlack }
	for i := range s.buckets {
		size += needs(&s.buckets[i]) * s.entrySize()
	}
	s.data = slices.Grow([]byte(nil), size)
	s.data = s.data[:cap(s.data)] // what the allocator really set aside
	spare := (len(s.data) - size) / s.entrySize() / len(s.buckets)
	start := 0
	for i := range s.buckets {
		b, was := &s.buckets[i], s.buckets[i]
		b.start, b.cap = uint32(start), uint16(needs(b)+spare)
		if b.len > 0 {
			copy(s.data[start:], old.data[was.start:][:int(b.len)*int(s.width)])
			copy(s.tags(b), old.tags(&was))
		}
		start += int(b.cap) * s.entrySize()
	}
}

func (s *segment) rest(b *bucket, i int) []byte { return s.data[int(b.start)+i*int(s.width):] }

func (s *segment) tags(b *bucket) []byte { return s.rest(b, int(b.cap))[:b.len] }

// nextWithTag returns -1 if there is none.
func (s *segment) nextWithTag(b *bucket, tag byte, from int) int {
	if i := bytes.IndexByte(s.tags(b)[from:], tag); i >= 0 {
		return from + i
	}
	return -1
}

// at takes any hash that belongs in b, for the bits that it does not store.
func (s *segment) at(b *bucket, i int, near uint32) Entry {
	rest := binary.LittleEndian.Uint64(s.rest(b, i)) & (1<<(8*s.width) - 1)
	hash := uint64(startOf(near, s.known)) | rest>>lowBits<<8 | uint64(s.tags(b)[i])
	return Entry(hash<<lowBits | rest&lowMask)
}

func (s *segment) set(b *bucket, i int, e Entry) {
	hash := e.Key().Hash()
	word, mask := s.rest(b, i), uint64(1)<<(8*s.width)-1
	rest := uint64(hash>>8)<<lowBits | uint64(e)&lowMask
	binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)&^mask|rest&mask)
	s.tags(b)[i] = byte(hash)
}

// all takes any hash that belongs in s.
func (s *segment) all(near uint32) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for hash := uint64(startOf(near, s.depth)); hash < endOf(near, s.depth); hash = endOf(uint32(hash), s.known) {
			b := s.bucketOf(uint32(hash))
			for i := range int(b.len) {
				if !yield(s.at(b, i, uint32(hash))) {
					return
				}
			}
		}
	}
}
