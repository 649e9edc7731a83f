package queue

import (
	"context"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// A journal gives disk back only by writing a copy of its live data first. So
// two rules keep room for that copy:
//
//   - Live data may take a third of the space: one part to hold it, one for its
//     copy, and one for the changes between copies. Past that, growth is refused.
//   - A call that would write into the copy's room waits for a reclamation.
//
// Something else may take that room. Calls then go on while their own bytes fit,
// and those that end timers go on the longest.

// diskState is what a partition's calls and its reclamation tell each other.
type diskState struct {
	admitted atomic.Int64 // what the calls that are being applied may need

	// liveBeforeFreezing is zero except during a pass of the freezer. Until that ends, a copy would be mostly wasted.
	liveBeforeFreezing atomic.Int64

	// The copy that has been begun and not finished, if copying is set.
	copying   atomic.Bool
	liveAtCut atomic.Int64
	uncopied  atomic.Int64
	// Where a copy that a restart interrupted began, or zero. After replay, only keepDisk uses them.
	resumeCut    uint64
	resumeBefore int64
	counting     atomic.Bool // how much of that copy is left is not yet known

	once  sync.Once
	hurry chan struct{} // asks for a reclamation now
	turn  chan struct{} // full while a call is waiting for room; the others line up for it
}

func (d *diskState) makeChannels() {
	d.once.Do(func() { d.hurry, d.turn = make(chan struct{}, 1), make(chan struct{}, 1) })
}

// A diskSpace is one reading of a journal's disk, in bytes.
type diskSpace struct {
	free          int64 // once the backlog has been written
	backlog       int64
	written, live int64
}

func (p *partition) diskSpace() diskSpace {
	const plenty = 1 << 60 // sums of it do not overflow
	backlog := p.writer.Backlog()
	return diskSpace{min(p.log.Free(), plenty) - backlog, backlog, p.written.Load(), p.live.Load()}
}

func (s diskSpace) total() int64   { return max(s.free+s.written, 0) }
func (s diskSpace) garbage() int64 { return s.written - s.live }

// margin is for what is logged with no call to hold back, such as ack timeouts.
func (s diskSpace) margin() int64    { return min(s.total()/8, 64<<20) }
func (s diskSpace) liveLimit() int64 { return (s.total() - s.margin()) / 3 }

// endingFloor is kept for answers, Stop and Purge, and startFloor for the next start.
func (s diskSpace) endingFloor() int64 { return min(s.total()/16, 4<<20) }
func (s diskSpace) startFloor() int64  { return s.endingFloor() / 16 }

// copyNeeds is how much more the present reclamation will write, or else the next.
func (p *partition) copyNeeds(s diskSpace) int64 {
	needs := s.live
	if p.disk.copying.Load() {
		// What has grown since the cut may be in this copy, and will be in the next.
		needs = min(needs, p.disk.uncopied.Load()+2*max(s.live-p.disk.liveAtCut.Load(), 0))
	}
	return needs + needs/8 // for the queues' names, which it repeats
}

// room is what calls may write before they must wait for a reclamation.
func (p *partition) room(s diskSpace) int64 { return s.free - p.copyNeeds(s) - s.margin() }

// checkDisk refuses to let p's live data grow by this many bytes, if that would pass its share of the disk.
// A queue that has frozen so many bytes stops a little sooner, so that smaller ones can still grow.
func (p *partition) checkDisk(growth int, frozen int64) *refusal.Error {
	if p.writer == nil || growth <= 0 || p.log.Free() > 3*p.live.Load()+ampleDisk {
		return nil
	}
	s := p.diskSpace()
	limit := max(s.liveLimit()-min(frozen/64, ampleDisk/32), 0)
	if s.live+int64(growth) <= limit {
		return nil
	}
	return refusal.Errorf(pb.ReasonDiskFull, "the disk is too full for more timers: those in memory take %s, and may take %s, as the journal needs three times their size and has %s (%s of it free); free some disk, or consume or stop some timers",
		inBytes(s.live), inBytes(limit), inBytes(s.total()), inBytes(s.free))
}

func inBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// ampleDisk is more than all the calls in progress could write, so with this much to spare nothing is counted.
const ampleDisk = 4 << 30

var errJournalBehind = refusal.Errorf(pb.ReasonNotServing, "the journal is far behind; nothing was changed, so try again")

// Submit is Apply, once the journals have room for the batch: it waits while one
// is far behind, or has to be reclaimed first. If it refuses, nothing has changed.
func (n *Node) Submit(ctx context.Context, req *pb.BatchRequest, resp *pb.BatchResponse) (Commit, *refusal.Error) {
	for i := range n.partitions {
		p := n.partitions[i].Load()
		if p == nil || p.writer == nil {
			continue
		}
		release, err := p.reserveDisk(ctx, func() batchNeeds { return diskNeeds(req) })
		if err != nil {
			return nil, err
		}
		defer release()
	}
	return n.Apply(req, resp), nil
}

// reserveDisk waits until p's journal can take some work. The caller does that work, and then calls release.
func (p *partition) reserveDisk(ctx context.Context, needsOf func() batchNeeds) (release func(), _ *refusal.Error) {
	release = func() {}
	if p.log.Free() <= 3*p.live.Load()+ampleDisk {
		needs := needsOf()
		if err := p.admit(ctx, needs); err != nil {
			return nil, err
		}
		release = func() { p.disk.admitted.Sub(needs.withCopy()) }
	}
	// Any other failure is the partition's, which the work itself will meet.
	if p.writer.Admit(ctx) != nil && ctx.Err() != nil {
		release()
		return nil, errJournalBehind
	}
	return release, nil
}

// batchNeeds is about what a batch can write.
type batchNeeds struct {
	bytes int64
	arms  bool // it does more than answer firings and stop timers
	// freezes means that it is the freezer's. Calls that have been admitted may be waiting for it, so it never waits for them.
	freezes bool
}

// withCopy allows for all of it being new live data.
func (b batchNeeds) withCopy() int64 { return 2 * b.bytes }

func diskNeeds(req *pb.BatchRequest) batchNeeds {
	const statusBytes = 32 // what an operation has that its request has not
	arming := len(req.Schedules) + len(req.Reschedules) + len(req.Restores)
	items := arming + len(req.Stops) + len(req.Nacks) + len(req.Snoozes)
	for _, ack := range req.Acks {
		items += len(ack.Receipts)
	}
	if items == 0 {
		return batchNeeds{} // Extend and Release write nothing
	}
	return batchNeeds{bytes: int64(req.SizeVT() + items*statusBytes), arms: arming > 0}
}

// admit adds a batch to p.disk.admitted, once the disk can take it.
func (p *partition) admit(ctx context.Context, needs batchNeeds) *refusal.Error {
	d := &p.disk
	d.makeChannels()
	if needs.bytes == 0 || len(d.turn) == 0 && p.tryAdmit(needs) {
		return nil
	}
	if !needs.freezes {
		select {
		case d.turn <- struct{}{}:
			defer func() { <-d.turn }()
		case <-ctx.Done():
			return errJournalBehind
		}
	}
	for !p.tryAdmit(needs) {
		if !p.serving.Load() {
			return refusal.NotServing
		}
		// In this order, as a call moves its bytes from the first figure to the second.
		alone, s := d.admitted.Load() == 0, p.diskSpace()
		switch {
		case d.counting.Load() || p.canFinishCopy(s) && (d.copying.Load() || s.worthReclaiming()):
			signal(d.hurry)
		case needs.freezes:
			return refusal.Errorf(pb.ReasonDiskFull, "the disk has %s free, and the journal needs that for its next copy", inBytes(s.free))
		case alone:
			return p.admitWithoutRoom(s, needs)
		}
		p.writer.Flush()
		select {
		case <-time.After(time.Millisecond): // many things make room, and only one call looks
		case <-ctx.Done():
			return errJournalBehind
		}
	}
	return nil
}

// tryAdmit admits a batch that leaves the copy its room.
func (p *partition) tryAdmit(needs batchNeeds) bool {
	admitted, s := p.disk.admitted.Add(needs.withCopy()), p.diskSpace()
	if admitted > p.room(s) {
		p.disk.admitted.Sub(needs.withCopy())
		return false
	}
	if p.shortOfRoom(s) {
		signal(p.disk.hurry)
	}
	return true
}

// admitWithoutRoom decides on a batch when no reclamation could make room for it.
func (p *partition) admitWithoutRoom(s diskSpace, needs batchNeeds) *refusal.Error {
	floor := s.startFloor()
	if needs.arms {
		floor = s.endingFloor()
	}
	if needs.bytes > s.free-floor {
		return refusal.Errorf(pb.ReasonDiskFull, "the disk is full: %s is free, this call needs about %s, and the last %s is kept for ending timers and restarting; nothing was changed, so free some disk and try again",
			inBytes(s.free), inBytes(needs.bytes), inBytes(floor))
	}
	p.disk.admitted.Add(needs.withCopy())
	return nil
}
