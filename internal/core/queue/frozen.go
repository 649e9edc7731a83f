package queue

import (
	"encoding/binary"
	"slices"
	"sync"
	"unsafe"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
)

// When memory is short, the timers that will be needed last are frozen: they move to a run in a blob, and
// their table keeps only an entry in its frozen index. A timer is resident or frozen, never both.
//
//	freezer.go, flood.go               when to freeze
//	choose.go, freeze.go               which timers, and how
//	loan.go, blocks.go                 a call on a frozen timer
//	thaw.go, thawline.go               runs whose time has come
//	blobs.go, blobload.go              a partition's blobs: keeping them small, and recovery
//
// A timer freezes or thaws under its stripe's lock, and that is logged like any other change.
// So the journal says which places in a run are live. The others are its zombies.

// A frozenRun is what memory keeps of a run in a blob.
type frozenRun struct {
	frozen.Run
	name record.RunName
	blob *blob
	live atomic.Int32    // its timers; more while it is being filled
	size atomic.Int64    // of those
	bits []atomic.Uint32 // by place. Stripes share them, and each changes only its own timers'.

	// Set by register.
	of     *frozenRuns
	number uint32 // what the index calls it

	// Guarded by of.mu.
	filling bool
	retired bool
	failing bool // it could not be read, and is out of line until it is tried again
}

func newFrozenRun(b *blob, place int, run frozen.Run) *frozenRun {
	return &frozenRun{Run: run, name: record.RunName{Blob: b.number, Run: uint32(place)}, blob: b, bits: make([]atomic.Uint32, (run.Timers+31)/32)}
}

// set takes a place that is not live.
func (r *frozenRun) set(place int) { r.bits[place/32].Add(1 << (place % 32)) }

func (r *frozenRun) has(place int) bool { return r.bits[place/32].Load()>>(place%32)&1 != 0 }

// places returns the bits as the journal has them.
func (r *frozenRun) places() (b []byte) {
	for i := range r.bits {
		b = binary.LittleEndian.AppendUint32(b, r.bits[i].Load())
	}
	return b
}

func (r *frozenRun) ended() bool { return r.Lane&frozen.Priority == frozen.Lane(record.Ended) }

// state is pending for a ready timer too, as only the clock tells them apart.
func (r *frozenRun) state() pb.State {
	switch {
	case r.ended():
		return ended
	case r.Lane&frozen.Dead != 0:
		return dead
	}
	return pending
}

// engineTime converts one of r's due times.
func (r *frozenRun) engineTime(due, offset int64) int64 {
	if r.Lane&frozen.Wall != 0 {
		return due - offset
	}
	return due - r.blob.p.origin
}

func (r *frozenRun) storedBytes() int {
	_, size := r.Range()
	return size
}

// usage allows for its entries in the queue's line, and for its operation in a copy of the journal.
func (r *frozenRun) usage() usage {
	memory := int64(int(unsafe.Sizeof(*r)) + 64 + 8*r.Blocks() + 4*len(r.bits))
	return usage{memory: memory, indexed: memory, logged: int64(16 + 4*len(r.bits))}
}

// frozenRuns are a queue's, in all partitions.
type frozenRuns struct {
	n      *Node
	q      *queue
	thawer task
	warned bool // only the thawer uses it

	// mu is taken inside a stripe's lock, and around the queue's.
	mu       sync.RWMutex
	byNumber []*frozenRun // nil where the number is vacant
	vacant   []uint32
	places   int          // in all that the store still has, live or not
	bytes    int          // that they take in their blobs
	history  atomic.Int32 // how many are of ended timers
	thawLine
}

// frozenRunsOf makes them if q has none yet.
func (n *Node) frozenRunsOf(q *queue) *frozenRuns {
	if q.frozen.Load() == nil {
		f := &frozenRuns{n: n, q: q}
		f.thawer.do = f.thaw
		f.alarm.Init(n.set, f.thawer.wake)
		q.frozen.CompareAndSwap(nil, f)
	}
	return q.frozen.Load()
}

