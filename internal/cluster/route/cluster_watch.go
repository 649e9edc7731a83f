package route

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	feedRetry = 100 * time.Millisecond
	// A new watch waits this long to hear from every node, so that suspects come first wherever they are.
	attachWait = 250 * time.Millisecond
	// The watcher of an id waits this long for the id's owner to put it ahead of the others.
	claimWait = 2 * time.Second
)

// A clusterWatch merges a feed from every node.
type clusterWatch struct {
	*Cluster
	req      *pb.WatchRequest
	consumer Consumer
	credit   *credit
	fail     context.CancelCauseFunc
}

// Watch implements Timers.
func (c *Cluster) Watch(ctx context.Context, req *pb.WatchRequest, consumer Consumer) error {
	ctx, fail := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer fail(nil)
	w := &clusterWatch{c, req, consumer, &credit{limit: int(max(req.MaxInFlight, 1))}, fail}

	// Each feed's goroutine sends its node's address when it has first heard from the node, and when it is over.
	heard, over := make(chan string), make(chan string)
	notify := func(events chan<- string, address string) {
		select {
		case events <- address:
		case <-ctx.Done():
		}
	}
	feedOwn, refused := w.openOwn(func() { notify(heard, c.address) })
	if refused != nil {
		return refused
	}
	running.Go(func() { feedOwn(ctx) })

	awaited, patience := w.awaitedNodes()
	for fed, attached := map[string]bool{c.address: true}, false; ; {
		view := c.member.Owners()
		for _, address := range view.Nodes {
			if !fed[address] {
				fed[address] = true
				running.Go(func() {
					heardOnce := sync.OnceFunc(func() { notify(heard, address) })
					w.feedFrom(ctx, address, heardOnce)
					if req.Id == "" {
						heardOnce() // no use waiting for it
					}
					sleep(ctx, feedRetry)
					notify(over, address)
				})
			}
		}
		if len(awaited) == 0 && !attached {
			if err := consumer.Attached(); err != nil {
				return err
			}
			attached = true
			w.credit.update(func() { w.credit.lending = true })
		}
		select {
		case address := <-heard:
			awaited = slices.DeleteFunc(awaited, func(other string) bool { return other == address })
		case <-patience:
			awaited = nil
		case address := <-over:
			delete(fed, address)
		case <-view.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitedNodes says whom to hear from before the watch counts as attached, and for how long.
func (w *clusterWatch) awaitedNodes() ([]string, <-chan time.Time) {
	view := w.member.Owners()
	if w.req.Id == "" {
		return slices.Clone(view.Nodes), time.After(attachWait)
	}
	if owner := view.Partitions[queue.PartitionOf(w.req.Queue, w.req.Id, len(view.Partitions))].Address; owner != "" {
		return []string{owner}, time.After(claimWait)
	}
	return nil, nil
}

// openOwn adds this node's watcher, which also checks the request. The result feeds from it until ctx ends.
func (w *clusterWatch) openOwn(heard func()) (func(context.Context), *refusal.Error) {
	f := w.credit.newFeed()
	heard = sync.OnceFunc(heard)
	own, refused := w.local.Supply(w.req, func(news *News) error {
		if f.hear(news) {
			f.Pass()
		}
		heard()
		return nil
	})
	if refused != nil {
		return nil, refused
	}
	f.supply, f.meanSize = own, own.w.MeanSize()
	return func(ctx context.Context) {
		go func() { _ = own.Run(ctx) }() // telling f never fails
		w.pump(ctx, f)
	}, nil
}

// feedFrom feeds from another node until ctx ends or the link breaks.
func (w *clusterWatch) feedFrom(ctx context.Context, address string, heard func()) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	broke := func(why *refusal.Error) {
		if why.Reason != pb.ReasonNotServing { // the node refuses this watch for good
			w.fail(refusal.Errorf(why.Reason, "node %s: %s", address, why.Message))
		}
		stop()
	}
	f := w.credit.newFeed()
	peer, refused := w.peerAt(address)
	if refused == nil {
		f.supply, refused = peer.Supply(ctx, w.req, func(news *News) bool {
			defer heard()
			return f.hear(news)
		}, broke)
	}
	if refused != nil {
		broke(refused)
		return
	}
	w.pump(ctx, f)
}

func (w *clusterWatch) pump(ctx context.Context, f *feed) {
	if err := w.consumer.Pump(ctx, f); err != nil {
		w.fail(err)
	}
	f.supply.Close(w.consumer.Parting(), f.relayed)
	f.close()
}
