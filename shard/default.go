package shard

import (
	"context"
	"sync"
	"time"
)

var defaultSet = sync.OnceValue(func() *Set { return New() })

// Default returns the Set of the package-level functions, for its Stats. It is made
// at first use, and must not be closed.
//
// Timers in a [testing/synctest] bubble must run on the bubble's clock and
// goroutines, so there each call returns a new Set.
func Default() *Set {
	s, _ := defaultAndNow()
	return s
}

// defaultAndNow reads the clock once, both for the time and to detect a bubble.
func defaultAndNow() (*Set, int64) {
	now := uptime()
	s := setAt(now)
	return s, s.fromUptime(now)
}

func setAt(uptime int64) *Set {
	if uptime < 0 { // a bubble's clock starts in the year 2000
		return New(WithShards(1), WithClock(PortableClock()))
	}
	return defaultSet()
}

// AfterFunc is [time.AfterFunc] on the [Default] Set. f may block.
func AfterFunc(d time.Duration, f func()) *Timer {
	s, now := defaultAndNow()
	return s.callAt(after(now, d), f)
}

// NewTimer is [time.NewTimer] on the [Default] Set.
func NewTimer(d time.Duration) *Timer {
	s, now := defaultAndNow()
	return s.newTimer(now, d)
}

// After is [time.After] on the [Default] Set.
func After(d time.Duration) <-chan time.Time { return NewTimer(d).C }

// NewTicker is [time.NewTicker] on the [Default] Set.
func NewTicker(period time.Duration) *Ticker {
	s, now := defaultAndNow()
	return s.newTicker(now, period)
}

// Tick is [time.Tick] on the [Default] Set.
func Tick(period time.Duration) <-chan time.Time { return Default().Tick(period) }

// Sleep is [time.Sleep] on the [Default] Set.
func Sleep(d time.Duration) { Default().Sleep(d) }

// WithTimeout is [context.WithTimeout] on the [Default] Set.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return WithTimeoutCause(parent, d, nil)
}

// WithDeadline is [context.WithDeadline] on the [Default] Set.
func WithDeadline(parent context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	return WithDeadlineCause(parent, deadline, nil)
}

// WithTimeoutCause is [context.WithTimeoutCause] on the [Default] Set.
func WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	now := time.Now()
	return setAt(uptimeAt(now)).withDeadline(parent, now, now.Add(d), d, cause)
}

// WithDeadlineCause is [context.WithDeadlineCause] on the [Default] Set.
func WithDeadlineCause(parent context.Context, deadline time.Time, cause error) (context.Context, context.CancelFunc) {
	now := time.Now()
	return setAt(uptimeAt(now)).withDeadline(parent, now, deadline, deadline.Sub(now), cause)
}
