package queue

import (
	"cmp"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

func optionsOf(o *pb.Options) record.Options {
	if o == nil {
		return record.Options{}
	}
	return record.Options{
		EveryMs: o.EveryMs, MaxDelayMs: o.MaxDelayMs, GraceMs: o.GraceMs, MaxAttempts: int64(o.MaxAttempts), Cron: o.Cron, Zone: o.TimeZone,
	}
}

// A deadline is an instant in wall time if clock is record.Wall, and otherwise in log time.
type deadline struct {
	at    int64
	clock record.Flags
}

func (tx *txn) after(p *partition, ms int64) deadline {
	return deadline{at: tx.now + p.origin + ms*millisecond}
}

// requested reads a request's first deadline.
func (tx *txn) requested(p *partition, delayMs *int64, atMs int64, o *record.Options) (deadline, *refusal.Error) {
	switch {
	case delayMs != nil && atMs != 0:
		return deadline{}, refusal.Invalid("set only one of delay_ms and at_ms")
	case delayMs != nil:
		if *delayMs > horizonMs {
			return deadline{}, refusal.Invalid("delay_ms is %d; the limit is %d (100 years)", *delayMs, int64(horizonMs))
		}
		return tx.after(p, max(*delayMs, min(earliestMs-tx.wallMs(tx.now), 0))), nil
	case atMs != 0:
		return deadline{atMs * millisecond, record.Wall}, tx.checkInstant("at_ms", atMs)
	case o.EveryMs != 0:
		return tx.after(p, o.EveryMs), nil
	case o.Cron != "":
		schedule, err := calendar.Parse(o.Cron, o.Zone)
		if err != nil {
			return deadline{}, refusal.Invalid("%v", err)
		}
		return deadline{schedule.Next(time.Unix(0, tx.now+tx.offset)).UnixNano(), record.Wall}, nil
	}
	return deadline{}, refusal.Invalid("set one of delay_ms and at_ms")
}

// arm returns the status of a new generation that a caller asked for.
func (tx *txn) arm(k *key, due deadline, kept record.Flags, o *record.Options) record.Status {
	var encoded []byte
	if *o != (record.Options{}) {
		d := record.Details{Options: *o}
		if o.MaxDelayMs != 0 {
			due = tx.debounce(k, due, &d)
		}
		encoded = tx.encode(&d)
	}
	return record.Status{Generation: tx.newGeneration(k.table, k.t), Deadline: due.at, Flags: kept | due.clock, Details: encoded}
}

// debounce caps a deadline at the end of its burst.
func (tx *txn) debounce(k *key, due deadline, d *record.Details) deadline {
	unsent := k.t != nil && !k.t.Value.has(record.Sent)
	if unsent {
		d.BurstStart = k.detailsOf(k.t).BurstStart
	}
	d.BurstStart = cmp.Or(d.BurstStart, tx.now+k.p.origin)
	end := d.BurstStart + d.MaxDelayMs*millisecond
	if tx.logTime(k.p, due) < end {
		return due
	}
	if unsent && k.t.Value.deadline == end {
		d.Rank = int64(k.rankOf(k.t))
	}
	return deadline{at: end}
}

func (tx *txn) logTime(p *partition, d deadline) int64 {
	if d.clock == record.Wall {
		return d.at - tx.offset + p.origin
	}
	return d.at
}

func (tx *txn) schedule(k *key, req *pb.ScheduleRequest, resp *pb.ScheduleResponse) *refusal.Error {
	if req.IfExists < 0 || req.IfExists > pb.IfExists_IF_EXISTS_UPDATE {
		return refusal.Invalid("if_exists %d is not one of KEEP, REPLACE and UPDATE", req.IfExists)
	}
	if err := cmp.Or(tx.n.limits.checkPayload(req.Payload), checkOptions(req.Options), checkCron(req.Options, calendar.Check)); err != nil {
		return err
	}
	o, priority := optionsOf(req.Options), record.Flags(req.Options.GetPriority())
	due, err := tx.requested(k.p, req.DelayMs, req.AtMs, &o)
	if err != nil {
		return err
	}

	previous := outcome(k.t)
	switch {
	case k.t == nil || req.IfExists == pb.IfExists_IF_EXISTS_REPLACE || req.IfExists == pb.IfExists_IF_EXISTS_UPDATE && k.isOver(&o):
		err = tx.store(k, tx.arm(k, due, priority, &o), req.Payload)
	case req.IfExists == pb.IfExists_IF_EXISTS_UPDATE:
		err = tx.store(k, tx.redeclare(k, due, priority, &o), req.Payload)
	case req.IfExists != pb.IfExists_IF_EXISTS_KEEP:
		err = refusal.Errorf(pb.ReasonAlreadyExists, "timer %.40q already exists in queue %.24q; set if_exists to keep, replace or update it", k.id, k.s.q.name)
	}
	if err != nil {
		return err
	}
	tx.answer(k, previous, resp)
	return nil
}

// isOver reports whether an UPDATE to these options would leave k's timer with nothing to come, so that it must replace it.
func (k *key) isOver(o *record.Options) bool {
	if !k.t.Value.has(record.Stopped) {
		return k.t.Value.has(record.Dead)
	}
	d := k.detailsOf(k.t)
	return k.t.Value.has(record.Dead) || !d.Repeats() || !o.Repeats()
}

func (tx *txn) answer(k *key, previous pb.Outcome, resp *pb.ScheduleResponse) {
	resp.Previous, resp.Generation, resp.DeadlineMs = previous, k.t.Value.generation, tx.wallMs(tx.deadlineOf(k.table, k.t))
	resp.State, resp.Stopped = k.t.Value.state(), k.t.Value.has(record.Stopped)
}

// store is put, within the limits.
func (tx *txn) store(k *key, s record.Status, payload []byte) *refusal.Error {
	if err := cmp.Or(tx.n.admit(k.s.q), tx.checkGrowth(k, len(payload), len(s.Details))); err != nil {
		return err
	}
	tx.put(k, s, payload)
	tx.counts.Scheduled++
	return nil
}

// redeclare returns an existing timer's record.Status under new options.
func (tx *txn) redeclare(k *key, due deadline, priority record.Flags, o *record.Options) record.Status {
	f, d := &k.t.Value, k.detailsOf(k.t)
	if d.EveryMs != o.EveryMs || d.Cron != o.Cron || d.Zone != o.Zone {
		if outstanding := f.state() == ready || f.has(record.Sent); !outstanding {
			return tx.arm(k, due, priority, o)
		}
		d.Tick = 0 // the new ticks count from this firing
	}
	d.Options = *o
	return record.Status{Generation: f.generation, Deadline: f.deadline, Flags: f.flags&^(record.Priority|record.Stopped) | priority, Details: tx.encode(&d)}
}

func (tx *txn) reschedule(k *key, req *pb.RescheduleRequest, resp *pb.RescheduleResponse) *refusal.Error {
	var o record.Options
	due, err := tx.requested(k.p, req.DelayMs, req.AtMs, &o)
	if k.t != nil && k.t.Value.has(record.Stopped) && !k.t.Value.has(record.Dead) {
		k.t = nil // Stop is final. Only a dead firing can be tried again, and it stays stopped.
	}
	if err = cmp.Or(err, checkGeneration(k, req.IfGeneration)); err != nil {
		return err
	}
	if resp.Outcome = outcome(k.t); k.t == nil {
		return nil
	}
	if k.t.Value.details != 0 {
		o = k.detailsOf(k.t).Options
	}
	tx.update(k.table, k.t, tx.arm(k, due, k.t.Value.flags&(record.Priority|record.Stopped), &o))
	resp.Generation, resp.DeadlineMs = k.t.Value.generation, tx.wallMs(tx.deadlineOf(k.table, k.t))
	tx.counts.Rescheduled++
	return nil
}

func (tx *txn) stop(k *key, req *pb.StopRequest, resp *pb.StopResponse) *refusal.Error {
	if err := checkGeneration(k, req.IfGeneration); err != nil {
		return err
	}
	if resp.Outcome = outcome(k.t); k.t == nil {
		return nil
	}
	f := &k.t.Value
	if !f.has(record.Sent) || f.has(record.Dead) || req.Force {
		tx.cancel(k)
	} else if !f.has(record.Stopped) {
		s := k.statusOf(k.t)
		s.Flags |= record.Stopped
		tx.update(k.table, k.t, s)
	}
	return nil
}

// cancel removes a timer at a caller's request, with any firing that it has.
func (tx *txn) cancel(k *key) {
	tx.revoke(k)
	tx.remove(k)
	tx.counts.Stopped++
}

// checkGeneration lets a missing timer through, as its outcome says so.
func checkGeneration(k *key, want uint64) *refusal.Error {
	if want != 0 && k.t != nil && k.t.Value.generation != want {
		return refusal.Errorf(pb.ReasonWrongGeneration, "timer %.40q has generation %d, not %d", k.id, k.t.Value.generation, want)
	}
	return nil
}
