package peer

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/shard"
)

// A feedStream is another node's end of a Feed call. It ignores what it is told.
type feedStream struct {
	peerpb.PeerService_FeedServer
	ctx      context.Context
	requests chan *peerpb.FeedRequest
}

func (s feedStream) Context() context.Context      { return s.ctx }
func (feedStream) Send(*peerpb.FeedResponse) error { return nil }

func (s feedStream) Recv() (*peerpb.FeedRequest, error) {
	select {
	case req := <-s.requests:
		return req, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

func TestOnlyFiringsInTransitAreSentAgainWhenTheClientsNodeDies(t *testing.T) {
	for dies, want := range map[bool]pb.State{true: pb.State_STATE_READY, false: pb.State_STATE_IN_FLIGHT} {
		synctest.Test(t, func(t *testing.T) {
			set := shard.New(shard.WithClock(shard.PortableClock()))
			defer set.Close()
			local := &route.Local{Node: queue.New(queue.Config{Set: set}), Set: set}
			defer local.Node.Close()
			if err := local.Node.Load(t.Context(), 0, nil); err != nil {
				t.Fatal(err)
			}
			linked, die := context.WithCancel(t.Context())
			defer die()
			serving, drain := context.WithCancel(linked)
			defer drain()
			stream := feedStream{ctx: linked, requests: make(chan *peerpb.FeedRequest)}
			go func() { _ = ServeFeed(serving, local, stream) }()
			stream.requests <- &peerpb.FeedRequest{Watch: &pb.WatchRequest{Queue: "q", MaxInFlight: 10}}
			for _, id := range []string{"relayed", "in transit"} {
				local.Node.Apply(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: id, DelayMs: new(int64)}}}, new(pb.BatchResponse))
				time.Sleep(relayTime)
				stream.requests <- &peerpb.FeedRequest{Grant: 1}
				synctest.Wait()
			}
			if dies {
				die()
			}
			drain()
			synctest.Wait()
			for id, want := range map[string]pb.State{"relayed": pb.State_STATE_IN_FLIGHT, "in transit": want} {
				if resp, err := local.Get(t.Context(), &pb.GetRequest{Queue: "q", Id: id}); resp.GetTimer().GetState() != want {
					t.Errorf("with dies %v, %q is %v, %v", dies, id, resp, err)
				}
			}
		})
	}
}
