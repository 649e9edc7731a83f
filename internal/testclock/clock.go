// Package testclock is a clock for a server inside a test. It runs as the real one does, and can also be moved forward.
package testclock

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/shard"
)

// A Clock is a shard.Clock with a wall clock to match. It outlasts restarts of its server.
type Clock struct {
	real    shard.Clock
	skipped atomic.Int64
	node    atomic.Pointer[queue.Node] // nil while the server is stopped

	mu     sync.Mutex
	alarms map[*alarm]int64 // when each is set for
}

// New returns a Clock that shows the real time.
func New() *Clock { return &Clock{real: shard.PortableClock(), alarms: map[*alarm]int64{}} }

// Attach names the node that runs on c, or nil once it has stopped.
func (c *Clock) Attach(node *queue.Node) { c.node.Store(node) }

// Now implements shard.Clock.
func (c *Clock) Now() int64 { return c.real.Now() + c.skipped.Load() }

// Wall is the time of day.
func (c *Clock) Wall() time.Time { return time.Now().Add(time.Duration(c.skipped.Load())) }

// NewAlarm implements shard.Clock.
func (c *Clock) NewAlarm(ring func()) shard.Alarm { return &alarm{c, c.real.NewAlarm(ring)} }

func (c *Clock) jump(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	skipped := c.skipped.Add(int64(d))
	for a, when := range c.alarms {
		a.real.Set(when - skipped)
	}
}

type alarm struct {
	clock *Clock
	real  shard.Alarm
}

func (a *alarm) Set(when int64) {
	c := a.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	if when >= shard.Never {
		delete(c.alarms, a)
		a.real.Set(shard.Never)
		return
	}
	c.alarms[a] = when
	a.real.Set(when - c.skipped.Load())
}

func (*alarm) Release() {}
