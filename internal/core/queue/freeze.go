package queue

import (
	"bytes"
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
)

// Timers are frozen in three steps, and calls go on meanwhile. They are copied; the copies are written
// as a blob; and each timer that is still like its copy leaves memory. A crash before that
// last step is durable leaves a blob that the journal does not name, which is deleted.

const (
	// copyStride is how many timers are looked at in one hold of a lock.
	copyStride = 4 * stride

	maxFreezeWorkers = 8
	bytesPerWorker   = 8 << 20
)

// freeze carries out a choice on up to so many Ps, and reports whether it froze anything.
func (f *freezer) freeze(tables []residentTable, c *choice, procs int) bool {
	workers := min(int(max(c.bytes/bytesPerWorker, 1)), procs, maxFreezeWorkers)
	for len(f.workers) < workers {
		f.workers = append(f.workers, &freezeWorker{freezer: f, builder: frozen.Builder{RunBytes: f.runBytes}})
	}
	slices.SortStableFunc(tables, func(a, b residentTable) int { return cmp.Compare(a.p.number, b.p.number) })
	for _, p := range f.n.loaded() {
		p.disk.liveBeforeFreezing.Store(p.live.Load())
		defer p.disk.liveBeforeFreezing.Store(0)
	}
	var working sync.WaitGroup
	for i, w := range f.workers[:workers] {
		w.gained, w.blobBytes = false, min(max(f.n.share(blobShare), minRunBytes), maxBlobBytes)/int64(workers)
		working.Go(func() { w.freeze(tables[i*len(tables)/workers:(i+1)*len(tables)/workers], c) })
	}
	working.Wait()
	return slices.ContainsFunc(f.workers[:workers], func(w *freezeWorker) bool { return w.gained })
}

// A freezeWorker does a share of one pass at a time.
type freezeWorker struct {
	*freezer
	builder   frozen.Builder
	scan      runScan
	blobBytes int64
	gained    bool
}

// freeze takes tables in order of partition.
func (w *freezeWorker) freeze(tables []residentTable, c *choice) {
	for len(tables) > 0 {
		p, n := tables[0].p, 1
		for n < len(tables) && tables[n].p == p {
			n++
		}
		err := p.withStore(func() error { return w.freezePartition(p, tables[:n], c) })
		if p.ctx.Err() == nil && !w.failing.Swap(err != nil) && err != nil {
			w.n.log.Warn("memory is short, and timers could not be frozen", "partition", p.number, "error", err)
		}
		tables = tables[n:]
	}
}

// freezePartition leaves the builder empty.
func (w *freezeWorker) freezePartition(p *partition, tables []residentTable, c *choice) error {
	size := int(min(w.blobBytes, p.diskSpace().total()/16))
	for _, t := range tables {
		for next := slab.Ref(1); next != 0 && p.ctx.Err() == nil; runtime.Gosched() {
			w.builder.Prepare(copyStride, min(size, scanCommitBytes))
			from := next
			next = 0
			w.n.withTable(t.s, p, func(tx *txn, tb *table) { next = tx.copyChosen(tb, from, c, &w.builder) })
			if w.builder.Size() < size {
				continue
			}
			if err := w.writeBlob(p); err != nil {
				return err
			}
		}
	}
	return w.writeBlob(p)
}

// copyChosen looks at a stride of a table, and returns where to go on, or zero at the end.
func (tx *txn) copyChosen(tb *table, from slab.Ref, c *choice, b *frozen.Builder) slab.Ref {
	nearCutoff, freezesNear := c.near[tb.s.q]
	ref, end, size := tb.timers.Next(from), tb.timers.End(), 0
	var buffer [copyStride]*timer
	chosen := buffer[:0]
	for left := copyStride; left > 0 && ref < end && size < minRunBytes*4; left, ref = left-1, tb.timers.Next(ref+1) {
		t := tb.timer(ref)
		if need, far := tx.needOf(c, tb, t); (far && !need.before(c.far) || !far && freezesNear && !need.before(nearCutoff)) && tb.canFreeze(t) {
			chosen, size = append(chosen, t), size+t.Value.dataSize()
		}
	}
	for _, t := range chosen { // a pass of its own lets the cache misses overlap
		tx.prefetched += tb.loadData(t)
	}
	var copied frozen.Timer
	for _, t := range chosen {
		lane, due := tx.laneOf(tb, t)
		tb.copyTimer(&copied, t)
		b.Add(tb.s.q.name, lane, tb.p.frozenKeyOf(copied.ID), due, tb.rankOf(t), &copied)
	}
	if ref == end {
		return 0
	}
	return ref
}

