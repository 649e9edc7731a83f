package service

import (
	"context"
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
)

func TestAFeedThatIsStuckInAnOfferLetsOthersHaveItsFirings(t *testing.T) {
	s := newSite(t).start(Config{})
	ctx, cancel := context.WithCancel(s.ctx)
	offered, ended := make(chan struct{}), make(chan struct{})
	supplier, refused := (&route.Local{Node: s.node, Set: s.set}).Supply(&pb.WatchRequest{Queue: "q"}, func(news *route.News) error {
		if news.Offer {
			close(offered)
			<-ctx.Done()
		}
		return ctx.Err()
	})
	if refused != nil {
		t.Fatal(refused)
	}
	go func() {
		defer close(ended)
		defer supplier.Close(queue.Cancelled, 0)
		_ = supplier.Run(ctx)
	}()
	defer func() {
		cancel()
		<-ended
	}()

	api := s.api()
	s.ok(errorOnly(api.Schedule(ctx, &pb.ScheduleRequest{Queue: "q", Id: "a", DelayMs: new(int64(0))})))
	<-offered
	watch, err := attach(ctx, api, &pb.WatchRequest{Queue: "q"})
	s.ok(err)
	resp, err := watch.Recv()
	if s.ok(err); len(resp.Firings) != 1 {
		t.Errorf("the other watcher got %v", resp)
	}
}
