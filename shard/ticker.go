package shard

import (
	"fmt"
	"sync"
	"time"
)

// Ticker calls a function at a fixed period. Get one from [Set.Every].
type Ticker struct {
	timer  Timer
	period time.Duration
	f      func()

	mu      sync.Mutex // orders Stop with starting the next tick
	next    int64
	stopped bool
}

// Every calls f each period from now, until the Ticker is stopped. Ticks keep
// their phase however late one is, and those that come due before f has
// returned are skipped, so f never overlaps itself. It panics unless period is
// positive.
func (s *Set) Every(period time.Duration, f func()) *Ticker {
	if period <= 0 {
		panic(fmt.Sprintf("shard: Every(%v): the period must be positive", period))
	}
	t := &Ticker{period: period, f: f, next: after(s.Now(), period)}
	t.timer.f = t.tick
	s.startNew(&t.timer, t.next)
	return t
}

// Stop ends the ticks, and reports false if it had been called before. It does
// not wait for a tick that has fired already. The Ticker's function may call it.
func (t *Ticker) Stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	wasRunning := !t.stopped
	t.stopped = true
	t.timer.Stop()
	return wasRunning
}

func (t *Ticker) tick() {
	t.f()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped {
		return
	}
	sh := t.timer.shard()
	now := sh.set.Now()
	t.next = after(now, t.period-time.Duration(now-t.next)%t.period)
	t.timer.resetAt(sh, t.next)
}
