package route

import (
	"context"
	"sync"
	"time"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// offerWait is how long firings are kept for a watcher that does not answer an offer.
const offerWait = 50 * time.Millisecond

// News is what an owner tells the node that has the client.
type News = peerpb.FeedResponse

// A Supply is an owner's part of a watch, as the node that has the client sees it.
type Supply interface {
	// Pass lets other watchers have the firings on offer.
	Pass()
	// Take calls use with up to limit firings, or with one suspect, or with none.
	Take(ctx context.Context, limit int, suspect bool, use func([]*pb.Firing) error) error
	// Close says why the watch has ended, and which delivery was the last to reach the client.
	Close(why queue.Parting, relayed uint64)
}

// A Supplier is the Supply of this node. It counts no credit: it offers firings, and waits to be asked for them.
type Supplier struct {
	w     *queue.Watcher
	turn  <-chan struct{}
	lapse *shard.Timer // passes up an offer, even while the client holds up every goroutine

	mu   sync.Mutex // keeps the news in order
	tell func(*News) error
}

// Supply adds a watcher on this node. The caller must Run it, and then Close it.
func (l *Local) Supply(req *pb.WatchRequest, tell func(*News) error) (*Supplier, *refusal.Error) {
	w, refused := l.Node.Watch(req)
	if refused != nil {
		return nil, refused
	}
	s := &Supplier{w: w, turn: w.Turn(), lapse: l.Set.AfterFunc(offerWait, w.Pass), tell: tell}
	s.lapse.Stop()
	return s, nil
}

// Run tells of its start, and then of offers and ended deliveries, until ctx ends or telling fails.
func (s *Supplier) Run(ctx context.Context) error {
	_, ended := s.w.Ended()
	for news := new(News); ctx.Err() == nil; {
		if err := s.Tell(news); err != nil {
			return err
		}
		select {
		case <-s.turn:
			s.lapse.Reset(offerWait)
			news = &News{Offer: true}
		case <-s.w.Suspects():
			news = &News{Suspect: true}
		case <-ended:
			news = new(News)
		case <-ctx.Done():
		}
	}
	return nil
}

// Tell passes on news, along with the watcher's present state.
func (s *Supplier) Tell(news *News) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	news.Ended, _ = s.w.Ended()
	news.Draining = s.w.Draining()
	news.Suspect = news.Suspect || received(s.w.Suspects())
	return s.tell(news)
}

// Pass implements Supply.
func (s *Supplier) Pass() { s.w.Pass() }

// Take implements Supply.
func (s *Supplier) Take(ctx context.Context, limit int, suspect bool, use func([]*pb.Firing) error) error {
	s.lapse.Stop()
	d := take(ctx, s.w, limit, suspect)
	defer d.Release()
	s.w.Turn() // gets back in line; the channel stays the same
	if len(d.Firings) == 0 {
		_ = s.Tell(new(News)) // a failed commit takes its deliveries off the count; if telling fails, Run does too
	}
	return use(d.Firings)
}

// Close implements Supply.
func (s *Supplier) Close(why queue.Parting, relayed uint64) {
	s.lapse.Stop()
	part(s.w, why, relayed)
}
