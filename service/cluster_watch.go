package service

import (
	"context"
	"slices"
	"sync"
	"time"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

const (
	feedRetry = 100 * time.Millisecond
	// claimWait is how long a frozen owner can keep the watcher of an id from attaching.
	claimWait = 2 * time.Second
	// maxGrant is about what one response carries, so that a large credit serves several feeds at once.
	maxGrant = 512
)

// watch merges a feed from every node.
func (r *routed) watch(ctx context.Context, req *pb.WatchRequest, w *queue.Watcher, out *watchStream) error {
	feeding, stop := context.WithCancelCause(ctx)
	var feeds sync.WaitGroup
	defer feeds.Wait()
	defer stop(nil)
	cr := &credit{free: int(max(req.MaxInFlight, 1)), out: out, greet: sync.OnceValue(func() error { return out.send(nil) })}
	// The watcher of an id has not attached until that id's owner puts it ahead of the others.
	owners := r.member.Owners().Partitions
	if o := owners[queue.PartitionOf(req.Queue, req.Id, len(owners))]; req.Id != "" && !o.Self {
		cr.claimAt = o.Address
	} else if err := cr.greet(); err != nil {
		return err
	}
	unclaimed := time.After(claimWait)

	feeds.Go(func() {
		f := cr.open()
		stop(r.s.serveFeed(feeding, w, f.grants, f.receive))
	})
	hangUps := map[string]context.CancelFunc{}
	for {
		view := r.member.Owners()
		for address, hangUp := range hangUps {
			if !slices.Contains(view.Nodes, address) {
				hangUp()
				delete(hangUps, address)
			}
		}
		for _, address := range view.Nodes {
			if address != r.address && hangUps[address] == nil {
				var call context.Context
				call, hangUps[address] = context.WithCancel(feeding)
				feeds.Go(func() {
					if err := r.keepFeed(call, address, req, cr); err != nil {
						stop(err)
					}
				})
			}
		}
		select {
		case <-view.Changed:
		case <-unclaimed:
			if err := cr.greet(); err != nil {
				return err
			}
		case <-feeding.Done():
			if ctx.Err() != nil {
				return nil
			}
			return context.Cause(feeding)
		}
	}
}

// keepFeed keeps a feed open to a node until ctx ends, or the node refuses the watch for good.
func (r *routed) keepFeed(ctx context.Context, address string, req *pb.WatchRequest, cr *credit) error {
	for {
		if p := r.peers.get(address); p != nil {
			f := cr.open()
			f.claims = address == cr.claimAt
			refused := refusalOf(p.feed(ctx, req, f.grants, f.receive), errUnreachable)
			f.close()
			if refused.Reason != pb.ReasonNotServing {
				return statusOf(refused)
			}
		}
		if !sleep(ctx, feedRetry) {
			return nil
		}
	}
}

// credit is one client's max_in_flight, which its feeds borrow.
type credit struct {
	out     *watchStream
	greet   func() error // sends the empty first response, once
	claimAt string       // the node whose feed the greeting waits for

	mu     sync.Mutex // guards the rest, and the feeds
	free   int
	offers []*feed // not yet granted, oldest first
}

// A feed is the borrowing of one node.
type feed struct {
	*credit
	grants      chan uint32 // has room for a pass and then a grant, which is all that one offer gets
	claims      bool        // it comes from claimAt
	granted     int
	sent, ended uint64
}

func (c *credit) open() *feed { return &feed{credit: c, grants: make(chan uint32, 2)} }

func (f *feed) receive(resp *peerpb.FeedResponse) error {
	if f.claims || len(resp.Firings) > 0 {
		if err := f.greet(); err != nil {
			return err
		}
	}
	// First, so that a client that has stopped reading is granted no more.
	if len(resp.Firings) > 0 {
		if err := f.out.send(resp.Firings); err != nil {
			return err
		}
	}
	if resp.Offer {
		if err := f.out.awaitRoom(); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if resp.Spent {
		f.free += f.granted - len(resp.Firings)
		f.granted = 0
		f.sent += uint64(len(resp.Firings))
	}
	f.free += int(resp.Ended - f.ended)
	f.ended = resp.Ended
	if resp.Offer {
		f.offers = append(f.offers, f)
	}
	f.lend()
	if resp.Offer && f.granted == 0 {
		f.grants <- 0
	}
	return nil
}

// close takes back all that f borrowed, as its node ends its deliveries with the stream.
func (f *feed) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.offers = slices.DeleteFunc(f.offers, func(o *feed) bool { return o == f })
	f.free += f.granted + int(f.sent-f.ended)
	f.lend()
}

func (c *credit) lend() {
	for c.free > 0 && len(c.offers) > 0 {
		f := c.offers[0]
		portion, _ := c.out.portion()
		f.granted = min((c.free+len(c.offers)-1)/len(c.offers), maxGrant, portion)
		c.free -= f.granted
		c.offers = c.offers[1:]
		f.grants <- uint32(f.granted)
	}
}
