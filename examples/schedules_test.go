package examples

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

func TestTheSchedulesPageQuotesTheCodeExactly(t *testing.T) {
	read := func(paths ...string) (all string) {
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			all += strings.ReplaceAll(string(text), "\r\n", "\n")
		}
		return all
	}
	files, err := filepath.Glob("*.go")
	must(t, err)
	code, blocks := read(files...), regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../docs/schedules.md"), -1)
	if len(blocks) == 0 {
		t.Error("found no code")
	}
	for _, block := range blocks {
		if !strings.Contains(code, block[1]) {
			t.Errorf("no file here holds:\n%s", block[1])
		}
	}
}

func TestAYearOfRenewals(t *testing.T) {
	srv := timerdtest.Start(t)
	berlin, err := time.LoadLocation("Europe/Berlin")
	must(t, err)
	first := time.Date(srv.Now().Year()+1, time.January, 31, 9, 0, 0, 0, berlin)
	must(t, RenewMonthly(t.Context(), srv.Client, "ada", first, "Europe/Berlin"))

	renewed := make(chan time.Time, 12)
	var consumer sync.WaitGroup
	t.Cleanup(consumer.Wait)
	consumer.Go(func() {
		_ = srv.Client.Consume(t.Context(), "renewals", func(_ context.Context, f client.Firing) error {
			renewed <- f.Deadline
			return nil
		})
	})
	srv.Advance(first.AddDate(0, 11, 1).Sub(srv.Now()))

	if len(renewed) != 12 {
		t.Fatalf("renewed %d times", len(renewed))
	}
	for month := time.January; month <= time.December; month++ {
		lastDay := time.Date(first.Year(), month+1, 0, 9, 0, 0, 0, berlin)
		if got := <-renewed; !got.Equal(lastDay) {
			t.Errorf("renewed at %v, want %v", got, lastDay)
		}
	}
}

func TestAHandlerIsInTheTraceThatScheduledItsTimer(t *testing.T) {
	t.Parallel()
	c := timerdtest.StartWith(t, service.Config{}, WithTracing(propagation.TraceContext{})).Client
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled})
	_, err := c.Schedule(trace.ContextWithSpanContext(t.Context(), span), client.Schedule{Queue: "q", ID: "traced"})
	must(t, err)
	_, err = c.Schedule(t.Context(), client.Schedule{Queue: "q", ID: "untraced"})
	must(t, err)
	parents := map[string]trace.SpanContext{}
	must(t, c.Consume(t.Context(), "q", func(ctx context.Context, f client.Firing) error {
		parents[f.ID] = trace.SpanContextFromContext(ctx)
		return nil
	}, client.Concurrency(1), client.MaxFirings(2)))
	if !parents["traced"].Equal(span.WithRemote(true)) || parents["untraced"].IsValid() {
		t.Errorf("the handlers were in %v", parents)
	}
}

func keepHistory(t *testing.T, c *client.Client, queue string) {
	_, err := c.Configure(t.Context(), queue, client.Settings{KeepEnded: new(time.Hour)})
	must(t, err)
}

// A lossyStream loses the next reply that it receives, if it has been given something to do meanwhile.
type lossyStream struct {
	grpc.ClientStream
	meanwhile *atomic.Pointer[func()]
}

func (s lossyStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if err != nil {
		return err
	}
	if do := s.meanwhile.Swap(nil); do != nil {
		(*do)()
		return status.Error(codes.Unavailable, "the reply was lost")
	}
	return nil
}

func TestARetryAfterALostReplyKnowsWhatHappened(t *testing.T) {
	t.Parallel()
	srv, ctx := timerdtest.Start(t), t.Context()
	keepHistory(t, srv.Client, "q")
	var meanwhile atomic.Pointer[func()]
	c, err := client.New(srv.Addr, client.WithDialOptions(grpc.WithStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, conn, method, opts...)
			return lossyStream{stream, &meanwhile}, err
		})))
	must(t, err)
	defer c.Close()
	must(t, ScheduleOnce(ctx, c, client.Schedule{Queue: "q", ID: "later", In: time.Hour}))

	meanwhile.Store(new(func() { _, _ = srv.Client.Wait(ctx, "q", "now") }))
	must(t, ScheduleOnce(ctx, c, client.Schedule{Queue: "q", ID: "now"}))
	if got := await(t, c, "q", "now", exists); got.State != client.Ended {
		t.Errorf("a timer that fired before the retry is %v", got.State)
	}
	for _, timer := range []struct {
		id   string
		want client.Outcome
	}{{"later", client.InTime}, {"now", client.TooLate}} {
		meanwhile.Store(new(func() {}))
		if got, err := StopForCertain(ctx, c, client.Stop{Queue: "q", ID: timer.id}); err != nil || got != timer.want || meanwhile.Load() != nil {
			t.Errorf("stopping %s gave %v, %v; want %v", timer.id, got, err, timer.want)
		}
	}
}

func TestTheOutboxSchedulesATimerIfAndOnlyIfItsTransactionCommits(t *testing.T) {
	t.Parallel()
	c, ctx := timerdtest.Start(t).Client, t.Context()
	keepHistory(t, c, "orders")
	db, err := pgxpool.New(ctx, pgtest.New(t).Database(t))
	must(t, err)
	t.Cleanup(db.Close)
	_, err = db.Exec(ctx, OutboxTable)
	must(t, err)
	begin := func(id string, in time.Duration) pgx.Tx {
		tx, err := db.Begin(ctx)
		must(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		must(t, ScheduleOnCommit(ctx, tx, client.Schedule{Queue: "orders", ID: id, In: in, Payload: []byte{0, 0xff}}))
		return tx
	}

	// A relay dies after scheduling, and the timer fires before another sends its row again.
	must(t, begin("fired", 0).Commit(ctx))
	died := errors.New("the relay died")
	if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { _, err := relay(ctx, tx, c); return errors.Join(err, died) }); !errors.Is(err, died) {
		t.Fatal(err)
	}
	if f, err := c.Wait(ctx, "orders", "fired"); err != nil || string(f.Payload) != "\x00\xff" {
		t.Fatal(f, err)
	}

	for range 2 {
		background(t, func(ctx context.Context) error { RelayOutbox(ctx, db, c); return nil })
	}
	slow := begin("slow", time.Hour) // its row is numbered first, and commits last
	must(t, begin("", time.Hour).Commit(ctx))
	want := []string{"slow"}
	for i := range 20 {
		if id := fmt.Sprint("order-", i); i%2 == 0 {
			must(t, begin(id, time.Hour).Rollback(ctx))
		} else {
			must(t, begin(id, time.Hour).Commit(ctx))
			want = append(want, id)
		}
	}
	await(t, c, "orders", "order-19", exists)
	if _, err := c.Get(ctx, "orders", "slow"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("before its commit, Get gave %v", err)
	}
	must(t, slow.Commit(ctx))

	// Only the row that timerd refuses is left, with the reason.
	for left, deadline := "", time.Now().Add(30*time.Second); left != "id is required"; time.Sleep(time.Millisecond) {
		must(t, db.QueryRow(ctx, `SELECT coalesce(string_agg(coalesce(last_error, 'waiting'), ', '), '') FROM timer_outbox`).Scan(&left))
		if time.Now().After(deadline) {
			t.Fatalf("the outbox holds %q", left)
		}
	}
	var got []string
	for timer, err := range c.List(ctx, "orders", client.Filter{}) {
		must(t, err)
		got = append(got, timer.ID)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("scheduled %v, want %v", got, want)
	}
}
