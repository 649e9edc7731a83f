package rival

import (
	"fmt"
	"math/rand/v2"
	"time"
)

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// Trickle counts the work for 20,000 timers that arrive one to a tick, with
// delays of up to 256 ticks. A share are stopped, each at a random tick of its life.
func Trickle(kind Kind, stopShare float64) Tally {
	const timers, maxDelay = 20_000, 256
	s, random := kind.New(timers), seeded()
	stops := make([][]int, timers+maxDelay)
	for now := range stops {
		s.Advance(int64(now), func(int) {})
		if id := now; id < timers {
			delay := 1 + random.IntN(maxDelay)
			s.Start(id, int64(now+delay))
			if at := now + random.IntN(delay); random.Float64() < stopShare {
				stops[at] = append(stops[at], id)
			}
		}
		for _, id := range stops[now] {
			s.Stop(id)
		}
	}
	return s.Work()
}

// Removals counts the work to stop 200 of 1,000 timers.
func Removals(kind Kind) Tally {
	const timers, removals = 1000, 200
	s, random := kind.New(timers), seeded()
	for id := range timers {
		s.Start(id, 1+random.Int64N(1<<16))
	}
	before := s.Work()
	for _, id := range random.Perm(timers)[:removals] {
		s.Stop(id)
	}
	after := s.Work()
	return Tally{after.Comparisons - before.Comparisons, after.Writes - before.Writes, after.Searched - before.Searched}
}

// A Crowd is a workload whose timers are all pending at once: they are started,
// a share are stopped in random order, and the rest fire tick by tick.
type Crowd struct {
	deadlines []int64
	stops     []int
	ticks     int64
}

// NewCrowd returns a crowd with deadlines over a minute of millisecond ticks,
// or over fewer if it is so small that most would be empty.
func NewCrowd(timers int, stopShare float64) Crowd {
	random := seeded()
	c := Crowd{
		deadlines: make([]int64, timers),
		stops:     random.Perm(timers)[:int(stopShare*float64(timers))],
		ticks:     min(60_000, int64(timers)/16+1),
	}
	for id := range c.deadlines {
		c.deadlines[id] = 1 + random.Int64N(c.ticks)
	}
	return c
}

// Run returns how long a new structure takes over the crowd.
func (c Crowd) Run(kind Kind) (time.Duration, error) {
	s := kind.New(len(c.deadlines))
	start := time.Now()
	for id, when := range c.deadlines {
		s.Start(id, when)
	}
	for _, id := range c.stops {
		s.Stop(id)
	}
	fired := 0
	fire := func(int) { fired++ }
	for now := range c.ticks {
		s.Advance(now+1, fire)
	}
	if want := len(c.deadlines) - len(c.stops); fired != want {
		return 0, fmt.Errorf("the %s fired %d timers, not %d", kind.Name, fired, want)
	}
	return time.Since(start), nil
}
