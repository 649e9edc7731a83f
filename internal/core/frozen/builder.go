package frozen

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"runtime"
	"slices"
)

const (
	// A run is thawed whole when its first timer is due, and other blobs have runs for the same times.
	// Cutting each lane in at least this many keeps all that is thawed early to a small share of what is frozen.
	runsPerLane = 96
	// maxRunBytes is about a millisecond's work to thaw, and fewer than record.MaxRun timers.
	maxRunBytes = 512 << 10
	// A lane with less than this share of a run is not worth the memory that a run takes.
	leastShareOfRun = 16

	placeBits = 24
)

// A Builder makes blobs. It can be used again, with the same memory, after Build.
type Builder struct {
	// RunBytes is a size that a run may always have.
	RunBytes int

	items  []byte // encoded, in the order of Add
	lanes  []lane
	laneAt map[laneName]int
	last   int // the lane of the last Add

	blob, directory, keys []byte
	order, unsorted       []uint64
	prefetched            byte
}

type laneName struct {
	queue string
	Lane
}

type lane struct {
	laneName
	timers []added
	bytes  int
}

type added struct {
	due          int64
	rank         uint64
	key          Key
	offset, size uint32 // in items
}

// Size is about how large the blob would be now.
func (b *Builder) Size() int { return len(b.items) }

// Prepare takes the memory for about so many more timers of the last lane, so that Add is quick.
func (b *Builder) Prepare(timers, bytes int) {
	if b.items = slices.Grow(b.items, bytes); len(b.lanes) > 0 {
		b.lanes[b.last].timers = slices.Grow(b.lanes[b.last].timers, timers)
	}
}

// Add copies a timer, which is due at a time on its lane's clock. Those due together are in order of rank.
func (b *Builder) Add(queue string, l Lane, key Key, due int64, rank uint64, t *Timer) {
	if name := (laneName{queue, l}); len(b.lanes) == 0 || b.lanes[b.last].laneName != name {
		b.turnTo(name)
	}
	start, to := len(b.items), &b.lanes[b.last]
	b.items = appendItem(b.items, key.Hash(), t)
	to.timers = append(to.timers, added{due, rank, key, uint32(start), uint32(len(b.items) - start)})
	to.bytes += len(b.items) - start
}

func (b *Builder) turnTo(name laneName) {
	var known bool
	if b.last, known = b.laneAt[name]; known {
		return
	}
	if b.laneAt == nil {
		b.laneAt = map[laneName]int{}
	}
	b.last, b.laneAt[name] = len(b.lanes), len(b.lanes)
	b.lanes = slices.Grow(b.lanes, 1)[:b.last+1]
	b.lanes[b.last] = lane{laneName: name, timers: b.lanes[b.last].timers[:0]}
}

// Build returns a blob of the timers that were added, less those of lanes with too few, or nil
// if that leaves none. The blob is good until the next Build.
func (b *Builder) Build(number uint64) []byte {
	b.blob = append(b.blob[:0], make([]byte, HeaderSize)...)
	b.directory = append(b.directory[:0], 0, 0, 0, 0)
	for i := range b.lanes {
		if l := &b.lanes[i]; l.bytes >= b.RunBytes/leastShareOfRun {
			b.addRuns(number, l.laneName, l.timers, min(max(l.bytes/runsPerLane, b.RunBytes), maxRunBytes))
		}
	}
	b.items, b.lanes = b.items[:0], b.lanes[:0]
	clear(b.laneAt)
	offset := len(b.blob)
	if offset == HeaderSize {
		return nil
	}
	binary.LittleEndian.PutUint32(b.directory, checksum(number, uint32(offset), b.directory[4:]))
	b.blob = append(b.blob, b.directory...)
	putHeader(b.blob, number, offset)
	return b.blob
}

