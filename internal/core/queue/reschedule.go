package queue

import (
	"cmp"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

func (tx *txn) reschedule(k *key, req *pb.RescheduleRequest, resp *pb.RescheduleResponse) *refusal.Error {
	due, err := tx.requested(k.p.origin, req.DelayMs, req.AtMs)
	if req.KeepPhase && err == errNoDeadline {
		due, err = tx.after(k.p, 0), nil
	}
	t := k.live()
	if t != nil && t.Value.has(record.Stopped) && !t.Value.has(record.Dead) {
		t = nil // Stop is final. Only a dead firing can be tried again, and it stays stopped.
	}
	if err = cmp.Or(err, checkGeneration(k.id, t, req.IfGeneration)); err != nil {
		return err
	}
	if t == nil {
		resp.Outcome = outcome(t)
		return nil
	}
	if t == tx.loan {
		if err := tx.makeRoom(k, len(k.payloadOf(t)), len(k.encodedDetails(t))); err != nil {
			return err
		}
	}
	if resp.Outcome = outcome(t); !req.KeepPhase || t.Value.state() != inFlight {
		tx.update(k.table, t, tx.moved(k, due, req.KeepPhase))
		tx.counts.Rescheduled++
	}
	resp.Generation, resp.DeadlineMs = t.Value.generation, tx.wallMs(tx.deadlineOf(k.table, t))
	return nil
}

// moved returns the status of k's timer at a new deadline, with fresh attempts.
func (tx *txn) moved(k *key, due deadline, keepPhase bool) record.Status {
	f := &k.t.Value
	kept := f.flags & (record.Priority | record.Stopped)
	if f.details == 0 {
		return tx.arm(k, due, kept, nil)
	}
	if encoded := k.encodedDetails(k.t); record.HasOnlyHeaders(encoded) { // as most have, where calls are traced
		s := tx.arm(k, due, kept, nil)
		s.Details = encoded
		return s
	}
	old := k.detailsOf(k.t)
	d := record.Details{Options: old.Options, Progress: old.Progress, End: old.End}
	if !keepPhase || !d.Repeats() {
		_ = tx.anchor(k.p.origin, &due, &d) // fails only for a zone that this machine lacks, which repeat reports
		return tx.arm(k, due, kept, &d)
	}
	// A tick that has yet to fire stays as it is, and this run is one more. Any other is simply run then.
	d.Tick, d.ExtraRun, d.Missed = tx.tickOf(k.table, k.t, &old), old.ExtraRun, old.Missed
	if s, err := tx.seriesOf(k.p.origin, k.s.q.name, k.id, &d); err == nil && d.Tick+s.jitter > s.now && !f.has(record.Sent) {
		d.ExtraRun = 1
	}
	return tx.arm(k, due, kept, &d)
}

// checkGeneration lets a missing timer through, as its outcome says so.
func checkGeneration(id string, t *timer, want uint64) *refusal.Error {
	if want != 0 && t != nil && t.Value.generation != want {
		return refusal.Errorf(pb.ReasonWrongGeneration, "timer %.40q has generation %d, not %d", id, t.Value.generation, want)
	}
	return nil
}
