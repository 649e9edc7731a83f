package client_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

func due(n int) []client.Schedule {
	timers := make([]client.Schedule, n)
	for i := range timers {
		timers[i] = client.Schedule{Queue: "q", ID: strconv.Itoa(i)}
	}
	return timers
}

func TestEveryFiringIsHandledOnceAndAcked(t *testing.T) {
	// The acks of one round do not fit in one request here.
	c := timerdtest.StartWith(t, service.Config{Limits: service.Limits{Batch: 100}}).Client
	handled := make([]atomic.Int32, 5000)
	schedule(t, c, due(len(handled))...)
	consume(t, c, func(_ context.Context, f client.Firing) error {
		i, err := strconv.Atoi(f.ID)
		handled[i].Inc()
		return err
	}, client.Prefetch(2000))
	awaitEmpty(t, c)
	for i := range handled {
		if n := handled[i].Load(); n != 1 {
			t.Fatalf("timer %d was handled %d times", i, n)
		}
	}
}

func TestHandlersFanOutUpToTheConcurrency(t *testing.T) {
	c, release := timerdtest.Start(t).Client, make(chan struct{})
	var running atomic.Int32
	schedule(t, c, due(50)...)
	consume(t, c, func(context.Context, client.Firing) error {
		if n := running.Inc(); n > 5 {
			t.Errorf("%d handlers at once", n)
		}
		<-release
		running.Dec()
		return nil
	}, client.Concurrency(5), client.Prefetch(10), client.DrainTimeout(0))
	open := sync.OnceFunc(func() { close(release) })
	defer open()
	eventually(t, "5 run and 15 are held", func() bool { return running.Load() == 5 && counts(t, c).InFlight == 15 })
	open()
	awaitEmpty(t, c)
}

func TestAFailedHandlerSpendsAnAttemptAndSaysWhy(t *testing.T) {
	c := timerdtest.StartWith(t, service.Config{}, client.WithLogger(slog.New(slog.DiscardHandler))).Client
	handlers := map[string]func() error{ // by the start of the reason
		"boom":                  func() error { return errors.New("boom") },
		"panic: oops":           func() error { panic("oops") },
		"the handler ended its": func() error { runtime.Goexit(); return nil },
		"bad ? bytes":           func() error { return errors.New("bad \xff bytes" + strings.Repeat("é", 3<<20)) },
		"payload is":            func() error { return client.Snooze(0, make([]byte, 1<<20)) },
	}
	for id := range handlers {
		schedule(t, c, client.Schedule{Queue: "q", ID: id, MaxAttempts: 1})
	}
	consume(t, c, func(_ context.Context, f client.Firing) error { return handlers[f.ID]() }, client.Concurrency(1))
	eventually(t, "all are dead", func() bool { return counts(t, c).Dead == uint64(len(handlers)) })
	for timer, err := range c.List(t.Context(), "q", client.Filter{}) {
		if err != nil || !strings.HasPrefix(timer.LastError, timer.ID) {
			t.Errorf("%q failed with %.40q, %v", timer.ID, timer.LastError, err)
		}
	}
}

func TestHandlersCanRetrySnoozeAndGiveUp(t *testing.T) {
	c, seen := timerdtest.Start(t).Client, make(chan client.Firing, 4)
	verdicts := []error{
		client.RetryAfter(0, errors.New("busy")),
		client.Snooze(time.Millisecond, []byte("half")),
		client.Snooze(0, nil),
		client.GiveUp(errors.New("hopeless")),
	}
	schedule(t, c, client.Schedule{Queue: "q", ID: "a", Payload: []byte("start")})
	consume(t, c, func(_ context.Context, f client.Firing) error {
		seen <- f
		return verdicts[len(seen)-1]
	}, client.Concurrency(1))
	eventually(t, "it is dead", func() bool { return counts(t, c).Dead == 1 })
	first, retried, snoozed, yielded := receive(t, seen), receive(t, seen), receive(t, seen), receive(t, seen)
	if retried.Attempt != 2 || retried.Generation != first.Generation ||
		snoozed.Generation <= first.Generation || string(snoozed.Payload) != "half" || string(yielded.Payload) != "half" {
		t.Errorf("got\n%+v\n%+v\n%+v\n%+v", first, retried, snoozed, yielded)
	}
}

