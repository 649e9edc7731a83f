package queue

import (
	"context"
	"math"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	// A queue counts as throttled for this long after a limit last held it back.
	throttledFor = int64(5 * time.Second)
	// borrowRetry is the wait when a queue's home does not answer.
	borrowRetry = 50 * time.Millisecond
	untilWoken  = time.Duration(math.MaxInt64)
	// maxWanted keeps a request from counting through every watcher.
	maxWanted = 16 * maxTake
)

// A throttle holds back the firings of a queue that has limits. Each delivery takes a
// permit, which the throttle's goroutine borrows from the queue's home. The queue's lock guards it.
type throttle struct {
	loan    *openLoan             // the current one, which has no permits between two loans
	blocked map[*Watcher]struct{} // not in line, and refused a permit for a claimed timer or a suspect
	wake    chan struct{}
	stop    context.CancelFunc
}

// An openLoan is the permits of a loan while watchers may use them.
type openLoan struct {
	permits int
	takers  int // watchers that may yet give some back
}

func limitsOf(s *pb.QueueSettings) limit.Limits {
	return limit.Limits{Rate: s.GetRate(), Burst: int(s.GetBurst()), InFlight: int(s.GetMaxInFlight())}
}

// setLimits starts q's throttle afresh, so that it waits for no loan on the old terms. It needs q.mu.
func (n *Node) setLimits(q *queue) {
	if q.throttle != nil {
		q.throttle.stop()
		q.throttle = nil
		q.heldBackUntil.Store(min(q.heldBackUntil.Load(), n.set.Now()))
	}
	if limitsOf(q.settings.Load()) == (limit.Limits{}) {
		return
	}
	ctx, stop := context.WithCancel(n.open)
	t := &throttle{loan: new(openLoan), blocked: map[*Watcher]struct{}{}, wake: make(chan struct{}, 1), stop: stop}
	q.throttle = t
	go n.borrow(ctx, q, t)
}

// setLender needs q.mu. home is the queue's home partition.
func (n *Node) setLender(q *queue, home *partition, s *pb.QueueSettings) {
	now, limits := time.Unix(0, n.set.Now()), limitsOf(s)
	switch {
	case limits == limit.Limits{}:
		q.lender = nil
	case q.lender != nil:
		q.lender.SetLimits(now, limits)
	default:
		q.lender = limit.NewLender(now, limits)
	}
	q.lenderInherited = !home.serving.Load()
}

// Lend answers a request for permits, if this node is the queue's home.
func (n *Node) Lend(queue string, req limit.Request) (limit.Loan, *refusal.Error) {
	home := n.partitions[HomeOf(queue, len(n.partitions))].Load()
	if home == nil || !home.serving.Load() || home.log != nil && home.log.Held() != nil {
		return limit.Loan{}, refusal.NotServing
	}
	q := n.findQueue(queue)
	if q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
	}
	if q == nil || q.lender == nil { // the borrower has yet to hear that the limits are gone
		return limit.Loan{Permits: req.Wanted, Retry: limit.Refresh}, nil
	}
	if q.lenderInherited {
		q.lenderInherited = false
		q.lender.TakeOver(time.Unix(0, home.recovered.Load().ended), len(n.partitions) > 1)
	}
	return q.lender.Lend(time.Unix(0, n.set.Now()), req), nil
}

func (n *Node) borrowHere(_ context.Context, queue string, req limit.Request) (limit.Loan, error) {
	loan, refused := n.Lend(queue, req)
	if refused != nil {
		return loan, refused
	}
	return loan, nil
}

// borrow gets q permits whenever it has a use for them, until ctx ends.
func (n *Node) borrow(ctx context.Context, q *queue, t *throttle) {
	var asked limit.Request
	lent, unused, again := false, 0, untilWoken
	for {
		// Ask when that would tell the lender something, or else when it said to.
		var req limit.Request
		n.await(ctx, q, t, again, func() bool {
			req = limit.Request{Borrower: q.borrower, Wanted: q.wanted(), InFlight: q.held, Unused: unused}
			return lent || req.InFlight != asked.InFlight || (req.Wanted > 0) != (asked.Wanted > 0)
		})
		if ctx.Err() != nil {
			return
		}
		loan, err := n.borrowFrom(ctx, q.name, req)
		asked, lent, unused, again = req, loan.Permits > 0, 0, loan.Retry
		switch {
		case err != nil:
			again = borrowRetry
		case req.Wanted == 0 && req.InFlight == 0:
			again = untilWoken
		case loan.Wait > 0 || loan.Permits < req.Wanted:
			q.heldBackUntil.Store(n.set.Now() + int64(loan.Wait))
		}
		if lent {
			unused = n.spend(ctx, q, t, loan)
		}
	}
}

