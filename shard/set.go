// Package shard is package time's timers, for programs with millions of them.
//
// [AfterFunc], [NewTimer], [After], [NewTicker], [Tick] and [Sleep] replace the
// functions of package time, and [WithTimeout] and its kin those of package context.
//
// A [Set] keeps one heap of timers for each P, so starting a timer seldom
// contends. Stopping one, or moving it later, takes no lock. Callbacks run in
// batches on one worker per heap, not on a goroutine each, yet they may block.
// Nothing fires early, and timers with equal deadlines fire in no set order.
package shard

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"go.uber.org/atomic"
)

// MaxShards is the most shards that a Set can share out among Ps.
const MaxShards = 240

// Set is a set of timers. It is safe for concurrent use, and does not wake
// while nothing is due.
type Set struct {
	clock  Clock
	system *portableClock // what clock reads, unless the user gave one
	slice  time.Duration
	shards []*shard // those of the Ps, and then the spares

	perP   int
	spares spares

	// local remembers a shard for each P: a Pool is the one public way to keep
	// something per P. What it forgets is dealt out again in turn.
	local sync.Pool
	turn  atomic.Uint32

	// unplaced is the home of a Timer that has not started yet. It has no heap
	// in use, and only leads back to the Set.
	unplaced shard

	contextTimers sync.Pool // of stopped *contextTimer

	groups       groups
	pausedSweeps atomic.Int32
	pins         pins
}

// Option configures a Set.
type Option func(*config)

type config struct {
	shards int
	clock  Clock
	slice  time.Duration
}

// WithShards sets the number of heaps. The default is GOMAXPROCS at the time of
// New. It panics unless n is from 1 to MaxShards.
func WithShards(n int) Option {
	if n < 1 || n > MaxShards {
		panic(fmt.Sprintf("shard: WithShards(%d): the count must be from 1 to %d", n, MaxShards))
	}
	return func(c *config) { c.shards = n }
}

// WithClock replaces the system's monotonic clock.
func WithClock(clock Clock) Option { return func(c *config) { c.clock = clock } }

// WithSlice sets how long a worker runs before it yields, and how long
// callbacks may hold it up before the rest get goroutines. The default is 1 ms.
// It panics unless d is positive.
func WithSlice(d time.Duration) Option {
	if d <= 0 {
		panic(fmt.Sprintf("shard: WithSlice(%v): the slice must be positive", d))
	}
	return func(c *config) { c.slice = d }
}

// New returns an empty Set. Close it when it is no longer needed.
func New(opts ...Option) *Set {
	c := config{shards: min(runtime.GOMAXPROCS(0), MaxShards), slice: time.Millisecond}
	for _, opt := range opts {
		opt(&c)
	}
	s := &Set{clock: c.clock, slice: c.slice, shards: make([]*shard, c.shards+Spares), perP: c.shards}
	if s.clock == nil {
		s.system = newPortableClock()
		s.clock = sharpen(s.system)
	}
	s.unplaced.set, s.unplaced.link.shard = s, &s.unplaced
	for i := range s.perP {
		s.shards[i] = newShard(s, uint16(i))
	}
	return s
}

// Now returns the time on the Set's clock, in monotonic nanoseconds.
func (s *Set) Now() int64 {
	if s.system != nil {
		return s.system.Now() // a direct call
	}
	return s.clock.Now()
}

// fromUptime is Now for a caller that has just read uptime.
func (s *Set) fromUptime(uptime int64) int64 {
	if s.system != nil {
		return max(uptime-s.system.origin, 0) // the reading may be older than the Set
	}
	return s.clock.Now()
}

// Close stops every timer, and from then on none can be started. Contexts still
// expire, and Sleep returns. Close does not wait for timers that have fired already, whose
// callbacks may be running or about to, so a callback may call it. It may be
// called more than once.
func (s *Set) Close() {
	s.spares.mu.Lock()
	defer s.spares.mu.Unlock()
	s.spares.closed = true
	for _, sh := range s.open() {
		sh.close()
	}
}

// lockLocal locks and returns the shard of the caller's P. If that one is busy
// the P moves to another, which also parts two Ps that were dealt the same.
func (s *Set) lockLocal() *shard {
	sh, ok := s.local.Get().(*shard)
	if !ok {
		sh = s.shards[uint(s.turn.Inc())%uint(s.perP)]
	}
	for tries := min(s.perP, 4); !sh.mu.TryLock(); tries-- {
		if tries == 0 {
			s.local.Put(sh) // now, because waiting may change the caller's P
			sh.mu.Lock()
			return sh
		}
		sh = s.next(sh)
	}
	s.local.Put(sh)
	return sh
}

func (s *Set) next(sh *shard) *shard { return s.shards[(int(sh.index)+1)%s.perP] }
