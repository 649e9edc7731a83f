package queue

import (
	"cmp"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// restore makes a listed timer again, as a new generation.
func (tx *txn) restore(k *key, req *pb.Timer, resp *pb.ScheduleResponse) *refusal.Error {
	if err := tx.checkRestore(req); err != nil {
		return err
	}
	previous := outcome(k.t)
	if k.t == nil {
		if err := tx.store(k, tx.restored(k, req), req.Payload); err != nil {
			return err
		}
	}
	tx.answer(k, previous, resp)
	return nil
}

func (tx *txn) checkRestore(req *pb.Timer) *refusal.Error {
	if req.State < 0 || req.State > dead {
		return refusal.Invalid("state %d is not one of the four states", req.State)
	}
	// A line that new timers may not have keeps the meaning that it had.
	parses := func(cron, zone string) error {
		_, err := calendar.Parse(cron, zone)
		return err
	}
	return cmp.Or(tx.n.limits.checkPayload(req.Payload), checkOptions(req.Options), checkCron(req.Options, parses),
		tx.checkInstant("deadline_ms", req.DeadlineMs), tx.checkInstant("tick_ms", cmp.Or(req.TickMs, req.DeadlineMs)))
}

func (tx *txn) restored(k *key, req *pb.Timer) record.Status {
	p := k.p
	d := record.Details{Options: optionsOf(req.Options), Failures: record.Failures{
		Failed: min(int64(req.FailedAttempts), maxCount), TicksGivenUp: min(int64(req.TicksGivenUp), maxCount),
		LastFailedMs: req.LastFailedMs,
	}}
	setLastError(&d.Failures, req.LastError)

	// Listing rounded times down. Unless one had passed, only the end of its millisecond is never early.
	elapsed := func(ms int64) int64 { return ms*millisecond + p.origin - tx.offset }
	due := deadline{req.DeadlineMs * millisecond, record.Wall}
	if !req.WallClock {
		due = deadline{at: elapsed(req.DeadlineMs)}
		if req.State != ready && req.State != inFlight {
			due.at += millisecond - 1
		}
	}
	switch {
	case req.TickMs != 0 && d.Cron != "":
		d.Tick = req.TickMs * millisecond
	case req.TickMs != 0 && d.EveryMs != 0:
		d.Tick = elapsed(req.TickMs) + millisecond - 1
	}

	set := record.Flags(req.Options.GetPriority()) | due.clock
	if req.State == dead || req.State == inFlight || req.FailedAttempts > 0 || req.Stopped {
		set |= record.Sent
	}
	if req.Stopped {
		set |= record.Stopped
	}
	if req.State == dead {
		set |= record.Dead
	} else if until := tx.after(p, d.GraceMs).at; d.GraceMs != 0 && tx.logTime(p, due) < until {
		// As after a restart, its owner has had no chance to renew it here.
		d.Hold, set = until, set|record.Graced
	}
	return record.Status{Generation: tx.newGeneration(k.table, nil), Deadline: due.at, Flags: set, Details: tx.encode(&d)}
}
