package shard_test

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/shard"
)

// fakeClock moves only in advance, which also rings its alarms.
type fakeClock struct {
	now    atomic.Int64
	rings  atomic.Int64
	sets   atomic.Int64
	alarms []*fakeAlarm
}

type fakeAlarm struct {
	clock *fakeClock
	when  atomic.Int64
	ring  func()
}

func (c *fakeClock) Now() int64 { return c.now.Load() }

func (c *fakeClock) NewAlarm(ring func()) shard.Alarm {
	a := &fakeAlarm{clock: c, ring: ring}
	a.when.Store(shard.Never)
	c.alarms = append(c.alarms, a)
	return a
}

func (a *fakeAlarm) Set(when int64) {
	a.clock.sets.Inc()
	a.when.Store(when)
}

func (*fakeAlarm) Release() {}

// advance moves the clock, and returns when no alarm is due or ringing.
func (c *fakeClock) advance(d time.Duration) {
	now := c.now.Add(int64(d))
	for rang := true; rang; {
		rang = false
		var ringing sync.WaitGroup
		for _, a := range c.alarms {
			if when := a.when.Load(); when <= now && a.when.CompareAndSwap(when, shard.Never) {
				rang = true
				c.rings.Inc()
				ringing.Go(a.ring)
			}
		}
		ringing.Wait()
	}
}

// idle reports whether no alarm is set.
func (c *fakeClock) idle() bool {
	for _, a := range c.alarms {
		if a.when.Load() < shard.Never {
			return false
		}
	}
	return true
}
