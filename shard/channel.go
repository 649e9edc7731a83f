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
func (s *Set) After(d time.Duration) <-chan time.Time { return s.NewTimer(d).C }

func (s *Set) newTimer(now int64, d time.Duration) *Timer {
	n := new(sender)
	n.begin(s, now, d, 0)
	return &n.timer
}

// holdChannel is how long a sender keeps its channel alive. A weak pointer costs
// more than all the rest of a timer, and most timers end sooner than this.
const holdChannel = time.Second

// sender is a Timer that sends the time on a channel, once or at a period.
//
// The channel has room for one value, so sending never blocks. Sending, stop and
// reset all hold mu, and the last two empty the channel, so no stale value follows.
//
// The heap points to the sender, and the sender to the channel. So that both can
// be collected, a sender that lasts hands its work to a successor, which has only
// a weak pointer to the channel.
type sender struct {
	timer Timer
	link  link // the timer's

	mu         sync.Mutex
	when       int64         // of the next send, or notSending
	period     time.Duration // 0 for a single send
	handOverAt int64         // the timer fires by then
	successor  *sender
	strong     chan time.Time // nil in a successor
	weak       weak.Pointer[channelMemory]
}

// channelMemory is what a channel value points to.
type channelMemory byte

const notSending = -1

// begin makes the channel of a zero sender, and starts it.
func (n *sender) begin(s *Set, now int64, d, period time.Duration) {
	n.strong = make(chan time.Time, 1)
	n.timer.link, n.link.C, n.link.sender = &n.link, n.strong, n
	n.when, n.period, n.handOverAt = after(now, d), period, Never
	if s.system != nil { // another clock may be a synctest bubble's, which a cleanup must not touch
		n.handOverAt = after(now, holdChannel)
	}
	if d > 0 {
		s.startNew(&n.timer, min(n.when, n.handOverAt))
		return
	}
	n.link.shard = s.lockLocal()
	n.link.shard.mu.Unlock()
	n.send(n.strong, now)
}

// lock locks and returns the sender that is doing n's work, and the channel, which
// is nil if it has been collected.
func (n *sender) lock() (*sender, chan time.Time) {
	n.mu.Lock()
	if next := n.successor; next != nil {
		n.mu.Unlock()
		n = next
		n.mu.Lock()
	}
	if n.strong != nil {
		return n, n.strong
	}
	memory := n.weak.Value()
	return n, *(*chan time.Time)(unsafe.Pointer(&memory))
}

// fire may come after a stop or reset that was meant to prevent it, so it goes by
// n.when alone.
func (n *sender) fire() {
	n, c := n.lock()
	defer n.mu.Unlock()
	if c == nil || n.when == notSending {
		return
	}
	now := n.link.shard.set.Now()
	if now >= n.when {
		n.send(c, now)
	}
	switch {
	case n.when == notSending:
	case now >= n.handOverAt:
		n.handOver()
	default:
		n.timer.resetAt(min(n.when, n.handOverAt))
	}
	runtime.KeepAlive(c) // or the cleanup could run before the timer is armed
}

// handOver starts a successor, which stops when the channel is collected.
func (n *sender) handOver() {
	memory := *(**channelMemory)(unsafe.Pointer(&n.strong))
	next := &sender{when: n.when, period: n.period, handOverAt: Never, weak: weak.Make(memory)}
	next.timer.link, next.link = &next.link, link{sender: next, shard: n.link.shard}
	n.timer.stop()
	n.successor = next
	next.timer.resetAt(n.when)
	runtime.AddCleanup(memory, func(t *Timer) { t.stop() }, &next.timer)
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
	n, c := n.lock()
	defer n.mu.Unlock()
	n.timer.stop()
	return n.withdraw(c)
}

func (n *sender) reset(uptime int64, d, period time.Duration) (wasPending bool) {
	n, c := n.lock()
	defer n.mu.Unlock()
	now := n.link.shard.set.fromUptime(uptime)
	wasPending = n.withdraw(c)
	n.when, n.period = after(now, d), period
	if d > 0 {
		n.timer.resetAt(min(n.when, n.handOverAt))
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
