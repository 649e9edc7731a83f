package service

import (
	"context"
	"time"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// offerWait is how long firings are kept for a watcher whose node does not answer an offer.
const offerWait = 50 * time.Millisecond

// feedServer is the PeerService.
type feedServer struct {
	peerpb.UnimplementedPeerServiceServer
	*Server
}

func (s feedServer) Feed(stream peerpb.PeerService_FeedServer) error {
	if !s.fromPeer(stream.Context()) {
		return statusOf(refusal.Errorf(pb.ReasonPermissionDenied, "PeerService is for the nodes of the cluster; clients call TimerService.Watch"))
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if first.Watch == nil {
		return statusOf(refusal.Errorf(pb.ReasonInvalidArgument, "the first request must set watch"))
	}
	w, refused := s.node.Watch(first.Watch)
	if refused != nil {
		return statusOf(refused)
	}
	defer w.Close()
	if first.Watch.Id != "" { // the client's node waits to hear that it has attached
		if err := stream.Send(&peerpb.FeedResponse{}); err != nil {
			return err
		}
	}
	ctx, cancel := callOf(stream.Context()).whileWelcome()
	defer cancel()
	grants := make(chan uint32)
	go func() {
		defer cancel()
		for req, err := stream.Recv(); err == nil; req, err = stream.Recv() {
			select {
			case grants <- req.Grant:
			case <-ctx.Done():
				return
			}
		}
	}()
	if err := s.serveFeed(ctx, w, grants, stream.Send); err != nil {
		return err
	}
	return statusOf(refusal.NotServing)
}

// serveFeed offers w's firings and sends as many as are granted, until ctx ends or sending fails.
func (s *Server) serveFeed(ctx context.Context, w *queue.Watcher, grants <-chan uint32, send func(*peerpb.FeedResponse) error) error {
	// Not on this goroutine, which a client that has stopped reading holds up in mid-offer.
	lapse := s.set.AfterFunc(offerWait, w.Pass)
	lapse.Stop()
	defer lapse.Stop()
	_, ended := w.Ended()
	tell := func(resp *peerpb.FeedResponse) error {
		resp.Ended, _ = w.Ended()
		return send(resp)
	}

	var err error
	for turn := w.Turn(); err == nil; { // turn is nil from an offer until its grant
		select {
		case <-turn:
			turn = nil
			lapse.Reset(offerWait)
			err = tell(&peerpb.FeedResponse{Offer: true})
		case grant := <-grants:
			lapse.Stop()
			if grant == 0 {
				w.Pass()
				continue
			}
			d := w.Take(ctx, int(grant))
			err = tell(&peerpb.FeedResponse{Spent: true, Firings: d.Firings})
			d.Release()
			turn = w.Turn()
		case <-ended:
			err = tell(&peerpb.FeedResponse{})
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// feed runs a Feed call to p, with the arguments of serveFeed, until it breaks.
func (p *peer) feed(ctx context.Context, req *pb.WatchRequest, grants <-chan uint32, receive func(*peerpb.FeedResponse) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := peerpb.NewPeerServiceClient(p.conn).Feed(ctx)
	if err != nil {
		return err
	}
	go func() {
		// A failure to send ends the stream, which Recv sees.
		for next := (&peerpb.FeedRequest{Watch: req}); stream.Send(next) == nil; {
			select {
			case grant := <-grants:
				next = &peerpb.FeedRequest{Grant: grant}
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		resp, err := stream.Recv()
		if err == nil {
			err = receive(resp)
		}
		if err != nil {
			return err
		}
	}
}
