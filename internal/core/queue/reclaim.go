package queue

import (
	"cmp"
	"context"
	"errors"

	"github.com/timerd/timerd/internal/core/record"
)

// reclaimDue lets the log reach twice its live data, so that copying costs at
// most one byte for each byte written, and the disk peaks at three times.
func (n *Node) reclaimDue(p *partition, s diskSpace) bool {
	live := max(s.live, p.disk.liveBeforeFreezing.Load())
	return s.written > 2*live+n.logSlack/int64(len(n.partitions)) || p.shortOfRoom(s) || p.disk.copying.Load()
}

// shortOfRoom starts a reclamation on a small disk while half the room is left, so that calls seldom wait.
func (p *partition) shortOfRoom(s diskSpace) bool {
	return s.worthReclaiming() && p.room(s) < s.garbage()
}

// worthReclaiming is false just after a copy, whatever that took beyond the live data.
func (s diskSpace) worthReclaiming() bool { return s.garbage() > s.live/8+4<<10 }

// headersBytes is room for the header of a cut, and for that of the next start.
const headersBytes = 4 << 10

// canFinishCopy leaves the backlog out, which for a moment can be counted twice.
func (p *partition) canFinishCopy(s diskSpace) bool {
	return p.copyNeeds(s) <= s.free+s.backlog-headersBytes
}

// resumeAt notes a copy that replay found unfinished. A disk that was filled
// by half a copy may have no room for a whole one.
func (d *diskState) resumeAt(cut uint64, before int64) {
	d.resumeCut, d.resumeBefore = cut, before
	d.counting.Store(true)
}

var errNoRoomToCopy = errors.New("the disk has no room for a copy of the live timers; free some disk, or purge some timers")

// keepDisk reclaims p's journal whenever that is due, until ctx ends.
func (n *Node) keepDisk(ctx context.Context, p *partition) {
	d := &p.disk
	d.makeChannels()
	ticks := make(chan struct{}, 1)
	defer n.set.Every(tick, func() { signal(ticks) }).Stop()
	if d.resumeCut != 0 {
		var copied int64
		_ = n.scanAll(ctx, p, func(_ *txn, k *key) { // fails only with the partition
			if k.t.Value.marks&markCopied != 0 {
				copied += k.copyBytes()
			}
		})
		d.beginCopy(p.live.Load(), copied)
		d.counting.Store(false)
	}
	var reported error
	for {
		var due bool
		select {
		case <-ticks:
			due = n.reclaimDue(p, p.diskSpace())
		case <-d.hurry:
			due = p.diskSpace().worthReclaiming() || d.copying.Load()
		case <-ctx.Done():
			return
		}
		if !due {
			continue
		}
		err := n.reclaim(ctx, p)
		if err != nil && !errors.Is(err, reported) && ctx.Err() == nil {
			s := p.diskSpace()
			n.log.Warn("journal space was not reclaimed", "partition", p.number, "error", err, "live_bytes", s.live, "free_bytes", s.free)
		}
		reported = err
		select {
		case <-d.hurry: // it was asked for while this one ran
		default:
		}
	}
}

// reclaim logs every live timer again, and then drops the records before those.
func (n *Node) reclaim(ctx context.Context, p *partition) error {
	d := &p.disk
	cut, before, resumed := d.resumeCut, d.resumeBefore, d.resumeCut != 0
	if s := p.diskSpace(); p.copyNeeds(s) > s.free-headersBytes {
		return errNoRoomToCopy
	}
	if d.resumeCut = 0; !resumed {
		d.beginCopy(p.live.Load(), 0)
		cut, before = p.cut()
	}
	defer d.copying.Store(false)
	if err := n.copyLive(ctx, p, resumed); err != nil {
		return err
	}
	if err := p.writer.Wait(ctx, p.tail()); err != nil {
		return err
	}
	if err := p.log.Truncate(ctx, cut); err != nil {
		return err
	}
	p.written.Sub(before)
	n.count(Counts{Reclamations: 1})
	return nil
}

func (d *diskState) beginCopy(live, copied int64) {
	d.liveAtCut.Store(live)
	d.uncopied.Store(live - copied)
	d.copying.Store(true)
}

// copyLive gives up if something else takes the disk, and leaves the rest of it to calls.
//
// Each copy is made under its stripe's lock, so it is ordered like any other
// change: a Stop either comes first, and nothing is copied, or follows the copy.
func (n *Node) copyLive(ctx context.Context, p *partition, resumed bool) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	var uncounted int64
	for _, q := range n.allQueues() {
		p.copyState(q)
		p.copyRuns(q)
		err := n.scan(ctx, q, p, func(tx *txn, k *key) {
			if resumed && k.t.Value.marks&markCopied != 0 {
				return
			}
			// No stamp: the timer is as durable as it was, so its firing need not wait.
			tx.change(k.table, nil).put(k.id, k.statusOf(k.t), k.payloadOf(k.t))
			if uncounted += k.copyBytes(); uncounted > 32<<10 {
				p.disk.uncopied.Store(max(p.disk.uncopied.Load()-uncounted, 0))
				if uncounted = 0; !p.canFinishCopy(p.diskSpace()) {
					giveUp(errNoRoomToCopy)
				}
			}
		})
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

func (k *key) copyBytes() int64 {
	return int64(record.PutOverhead + k.t.Value.dataSize() + len(k.encodedDetails(k.t)))
}
