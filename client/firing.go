package client

import (
	"context"
	"errors"
	"time"
)

// Firing is a timer that has come due. It may be delivered more than once;
// (Queue, ID, Generation) is the key to deduplicate on.
type Firing struct {
	Queue, ID  string
	Generation uint64
	Payload    []byte
	Headers    map[string]string
	Deadline   time.Time
	// Tick is the tick that this firing is for, before any jitter or snooze. It is zero for a run
	// that KeepPhase added, and for a one-shot timer without jitter.
	Tick    time.Time
	Attempt uint32 // one more than the failed attempts
	Missed  uint64 // ticks of a repeating timer that were skipped before this one
	Overdue bool   // it waited past its priority's patience
}

// A Handler does the work of one firing. Returning nil finishes the firing. An error or a panic
// is a failed attempt, retried after a backoff. See also [RetryAfter], [GiveUp] and [Snooze].
//
// Its context is cancelled when the drain timeout passes, or with the cause [ErrRevoked].
// Work that outlives the call must not use it, since later calls are given the same one.
type Handler func(ctx context.Context, f Firing) error

// ErrRevoked is the [context.Cause] of a handler's context when its work should be abandoned:
// the firing went to another consumer, or its timer was force-stopped or purged.
var ErrRevoked = errors.New("the firing went to another consumer, or was force-stopped or purged")

// RetryAfter is a handler's error for a failed attempt that should be retried after d,
// or after 100 years if d is longer.
func RetryAfter(d time.Duration, err error) error {
	return &failure{cause: err, retryAfter: max(d, time.Millisecond)} // zero would ask for the backoff
}

// GiveUp is a handler's error for a failure that no retry will mend.
// A one-shot timer becomes Dead, and a repeating one moves to its next tick.
func GiveUp(err error) error { return &failure{cause: err, giveUp: true} }

// Snooze is returned by a handler to be called again after d, as a new generation, without
// spending an attempt. Zero yields to more urgent firings and keeps this one's place in line.
// A payload that is not nil replaces the timer's, to carry progress forward.
// A timer that has been stopped ends instead.
func Snooze(d time.Duration, payload []byte) error {
	return &snooze{delay: max(d, 0), payload: payload}
}

// SnoozeUntil is [Snooze] until a time, by the wall clock.
func SnoozeUntil(at time.Time, payload []byte) error { return &snooze{at: at, payload: payload} }

type failure struct {
	cause      error
	retryAfter time.Duration
	giveUp     bool
}

func (f *failure) Unwrap() error { return f.cause }

func (f *failure) Error() string {
	if f.cause == nil {
		return "failed"
	}
	return f.cause.Error()
}

type snooze struct {
	delay   time.Duration
	at      time.Time
	payload []byte
}

func (s *snooze) Error() string {
	if !s.at.IsZero() {
		return "snoozed until " + s.at.String()
	}
	return "snoozed for " + s.delay.String()
}
