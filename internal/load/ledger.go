package load

import (
	"fmt"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// A Report says what became of a plan's timers.
type Report struct {
	Timers     int
	Stopped    int // In time.
	TooLate    int // Stops that lost to the firing.
	Received   int // Not counting Duplicates. Each tick of a repeating timer counts.
	Duplicates int // Allowed: delivery is at least once.

	// Each of these is a broken promise.
	Early   int
	Lost    int // Neither stopped nor received.
	Revived int // Received although stopped in time.
	Strange int // With an id, payload or tick that was never scheduled.

	lateness *hdrhistogram.Histogram // In microseconds.
}

// Lateness returns a percentile, 0 to 100, of the time from deadline to consumer.
//
// The measure is open-loop: deadlines are fixed before the run, so a stall of
// the server or of the load generator counts against every timer due during it.
func (r Report) Lateness(percentile float64) time.Duration {
	return time.Duration(r.lateness.ValueAtPercentile(percentile)) * time.Microsecond
}

// Err returns an error if a promise was broken.
func (r Report) Err() error {
	if r.Early+r.Lost+r.Revived+r.Strange == 0 {
		return nil
	}
	return fmt.Errorf("of %d timers, %d were early, %d lost, %d received after an in-time stop and %d not as scheduled",
		r.Timers, r.Early, r.Lost, r.Revived, r.Strange)
}

// A fate is what is known of one timer.
type fate uint8

const (
	stopped fate = 1 << iota
	received
)

const maxLateness = 24 * time.Hour

// A ledger keeps the fate of every timer in a plan.
type ledger struct {
	plan    Plan
	settled chan struct{} // Closed once every timer has a fate.

	mu     sync.Mutex
	fates  []fate
	report Report // Lost counts the timers with no fate yet.
}

func newLedger(plan Plan) *ledger {
	return &ledger{
		plan:    plan,
		settled: make(chan struct{}),
		fates:   make([]fate, plan.Count),
		report: Report{
			Timers: plan.Count, Lost: plan.Count,
			lateness: hdrhistogram.New(1, maxLateness.Microseconds(), 3),
		},
	}
}

func (l *ledger) receive(firings []Firing) {
	now := time.Now().UnixMicro()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range firings {
		n, ok := l.plan.number(f.ID)
		due, every := l.plan.deadlineMs(n), l.plan.Every.Milliseconds()
		if every > 0 {
			ok = ok && f.DeadlineMs >= due && (f.DeadlineMs-due)%every == 0
			due = f.DeadlineMs
		}
		if !ok || f.PayloadLen != l.plan.Payload {
			l.report.Strange++
			continue
		}
		if !l.mark(n, received) && every == 0 {
			l.report.Duplicates++
			continue
		}
		l.report.Received++
		late := now - due*1000
		if late < 0 {
			l.report.Early++
			continue
		}
		_ = l.report.lateness.RecordValue(min(late, maxLateness.Microseconds())) // It is in range.
	}
}

// stop records the replies to a batch of stops.
func (l *ledger) stop(batch []Timer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range batch {
		if batch[i].Won {
			l.mark(batch[i].Number, stopped)
			l.report.Stopped++
		} else {
			l.report.TooLate++
		}
	}
}

// mark adds f to the fate of timer n, and reports whether it is news.
func (l *ledger) mark(n int, f fate) bool {
	was := l.fates[n]
	l.fates[n] |= f
	switch {
	case was&f != 0:
		return false
	case was != 0:
		l.report.Revived++
	default:
		if l.report.Lost--; l.report.Lost == 0 {
			close(l.settled)
		}
	}
	return true
}

func (l *ledger) open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.report.Lost
}

func (l *ledger) snapshot() Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	report := l.report
	report.lateness = hdrhistogram.Import(report.lateness.Export())
	return report
}
