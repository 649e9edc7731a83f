package queue

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	firstBackoffMs = 1000
	maxBackoffMs   = 5 * 60 * 1000
	maxCount       = math.MaxUint32 - 1 // of failures, so that the next attempt has a number
)

// current reports whether a receipt is for the delivery that is in flight now.
func (k *key) current(r *pb.Receipt) bool {
	return k.t != nil && k.t.Value.generation == r.Generation && k.t.Value.state() == inFlight && k.flightOf(k.t).delivery == r.Delivery
}

func (tx *txn) ack(k *key, r *pb.Receipt, _ *pb.AckRequest) verdict {
	if k.t == nil || k.t.Value.generation != r.Generation || !k.t.Value.has(record.Sent) {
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
			d.Failures = record.Failures{}
			tx.repeat(k.table, k.t, &d)
			return
		}
	}
	tx.remove(k)
}

func (tx *txn) extend(k *key, r *pb.Receipt, req *pb.ExtendRequest) verdict {
	if !k.current(r) {
		if tx.isRevoked(k, r, req.Consumer) {
			return revoked
		}
		return stale
	}
	h := k.flightOf(k.t).holding
	if tx.renew(h, k.t.Value.flight); req.Draining {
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
	return ms, checkDuration(field, ms)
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
	how := failure{reason: clipReason(req.Reason), retryAfterMs: cmp.Or(retryAfterMs, backoffMs(d.Failed)), giveUp: req.GiveUp}
	// A consumer must be able to report failure even when memory or the disk is full.
	if len(how.reason) > len(d.LastError) && tx.checkGrowth(k, len(k.payloadOf(k.t)), len(k.encodedDetails(k.t))+answerCost+len(how.reason)) != nil {
		how.reason, how.cause = "", causeReasonDropped
	}
	tx.fail(k.table, k.t, how)
	return nil
}

// backoffMs doubles with each failure, and is spread so that a batch does not return at once.
func backoffMs(failed int64) int64 {
	least := min(int64(firstBackoffMs)<<min(failed, 16), maxBackoffMs*2/3)
	return least + rand.Int64N(least/2)
}

// The failures that timerd itself reports are stored as one byte, so that they fit in answerCost.
const (
	causeNack = iota
	causeAckTimeout
	causeConnectionLost
	causeReasonDropped
)

var causes = [...]string{
	causeAckTimeout:     "ack timeout",
	causeConnectionLost: "its consumer's connection kept breaking, even with this firing alone; the handler may be crashing the process",
	causeReasonDropped:  "(no room to keep the reason)",
}

// lastError returns a copy of the last failure's reason.
func lastError(f *record.Failures) string {
	if f.LastCause > causeNack && f.LastCause < int64(len(causes)) {
		return causes[f.LastCause]
	}
	return strings.Clone(f.LastError)
}

// setLastError undoes lastError, so that a restored timer is no larger than it was.
func setLastError(f *record.Failures, reason string) {
	if cause := slices.Index(causes[:], reason); cause > causeNack {
		f.LastCause = int64(cause)
	} else {
		f.LastError = clipReason(reason)
	}
}

// A failure is how one attempt failed, and what is to follow.
type failure struct {
	cause        int64
	reason       string // of a Nack
	retryAfterMs int64
	giveUp       bool
}

// fail ends a delivery as a failed attempt.
func (tx *txn) fail(tb *table, t *timer, how failure) {
	tx.land(tb, t)
	tx.counts.FailedAttempts++
	f, d := &t.Value, tb.detailsOf(t)
	d.Failures = record.Failures{
		Failed: min(d.Failed+1, maxCount), LastFailedMs: tx.wallMs(tx.now), LastError: how.reason, LastCause: how.cause, TicksGivenUp: d.TicksGivenUp,
	}
	switch {
	case !how.giveUp && (d.MaxAttempts == 0 || d.Failed < d.MaxAttempts):
		d.Hold = 0
		if how.retryAfterMs > 0 {
			d.Hold = tx.after(tb.p, how.retryAfterMs).at
		}
		tx.update(tb, t, f.withDetails(tx.encode(&d)))
	case d.Repeats() && !f.has(record.Stopped):
		d.Failed, d.TicksGivenUp = 0, min(d.TicksGivenUp+1, maxCount)
		tb.s.q.ticksGivenUp.Inc()
		tx.repeat(tb, t, &d)
	default:
		tx.bury(tb, t, &d)
	}
}

func (tx *txn) bury(tb *table, t *timer, d *record.Details) {
	f := &t.Value
	tx.land(tb, t)
	tx.update(tb, t, record.Status{Generation: f.generation, Deadline: f.deadline, Flags: f.flags | record.Dead, Details: tx.encode(d)})
	tx.counts.DeadLetters++
}

// tickOf returns the tick that a repeating timer's generation stands for.
func (tx *txn) tickOf(tb *table, t *timer, d *record.Details) int64 {
	switch {
	case d.Tick != 0:
		return d.Tick
	case d.Cron != "":
		return tx.deadlineOf(tb, t) + tx.offset
	default:
		return tx.deadlineOf(tb, t) + tb.p.origin
	}
}

// repeat arms the latest tick that has passed since the timer's own, or else the next.
func (tx *txn) repeat(tb *table, t *timer, d *record.Details) {
	last := tx.tickOf(tb, t, d)
	next := record.Details{Options: d.Options, Failures: d.Failures}
	var due deadline
	if d.Cron == "" {
		period := d.EveryMs * millisecond
		ticks := max((tx.now+tb.p.origin-last)/period, 1)
		due.at, next.Missed = last+ticks*period, ticks-1
	} else {
		schedule, err := calendar.Parse(d.Cron, d.Zone)
		if err != nil { // this machine lacks a zone that another had
			d.LastError, d.LastCause = err.Error(), causeNack
			tx.bury(tb, t, d)
			return
		}
		tick, missed := schedule.Resume(time.Unix(0, last), time.Unix(0, tx.now+tx.offset))
		due, next.Missed = deadline{tick.UnixNano(), record.Wall}, int64(missed)
	}
	tx.update(tb, t, record.Status{Generation: tx.newGeneration(tb, t), Deadline: due.at, Flags: t.Value.flags&record.Priority | due.clock, Details: tx.encode(&next)})
}

func (tx *txn) snooze(k *key, req *pb.SnoozeRequest, resp *pb.SnoozeResponse) *refusal.Error {
	delayMs, err := checkDelay("delay_ms", req.DelayMs)
	if err = cmp.Or(err, tx.n.limits.checkPayload(req.Payload)); err != nil {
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
	if delayMs == 0 {
		d.Rank = int64(k.rankOf(k.t))
	} else {
		if d.Repeats() {
			d.Tick = tx.tickOf(k.table, k.t, &d)
		}
		due, d.Rank, d.Hold = tx.after(k.p, delayMs), 0, 0
	}
	s := record.Status{Generation: tx.newGeneration(k.table, k.t), Deadline: due.at, Flags: f.flags&record.Priority | due.clock, Details: tx.encode(&d)}
	if len(req.Payload) > len(k.payloadOf(k.t)) {
		if err := tx.checkGrowth(k, len(req.Payload), len(s.Details)); err != nil {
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