// addRuns halves some timers by when they are due, until each part is small enough for a run. That is much less work than sorting them.
func (b *Builder) addRuns(number uint64, name laneName, timers []added, runBytes int) {
	size := 0
	for i := range timers {
		size += int(timers[i].size)
	}
	if runtime.Gosched(); size <= runBytes || len(timers) == 1 { // a blob takes long, and timers are due meanwhile
		b.addRun(number, name, timers)
		return
	}
	earlier := divide(timers)
	b.addRuns(number, name, timers[:earlier], runBytes)
	b.addRuns(number, name, timers[earlier:], runBytes)
}

func compareAdded(a, b added) int {
	if a.due != b.due {
		return cmp.Compare(a.due, b.due)
	}
	return cmp.Compare(a.rank, b.rank)
}

// divide moves about the earlier half of two or more timers to the front, and returns how many that is.
func divide(timers []added) (earlier int) {
	var buffer [63]added
	sample := buffer[:min(len(buffer), len(timers))]
	for i := range sample {
		sample[i] = timers[i*len(timers)/len(sample)]
	}
	slices.SortFunc(sample, compareAdded)
	middle := sample[len(sample)/2]
	for i, t := range timers {
		// Every timer is swapped, as a branch here would be mispredicted half the time.
		timers[i], timers[earlier] = timers[earlier], t
		_, borrow := bits.Sub64(t.rank, middle.rank, 0)
		_, borrow = bits.Sub64(uint64(t.due)^1<<63, uint64(middle.due)^1<<63, borrow)
		earlier += int(borrow)
	}
	return max(earlier, 1)
}

func (b *Builder) addRun(number uint64, name laneName, timers []added) {
	first, last := slices.MinFunc(timers, compareAdded), slices.MaxFunc(timers, compareAdded)
	r := Run{Lane: name.Lane, First: first.due, FirstRank: first.rank, Last: last.due}
	for _, t := range timers { // a pass of its own lets the cache misses overlap
		b.prefetched += b.items[t.offset] + b.items[t.offset+t.size-1]
	}
	b.order, b.keys = b.order[:0], b.keys[:0]
	for i, t := range timers {
		b.order = append(b.order, uint64(t.key)<<placeBits|uint64(i))
	}
	b.order, b.unsorted = sortUniform(b.unsorted, b.order), b.order
	var start int
	var previous uint32
	for place, sorted := range b.order {
		t := &timers[sorted%(1<<placeBits)]
		if hash := t.key.Hash(); place == 0 || len(b.blob)-start+int(t.size) > blockTarget && hash != previous {
			start = len(b.blob)
			r.blocks = append(r.blocks, fence{hash, uint32(start)})
			b.blob = binary.LittleEndian.AppendUint16(append(b.blob, 0, 0, 0, 0), uint16(place))
		}
		b.blob = append(b.blob, b.items[t.offset:][:t.size]...)
		b.keys, previous = appendListed(b.keys, t.key, int(t.size)), t.key.Hash()
	}
	r.end = uint32(len(b.blob))
	for i := range r.blocks {
		offset, size := r.BlockRange(i)
		binary.LittleEndian.PutUint32(b.blob[offset:], checksum(number, uint32(offset), b.blob[offset+4:offset+size]))
	}
	b.directory = (&Listing{Run: r, Queue: name.queue, keys: b.keys}).appendTo(b.directory)
}

// sortUniform sorts numbers that are evenly spread, as hashes are, without comparing most of them.
func sortUniform(to, from []uint64) []uint64 {
	const bucketBits = 12
	least := slices.Min(from)
	shift := max(bits.Len64(slices.Max(from)-least)-bucketBits, 0)
	var starts [1<<bucketBits + 1]int32
	for _, n := range from {
		starts[(n-least)>>shift+1]++
	}
	for i := range 1 << bucketBits {
		starts[i+1] += starts[i]
	}
	to = slices.Grow(to[:0], len(from))[:len(from)]
	for _, n := range from {
		to[starts[(n-least)>>shift]] = n
		starts[(n-least)>>shift]++
	}
	for i := range to {
		for ; i > 0 && to[i] < to[i-1]; i-- {
			to[i], to[i-1] = to[i-1], to[i]
		}
	}
	return to
}
