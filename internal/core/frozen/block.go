package frozen

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/timerd/timerd/internal/core/record"
)

const (
	blockTarget = 2 << 10
	blockHeader = 4 + 2 // its checksum, and the place of its first timer in the run
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum also covers where the bytes belong, so that the right bytes from the wrong place fail it.
func checksum(blob uint64, offset uint32, b []byte) uint32 {
	return crc32.Update(uint32(blob)^uint32(blob>>32)^offset, castagnoli, b)
}

// A Timer is all that is kept of one.
type Timer struct {
	ID      string
	Status  record.Status
	Payload []byte
	Sends   uint8 // what the owner that froze it had seen of its deliveries
}

// appendItem adds a timer's hash, the length of the rest, its sends and its put.
func appendItem(b []byte, hash uint32, t *Timer) []byte {
	var buffer [128]byte
	put := record.AppendPut(buffer[:0], t.ID, t.Status, len(t.Payload))
	b = binary.AppendUvarint(binary.LittleEndian.AppendUint32(b, hash), uint64(1+len(put)+len(t.Payload)))
	return append(append(append(b, t.Sends), put...), t.Payload...)
}

// An Item is a timer in a block, not yet decoded.
type Item struct {
	Hash  uint32
	Place int // in its run
	Size  int // that it takes in the block
	bytes []byte
}

// Decode fills t with pointers into the block.
func (it *Item) Decode(t *Timer) error {
	var op record.Operation
	if rest, err := op.Decode(it.bytes[1:]); err != nil || len(rest) > 0 || op.Code != record.OpPut {
		return ErrDamaged
	}
	t.ID, t.Status, t.Payload, t.Sends = op.Name, op.Status, op.Payload, it.bytes[0]
	return nil
}

// A Block is some of a run's timers, in order of hash. Those with the same hash are in the same block.
type Block struct {
	first int
	items []byte
}

// OpenBlock checks the bytes that were read from BlockRange(i).
func (r *Run) OpenBlock(blob uint64, i int, b []byte) (Block, error) {
	if binary.LittleEndian.Uint32(b) != checksum(blob, r.blocks[i].offset, b[4:]) {
		return Block{}, ErrDamaged
	}
	block := Block{int(binary.LittleEndian.Uint16(b[4:])), b[blockHeader:]}
	size, end := 0, 0
	for it := range block.Items {
		size, end = size+it.Size, it.Place+1
	}
	if size != len(block.items) || end > r.Timers {
		return Block{}, ErrDamaged
	}
	return block, nil
}

// Items yields the block's timers.
func (b Block) Items(yield func(Item) bool) {
	for place, rest := b.first, b.items; len(rest) > 4; place++ {
		length, n := binary.Uvarint(rest[4:])
		if n <= 0 || length == 0 || length > uint64(len(rest)-4-n) {
			return
		}
		size := 4 + n + int(length)
		if !yield(Item{binary.LittleEndian.Uint32(rest), place, size, rest[4+n : size]}) {
			return
		}
		rest = rest[size:]
	}
}

// Size is about the memory that b takes.
func (b Block) Size() int { return len(b.items) }

// Clone returns a Block with memory of its own.
func (b Block) Clone() Block { return Block{b.first, slices.Clone(b.items)} }
