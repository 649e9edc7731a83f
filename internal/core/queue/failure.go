package queue

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/settings"
)

// maxCount of failures leaves the next attempt a number.
const maxCount = math.MaxUint32 - 1

// backoffMs doubles with each failure, and is spread so that a batch does not return at once.
func (q *queue) backoffMs(failed int64) int64 {
	minMs, maxMs := settings.Backoff(q.settings.Load())
	least := max(min(minMs<<min(failed, 20), maxMs*2/3), minMs)
	return min(least+rand.Int64N(least/2+1), maxMs)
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
		f.LastError = clip(reason, maxReason)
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
	q := tb.s.q
	if attempts := cmp.Or(d.MaxAttempts, int64(q.settings.Load().GetMaxAttempts())); !how.giveUp && (attempts == 0 || d.Failed < attempts) {
		if d.Hold = 0; how.retryAfterMs > 0 {
			d.Hold = tx.after(tb.p, how.retryAfterMs).at
		}
		tx.update(tb, t, f.withDetails(tx.encode(&d)))
		return
	}
	if d.Repeats() && !f.has(record.Stopped) {
		q.ticksGivenUp.Inc()
		next := d
		if next.Failed, next.TicksGivenUp = 0, min(d.TicksGivenUp+1, maxCount); tx.repeat(tb, t, &next) {
			return
		}
	}
	tx.bury(tb, t, &d) // it has no tick to move on to
}

func (tx *txn) bury(tb *table, t *timer, d *record.Details) {
	f := &t.Value
	tx.land(tb, t)
	tx.update(tb, t, record.Status{Generation: f.generation, Deadline: f.deadline, Flags: f.flags | record.Dead, Details: tx.encode(d)})
	tx.counts.DeadLetters++
}
