package route

import (
	"context"
	"slices"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// maxLoan is about what one response carries, so that a large credit serves several feeds at once.
const maxLoan = 512

// credit is one client's max_in_flight, shared among the nodes. A node's feed
// borrows some only when it has firings, so none sits on credit that another needs.
type credit struct {
	limit    int
	meanSize int64

	mu       sync.Mutex // guards the rest, and the feeds
	lending  bool       // the watch has attached
	draining bool       // the client wants no more
	alone    bool       // it holds a suspect, and so may have nothing else
	used     int        // on loan, or held by the client
	line     []*feed    // those with something on offer and no loan, oldest first
}

// A feed is the Feed of one node in a cluster.
type feed struct {
	*credit
	relay
	supply Supply
	lent   chan struct{} // receives when it gets a loan

	offer, suspect bool // what its node has
	loan           int
	forSuspect     bool
	sent, ended    uint64
}

func (c *credit) newFeed() *feed { return &feed{credit: c, lent: make(chan struct{}, 1)} }

// update makes a change, and then lends whatever that allows.
func (c *credit) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.lend()
}

func (c *credit) lend() {
	c.alone = c.alone && c.used > 0
	for c.lending && !c.draining && !c.alone && c.used < c.limit {
		i := slices.IndexFunc(c.line, func(f *feed) bool { return f.suspect && c.used == 0 })
		if c.alone = i >= 0; !c.alone {
			if i = slices.IndexFunc(c.line, func(f *feed) bool { return f.offer }); i < 0 {
				return
			}
		}
		f := c.line[i]
		if f.forSuspect = c.alone; f.forSuspect {
			f.loan, f.suspect = 1, false
		} else {
			f.loan, f.offer = min((c.limit-c.used+len(c.line)-1)/len(c.line), maxLoan), false
		}
		c.used += f.loan
		c.line = slices.Delete(c.line, i, i+1)
		f.lent <- struct{}{}
	}
}

// settle is update for a change to f. It reports whether f has an offer that must wait for credit.
func (f *feed) settle(change func()) (waits bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	if (f.offer || f.suspect) && f.loan == 0 && !slices.Contains(f.line, f) {
		f.line = append(f.line, f)
	}
	f.lend()
	return f.offer && (f.loan == 0 || f.forSuspect)
}

// hear takes in news from f's node. It reports whether other watchers should have what is newly on offer.
func (f *feed) hear(news *News) (pass bool) {
	return f.settle(func() {
		f.used -= int(news.Ended - f.ended)
		f.ended = news.Ended
		f.offer, f.suspect, f.draining = f.offer || news.Offer, f.suspect || news.Suspect, f.draining || news.Draining
	}) && news.Offer
}

func (f *feed) Wait(ctx context.Context) bool {
	select {
	case <-f.lent:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (f *feed) Pass() { f.supply.Pass() }

func (f *feed) MeanSize() int64 { return f.meanSize }

func (f *feed) Take(ctx context.Context, limit int, send func([]*pb.Firing) error) error {
	var taken int
	err := f.supply.Take(ctx, min(limit, f.loan), f.forSuspect, func(firings []*pb.Firing) error {
		taken = len(firings)
		return f.forward(firings, send)
	})
	if f.settle(func() { f.used, f.loan, f.sent = f.used-f.loan+taken, 0, f.sent+uint64(taken) }) {
		f.Pass()
	}
	return err
}

// close takes back all that f borrowed, as its node will not report on those deliveries again.
func (f *feed) close() {
	f.update(func() {
		f.line = slices.DeleteFunc(f.line, func(other *feed) bool { return other == f })
		f.used -= f.loan + int(f.sent-f.ended)
	})
}
