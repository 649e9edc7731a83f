package queue

import (
	"encoding/binary"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/timerd/timerd/internal/core/index"
	"github.com/timerd/timerd/internal/core/slab"
)

const (
	// timerCost is what a timer's cell can come to: with its entry in the index,
	// the larger of those in a shard's heap and a ready heap, and its answerCost.
	timerCost = int(unsafe.Sizeof(timer{})) + 16 + 24 + answerCost
	// answerCost is set aside for the details that a Nack or Snooze adds, as neither is ever refused.
	answerCost = 24
	tableCost  = 1 << 10
)

// A table stores the timers that one queue has in one partition.
type table struct {
	p      *partition
	index  index.Index
	timers slab.Slab[timer]
	bytes  slab.Slab[byte]
	paused bool

	logged   int   // what a copy of its timers would take in the journal
	answered int   // timers that have used their answerCost
	overhead int   // what naming its queue takes there
	reported usage // what the queue, partition and node have been told
}

type usage struct{ memory, logged int64 }

// A key is a name that has been looked up, under its queue's lock.
type key struct {
	*table
	id   string
	hash uint32
	ref  slab.Ref
	t    *timer // nil if there is no such timer
}

func (tb *table) keyOf(id string) key {
	return key{table: tb, id: id, hash: uint32(xxh3.HashStringSeed(id, tb.p.seed))}
}

func (k *key) find() {
	for ref := range k.index.Find(k.hash) {
		if t := k.timer(ref); k.idOf(t) == k.id {
			k.ref, k.t = ref, t
			return
		}
	}
}

func (tb *table) timer(ref slab.Ref) *timer { return &tb.timers.Get(ref)[0] }

// idOf, payloadOf and statusOf return the table's own bytes, good until the timer changes.
func (tb *table) idOf(t *timer) string {
	return view(tb.bytes.Get(t.Value.data)[:t.Value.idSize()])
}

func (tb *table) payloadOf(t *timer) []byte {
	return tb.bytes.Get(t.Value.data)[t.Value.idSize():t.Value.dataSize()]
}

func (tb *table) statusOf(t *timer) status {
	return status{t.Value.generation, t.Value.deadline, t.Value.flags, tb.encodedDetails(t)}
}

func (tb *table) encodedDetails(t *timer) []byte {
	if t.Value.details == 0 {
		return nil
	}
	cell := tb.bytes.Get(t.Value.details)
	return cell[2:][:binary.LittleEndian.Uint16(cell)]
}

func (tb *table) detailsOf(t *timer) (d details) {
	d.decode(tb.encodedDetails(t))
	return d
}

// hasDetail spares a decoding when the detail is zero, as it nearly always is.
func (tb *table) hasDetail(t *timer, bit uint16) bool {
	return t.Value.details != 0 && binary.LittleEndian.Uint16(tb.encodedDetails(t))&bit != 0
}

// rankOf orders timers that are equally urgent.
func (tb *table) rankOf(t *timer) uint64 {
	if tb.hasDetail(t, hasRank) {
		return uint64(tb.detailsOf(t).rank)
	}
	return t.Value.generation
}

// insert makes an empty timer for k.
func (k *key) insert(home uint32) {
	k.ref = k.timers.Alloc(1)
	k.t = k.timer(k.ref)
	if k.t.Value.home != home {
		k.t.Value.home = home
	}
	k.index.Insert(k.hash, k.ref)
	k.logged += putOverhead
}

// erase frees k's timer. The cell keeps the engine's state, as a zombie entry may still point to it.
func (k *key) erase() {
	f := &k.t.Value
	k.setDetails(k.t, nil)
	k.logged -= putOverhead + f.dataSize()
	k.bytes.Free(f.data)
	f.generation, f.data, f.sizes, f.flags, f.marks = 0, 0, 0, 0, 0
	k.index.Delete(k.hash, k.ref)
	k.timers.Free(k.ref)
	k.t = nil
}

func (k *key) setData(payload []byte) {
	f := &k.t.Value
	size := len(k.id) + len(payload)
	k.logged += size - f.dataSize()
	cell := k.resize(&f.data, size)
	copy(cell[copy(cell, k.id):], payload)
	f.sizes = uint32(len(k.id)<<payloadBits | len(payload))
}

func (tb *table) setDetails(t *timer, encoded []byte) {
	f := &t.Value
	tb.logged += len(encoded) - len(tb.encodedDetails(t))
	if tb.hasDetail(t, hasAnswer) {
		tb.answered--
	}
	if len(encoded) > 0 && binary.LittleEndian.Uint16(encoded)&hasAnswer != 0 {
		tb.answered++
	}
	if len(encoded) > 0 {
		cell := tb.resize(&f.details, 2+len(encoded))
		binary.LittleEndian.PutUint16(cell, uint16(len(encoded)))
		copy(cell[2:], encoded)
	} else if f.details != 0 {
		tb.bytes.Free(f.details)
		f.details = 0
	}
}

// resize points ref to a cell for size bytes, which is the same one if it will do.
func (tb *table) resize(ref *slab.Ref, size int) []byte {
	if old := *ref; !tb.fits(old, size) {
		*ref = tb.bytes.Alloc(size)
		if old != 0 {
			tb.bytes.Free(old)
		}
	}
	return tb.bytes.Get(*ref)
}

func (tb *table) fits(ref slab.Ref, size int) bool {
	return ref != 0 && len(tb.bytes.Get(ref)) == slab.Width(size)
}

func (tb *table) usage() usage {
	if tb.index.Len() == 0 && tb.timers.Reserved() == 0 {
		return usage{}
	}
	logged := tb.logged
	if logged > 0 {
		logged += tb.overhead
	}
	return usage{int64(tableCost + tb.timers.Reserved()*timerCost - tb.answered*answerCost + tb.bytes.Reserved()), int64(logged)}
}

// view reads b as a string without copying it.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
