package queue

import (
	"cmp"
	"math"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// maxCaller is the most that is kept of who ended a timer.
const maxCaller = 128

// restore makes a listed timer again, as a new generation.
func (tx *txn) restore(k *key, req *pb.Timer, resp *pb.ScheduleResponse) *refusal.Error {
	if err := tx.checkRestore(req); err != nil {
		return err
	}
	s, err := tx.restored(k, req)
	previous := outcome(k.live())
	if err == nil && k.live() == nil {
		s.Generation = tx.newGeneration(k.table, k.t)
		err = tx.store(k, s, req.Payload)
	}
	if err != nil {
		return err
	}
	tx.answer(k, previous, resp)
	return nil
}

func (tx *txn) checkRestore(req *pb.Timer) *refusal.Error {
	switch {
	case req.State < 0 || req.State > ended:
		return refusal.Invalid("state %d is not one of the five states", req.State)
	case (req.State == ended) != (req.Ending > 0 && req.Ending <= pb.Ending_ENDING_PURGED):
		return refusal.Invalid("a timer has an ending if, and only if, its state is ENDED")
	case req.State == ended && len(req.Payload)+len(req.Headers)+req.Options.SizeVT() > 0:
		return refusal.Invalid("an ENDED timer has no payload, headers or options")
	}
	return cmp.Or(tx.n.limits.checkPayload(req.Payload), tx.checkOptions(req.Options), tx.readHeaders(req.Headers),
		tx.checkInstant("deadline_ms", req.DeadlineMs), tx.checkInstantIfSet("tick_ms", req.TickMs), tx.checkInstantIfSet("anchor_ms", req.AnchorMs))
}

// restored returns the timer's status, but for its generation.
func (tx *txn) restored(k *key, req *pb.Timer) (record.Status, *refusal.Error) {
	p := k.p
	d := record.Details{
		Options:  tx.optionsOf(req.Options),
		Progress: record.Progress{Anchor: req.AnchorMs, Ticks: int64(min(req.Ticks, math.MaxInt64/2)), LastSuccessMs: req.LastSuccessMs},
		Failures: record.Failures{
			Failed: min(int64(req.FailedAttempts), maxCount), TicksGivenUp: min(int64(req.TicksGivenUp), maxCount), LastFailedMs: req.LastFailedMs,
		},
		End: record.End{Ending: int64(req.Ending), EndedMs: req.EndedMs, EndedBy: clip(req.EndedBy, maxCaller)},
	}
	setLastError(&d.Failures, req.LastError)

	// Listing rounded times down. Unless one had passed, only the end of its millisecond is never early.
	logTime := func(ms int64) int64 { return ms*millisecond + p.origin - tx.offset }
	due := deadline{req.DeadlineMs * millisecond, record.Wall}
	if !req.WallClock || req.State == ended {
		if due = (deadline{at: logTime(req.DeadlineMs)}); req.State != ready && req.State != inFlight {
			due.at += millisecond - 1
		}
	}
	if d.Tick = req.TickMs * millisecond; d.Tick != 0 && !d.ByCalendar() && req.State != ended {
		d.Tick = logTime(req.TickMs) + millisecond - 1
	}
	if d.Repeats() {
		if err := tx.restoreSeries(k, req, &d); err != nil {
			return record.Status{}, err
		}
	}

	flags := record.Flags(req.Options.GetPriority()) | due.clock
	if req.State == dead || req.State == inFlight || req.FailedAttempts > 0 || req.Stopped || req.Sent {
		flags |= record.Sent
	}
	if req.Stopped {
		flags |= record.Stopped
	}
	switch until := tx.after(p, d.GraceMs).at; {
	case req.State == ended:
		flags = record.Ended | flags&record.Sent
	case req.State == dead:
		flags |= record.Dead
	case d.GraceMs != 0 && tx.logTime(p.origin, due) < until:
		// As after a restart, its owner has had no chance to renew it here.
		d.Hold, flags = until, flags|record.Graced
	}
	return record.Status{Deadline: due.at, Flags: flags, Details: tx.encode(&d)}, nil
}

// restoreSeries fills in what a hand-written timer may lack, and checks its period.
func (tx *txn) restoreSeries(k *key, req *pb.Timer, d *record.Details) *refusal.Error {
	if req.ExtraRun {
		d.ExtraRun = 1
	}
	if d.Anchor == 0 {
		tick := deadline{cmp.Or(req.TickMs, req.DeadlineMs) * millisecond, record.Wall}
		if err := tx.anchor(k.p.origin, &tick, d); err != nil {
			return err
		}
	}
	if _, err := tx.seriesOf(k.p.origin, req.Queue, req.Id, d); err != nil {
		return refusal.Invalid("%v", err)
	}
	return nil
}
