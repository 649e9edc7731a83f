package service

import (
	"context"
	"testing"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestAFeedThatIsStuckInAnOfferLetsOthersHaveItsFirings(t *testing.T) {
	s := newSite(t).start(Config{})
	w, refused := s.node.Watch(&pb.WatchRequest{Queue: "q"})
	if refused != nil {
		t.Fatal(refused)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	offered, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		defer w.Close()
		_ = s.serveFeed(ctx, w, nil, func(*peerpb.FeedResponse) error {
			close(offered)
			<-ctx.Done()
			return ctx.Err()
		})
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
