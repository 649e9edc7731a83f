package shard

import (
	"os"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"
)

func sharpen(c *portableClock) Clock { return &timerfdClock{*c} }

// timerfdClock makes runtime timers punctual. A busy program runs them on time,
// but an idle one sleeps in epoll, for whole milliseconds. So each alarm has a
// timerfd in the runtime's epoll set, which ends that sleep at the deadline.
//
// The runtime timer does the ringing, as a busy program may not poll for 10 ms.
type timerfdClock struct{ portableClock }

func (c *timerfdClock) NewAlarm(ring func()) Alarm {
	a := new(timerfdAlarm)
	a.portable = portableAlarm{clock: &c.portableClock, timer: stoppedTimer(func() {
		a.awaitDeadline()
		ring()
	})}
	// With no descriptor to be had, the alarm is as if released.
	if fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC); err == nil {
		// NewFile adds a non-blocking descriptor to the epoll set.
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
		go watchTimerfd(a.file)
	}
	return a
}

// watchTimerfd wakes at each expiry and does nothing, until the file is closed. A P that
// is marking for the collector in its idle time looks up for a goroutine that the
// poller has readied, but not for a timer, which would then be 10 to 20 ms late.
func watchTimerfd(timerfd *os.File) {
	if conn, err := timerfd.SyscallConn(); err == nil {
		_ = conn.Read(func(uintptr) (done bool) { return false }) // setting it again clears the expiry
	}
}

const (
	// headStart is about as long as a wake-up takes. An alarm wakes that much
	// early, and spins for what little is left.
	headStart = int64(40 * time.Microsecond)

	// Only a longer wait gets a head start, which keeps spinning under 5% of it.
	longWait = 20 * headStart
)

type timerfdAlarm struct {
	portable portableAlarm
	when     atomic.Int64

	mu   sync.Mutex // keeps Set from using a descriptor that Release has closed
	fd   int
	file *os.File // nil once released
}

func (a *timerfdAlarm) Set(when int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.when.Store(when)
	if a.file != nil && when < Never && when-a.portable.clock.Now() > longWait {
		when -= headStart
	}
	// The runtime timer goes first: if the timerfd expired before it, the
	// poller would go back to sleep. A wait of 0 disarms the timerfd.
	wait := a.portable.set(when)
	if a.file != nil {
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}
		_ = unix.TimerfdSettime(a.fd, 0, &spec, nil) // the runtime timer rings regardless
	}
}

// awaitDeadline spins for what is left of the head start.
func (a *timerfdAlarm) awaitDeadline() {
	when, clock := a.when.Load(), a.portable.clock
	for left := when - clock.Now(); 0 < left && left <= headStart; {
		left = when - clock.Now()
	}
}

func (a *timerfdAlarm) Release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file != nil {
		_ = a.file.Close() // nothing was written
		a.file = nil
	}
}
