package telemetry

import (
	"cmp"
	"slices"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

const (
	firstComeLabels = 200
	troubleLabels   = 100 // more, for queues that an alert may soon need to name
	// A label outlasts its queue, or its queue's trouble, by this long, so that series do not flap.
	labelHold = 15 * time.Minute
	// A firing that has waited this long puts its queue in trouble, well before any alert.
	troubleWaitMs = 10_000
	// otherQueues labels all the rest together. A queue of that very name is among them.
	otherQueues = "(other)"
)

var (
	timers         = describe("timerd_timers", "Timers, by queue and state.", "queue", "state")
	oldestReady    = describe("timerd_queue_oldest_ready_seconds", "How long the oldest due firing has waited for a consumer.", "queue")
	watchers       = describe("timerd_queue_watchers", "Watch streams on the queue.", "queue")
	paused         = describe("timerd_queue_paused", "1 while the queue is paused.", "queue")
	throttled      = describe("timerd_queue_throttled", "1 while the queue's rate or max_in_flight is what holds its firings back.", "queue")
	givenUp        = describe("timerd_queue_ticks_given_up_total", "Ticks of repeating timers that ran out of attempts.", "queue")
	forgottenEarly = describe("timerd_queue_forgotten_early_total", "Ended timers that a limit on memory or disk made the queue forget early.", "queue")
	frozenTimers   = describe("timerd_frozen_timers", "Timers that are in the store and not in memory. Each is also in timerd_timers.", "queue")
	frozenZombies  = describe("timerd_frozen_zombies", "Frozen timers that have since been changed, ended or thawed, and whose bytes the store still has.", "queue")
	frozenBytes    = describe("timerd_frozen_bytes", "What frozen timers and their zombies take in the store.", "queue")
	queueCount     = describe("timerd_queues", "Queues with a timer, a watcher or a pause.")
)

// labelled is a node's queues as a scrape shows them.
type labelled struct {
	series []*pb.QueueStats
	queues int
}

func (l *queueLabels) collect(out output, node *queue.Node) {
	l.mu.Lock()                // so that scrapes see counters in order
	queues, _ := node.Queues() // a scrape does not wait for the commit: it must work when the disk does not
	shown := l.assign(queues, time.Now())
	l.mu.Unlock()
	out.gauge(queueCount, float64(shown.queues))
	for _, q := range shown.series {
		out.gauge(timers, float64(q.Pending), q.Queue, "pending")
		out.gauge(timers, float64(q.Ready), q.Queue, "ready")
		out.gauge(timers, float64(q.InFlight), q.Queue, "in_flight")
		out.gauge(timers, float64(q.Dead), q.Queue, "dead")
		out.gauge(timers, float64(q.Ended), q.Queue, "ended")
		out.gauge(frozenTimers, float64(q.Frozen), q.Queue)
		out.gauge(frozenZombies, float64(q.FrozenZombies), q.Queue)
		out.gauge(frozenBytes, float64(q.FrozenBytes), q.Queue)
		out.gauge(oldestReady, float64(q.OldestReadyMs)/1000, q.Queue)
		out.gauge(watchers, float64(q.Watchers), q.Queue)
		out.counter(givenUp, q.TicksGivenUp, q.Queue)
		out.counter(forgottenEarly, q.ForgottenEarly, q.Queue)
		out.flag(throttled, q.Throttled, q.Queue)
		out.flag(paused, q.Paused, q.Queue)
	}
}

// queueLabels decides which queues have series of their own, for the scrapers that have one grant.
type queueLabels struct {
	mayName func(queue string) bool

	mu        sync.Mutex
	firstCome labelPool
	trouble   labelPool
	other     time.Time // when otherQueues lapses

	givenUp, forgotten otherCounter
}

// A labelPool is a bounded set of names, each with the time when it lapses.
type labelPool struct {
	size  int
	names map[string]time.Time
}

func newQueueLabels(firstCome, trouble int) *queueLabels {
	return &queueLabels{
		mayName:   func(string) bool { return true },
		firstCome: labelPool{firstCome, map[string]time.Time{}}, trouble: labelPool{trouble, map[string]time.Time{}},
	}
}

func (p labelPool) has(name string) bool { return !p.names[name].IsZero() }

func (p labelPool) admit(name string, until time.Time) bool {
	if len(p.names) < p.size {
		p.names[name] = until
	}
	return p.has(name)
}

// waitMs leaves out a paused or throttled queue, which waits on purpose.
func waitMs(q *pb.QueueStats) int64 {
	if q.Paused || q.Throttled {
		return 0
	}
	return q.OldestReadyMs
}

func inTrouble(q *pb.QueueStats) bool { return waitMs(q) >= troubleWaitMs || q.Dead > 0 }

func size(q *pb.QueueStats) uint64 { return q.Pending + q.Ready + q.InFlight + q.Dead }

// assign returns the series for a node's queues. Every timer is in exactly one. The caller holds l.mu.
func (l *queueLabels) assign(queues []*pb.QueueStats, now time.Time) labelled {
	until := now.Add(labelHold)
	present := make(map[string]*pb.QueueStats, len(queues))
	for _, q := range queues {
		present[q.Queue] = q
		if l.firstCome.has(q.Queue) {
			l.firstCome.names[q.Queue] = until
		} else if l.trouble.has(q.Queue) && inTrouble(q) {
			l.trouble.names[q.Queue] = until
		}
	}
	pools := []labelPool{l.firstCome, l.trouble}
	for _, pool := range pools {
		for name, lapses := range pool.names {
			if now.After(lapses) {
				delete(pool.names, name)
			}
		}
	}

	waiting := slices.DeleteFunc(slices.Clone(queues), func(q *pb.QueueStats) bool { return l.firstCome.has(q.Queue) || l.trouble.has(q.Queue) })
	slices.SortStableFunc(waiting, func(a, b *pb.QueueStats) int {
		return cmp.Or(cmp.Compare(waitMs(b)/troubleWaitMs, waitMs(a)/troubleWaitMs), cmp.Compare(b.Dead, a.Dead), cmp.Compare(size(b), size(a)))
	})
	rest := slices.DeleteFunc(waiting, func(q *pb.QueueStats) bool {
		return q.Queue != otherQueues && l.mayName(q.Queue) && (l.firstCome.admit(q.Queue, until) || inTrouble(q) && l.trouble.admit(q.Queue, until))
	})

	result := labelled{queues: len(queues)}
	for _, pool := range pools {
		for name := range pool.names {
			result.series = append(result.series, cmp.Or(present[name], &pb.QueueStats{Queue: name}))
		}
	}
	if len(rest) > 0 {
		l.other = until
	}
	l.givenUp.add(queues, rest, (*pb.QueueStats).GetTicksGivenUp)
	l.forgotten.add(queues, rest, (*pb.QueueStats).GetForgottenEarly)
	if now.Before(l.other) {
		sum := merge(rest)
		sum.TicksGivenUp, sum.ForgottenEarly = l.givenUp.total, l.forgotten.total
		result.series = append(result.series, sum)
	}
	return result
}

// An otherCounter is a counter of otherQueues. A sum of counters would fall when a queue left it, so it adds up their rises.
type otherCounter struct {
	total uint64
	last  map[string]uint64 // by queue, at the last scrape
}

func (c *otherCounter) add(all, unnamed []*pb.QueueStats, count func(*pb.QueueStats) uint64) {
	for _, q := range unnamed {
		c.total += count(q)
		if last := c.last[q.Queue]; last <= count(q) { // or else the queue is a new one of that name
			c.total -= last
		}
	}
	c.last = map[string]uint64{}
	for _, q := range all {
		if count(q) > 0 {
			c.last[q.Queue] = count(q)
		}
	}
}

// merge adds up timers, but takes the wait and the watchers from the queue that
// is worst off: one queue's consumers must not hide that another has none.
func merge(queues []*pb.QueueStats) *pb.QueueStats {
	sum := &pb.QueueStats{Queue: otherQueues}
	for _, q := range queues {
		sum.Pending += q.Pending
		sum.Ready += q.Ready
		sum.InFlight += q.InFlight
		sum.Dead += q.Dead
		sum.Ended += q.Ended
		sum.Frozen += q.Frozen
		sum.FrozenZombies += q.FrozenZombies
		sum.FrozenBytes += q.FrozenBytes
		if wait := waitMs(q); wait > sum.OldestReadyMs || wait == sum.OldestReadyMs && q.Watchers > sum.Watchers {
			sum.OldestReadyMs, sum.Watchers = wait, q.Watchers
		}
	}
	return sum
}
