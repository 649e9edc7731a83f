package shard

import (
	"runtime"
	"sync"
	"time"
	"unsafe"
	"weak"
)

// NewTimer is [time.NewTimer] on the Set's timers. As there, a Timer whose channel
// nothing refers to is collected, even if it has not been stopped.
func (s *Set) NewTimer(d time.Duration) *Timer { return s.newTimer(s.Now(), d) }

// After is [time.After] on the Set's timers.
func (s *Set) After(d time.Duration) <-chan time.Time { return s.after(s.Now(), d) }

// channelTimer is a Timer and its link in one allocation. No heap points to it.
type channelTimer struct {
	Timer
	own link
}

func (s *Set) newTimer(now int64, d time.Duration) *Timer {
	t := new(channelTimer)
	t.link = &t.own
	t.sender, t.C = s.newSender(now, d, 0)
	return &t.Timer
}

func (s *Set) after(now int64, d time.Duration) <-chan time.Time {
	_, c := s.newSender(now, d, 0)
	return c
}

// holdChannel is how long a sender keeps its channel alive. A weak pointer costs
// more than all the rest of a timer, and most timers end sooner than this.
const holdChannel = time.Second

// sender sends the time on a channel, once or at a period.
//
// The channel has room for one value, so sending never blocks. Sending, stop and
// reset all hold mu, and the last two empty the channel, so no stale value follows.
type sender struct {
	timer Timer // first, so that a heap entry points to the sender too

	mu     sync.Mutex
	when   int64         // of the next send, or notSending
	period time.Duration // 0 for a single send

	// The timer fires by weakenAt, and then weak takes the place of strong.
	weakenAt int64
	strong   chan time.Time
	weak     weak.Pointer[channelMemory]
}

// channelMemory is what a channel value points to.
type channelMemory byte

const notSending = -1

// isSender is in a Timer's Home, for which it has no other use, if the Timer is a
// sender's. That saves allocating a callback.
const isSender = 1

func (t *Timer) fire() {
	if t.state.Home == isSender {
		(*sender)(unsafe.Pointer(t)).fire()
	} else {
		t.f()
	}
}

func (s *Set) newSender(now int64, d, period time.Duration) (*sender, <-chan time.Time) {
	c := make(chan time.Time, 1)
	n := &sender{when: after(now, d), period: period, weakenAt: after(now, holdChannel), strong: c}
	n.timer.state.Home = isSender
	if d > 0 {
		s.startNew(&n.timer, min(n.when, n.weakenAt))
	} else {
		n.timer.link = &s.unplaced.link
		n.send(c, now)
	}
	return n, c
}

// channel returns nil if the channel has been collected.
func (n *sender) channel() chan time.Time {
	if n.strong != nil {
		return n.strong
	}
	memory := n.weak.Value()
	return *(*chan time.Time)(unsafe.Pointer(&memory))
}

// weaken lets the channel be collected, and stops the sender when it is.
func (n *sender) weaken() {
	memory := *(**channelMemory)(unsafe.Pointer(&n.strong))
	n.weak, n.strong, n.weakenAt = weak.Make(memory), nil, Never
	runtime.AddCleanup(memory, func(n *sender) { n.timer.stop() }, n)
}

// fire may come after a stop or reset that was meant to prevent it, so it goes by
// n.when alone.
func (n *sender) fire() {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, set := n.channel(), n.timer.home().set
	if c == nil || n.when == notSending {
		return
	}
	now := set.Now()
	if now >= n.when {
		n.send(c, now)
	}
	if n.when == notSending {
		return
	}
	if now >= n.weakenAt {
		if set.system != nil { // otherwise this may be a synctest bubble, which a cleanup must not enter
			n.weaken()
		}
		n.weakenAt = Never
	}
	n.timer.resetAt(min(n.when, n.weakenAt))
	runtime.KeepAlive(c) // or the cleanup could run before the timer is armed
}

// send sends the time that was due, unless the last value is still waiting.
func (n *sender) send(c chan<- time.Time, now int64) {
	select {
	case c <- time.Now().Add(time.Duration(n.when - now)):
	default:
	}
	if n.period == 0 {
		n.when = notSending
	} else {
		n.when = nextTick(n.when, n.period, now)
	}
}

// stop reports whether a value was yet to be sent or received.
func (n *sender) stop() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.timer.stop()
	return n.withdraw(n.channel())
}

func (n *sender) reset(uptime int64, d, period time.Duration) (wasPending bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, now := n.channel(), n.timer.home().set.fromUptime(uptime)
	wasPending = n.withdraw(c)
	n.when, n.period = after(now, d), period
	if d > 0 {
		n.timer.resetAt(min(n.when, n.weakenAt))
	} else {
		n.timer.stop()
		n.send(c, now)
	}
	runtime.KeepAlive(c)
	return wasPending
}

// withdraw takes back the next value, whether or not it has been sent.
func (n *sender) withdraw(c <-chan time.Time) (wasPending bool) {
	wasPending, n.when = n.when != notSending, notSending
	select {
	case <-c:
		return true
	default:
		return wasPending
	}
}
