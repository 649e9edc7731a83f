package queue

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	firstBackoffMs = 1000
	maxBackoffMs   = 5 * 60 * 1000
	maxCount       = math.MaxUint32 - 1 // of failures, so that the next attempt has a number
)

// current reports whether a receipt is for the delivery that is in flight now.
func (tx *txn) current(k *key, r *pb.Receipt) bool {
	return k.t != nil && k.t.Value.generation == r.Generation && k.t.Value.state() == inFlight &&
		tx.q.flights.at(k.t).delivery == r.Delivery
}

// ack reports whether the receipt was good.
func (tx *txn) ack(k *key, r *pb.Receipt) bool {
	if k.t == nil || k.t.Value.generation != r.Generation || !k.t.Value.has(flagSent) {
		return false
	}
	if k.t.Value.sends() > sentOnce { // another consumer may still be at work on it
		tx.revoke(k)
	}
	tx.answered(k.t)
	tx.counts.Acked++
	if k.t.Value.details != 0 && !k.t.Value.has(flagStopped) {
		if d := k.detailsOf(k.t); d.repeats() {
			d.failures = failures{}
			tx.repeat(k.table, k.t, &d)
			return true
		}
	}
	tx.remove(k)
	return true
}

// holder returns the watcher of a receipt's delivery, or nil if it is stale. It drains that watcher if asked to.
func (tx *txn) holder(k *key, r *pb.Receipt, draining bool) *Watcher {
	if !tx.current(k, r) {
		return nil
	}
	w := tx.q.flights.at(k.t).w
	if draining {
		w.draining.Store(true)
		signal(w.endedWakes)
		w.leaveLine()
	}
	return w
}

func (tx *txn) extend(k *key, r *pb.Receipt, req *pb.ExtendRequest, resp *pb.ExtendResponse) bool {
	if tx.holder(k, r, req.Draining) != nil {
		tx.renew(k.t.Value.flight)
		return true
	}
	if tx.revoked(k, r, req.Consumer) {
		resp.Revoked = append(resp.Revoked, r)
	}
	return false
}

func (tx *txn) release(k *key, r *pb.Receipt, draining bool) bool {
	if tx.holder(k, r, draining) == nil {
		return false
	}
	tx.handBack(k.table, k.t)
	return true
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
	if resp.Stale = !tx.current(k, req.Receipt); resp.Stale {
		tx.counts.StaleReceipts++
		return nil
	}
	tx.answered(k.t)
	d := k.detailsOf(k.t)
	how := failure{reason: clipReason(req.Reason), retryAfterMs: cmp.Or(retryAfterMs, backoffMs(d.failed)), giveUp: req.GiveUp}
	// A consumer must be able to report failure even when memory or the disk is full.
	if len(how.reason) > len(d.lastError) && tx.checkGrowth(k, len(k.payloadOf(k.t)), len(k.encodedDetails(k.t))+answerCost+len(how.reason)) != nil {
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

// A failure is how one attempt failed, and what is to follow.
type failure struct {
	cause        int64
	reason       string // of a Nack
	retryAfterMs int64
	giveUp       bool
}

// fail ends a delivery as a failed attempt.
func (tx *txn) fail(tb *table, t *timer, how failure) {
	tx.land(t)
	tx.counts.FailedAttempts++
	f, d := &t.Value, tb.detailsOf(t)
	d.failures = failures{min(d.failed+1, maxCount), tx.wallMs(tx.now), how.reason, how.cause, d.ticksGivenUp}
	switch {
	case !how.giveUp && (d.maxAttempts == 0 || d.failed < d.maxAttempts):
		d.hold = 0
		if how.retryAfterMs > 0 {
			d.hold = tx.after(tb.p, how.retryAfterMs).at
		}
		tx.update(tb, t, status{f.generation, f.deadline, f.flags, tx.encode(&d)})
	case d.repeats() && !f.has(flagStopped):
		d.failed, d.ticksGivenUp = 0, min(d.ticksGivenUp+1, maxCount)
		tx.q.ticksGivenUp++
		tx.repeat(tb, t, &d)
	default:
		tx.bury(tb, t, &d)
	}
}

func (tx *txn) bury(tb *table, t *timer, d *details) {
	f := &t.Value
	tx.land(t)
	tx.update(tb, t, status{f.generation, f.deadline, f.flags | flagDead, tx.encode(d)})
	tx.counts.DeadLetters++
}

// tickOf returns the tick that a repeating timer's generation stands for.
func (tx *txn) tickOf(tb *table, t *timer, d *details) int64 {
	switch {
	case d.tick != 0:
		return d.tick
	case d.cron != "":
		return tx.deadlineOf(tb, t) + tx.offset
	default:
		return tx.deadlineOf(tb, t) + tb.p.origin
	}
}

// repeat arms the latest tick that has passed since the timer's own, or else the next.
func (tx *txn) repeat(tb *table, t *timer, d *details) {
	last := tx.tickOf(tb, t, d)
	next := details{options: d.options, failures: d.failures}
	var due deadline
	if d.cron == "" {
		period := d.everyMs * millisecond
		ticks := max((tx.now+tb.p.origin-last)/period, 1)
		due.at, next.missed = last+ticks*period, ticks-1
	} else {
		schedule, err := calendar.Parse(d.cron, d.zone)
		if err != nil { // this machine lacks a zone that another had
			d.lastError, d.lastCause = err.Error(), causeNack
			tx.bury(tb, t, d)
			return
		}
		tick, missed := schedule.Resume(time.Unix(0, last), time.Unix(0, tx.now+tx.offset))
		due, next.missed = deadline{tick.UnixNano(), flagWall}, int64(missed)
	}
	tx.update(tb, t, status{tx.n.number(tb.p), due.at, t.Value.flags&flagPriority | due.clock, tx.encode(&next)})
}

func (tx *txn) snooze(k *key, req *pb.SnoozeRequest, resp *pb.SnoozeResponse) *refusal.Error {
	delayMs, err := checkDelay("delay_ms", req.DelayMs)
	if err = cmp.Or(err, tx.n.limits.checkPayload(req.Payload)); err != nil {
		return err
	}
	if resp.Stale = !tx.current(k, req.Receipt); resp.Stale {
		tx.counts.StaleReceipts++
		return nil
	}
	if k.t.Value.has(flagStopped) { // Stop is final
		tx.ack(k, req.Receipt)
		return nil
	}
	f, d := &k.t.Value, k.detailsOf(k.t)
	due := deadline{f.deadline, f.flags & flagWall}
	d.burstStart = 0
	if delayMs == 0 {
		d.rank = int64(k.rankOf(k.t))
	} else {
		if d.repeats() {
			d.tick = tx.tickOf(k.table, k.t, &d)
		}
		due, d.rank, d.hold = tx.after(k.p, delayMs), 0, 0
	}
	s := status{tx.n.number(k.p), due.at, f.flags&flagPriority | due.clock, tx.encode(&d)}
	if len(req.Payload) > len(k.payloadOf(k.t)) {
		if err := tx.checkGrowth(k, len(req.Payload), len(s.details)); err != nil {
			return err
		}
	}
	tx.answered(k.t)
	if req.Payload != nil {
		tx.put(k, s, req.Payload)
	} else {
		tx.update(k.table, k.t, s)
	}
	return nil
}
