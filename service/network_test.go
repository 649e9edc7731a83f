package service

import (
	"math"
	"runtime/debug"
	"strings"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/memory"
	"github.com/timerd/timerd/internal/pgtest"
)

func TestGzipIsServedWithinTheSameLimit(t *testing.T) {
	s := newSite(t).start(Config{})
	api := s.api(grpc.WithDefaultCallOptions(grpc.UseCompressor("gzip")))
	s.fill(s.ctx, api, "q", 20, 200<<10)
	got, err := api.Get(s.ctx, &pb.GetRequest{Queue: "q", Id: "0"})
	if s.ok(err); len(got.Timer.Payload) != 200<<10 {
		t.Errorf("the payload has %d bytes", len(got.Timer.Payload))
	}
	s.ok(errorOnly(api.Stats(s.ctx, &pb.StatsRequest{})))
	s.refused(errorOnly(api.Schedule(s.ctx, &pb.ScheduleRequest{Payload: make([]byte, pb.MaxMessage)})), pb.ReasonRequestTooLarge, "4194304")
	s.awaitAllReturned()
}

func TestMetricsNameOnlyTheQueuesThatTheScraperMayRead(t *testing.T) {
	s := newSite(t)
	api, root := s.start(Config{Tokens: s.tokensFile(), HTTP: "127.0.0.1:0"}).api(), s.as(tokenFor("root"))
	for _, name := range []string{"mine.a", "theirs"} {
		s.ok(errorOnly(api.Schedule(root, &pb.ScheduleRequest{Queue: name, Id: "a", DelayMs: new(int64(0)), Options: &pb.Options{EveryMs: 1e9}})))
		watch, err := attach(root, api, &pb.WatchRequest{Queue: name})
		s.ok(err)
		resp, err := watch.Recv()
		s.ok(err)
		f := resp.Firings[0]
		giveUp := &pb.NackRequest{Queue: name, Receipt: &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery}, GiveUp: true}
		s.ok(errorOnly(api.Nack(root, giveUp)))
		s.ok(errorOnly(api.Nack(root, giveUp)))
	}
	for token, want := range map[string]struct{ named, others string }{
		"": {"", "2"}, tokenFor("nobody"): {"", "2"}, tokenFor("consume"): {"", "2"}, tokenFor("read"): {"mine.a", "1"}, tokenFor("root"): {"mine.a theirs", ""},
	} {
		_, body := s.getPage("/metrics", token, nil)
		for _, name := range []string{"mine.a", "theirs"} {
			if strings.Contains(body, name) != strings.Contains(want.named, name) {
				t.Errorf("with the token %q, %s is wrongly named or left out", token, name)
			}
		}
		for _, series := range []string{`timerd_timers{queue="(other)",state="pending"} `, `timerd_queue_ticks_given_up_total{queue="(other)"} `} {
			if strings.Contains(body, series+want.others) != (want.others != "") {
				t.Errorf("with the token %q, %sis not %q", token, series, want.others)
			}
		}
		if !strings.Contains(body, "timerd_stale_receipts_total 2\n") {
			t.Error("the stale receipts are not counted")
		}
	}
}

func TestARefusalSaysThatPostgreSQLIsDown(t *testing.T) {
	s := newSite(t)
	db := pgtest.New(t)
	stream, err := s.start(Config{Postgres: db.Database(t)}).api().Batch(s.ctx)
	s.ok(err)
	db.Stop()
	s.await("a refusal that names it", func() bool {
		s.ok(stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: "a", DelayMs: new(int64(0))}}}))
		resp, err := stream.Recv()
		s.ok(err)
		return len(resp.Errors) == 1 && resp.Errors[0].Reason == pb.ReasonNotServing && strings.Contains(resp.Errors[0].Message, "PostgreSQL")
	})
}

// It is not parallel, as the limit is the whole process's.
func TestAnEmbeddedServerLimitsGoMemoryUnlessTheProgramHas(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	limitAfterStart := func(before int64) int64 {
		debug.SetMemoryLimit(before)
		s := &site{t: t, ctx: t.Context()}
		s.ok(s.start(Config{}).Shutdown(s.ctx))
		return debug.SetMemoryLimit(-1)
	}
	if available, err := memory.Available(); err != nil || limitAfterStart(math.MaxInt64) >= available {
		t.Errorf("the limit is not within the %d bytes available: %v", available, err)
	}
	if limit := limitAfterStart(1 << 50); limit != 1<<50 {
		t.Errorf("the program's limit became %d", limit)
	}
}
