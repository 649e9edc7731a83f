package queue

import (
	"encoding/binary"
	"unsafe"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/index"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
)

const (
	// timerCost is what a timer's cell can come to: with its entry in the index,
	// the larger of those in a shard's heap and a ready heap, and its answerCost.
	timerCost = int(unsafe.Sizeof(timer{})) + 16 + 24 + answerCost
	// answerCost is set aside for the details that a Nack or Snooze adds, as neither is ever refused.
	answerCost = 24
	hasAnswer  = record.HasLastFailedMs | record.HasRank
	tableCost  = 1 << 10
)

// A table stores the timers that one stripe has in one partition.
type table struct {
	s       *stripe
	p       *partition
	index   index.Index
	timers  slab.Slab[timer]
	bytes   slab.Slab[byte]
	history history
	floor   uint64 // no timer that has gone from it for good had a later generation
	touched bool   // it is in its txn's list

	frozen       frozen.Index
	frozenCounts [ended + 1]int // with the ready among the pending

	logged   int   // what a copy of its timers would take in the journal
	answered int   // timers that have used their answerCost
	overhead int   // what naming its queue takes there
	reported usage // what the queue, partition and node have been told

	_ [64]byte // another P is likely to be writing the next table
}

type usage struct {
	memory  int64
	indexed int64 // the part of that which frozen timers need
	logged  int64
	timers  int64 // resident or frozen
}

func (u usage) minus(v usage) usage {
	return usage{u.memory - v.memory, u.indexed - v.indexed, u.logged - v.logged, u.timers - v.timers}
}

// A key is a name that has been looked up, under its stripe's lock.
type key struct {
	*table
	id   string
	hash uint32
	ref  slab.Ref
	t    *timer // nil if there is no such timer
}

func (tb *table) keyOf(id string) key {
	return key{table: tb, id: id, hash: tb.p.hashOf(id)}
}

func (tb *table) keyOfTimer(t *timer) key {
	k := tb.keyOf(tb.idOf(t))
	k.find()
	return k
}

// live returns k's timer, unless it is only history.
func (k *key) live() *timer {
	if k.t == nil || k.t.Value.ended() {
		return nil
	}
	return k.t
}

// indexHash leaves out the bits that chose the stripe, as they are the same for all of a table.
func (k *key) indexHash() uint32 { return k.hash << k.s.bits }

func (k *key) find() {
	for ref := range k.index.Find(k.indexHash()) {
		if t := k.timer(ref); k.idOf(t) == k.id {
			k.ref, k.t = ref, t
			return
		}
	}
}

func (tb *table) timer(ref slab.Ref) *timer { return &tb.timers.Get(ref)[0] }

// idOf, payloadOf, statusOf and detailsOf return the table's own bytes, good until the timer changes.
func (tb *table) idOf(t *timer) string {
	return record.View(tb.bytes.Get(t.Value.data)[:t.Value.idSize()])
}

func (tb *table) payloadOf(t *timer) []byte {
	return tb.bytes.Get(t.Value.data)[t.Value.idSize():t.Value.dataSize()]
}

func (tb *table) statusOf(t *timer) record.Status {
	return t.Value.withDetails(tb.encodedDetails(t))
}

func (tb *table) encodedDetails(t *timer) []byte {
	if t.Value.details == 0 {
		return nil
	}
	cell := tb.bytes.Get(t.Value.details)
	return cell[2:][:binary.LittleEndian.Uint16(cell)]
}

func (tb *table) detailsOf(t *timer) (d record.Details) {
	d.Decode(tb.encodedDetails(t))
	return d
}

// sizeOf is the most bytes that a timer's firing can have.
func (tb *table) sizeOf(t *timer) int { return t.Value.dataSize() + len(tb.encodedDetails(t)) }

// hasDetail spares a decoding when the detail is zero, as it nearly always is.
func (tb *table) hasDetail(t *timer, bit record.Mask) bool {
	return t.Value.details != 0 && record.Has(tb.encodedDetails(t), bit)
}

// rankOf orders timers that are equally urgent.
func (tb *table) rankOf(t *timer) uint64 {
	if tb.hasDetail(t, record.HasRank) {
		return uint64(tb.detailsOf(t).Rank)
	}
	return t.Value.generation
}

// insert makes an empty timer for k.
func (k *key) insert() {
	k.ref = k.timers.Alloc(1)
	k.t = k.timer(k.ref)
	if home := k.s.number<<partitionBits | uint32(k.p.number); k.t.Value.home != home {
		k.t.Value.home = home
	}
	k.index.Insert(k.indexHash(), k.ref)
	k.logged += record.PutOverhead
}

// erase frees k's timer. The cell keeps the engine's state, as a zombie entry may still point to it.
func (k *key) erase() {
	f := &k.t.Value
	if f.ended() {
		k.history.remove(k.t)
	}
	k.setDetails(k.t, nil)
	k.logged -= record.PutOverhead + f.dataSize()
	k.bytes.Free(f.data)
	f.generation, f.data, f.sizes, f.flags, f.marks = 0, 0, 0, 0, 0
	k.index.Delete(k.indexHash(), k.ref)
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
	if f.details == 0 && len(encoded) == 0 {
		return
	}
	tb.logged += len(encoded) - len(tb.encodedDetails(t))
	if tb.hasDetail(t, hasAnswer) {
		tb.answered--
	}
	if record.Has(encoded, hasAnswer) {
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
	if tb.index.Len() == 0 && tb.timers.Reserved() == 0 && tb.frozen.Len() == 0 {
		return usage{}
	}
	logged := tb.logged
	if logged > 0 {
		logged += tb.overhead
	}
	memory := tableCost + tb.timers.Reserved()*timerCost - tb.answered*answerCost + tb.bytes.Reserved() + tb.frozen.Bytes()
	return usage{int64(memory), int64(tb.frozen.Used()), int64(logged), int64(tb.index.Len() + tb.frozen.Len())}
}