// register gives r a number in its queue, unless none is left.
func (f *frozenRuns) register(r *frozenRun) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch last := len(f.vacant) - 1; {
	case last >= 0:
		r.number, f.vacant = f.vacant[last], f.vacant[:last]
	case len(f.byNumber) < frozen.MaxRuns:
		r.number, f.byNumber = uint32(len(f.byNumber)), append(f.byNumber, nil)
	default:
		return false
	}
	r.of, f.byNumber[r.number] = f, r
	f.places, f.bytes = f.places+r.Timers, f.bytes+r.storedBytes()
	if r.ended() {
		f.history.Add(1)
	}
	f.n.use(f.q, r.blob.p, r.usage())
	return true
}

func (q *queue) hasFrozenHistory() bool {
	f := q.frozen.Load()
	return f != nil && f.history.Load() > 0
}

// addLive counts timers as having come to r, or if negative as having left it.
func (r *frozenRun) addLive(timers, size int) {
	r.addSize(int64(size))
	if r.live.Add(int32(timers)) == 0 {
		r.retire()
	}
}

func (r *frozenRun) addSize(size int64) {
	r.size.Add(size)
	r.blob.live.Add(size)
	r.of.q.frozenSize.Add(size)
	r.of.n.frozenSize.Add(size)
}

// retire forgets a run that no index refers to.
func (r *frozenRun) retire() {
	f := r.of
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.retired {
		return
	}
	r.retired, f.byNumber[r.number], f.vacant = true, nil, append(f.vacant, r.number)
	if r.ended() {
		f.history.Add(-1)
	}
	f.n.use(f.q, r.blob.p, usage{}.minus(r.usage()))
	f.left++
	f.thawer.wake()
}

// unstore is for when this node's store no longer has r.
func (r *frozenRun) unstore() {
	if f := r.of; f != nil {
		r.retire()
		r.addSize(-r.size.Load())
		f.mu.Lock()
		defer f.mu.Unlock()
		f.places, f.bytes = f.places-r.Timers, f.bytes-r.storedBytes()
	}
}

// matchingRuns returns the runs that pass a test.
func (q *queue) matchingRuns(test func(*frozenRun) bool) []*frozenRun {
	f := q.frozen.Load()
	if f == nil {
		return nil
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(f.byNumber), func(r *frozenRun) bool { return r == nil || !test(r) })
}

// runOf returns the run of an entry in tb's index.
func (tb *table) runOf(e frozen.Entry) *frozenRun {
	f := tb.s.q.frozen.Load()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.byNumber[e.Run()]
}

// indexFrozen adds an entry to tb's index.
func (tb *table) indexFrozen(r *frozenRun, key frozen.Key) {
	tb.frozen.Insert(frozen.NewEntry(key, r.number))
	tb.frozenCounts[r.state()]++
	tb.s.frozen++
}

// A zombie is a place that a txn has emptied.
type zombie struct {
	run  *frozenRun
	size int
}

// removeFrozen makes t's place a zombie.
func (tx *txn) removeFrozen(tb *table, t *frozenTimer) {
	d := tx.change(tb, nil)
	d.ops = record.AppendThaw(d.ops, t.run.name, t.place)
	tb.frozen.Delete(frozen.NewEntry(t.key, t.run.number))
	tb.frozenCounts[t.run.state()]--
	tb.s.frozen--
	t.run.bits[t.place/32].Sub(1 << (t.place % 32))
	tx.zombies = append(tx.zombies, zombie{t.run, t.size})
}

// countZombies comes once the journal and the queue know what became of them, as it lets
// their blob be deleted and later timers be sent.
func (tx *txn) countZombies() {
	for _, z := range tx.zombies {
		z.run.addLive(-1, -z.size)
	}
	clear(tx.zombies)
	tx.zombies = tx.zombies[:0]
}
