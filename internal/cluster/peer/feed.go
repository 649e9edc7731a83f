package peer

import (
	"context"
	"math"
	"sync"
	"time"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/wire"
)

// endWait is how long an owner has to take in why a feed has ended. If it never does, it treats the feed as interrupted.
const endWait = 2 * time.Second

var partings = map[peerpb.Parting]queue.Parting{
	peerpb.Parting_PARTING_CANCELLED:   queue.Cancelled,
	peerpb.Parting_PARTING_BROKEN:      queue.Broken,
	peerpb.Parting_PARTING_INTERRUPTED: queue.Interrupted,
	peerpb.Parting_PARTING_POLLED:      queue.Polled,
}

// ServeFeed is the owner's end of a Feed call. It returns once the other node ends the feed, or ctx ends.
func ServeFeed(ctx context.Context, local *route.Local, stream peerpb.PeerService_FeedServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if first.Watch == nil {
		return refusal.Invalid("the first request must set watch")
	}
	supplier, refused := local.Supply(first.Watch, stream.Send)
	if refused != nil {
		return refused
	}
	// Unless the other node says otherwise, its client may be running all that was sent.
	why, relayed := queue.Interrupted, uint64(math.MaxUint64)
	ctx, stop := context.WithCancel(ctx)
	var telling sync.WaitGroup
	defer func() {
		stop()
		supplier.Close(why, relayed)
		telling.Wait()
	}()
	telling.Go(func() { _ = supplier.Run(ctx) }) // a failure to send ends the stream, which Recv sees

	requests := make(chan *peerpb.FeedRequest)
	go func() {
		defer stop()
		for req, err := stream.Recv(); err == nil; req, err = stream.Recv() {
			select {
			case requests <- req:
			case <-ctx.Done():
				return
			}
		}
	}()
	var sent inTransit
	for {
		var req *peerpb.FeedRequest
		select {
		case req = <-requests:
		case <-ctx.Done():
			if stream.Context().Err() != nil { // the other node has gone, as opposed to this one draining
				relayed = sent.relayed()
			}
			return refusal.NotServing
		}
		if parting, ends := partings[req.Parting]; ends {
			why, relayed = parting, req.Relayed
			return nil
		}
		if req.Grant == 0 {
			supplier.Pass()
			continue
		}
		_ = supplier.Take(ctx, int(req.Grant), req.Suspect, func(firings []*pb.Firing) error {
			if len(firings) > 0 {
				sent.add(firings[0].Delivery)
			}
			return supplier.Tell(&route.News{Spent: true, Firings: firings})
		})
	}
}

// A supply is the calling end of a Feed call.
type supply struct {
	stream peerpb.PeerService_FeedClient
	cancel context.CancelFunc
	sendMu sync.Mutex
	spent  chan []*pb.Firing // closed when the stream has ended
}

func (p *peer) Supply(ctx context.Context, req *pb.WatchRequest, report func(*route.News) bool, broke func(*refusal.Error)) (route.Supply, *refusal.Error) {
	// The stream outlives ctx, to say why that ended.
	streamCtx, cancel := context.WithCancel(context.Background())
	opened := context.AfterFunc(ctx, cancel)
	stream, err := p.nodes.Feed(streamCtx)
	if opened(); err != nil {
		cancel()
		return nil, errUnreachable
	}
	s := &supply{stream: stream, cancel: cancel, spent: make(chan []*pb.Firing, 1)}
	s.send(&peerpb.FeedRequest{Watch: req})
	go func() {
		defer close(s.spent)
		for {
			news, err := stream.Recv()
			if err != nil {
				broke(wire.Refusal(err, errUnreachable))
				return
			}
			if report(news) {
				s.Pass()
			}
			if news.Spent {
				s.spent <- news.Firings
			}
		}
	}()
	return s, nil
}

func (s *supply) send(req *peerpb.FeedRequest) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	_ = s.stream.Send(req) // a failure ends the stream, which Recv sees
}

func (s *supply) Pass() { s.send(new(peerpb.FeedRequest)) }

func (s *supply) Take(ctx context.Context, limit int, suspect bool, use func([]*pb.Firing) error) error {
	s.send(&peerpb.FeedRequest{Grant: uint32(limit), Suspect: suspect})
	select {
	case firings := <-s.spent:
		return use(firings)
	case <-ctx.Done():
		if len(s.spent) > 0 { // the owner sent them and then ended the feed, so it counts on their arrival
			return use(<-s.spent)
		}
		return nil
	}
}

func (s *supply) Close(why queue.Parting, relayed uint64) {
	defer s.cancel()
	defer time.AfterFunc(endWait, s.cancel).Stop()
	for parting, meaning := range partings {
		if meaning == why {
			s.send(&peerpb.FeedRequest{Parting: parting, Relayed: relayed})
		}
	}
	for range s.spent { // these never reached the client, so the owner hands them back
		continue
	}
}