// spend offers a loan's permits to q's watchers, and takes back those that they do not use in time.
func (n *Node) spend(ctx context.Context, q *queue, t *throttle, loan limit.Loan) (unused int) {
	if loan.Wait > 0 {
		n.await(ctx, q, t, loan.Wait, func() bool { return false })
	}
	open := new(openLoan)
	q.mu.Lock()
	if ctx.Err() == nil {
		t.loan, open.permits = open, loan.Permits
		for w := range t.blocked {
			w.callIfClaiming()
			w.maybeOfferSuspect()
		}
		q.dispatch(1)
	}
	q.mu.Unlock()
	n.await(ctx, q, t, limit.PermitLife, func() bool {
		over := open.permits == 0 || q.promised+len(t.blocked) == 0 // or nobody is on the way to them
		return over && open.takers == 0
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	if open.permits > 0 { // they have not come, and must not keep permits from the rest
		clear(t.blocked)
	}
	t.loan = new(openLoan)
	return open.permits
}

// await returns when done, which is called under q.mu, says so; or after the timeout; or when ctx ends.
func (n *Node) await(ctx context.Context, q *queue, t *throttle, timeout time.Duration, done func() bool) {
	timedOut := make(chan struct{})
	defer n.set.AfterFunc(timeout, func() { close(timedOut) }).Stop()
	for over := false; ; {
		q.mu.Lock()
		over = done() || over
		if q.mu.Unlock(); over {
			return
		}
		select {
		case <-t.wake:
		case <-timedOut:
			over = true
		case <-ctx.Done():
			return
		}
	}
}

// wanted is how many deliveries could start now, given the permits. It needs q.mu.
func (q *queue) wanted() int {
	if q.paused.Load() || q.throttle == nil {
		return 0
	}
	ready, credit := min(q.ready.len, q.readyTimers, maxWanted), q.promised
	for i := range q.lines {
		for e := q.lines[i].Front(); e != nil && credit < ready; e = e.Next() {
			credit += e.Value.(*Watcher).credit()
		}
	}
	return min(ready, credit) + len(q.throttle.blocked)
}

// permits is how many deliveries the watchers in line may start. It needs q.mu, as do the rest.
func (q *queue) permits() int {
	if q.throttle == nil {
		return math.MaxInt
	}
	return q.throttle.loan.permits - len(q.throttle.blocked)
}

// mayGoOutOfLine reports whether there is a permit for w. If there is not, w is called when there may be.
func (q *queue) mayGoOutOfLine(w *Watcher) bool {
	t := q.throttle
	if t != nil && t.loan.permits == 0 {
		t.blocked[w] = struct{}{}
		signal(t.wake)
	}
	return t == nil || t.loan.permits > 0
}

// hold takes credit and permits for some firings of w's.
func (w *Watcher) hold(firings int) {
	w.held += firings
	if w.q.held += firings; w.q.throttle != nil {
		loan := w.q.throttle.loan
		loan.permits = max(loan.permits-firings, 0)
	}
}

// beginTaking keeps the current loan open, if there is one, while a watcher finds out which of its entries are stale.
func (q *queue) beginTaking() *openLoan {
	if q.throttle == nil {
		return nil
	}
	q.throttle.loan.takers++
	return q.throttle.loan
}

// endTaking gives back the permits of entries that were not sent. If their loan has run out, nobody sees them.
func (q *queue) endTaking(loan *openLoan, undelivered int) {
	if loan != nil {
		loan.takers--
		loan.permits += undelivered
		q.wakeThrottle()
	}
}

func (q *queue) unblock(w *Watcher) {
	if q.throttle != nil {
		delete(q.throttle.blocked, w)
	}
}

// wakeThrottle has it look again at what is wanted and what is in flight.
func (q *queue) wakeThrottle() {
	if q.throttle != nil {
		signal(q.throttle.wake)
	}
}
