package queue

import (
	"bytes"
	"context"
	"runtime"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
)

// Timers are frozen in three steps, and calls go on meanwhile. They are copied; the copies are written
// as a blob; and each timer that is still like its copy leaves memory. A crash before that
// last step is durable leaves a blob that the journal does not name, which is deleted.

// copyStride is how many timers are looked at in one hold of a lock.
const copyStride = 4 * stride

// freeze frees about so many bytes, and reports whether it froze anything.
func (f *freezer) freeze(tables []residentTable, bytes int64) (gained bool) {
	if f.builder == nil {
		f.builder = &frozen.Builder{RunBytes: f.runBytes}
	}
	c := f.choose(tables, bytes)
	for _, p := range f.n.loaded() {
		_ = p.withStore(func() error { // fails only with the partition
			gained = f.freezePartition(p, tables, c) || gained
			return nil
		})
	}
	return gained
}

func (f *freezer) freezePartition(p *partition, tables []residentTable, c *choice) (gained bool) {
	var err error
	write := func() {
		var froze bool
		if froze, err = f.writeBlob(p); froze {
			gained = true
			f.answer(true)
		}
	}
	for _, t := range tables {
		if t.p != p {
			continue
		}
		size := int(min(max(f.n.share(blobShare), minRunBytes), maxBlobBytes, p.diskSpace().total()/16))
		for next := slab.Ref(1); next != 0 && err == nil && p.ctx.Err() == nil; runtime.Gosched() {
			f.builder.Prepare(copyStride, min(size, scanCommitBytes))
			from := next
			next = 0
			f.n.withTable(t.s, p, func(tx *txn, tb *table) { next = tx.copyChosen(tb, from, c, f.builder) })
			if f.builder.Size() >= size {
				write()
			}
		}
	}
	if err == nil {
		write()
	}
	if err == nil {
		f.failure = ""
	} else if p.ctx.Err() == nil && f.failure == "" {
		f.failure = err.Error()
		f.n.log.Warn("memory is short, and timers could not be frozen", "partition", p.number, "error", err)
	}
	return gained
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
	for _, t := range chosen {
		lane, due := tx.laneOf(tb, t)
		copied := tb.frozenCopy(t)
		b.Add(tb.s.q.name, lane, tb.p.frozenKeyOf(copied.ID), due, tb.rankOf(t), &copied)
	}
	if ref == end {
		return 0
	}
	return ref
}

func (tb *table) frozenCopy(t *timer) frozen.Timer {
	return frozen.Timer{ID: tb.idOf(t), Status: tb.statusOf(t), Payload: tb.payloadOf(t), Sends: uint8(t.Value.sends())}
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

// writeBlob empties the builder, and reports whether that froze any timer.
func (f *freezer) writeBlob(p *partition) (froze bool, _ error) {
	if f.builder.Size() == 0 {
		return false, nil
	}
	number := f.n.takeNumbers(1)
	p.cover(number)
	data := f.builder.Build(number)
	if data == nil {
		return false, nil
	}
	listings, err := readDirectory(number, func(offset, size int) ([]byte, error) { return data[offset:][:size], nil })
	if err != nil {
		return false, err
	}
	b := p.addBlob(number, listings, false)
	defer b.filling.Store(false)
	if err := p.writeBlob(p.ctx, number, data); err != nil {
		return false, err
	}
	for i, r := range b.runs {
		// The journal grows by less than the run, and shrinks by more at the next reclamation.
		release, refused := p.reserveDisk(p.ctx, func() batchNeeds { return batchNeeds{bytes: int64(r.storedBytes() / 2), freezes: true} })
		if refused != nil {
			return froze, refused
		}
		offset, size := r.Range()
		err := f.scan.decode(listings[i].Queue, r, data[offset:][:size], everyTimer)
		froze = f.n.fillRun(r, &f.scan) || froze
		if release(); err != nil {
			return froze, err
		}
	}
	p.writer.Flush()
	return froze, nil
}

func (p *partition) writeBlob(ctx context.Context, number uint64, data []byte) error {
	release, refused := p.reserveDisk(ctx, func() batchNeeds { return batchNeeds{bytes: int64(len(data)), freezes: true} })
	if refused != nil {
		return refused
	}
	defer release()
	return p.log.WriteBlob(ctx, number, data)
}

// fillRun freezes the timers that have not changed since they were copied, and reports whether there were any.
func (n *Node) fillRun(r *frozenRun, copies *runScan) bool {
	q := n.findQueue(copies.targets[0].queue)
	if q == nil || !n.frozenRunsOf(q).register(r) {
		return false
	}
	q.freezing.Lock()
	defer q.freezing.Unlock()
	r.of.beginFilling(r)
	tx := n.begin()
	tx.freezing = true
	tx.eachResident(copies.targets, func(i int, k *key) {
		if t := &copies.timers[i]; k.t != nil && k.s.q == q && k.canFreeze(k.t) && sameTimer(k.frozenCopy(k.t), &t.Timer) {
			d := tx.change(k.table, nil)
			d.ops = record.AppendFreeze(d.ops, k.id, r.name, t.place)
			tx.evict(k)
			k.addFrozen(r, t.place, t.key, t.size)
			tx.counts.Frozen++
		}
	})
	froze := tx.counts.Frozen > 0
	tx.freezing = false
	tx.end()
	r.release()
	r.of.lineUp(r)
	return froze
}

func sameTimer(a frozen.Timer, b *frozen.Timer) bool {
	return a.Status.Generation == b.Status.Generation && a.Status.Deadline == b.Status.Deadline && a.Status.Flags == b.Status.Flags &&
		a.Sends == b.Sends && bytes.Equal(a.Status.Details, b.Status.Details) && bytes.Equal(a.Payload, b.Payload)
}
