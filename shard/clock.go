package shard

import (
	"time"

	"github.com/timerd/timerd/zombie"
)

// Never is the time that does not come. Later deadlines saturate to it.
const Never int64 = zombie.Never

// Clock is a Set's source of time. Its methods are called concurrently.
type Clock interface {
	// Now returns nanoseconds since some fixed moment. It is never negative,
	// and never goes back.
	Now() int64
	// NewAlarm returns an alarm that is not set.
	NewAlarm(ring func()) Alarm
}

// Alarm calls its ring function when a Clock reaches a given time. Its methods
// are called concurrently.
type Alarm interface {
	// Set asks for one ring, once Now is at least when, in place of any asked
	// for before; Never asks for none. A ring may block, and must not be made
	// from within Set. An extra ring does no harm.
	Set(when int64)
	// Release frees what the alarm holds of the operating system's. The alarm
	// must go on working, if less precisely: contexts outlive their Set.
	Release()
}

// PortableClock returns a clock made of package time alone. It is the default
// on systems other than Linux, and the one to use in a [testing/synctest]
// bubble, where it must be made inside the bubble.
func PortableClock() Clock { return newPortableClock() }

var loaded = time.Now()

// uptime is what every clock of this package counts from its own origin.
func uptime() int64 { return int64(time.Since(loaded)) }

func uptimeAt(now time.Time) int64 { return int64(now.Sub(loaded)) }

type portableClock struct{ origin int64 }

func newPortableClock() *portableClock { return &portableClock{origin: uptime()} }

func (c *portableClock) Now() int64 { return uptime() - c.origin }

func (c *portableClock) NewAlarm(ring func()) Alarm {
	return &portableAlarm{clock: c, timer: stoppedTimer(ring)}
}

type portableAlarm struct {
	clock *portableClock
	timer *time.Timer
}

func (a *portableAlarm) Set(when int64) { a.set(when) }

// set returns how long the runtime timer now has to wait, or 0 if it need not.
func (a *portableAlarm) set(when int64) time.Duration {
	if when >= Never {
		a.timer.Stop()
		return 0
	}
	wait := time.Duration(max(when-a.clock.Now(), 0))
	a.timer.Reset(wait)
	return wait
}

func (*portableAlarm) Release() {}

func stoppedTimer(f func()) *time.Timer {
	t := time.AfterFunc(time.Duration(Never), f)
	t.Stop()
	return t
}

// after returns the time d after now. A negative d counts as none, so that a
// timer cannot jump the queue.
func after(now int64, d time.Duration) int64 {
	return now + min(max(int64(d), 0), Never-now)
}
