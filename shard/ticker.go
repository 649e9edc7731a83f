package shard

import (
	"fmt"
	"sync"
	"time"
)

// Ticker ticks at a fixed period, and keeps its phase however late a tick is. One
// from [Set.NewTicker] sends on C, and one from [Set.Every] calls a function.
type Ticker struct {
	C <-chan time.Time

	sender *sender // set with C; otherwise the next two are

	caller *caller
	f      func() // for Reset, since a stopped caller lets go of it
}

// NewTicker is [time.NewTicker] on the Set's timers. As there, a slow receiver
// misses ticks, and a Ticker whose channel nothing refers to is collected, even if
// it has not been stopped. It panics unless period is positive.
func (s *Set) NewTicker(period time.Duration) *Ticker { return s.newTicker(s.Now(), period) }

func (s *Set) newTicker(now int64, period time.Duration) *Ticker {
	checkPeriod("NewTicker", period)
	both := new(struct { // one allocation
		ticker Ticker
		sender sender
	})
	both.sender.begin(s, now, period, period)
	both.ticker = Ticker{C: both.sender.strong, sender: &both.sender}
	return &both.ticker
}

// Tick is [time.Tick] on the Set's timers. It returns nil unless period is positive.
func (s *Set) Tick(period time.Duration) <-chan time.Time {
	if period <= 0 {
		return nil
	}
	return s.NewTicker(period).C
}

// Every calls f each period from now, until the Ticker is stopped. Ticks that come
// due before f has returned are skipped, so f never overlaps itself. It panics
// unless period is positive.
func (s *Set) Every(period time.Duration, f func()) *Ticker {
	checkPeriod("Every", period)
	c := new(caller)
	c.timer.Init(s, c.tick)
	c.start(period, f)
	return &Ticker{caller: c, f: f}
}

// Stop ends the ticks, and reports false if they had been stopped before. No value
// is received from C afterwards. Stop does not wait for a call of the Ticker's
// function that has begun, so that function may call it.
func (t *Ticker) Stop() bool {
	if t.sender != nil {
		return t.sender.stop()
	}
	return t.caller != nil && t.caller.stop()
}

// Reset makes t tick each period from now, even if it was stopped. No earlier tick
// is received from C afterwards. It panics unless period is positive.
func (t *Ticker) Reset(period time.Duration) {
	checkPeriod("Ticker.Reset", period)
	switch {
	case t.sender != nil:
		t.sender.reset(uptime(), period, period)
	case t.caller != nil:
		t.caller.start(period, t.f)
	default:
		panic("shard: Reset called on a Ticker that is not from NewTicker or Every")
	}
}

func checkPeriod(call string, period time.Duration) {
	if period <= 0 {
		panic(fmt.Sprintf("shard: %s(%v): the period must be positive", call, period))
	}
}

// nextTick returns the first time after now that is whole periods after last.
func nextTick(last int64, period time.Duration, now int64) int64 {
	return after(now, period-time.Duration(now-last)%period)
}

// caller calls a function at a period.
type caller struct {
	timer Timer

	mu      sync.Mutex
	f       func() // nil while stopped, so that the zombie holds nothing of the user's
	period  time.Duration
	next    int64
	stopped bool
	calling bool // tick will start the timer when f returns
}

func (c *caller) start(period time.Duration, f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.f, c.period, c.next, c.stopped = f, period, after(c.now(), period), false
	if !c.calling {
		c.timer.resetAt(c.next)
	}
}

func (c *caller) stop() (wasRunning bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasRunning, c.stopped, c.f = !c.stopped, true, nil
	c.timer.stop()
	return wasRunning
}

func (c *caller) now() int64 { return c.timer.home().set.Now() }

func (c *caller) tick() {
	c.mu.Lock()
	if c.stopped || c.calling || c.now() < c.next {
		c.mu.Unlock() // Stop or Reset came after the timer had fired
		return
	}
	f := c.f
	c.calling = true
	c.mu.Unlock()

	f()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.calling = false
	if c.stopped {
		return
	}
	if now := c.now(); now >= c.next {
		c.next = nextTick(c.next, c.period, now)
	}
	c.timer.resetAt(c.next)
}