// copyTimer points to the table's own bytes. It fills in fields, as returning so large a struct is slow.
func (tb *table) copyTimer(to *frozen.Timer, t *timer) {
	f, s := &t.Value, &to.Status
	to.ID, to.Payload, to.Sends = tb.idOf(t), tb.payloadOf(t), uint8(f.sends())
	s.Generation, s.Deadline, s.Flags, s.Details = f.generation, f.deadline, f.flags, tb.encodedDetails(t)
}

// laneOf returns a timer's lane, and when it is due on that lane's clock.
func (tx *txn) laneOf(tb *table, t *timer) (lane frozen.Lane, due int64) {
	f := &t.Value
	lane, due = frozen.Lane(f.flags&(record.Priority|record.Wall|record.Dead)), f.deadline
	if held := tx.dueAt(tb, t); f.state() != dead && held > tx.deadlineOf(tb, t) {
		lane, due = lane&^frozen.Wall|frozen.Held, held+tb.p.origin
	}
	if f.state() == ready {
		lane |= frozen.Overdue
	}
	return lane, due
}

// writeBlob empties the builder, and freezes what it had.
func (w *freezeWorker) writeBlob(p *partition) error {
	if w.builder.Size() == 0 {
		return nil
	}
	number := w.n.takeNumbers(1)
	p.cover(number)
	data := w.builder.Build(number)
	if data == nil {
		return nil
	}
	directory, _, _ := frozen.DirectoryRange(number, data) // if that fails, so does the next
	listings, err := frozen.ReadDirectory(number, directory, data[directory:])
	if err != nil {
		return err
	}
	b := p.addBlob(number, listings, false)
	defer b.filling.Store(false)
	if err := p.writeBlob(p.ctx, number, data); err != nil {
		return err
	}
	defer p.writer.Flush()
	for i, r := range b.runs {
		offset, size := r.Range()
		if err := w.scan.decode(listings[i].Queue, r, data[offset:][:size], everyTimer); err != nil {
			return err
		}
		// The journal grows by less than the run, and shrinks by more at the next reclamation.
		release, refused := p.reserveDisk(p.ctx, func() batchNeeds { return batchNeeds{bytes: int64(size / 2), freezes: true} })
		if refused != nil {
			return refused
		}
		froze := w.n.fillRun(r, &w.scan)
		if release(); froze {
			w.gained = true
		}
		// Waking them for each run would have them mostly find the room taken.
		if w.gained && (i%16 == 15 || i == len(b.runs)-1) {
			w.answer(true)
		}
		runtime.Gosched()
	}
	return nil
}

func (p *partition) writeBlob(ctx context.Context, number uint64, data []byte) error {
	release, refused := p.reserveDisk(ctx, func() batchNeeds { return batchNeeds{bytes: int64(len(data)), freezes: true} })
	if refused != nil {
		return refused
	}
	defer release()
	if err := p.writer.Wait(ctx, p.headerAt.Load()); err != nil { // so that no later owner uses its number
		return err
	}
	return p.log.WriteBlob(ctx, number, data)
}

// fillRun freezes the timers that have not changed since they were copied, and reports whether there were any.
func (n *Node) fillRun(r *frozenRun, copies *runScan) bool {
	q := n.findQueue(copies.targets[0].queue)
	if q == nil || !n.frozenRunsOf(q).register(r) {
		return false
	}
	q.freezing.RLock()
	defer q.freezing.RUnlock()
	r.of.beginFilling(r)
	// A timer can be stopped as soon as it is frozen, so they are all counted first, and the rest taken off afterwards.
	unfilled, unfilledSize := r.Timers+1, r.storedBytes()
	r.addLive(unfilled, unfilledSize)
	tx := n.begin()
	tx.freezing = true
	tx.eachResident(copies.targets, func(i int, k *key) {
		if t := &copies.timers[i]; k.t != nil && k.s.q == q && k.canFreeze(k.t) && k.isLike(&t.Timer) {
			d := tx.change(k.table, nil)
			d.ops = record.AppendFreeze(d.ops, k.id, r.name, t.place)
			tx.evict(k)
			k.indexFrozen(r, t.key)
			r.set(t.place)
			unfilled, unfilledSize = unfilled-1, unfilledSize-t.size
			tx.counts.Frozen++
		}
	})
	froze := tx.counts.Frozen > 0
	tx.freezing = false
	tx.end()
	r.addLive(-unfilled, -unfilledSize)
	r.of.lineUp(r)
	return froze
}

// isLike reports whether k's timer is still as it was copied.
func (k *key) isLike(copied *frozen.Timer) bool {
	f, s := &k.t.Value, &copied.Status
	return f.generation == s.Generation && f.deadline == s.Deadline && f.flags == s.Flags && uint8(f.sends()) == copied.Sends &&
		bytes.Equal(k.encodedDetails(k.t), s.Details) && bytes.Equal(k.payloadOf(k.t), copied.Payload)
}