func TestSlowAndWaitingFiringsAreExtended(t *testing.T) {
	t.Parallel()
	const ackTimeout = time.Second
	c := timerdtest.Start(t).Client
	timers := due(2)
	timers[0].MaxAttempts, timers[1].MaxAttempts = 1, 1
	schedule(t, c, timers...)
	var once sync.Once
	consume(t, c, func(ctx context.Context, _ client.Firing) error {
		once.Do(func() {
			time.Sleep(ackTimeout * 3 / 2)
			if stats, err := c.Stats(ctx); err != nil || stats.Queues[0].InFlight != 2 {
				t.Errorf("past the ack timeout: %+v, %v", stats.Queues, err)
			}
		})
		return nil
	}, client.Concurrency(1), client.Prefetch(1), client.AckTimeout(ackTimeout))
	awaitEmpty(t, c)
}

func TestADrainFinishesWhatItStartedAndHandsBackTheRest(t *testing.T) {
	c, started, release := timerdtest.Start(t).Client, make(chan struct{}, 10), make(chan struct{})
	schedule(t, c, due(10)...)
	stop, done := consume(t, c, func(ctx context.Context, _ client.Firing) error {
		started <- struct{}{}
		<-release
		return ctx.Err()
	}, client.Concurrency(2), client.Prefetch(3))
	receive(t, started)
	receive(t, started)
	stop()
	eventually(t, "those not started are handed back while the others run", func() bool {
		q := counts(t, c)
		return q.Ready == 8 && q.InFlight == 2
	})
	close(release)
	receive(t, done)
	eventually(t, "8 are left", func() bool { return counts(t, c).Ready == 8 })
	if q := counts(t, c); len(started) > 0 || q.Pending+q.InFlight > 0 {
		t.Errorf("%d more started, leaving %+v", len(started), q)
	}
}

func TestAHandlerCutShortByTheDrainLosesNoAttempt(t *testing.T) {
	c, started := timerdtest.Start(t).Client, make(chan struct{})
	schedule(t, c, client.Schedule{Queue: "q", ID: "a", MaxAttempts: 1})
	stop, done := consume(t, c, func(ctx context.Context, _ client.Firing) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	}, client.DrainTimeout(time.Millisecond))
	receive(t, started)
	stop()
	receive(t, done)
	eventually(t, "it is ready again", func() bool { return counts(t, c).Ready == 1 })
}

func TestConsumeOutlastsARestartAndACutLink(t *testing.T) {
	srv := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()})
	link, seen := newLink(t, srv.Addr), make(chan string, 10)
	consume(t, connect(t, link.addr), func(_ context.Context, f client.Firing) error { seen <- f.ID; return nil })
	for i, fault := range []func(){func() {}, srv.Restart, link.cut} {
		fault()
		schedule(t, srv.Client, client.Schedule{Queue: "q", ID: strconv.Itoa(i)})
		eventually(t, "it is handled", func() bool { return receive(t, seen) == strconv.Itoa(i) })
		awaitEmpty(t, srv.Client)
	}
}

func TestConsumeReturnsWhatRetryingCannotMend(t *testing.T) {
	c, handle := timerdtest.Start(t).Client, func(context.Context, client.Firing) error { return nil }
	wantErr(t, c.Consume(t.Context(), "", handle), client.ErrInvalid)
	wantErr(t, c.Consume(t.Context(), "q", nil), client.ErrInvalid)
	for _, bad := range []client.ConsumeOption{client.Concurrency(0), client.Prefetch(-1), client.Prefetch(1e6), client.AckTimeout(0)} {
		wantErr(t, c.Consume(t.Context(), "q", handle, bad), client.ErrInvalid)
	}
}

func TestWaitTakesOnlyItsOwnTimer(t *testing.T) {
	c := timerdtest.Start(t).Client
	schedule(t, c, client.Schedule{Queue: "q", ID: "other"}, client.Schedule{Queue: "q", ID: "mine", In: 10 * time.Millisecond})
	if f, err := c.Wait(t.Context(), "q", "mine"); f.ID != "mine" || err != nil {
		t.Errorf("got %+v, %v", f, err)
	}
	if q := counts(t, c); q.Ready != 1 || q.Pending+q.InFlight != 0 {
		t.Errorf("left %+v", q)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := c.Wait(ctx, "q", "never")
	wantErr(t, err, context.DeadlineExceeded)
}
