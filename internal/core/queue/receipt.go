package queue

import (
	"cmp"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/settings"
	"github.com/timerd/timerd/internal/refusal"
)

// current reports whether a receipt is for the delivery that is in flight now.
func (k *key) current(r *pb.Receipt) bool {
	return k.t != nil && k.t.Value.generation == r.Generation && k.t.Value.state() == inFlight && k.flightOf(k.t).delivery == r.Delivery
}

func (tx *txn) ack(k *key, r *pb.Receipt, _ *pb.AckRequest) verdict {
	if k.live() == nil || k.t.Value.generation != r.Generation || !k.t.Value.has(record.Sent) {
		return stale
	}
	tx.finish(k)
	return good
}

// finish ends a firing that has been handled.
func (tx *txn) finish(k *key) {
	if k.t.Value.sends() > sentOnce { // another consumer may still be at work on it
		tx.revoke(k)
	}
	k.noteAnswer(k.t)
	tx.counts.Acked++
	if k.t.Value.details != 0 && !k.t.Value.has(record.Stopped) {
		if d := k.detailsOf(k.t); d.Repeats() {
			if d.Failures, d.LastSuccessMs = (record.Failures{}), tx.wallMs(tx.now); tx.repeat(k.table, k.t, &d) {
				return
			}
		}
	}
	tx.conclude(k, pb.Ending_ENDING_ACKED)
}

func (tx *txn) extend(k *key, r *pb.Receipt, req *pb.ExtendRequest) verdict {
	if !k.current(r) {
		if tx.isRevoked(k, r, req.Consumer) {
			return revoked
		}
		return stale
	}
	h := k.flightOf(k.t).holding
	if tx.renew(h, k.t.Value.link); req.Draining {
		h.w.drain()
	}
	return good
}

func (tx *txn) release(k *key, r *pb.Receipt, req *pb.ReleaseRequest) verdict {
	if !k.current(r) {
		return stale
	}
	if req.Draining {
		k.flightOf(k.t).holding.w.drain()
	}
	tx.handBack(k.table, k.t)
	return good
}

// checkDelay caps a consumer's delay, as refusing it would leave the firing to time out again and again.
func checkDelay(field string, ms int64) (int64, *refusal.Error) {
	ms = min(ms, horizonMs)
	return ms, settings.CheckDuration(field, ms)
}

func (tx *txn) nack(k *key, req *pb.NackRequest, resp *pb.NackResponse) *refusal.Error {
	retryAfterMs, err := checkDelay("retry_after_ms", req.RetryAfterMs)
	if err != nil {
		return err
	}
	if resp.Stale = !k.current(req.Receipt); resp.Stale {
		tx.counts.StaleReceipts++
		return nil
	}
	k.noteAnswer(k.t)
	d := k.detailsOf(k.t)
	how := failure{reason: clip(req.Reason, maxReason), retryAfterMs: cmp.Or(retryAfterMs, k.s.q.backoffMs(d.Failed)), giveUp: req.GiveUp}
	// A consumer must be able to report failure even when memory or the disk is full.
	if len(how.reason) > len(d.LastError) {
		if err := tx.makeRoom(k, len(k.payloadOf(k.t)), len(k.encodedDetails(k.t))+answerCost+len(how.reason)); err == errAwaitRoom {
			return err
		} else if err != nil {
			how.reason, how.cause = "", causeReasonDropped
		}
	}
	tx.fail(k.table, k.t, how)
	return nil
}

func (tx *txn) snooze(k *key, req *pb.SnoozeRequest, resp *pb.SnoozeResponse) *refusal.Error {
	delayMs, err := checkDelay("delay_ms", req.DelayMs)
	if req.AtMs != 0 && req.DelayMs != 0 {
		err = refusal.Invalid("set only one of delay_ms and at_ms")
	}
	if err = cmp.Or(err, tx.checkInstantIfSet("at_ms", req.AtMs), tx.n.limits.checkPayload(req.Payload)); err != nil {
		return err
	}
	if resp.Stale = !k.current(req.Receipt); resp.Stale {
		tx.counts.StaleReceipts++
		return nil
	}
	if k.t.Value.has(record.Stopped) { // Stop is final
		tx.finish(k)
		return nil
	}
	f, d := &k.t.Value, k.detailsOf(k.t)
	due := deadline{f.deadline, f.flags & record.Wall}
	d.BurstStart = 0
	if delayMs == 0 && req.AtMs == 0 {
		d.Rank = int64(k.rankOf(k.t))
	} else {
		if d.Repeats() {
			d.Tick = tx.tickOf(k.table, k.t, &d)
		}
		due, d.Rank, d.Hold = tx.after(k.p, delayMs), 0, 0
		if req.AtMs != 0 {
			due = deadline{req.AtMs * millisecond, record.Wall}
		}
	}
	s := record.Status{Generation: tx.newGeneration(k.table, k.t), Deadline: due.at, Flags: f.flags&record.Priority | due.clock, Details: tx.encode(&d)}
	if len(req.Payload) > len(k.payloadOf(k.t)) {
		if err := tx.makeRoom(k, len(req.Payload), len(s.Details)); err != nil {
			return err
		}
	}
	k.noteAnswer(k.t)
	if req.Payload != nil {
		tx.put(k, s, req.Payload)
	} else {
		tx.update(k.table, k.t, s)
	}
	return nil
}
