// Package limit shares out a queue's rate and its limit on firings in flight among the nodes that send them.
//
// One node, the queue's home, has the Lender. Every node that has ready timers
// for a waiting consumer, the home too, borrows permits to send them.
package limit

import (
	"cmp"
	"math"
	"time"

	"golang.org/x/time/rate"
)

const (
	// PermitLife is how long a borrower has to use its permits. Any later, and they could bunch up with the next.
	PermitLife = 25 * time.Millisecond
	// Refresh is how often a borrower with firings in flight says so.
	Refresh = 250 * time.Millisecond

	// A borrower that has said nothing for this long has nothing in flight.
	forgetAfter = 8 * Refresh
	// A borrower that waits for another's firings to end asks this often, and loses its turn if it stops.
	poll      = 2 * time.Millisecond
	turnLasts = 100 * time.Millisecond
	// Once the bucket is empty, permits are lent for this much time at once.
	portion = 2 * time.Millisecond
)

// Limits are a queue's. Zero means none, or for Burst the default.
type Limits struct {
	Rate            float64
	Burst, InFlight int
}

// A Request asks for permits. It gives up any that the borrower still had.
type Request struct {
	Borrower uint64
	Wanted   int
	InFlight int
	Unused   int // permits of its last loan
}

// A Loan lets a borrower start Permits deliveries, once Wait has passed.
// With none, it asks again after Retry, or sooner if some of its own firings end.
type Loan struct {
	Permits     int
	Wait, Retry time.Duration
}

// A Lender has no clock of its own, and is not safe for concurrent use.
type Lender struct {
	limits    Limits
	bucket    *rate.Limiter
	opens     time.Time // until then, it may not have heard of every firing in flight
	borrowers map[uint64]*borrower
	latest    *borrower // the last to take from the bucket, until it asks again
}

type borrower struct {
	holds        int       // firings in flight, and permits
	heard        time.Time // or when its permits begin
	waitingSince time.Time // for room in flight; zero if it is not
}

// NewLender starts with a full bucket, for limits that have just been set.
func NewLender(now time.Time, limits Limits) *Lender {
	return &Lender{limits: limits, bucket: rate.NewLimiter(limits.rate(), limits.bucketSize()), opens: now, borrowers: map[uint64]*borrower{}}
}

// TakeOver allows for an earlier lender, which may have just emptied the bucket.
// If there are other nodes, it waits to hear what they have in flight.
func (l *Lender) TakeOver(now time.Time, otherNodes bool) {
	if l.bucket.ReserveN(now, l.bucket.Burst()); otherNodes {
		l.opens = now.Add(2 * Refresh)
	}
}

// SetLimits keeps what has been lent.
func (l *Lender) SetLimits(now time.Time, limits Limits) {
	if l.limits.Rate == 0 {
		l.bucket = rate.NewLimiter(limits.rate(), limits.bucketSize())
	}
	l.limits = limits
	l.bucket.SetLimitAt(now, limits.rate())
	l.bucket.SetBurstAt(now, limits.bucketSize())
}

func (l Limits) rate() rate.Limit { return rate.Limit(cmp.Or(l.Rate, float64(rate.Inf))) }

// bucketSize leaves part of the burst for permits that are used late, and so close to later ones.
func (l Limits) bucketSize() int {
	burst := cmp.Or(float64(l.Burst), l.Rate/10)
	return int(max(math.Floor(burst-l.Rate*2*PermitLife.Seconds()), burst/2, 1))
}

// Lend answers a request.
func (l *Lender) Lend(now time.Time, req Request) Loan {
	b := l.borrowers[req.Borrower]
	if b == nil {
		b = new(borrower)
		l.borrowers[req.Borrower] = b
	}
	// At a slow rate, a permit that lapsed would cost a whole period. It can go back only
	// if none has been lent since, as the next would then be due at the same time as that one.
	if l.latest == b {
		l.bucket.ReserveN(now, -min(req.Unused, b.holds))
		l.latest = nil
	}
	b.holds, b.heard = req.InFlight, now
	loan := Loan{Permits: min(req.Wanted, l.room(now, b))}
	switch {
	case req.Wanted > 0 && loan.Permits == 0:
		b.waitingSince = cmp.Or(b.waitingSince, now)
		if loan.Retry = poll; len(l.borrowers) == 1 && !now.Before(l.opens) {
			loan.Retry = turnLasts / 2 // only its own firings are in the way, and it will know when one ends
		}
		return loan
	case loan.Permits == 0:
		loan.Retry = Refresh
	case l.limits.Rate != 0:
		// Permits are reserved ahead, so borrowers take turns in the order that they ask.
		least := min(max(l.limits.Rate*portion.Seconds(), 1), float64(l.bucket.Burst()))
		loan.Permits = min(loan.Permits, int(max(l.bucket.TokensAt(now), least)))
		loan.Wait = l.bucket.ReserveN(now, loan.Permits).DelayFrom(now)
		l.latest = b
	}
	*b = borrower{holds: req.InFlight + loan.Permits, heard: now.Add(loan.Wait)}
	return loan
}

// room is how many more firings b may have in flight. It goes first to whoever has waited longest.
func (l *Lender) room(now time.Time, b *borrower) int {
	room, since := l.limits.InFlight, cmp.Or(b.waitingSince, now)
	for id, other := range l.borrowers {
		silence := now.Sub(other.heard)
		if silence > forgetAfter {
			delete(l.borrowers, id)
			continue
		}
		if room -= other.holds; other != b && !other.waitingSince.IsZero() && other.waitingSince.Before(since) && silence < turnLasts {
			room = 0
		}
	}
	switch {
	case l.limits.InFlight == 0:
		return math.MaxInt
	case now.Before(l.opens):
		return 0
	}
	return max(room, 0)
}
