package queue

import (
	"cmp"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

func (tx *txn) schedule(k *key, req *pb.ScheduleRequest, resp *pb.ScheduleResponse) *refusal.Error {
	decl, err := tx.declare(k.p.origin, req)
	if err != nil {
		return err
	}
	existing := k.live()
	if req.IfExists == pb.IfExists_IF_EXISTS_ONCE {
		existing = k.t
	}
	previous := outcome(existing)
	switch {
	case existing == nil || req.IfExists == pb.IfExists_IF_EXISTS_REPLACE || req.IfExists == pb.IfExists_IF_EXISTS_UPDATE && k.isOver(&decl):
		err = tx.replace(k, &decl, req.Payload)
	case req.IfExists == pb.IfExists_IF_EXISTS_UPDATE:
		err = tx.redeclare(k, &decl, req.Payload)
	case req.IfExists == pb.IfExists_IF_EXISTS_UNSPECIFIED:
		err = refusal.Errorf(pb.ReasonAlreadyExists, "timer %.40q already exists in queue %.24q; set if_exists to keep, replace or update it", k.id, k.s.q.name)
	}
	if err != nil {
		return err
	}
	tx.answer(k, previous, resp)
	return nil
}

func (tx *txn) answer(k *key, previous pb.Outcome, resp *pb.ScheduleResponse) {
	resp.Previous, resp.State = previous, ended
	if k.t == nil {
		return
	}
	f := &k.t.Value
	if resp.Generation, resp.State, resp.Stopped = f.generation, f.state(), f.has(record.Stopped); !f.ended() {
		resp.DeadlineMs = tx.wallMs(tx.deadlineOf(k.table, k.t))
	}
}

// replace gives k a new timer, or none if the declaration has no tick.
func (tx *txn) replace(k *key, decl *declaration, payload []byte) *refusal.Error {
	switch {
	case decl.noTick && k.live() != nil:
		tx.conclude(k, pb.Ending_ENDING_STOPPED)
	case decl.noTick:
	case decl.onTick: // max_delay_ms has capped its jitter, and must not bring it ahead of the tick
		s := tx.arm(k, decl.due, decl.priority, nil)
		s.Details = tx.encode(decl.details)
		return tx.store(k, s, payload)
	default:
		return tx.store(k, tx.arm(k, decl.due, decl.priority, decl.details), payload)
	}
	return nil
}

// store is put, within the limits.
func (tx *txn) store(k *key, s record.Status, payload []byte) *refusal.Error {
	if err := tx.n.admit(k.s.q); err != nil {
		return err
	}
	if err := tx.makeRoom(k, len(payload), len(s.Details)); err != nil {
		return err
	}
	tx.put(k, s, payload)
	tx.counts.Scheduled++
	return nil
}

// arm returns the status of a new generation that a caller asked for. d may be nil.
func (tx *txn) arm(k *key, due deadline, kept record.Flags, d *record.Details) record.Status {
	var encoded []byte
	if d != nil {
		if d.MaxDelayMs != 0 {
			due = tx.debounce(k, due, d)
		}
		encoded = tx.encode(d)
	}
	return record.Status{Generation: tx.newGeneration(k.table, k.t), Deadline: due.at, Flags: kept | due.clock, Details: encoded}
}

// debounce caps a deadline at the end of its burst.
func (tx *txn) debounce(k *key, due deadline, d *record.Details) deadline {
	unsent := k.live() != nil && !k.t.Value.has(record.Sent)
	if unsent {
		d.BurstStart = k.detailsOf(k.t).BurstStart
	}
	d.BurstStart = cmp.Or(d.BurstStart, tx.now+k.p.origin)
	end := d.BurstStart + d.MaxDelayMs*millisecond
	if tx.logTime(k.p.origin, due) < end {
		return due
	}
	if unsent && k.t.Value.deadline == end {
		d.Rank = int64(k.rankOf(k.t))
	}
	return deadline{at: end}
}

// isOver reports whether an UPDATE would leave k's timer with nothing to come, so that it must replace it.
func (k *key) isOver(decl *declaration) bool {
	if f := &k.t.Value; f.has(record.Dead) || !f.has(record.Stopped) {
		return f.has(record.Dead)
	}
	d := k.detailsOf(k.t)
	return !d.Repeats() || decl.details == nil || !decl.details.Repeats()
}

// redeclare gives an existing timer a new payload and options. It moves the timer only
// if its period or bounds have changed, and it has no firing outstanding.
func (tx *txn) redeclare(k *key, decl *declaration, payload []byte) *refusal.Error {
	f, old, asked := &k.t.Value, k.detailsOf(k.t), cmp.Or(decl.details, new(record.Details))
	outstanding := f.state() == ready || f.has(record.Sent)
	d := old
	d.Options, d.EndedBy = asked.Options, ""
	switch {
	case old.Period != d.Period && outstanding:
		d.Anchor, d.Tick, d.ExtraRun = asked.Anchor, 0, 0 // the new ticks count from this firing
	case old.Period != d.Period, !outstanding && d.Repeats() && old.NotBeforeMs != d.NotBeforeMs && d.Ticks == 0:
		asked.Ticks, asked.LastSuccessMs = old.Ticks, old.LastSuccessMs
		decl.noTick = decl.noTick || d.MaxTicks != 0 && d.Ticks >= d.MaxTicks
		return tx.replace(k, decl, payload)
	case !outstanding && d.Repeats() && old.Bounds != d.Bounds && d.ExtraRun == 0:
		s, _ := tx.seriesOf(k.p.origin, k.s.q.name, k.id, &d) // declare has just accepted this period
		was := tx.tickOf(k.table, k.t, &old)
		tick := s.from(was, s.notBefore)
		// A tick that has passed is being snoozed, or waiting out its jitter.
		if was > s.now && (tick != was || old.JitterMs != d.JitterMs || !s.has(tick, &d)) {
			decl.due, decl.onTick, decl.noTick, decl.details = s.deadlineFor(tick, &d), true, !s.has(tick, &d), &d
			return tx.replace(k, decl, payload)
		}
	}
	s := f.withDetails(tx.encode(&d))
	s.Flags = s.Flags&^(record.Priority|record.Stopped) | decl.priority
	return tx.store(k, s, payload)
}
