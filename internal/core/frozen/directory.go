package frozen

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/timerd/timerd/internal/core/record"
)

// HeaderSize is how much of a blob's start says where its directory is.
const HeaderSize = 12

// A Lane is what the timers of a run have in common, beside their queue.
type Lane uint8

// The bits of a Lane.
const (
	Priority Lane = Lane(record.Priority) // or record.Ended
	Wall     Lane = Lane(record.Wall)     // the run's times are wall time, and otherwise log time
	Dead     Lane = Lane(record.Dead)
	Held     Lane = 1 << 4 // they are due after their deadlines, at the end of a retry's or a grace's wait
	Overdue  Lane = 1 << 5 // they were already due when they were frozen
)

// A Run says where a run's timers are, and when they are due.
type Run struct {
	Lane        Lane
	Timers      int
	First, Last int64  // due times
	FirstRank   uint64 // the lowest among those due at First
	blocks      []fence
	end         uint32
}

// A fence is a block's lowest hash, and where the block is in the blob.
type fence struct{ hash, offset uint32 }

// Blocks is how many it has.
func (r *Run) Blocks() int { return len(r.blocks) }

// BlockOf returns the only block that can have a hash.
func (r *Run) BlockOf(hash uint32) int {
	i, found := slices.BinarySearchFunc(r.blocks, hash, func(f fence, hash uint32) int { return cmp.Compare(f.hash, hash) })
	if !found {
		i--
	}
	return max(i, 0)
}

// BlockRange says where in the blob a block is. Each follows the one before.
func (r *Run) BlockRange(i int) (offset, size int) {
	end := r.end
	if i+1 < len(r.blocks) {
		end = r.blocks[i+1].offset
	}
	return int(r.blocks[i].offset), int(end - r.blocks[i].offset)
}

// Range says where in the blob all its blocks are.
func (r *Run) Range() (offset, size int) {
	return int(r.blocks[0].offset), int(r.end - r.blocks[0].offset)
}

// A Listing is a run as its blob's directory has it, which is enough to index the run without reading it.
type Listing struct {
	Run
	Queue string
	Size  int // the sum of its timers'
	keys  []byte
}

// A Listed is one timer of a Listing.
type Listed struct {
	Key  Key
	Size int // that it takes in its block
}

const keySize = 5

// Keys yields each timer, by its place in the run.
func (l *Listing) Keys(yield func(int, Listed) bool) {
	for place, rest := 0, l.keys; len(rest) > keySize; place++ {
		key := Key(binary.LittleEndian.Uint32(rest))<<checkBits | Key(rest[4]%(1<<checkBits))
		size, n := binary.Uvarint(rest[keySize:])
		if n <= 0 || size > math.MaxInt32 || !yield(place, Listed{key, int(size)}) {
			return
		}
		rest = rest[keySize+n:]
	}
}

func appendListed(b []byte, key Key, size int) []byte {
	return binary.AppendUvarint(append(binary.LittleEndian.AppendUint32(b, key.Hash()), byte(key%(1<<checkBits))), uint64(size))
}

func (l *Listing) appendTo(b []byte) []byte {
	b = protowire.AppendString(b, l.Queue)
	for _, v := range [...]uint64{uint64(l.Lane), uint64(l.First), uint64(l.Last), l.FirstRank, uint64(l.end), uint64(len(l.blocks))} {
		b = binary.AppendUvarint(b, v)
	}
	for _, f := range l.blocks {
		b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, f.hash), f.offset)
	}
	return protowire.AppendBytes(b, l.keys)
}

// putHeader fills in the start of a blob whose directory runs from offset to its end.
func putHeader(blob []byte, number uint64, offset int) {
	binary.LittleEndian.PutUint32(blob[4:], uint32(offset))
	binary.LittleEndian.PutUint32(blob[8:], uint32(len(blob)-offset))
	binary.LittleEndian.PutUint32(blob, checksum(number, 0, blob[4:HeaderSize]))
}

// DirectoryRange says where a blob's directory is, given its first HeaderSize bytes. The blob ends with it.
func DirectoryRange(blob uint64, header []byte) (offset, size int, err error) {
	if binary.LittleEndian.Uint32(header) != checksum(blob, 0, header[4:HeaderSize]) {
		return 0, 0, ErrDamaged
	}
	return int(binary.LittleEndian.Uint32(header[4:])), int(binary.LittleEndian.Uint32(header[8:])), nil
}

// ReadDirectory checks and decodes the bytes at DirectoryRange. The Listings point into b, and their Runs do not.
func ReadDirectory(blob uint64, offset int, b []byte) (listings []Listing, err error) {
	if len(b) < 4 || binary.LittleEndian.Uint32(b) != checksum(blob, uint32(offset), b[4:]) {
		return nil, ErrDamaged
	}
	start := uint32(HeaderSize)
	for b = b[4:]; len(b) > 0; {
		var l Listing
		if b = l.decode(b); !l.valid(start) || int(l.end) > offset {
			return nil, ErrDamaged
		}
		listings, start = append(listings, l), l.end
	}
	return listings, nil
}

// decode leaves l without timers if b is cut short or out of order.
func (l *Listing) decode(b []byte) (rest []byte) {
	queue, n := protowire.ConsumeBytes(b)
	var v [6]uint64
	for i := 0; i < len(v) && n >= 0; i++ {
		b = b[n:]
		v[i], n = protowire.ConsumeVarint(b)
	}
	if n < 0 || v[5] > uint64(len(b[n:])/8) {
		return nil
	}
	l.Queue = record.View(queue)
	l.Run = Run{Lane: Lane(v[0]), First: int64(v[1]), Last: int64(v[2]), FirstRank: v[3], end: uint32(v[4]), blocks: make([]fence, v[5])}
	b = b[n:]
	for i := range l.blocks {
		l.blocks[i], b = fence{binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint32(b[4:])}, b[8:]
	}
	if l.keys, n = protowire.ConsumeBytes(b); n < 0 {
		return nil
	}
	var previous Key
	for _, t := range l.Keys {
		if l.Timers, l.Size = l.Timers+1, l.Size+t.Size; t.Key < previous {
			l.Timers = 0
			return nil
		}
		previous = t.Key
	}
	return b[n:]
}

func (l *Listing) valid(start uint32) bool {
	if l.Timers == 0 || l.Timers > record.MaxRun || len(l.blocks) == 0 || l.blocks[0].offset != start ||
		l.Queue == "" || l.First > l.Last || !record.Flags(l.Lane).HasPriority() {
		return false
	}
	next := uint64(l.end)
	for _, f := range slices.Backward(l.blocks) {
		if uint64(f.offset)+blockHeader > next {
			return false
		}
		next = uint64(f.offset)
	}
	return true
}
