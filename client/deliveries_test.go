package client_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

// A job is a handler that runs until the test lets it finish, or its context ends.
type job struct {
	started chan string // ids
	causes  chan error  // of cancelled contexts
	done    chan struct{}
	finish  func()
}

func newJob() *job {
	j := &job{started: make(chan string, 100), causes: make(chan error, 100), done: make(chan struct{})}
	j.finish = sync.OnceFunc(func() { close(j.done) })
	return j
}

func (j *job) handle(ctx context.Context, f client.Firing) error {
	j.started <- f.ID
	select {
	case <-j.done:
		return nil
	case <-ctx.Done():
		j.causes <- context.Cause(ctx)
		return ctx.Err()
	}
}

func (j *job) wantNoMore(t *testing.T) {
	t.Helper()
	if len(j.started)+len(j.causes) > 0 {
		t.Errorf("%d more handlers were started, and %d cancelled", len(j.started), len(j.causes))
	}
}

func awaitWatchers(t *testing.T, c *client.Client, n uint32) {
	t.Helper()
	eventually(t, "the watchers are attached", func() bool { return counts(t, c).Watchers == n })
}

// quick makes a consumer extend, and so hear of revocations, every half second.
var quick = client.AckTimeout(1500 * time.Millisecond)

func TestARestartStartsNoJobTwice(t *testing.T) {
	t.Parallel()
	srv, j := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()}), newJob()
	defer j.finish()
	consume(t, srv.Client, j.handle)
	consume(t, srv.Client, j.handle)
	schedule(t, srv.Client, client.Schedule{Queue: "q", ID: "long"})
	receive(t, j.started)
	srv.Restart()
	awaitWatchers(t, srv.Client, 2)
	schedule(t, srv.Client, client.Schedule{Queue: "q", ID: "next"})
	if id := receive(t, j.started); id != "next" {
		t.Errorf("%s was started again", id)
	}
	j.finish()
	awaitEmpty(t, srv.Client)
	j.wantNoMore(t)
}

func TestARedeliveryOfARunningFiringIsAdopted(t *testing.T) {
	t.Parallel()
	srv, started, failNow := timerdtest.Start(t), make(chan string, 10), make(chan struct{})
	link := newLink(t, srv.Addr)
	schedule(t, srv.Client, client.Schedule{Queue: "q", ID: "long", MaxAttempts: 1})
	consume(t, connect(t, link.addr), func(ctx context.Context, f client.Firing) error {
		if started <- f.ID; f.ID == "next" {
			return nil
		}
		select {
		case <-failNow:
			return errors.New("boom")
		case <-ctx.Done():
			return ctx.Err()
		}
	}, client.DrainTimeout(0))
	receive(t, started)
	link.cut()
	schedule(t, srv.Client, client.Schedule{Queue: "q", ID: "next", In: 200 * time.Millisecond})
	if id := receive(t, started); id != "next" {
		t.Fatalf("%s was started again", id)
	}
	// Only the receipt of the second delivery can fail the firing.
	close(failNow)
	eventually(t, "it is dead", func() bool { return counts(t, srv.Client).Dead == 1 })
}

func TestAHandlerIsCancelledOnlyWhenItsFiringIsRevoked(t *testing.T) {
	t.Parallel()
	c, j := timerdtest.Start(t).Client, newJob()
	defer j.finish()
	for _, id := range []string{"moved", "stopped", "forced", "purged"} {
		schedule(t, c, client.Schedule{Queue: "q", ID: id})
	}
	consume(t, c, j.handle, quick)
	for range 4 {
		receive(t, j.started)
	}
	_, err := c.Reschedule(t.Context(), client.Reschedule{Queue: "q", ID: "moved", In: time.Hour})
	must(t, err)
	_, err = c.StopMany(t.Context(), []client.Stop{{Queue: "q", ID: "stopped"}, {Queue: "q", ID: "forced", Force: true}})
	must(t, err)
	wantErr(t, receive(t, j.causes), client.ErrRevoked)
	_, err = c.Purge(t.Context(), client.Purge{Queue: "q", Filter: client.Filter{IDPrefix: "purged"}})
	must(t, err)
	wantErr(t, receive(t, j.causes), client.ErrRevoked)

	// The next handler does not inherit a cancelled context.
	schedule(t, c, client.Schedule{Queue: "q", ID: "next"})
	receive(t, j.started)
	j.finish()
	eventually(t, "all are acked", func() bool { return counts(t, c).InFlight == 0 })
	j.wantNoMore(t)
}

func TestAHandlerIsCancelledWhenAnotherConsumerHasItsFiring(t *testing.T) {
	t.Parallel()
	srv, first, second := timerdtest.Start(t), newJob(), newJob()
	defer second.finish()
	defer first.finish()
	link := newLink(t, srv.Addr)
	schedule(t, srv.Client, due(1)...)
	consume(t, connect(t, link.addr), first.handle, quick)
	receive(t, first.started)
	consume(t, srv.Client, second.handle)
	awaitWatchers(t, srv.Client, 2)
	link.down.Store(true)
	link.cut()
	receive(t, second.started)
	link.down.Store(false)
	wantErr(t, receive(t, first.causes), client.ErrRevoked)
}

func TestABusyConsumerLeavesNewFiringsToAnIdleOneAfterARestart(t *testing.T) {
	t.Parallel()
	srv, busy := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()}), newJob()
	defer busy.finish()
	schedule(t, srv.Client, client.Schedule{Queue: "q", ID: "long"})
	consume(t, srv.Client, busy.handle, client.Concurrency(1))
	receive(t, busy.started)
	srv.Restart()
	awaitWatchers(t, srv.Client, 1)
	schedule(t, srv.Client, due(5)...)

	var handled atomic.Int32
	consume(t, srv.Client, func(context.Context, client.Firing) error { handled.Inc(); return nil })
	eventually(t, "the idle consumer has had all five", func() bool { return handled.Load() == 5 })
	busy.wantNoMore(t)
}

func TestPrefetchedFiringsAreNotStrandedByARestart(t *testing.T) {
	t.Parallel()
	srv, j := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()}), newJob()
	defer j.finish()
	schedule(t, srv.Client, due(5)...)
	consume(t, srv.Client, j.handle, client.Concurrency(1), client.Prefetch(4), client.AckTimeout(time.Hour))
	eventually(t, "all are held", func() bool { return len(j.started) == 1 && counts(t, srv.Client).InFlight == 5 })
	srv.Restart()
	j.finish()
	awaitEmpty(t, srv.Client)
	if len(j.started) != 5 {
		t.Errorf("5 firings were handled %d times", len(j.started))
	}
}

func TestADrainingConsumerIsSentNothingMore(t *testing.T) {
	t.Parallel()
	c, j := timerdtest.Start(t).Client, newJob()
	defer j.finish()
	schedule(t, c, due(3)...)
	stop, _ := consume(t, c, j.handle, client.Concurrency(1), client.Prefetch(10))
	eventually(t, "all are held", func() bool { return len(j.started) == 1 && counts(t, c).InFlight == 3 })
	stop()
	eventually(t, "two are handed back", func() bool { return counts(t, c).Ready == 2 })
	schedule(t, c, client.Schedule{Queue: "q", ID: "new"})
	eventually(t, "the new one is due", func() bool { return counts(t, c).Ready == 3 })
	if outcome, err := c.Stop(t.Context(), client.Stop{Queue: "q", ID: "new"}); outcome != client.InTime {
		t.Errorf("stopping it gave %v, %v", outcome, err)
	}
}

func TestTheDrainTimeoutHoldsWithNoServer(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*timerdtest.Server, *link){
		"stopped": func(srv *timerdtest.Server, _ *link) { srv.Stop() },
		"silent":  func(_ *timerdtest.Server, l *link) { l.deaf.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			srv, j := timerdtest.Start(t), newJob()
			link := newLink(t, srv.Addr)
			schedule(t, srv.Client, due(2)...)
			// A consumer that waited out these retries would outlast the test's patience.
			stop, done := consume(t, connect(t, link.addr, client.WithRetryFor(time.Hour)), func(ctx context.Context, f client.Firing) error {
				if err := j.handle(ctx, f); err != nil || f.ID == "0" {
					return err
				}
				return errors.New("boom")
			}, client.DrainTimeout(10*time.Millisecond))
			receive(t, j.started)
			receive(t, j.started)
			fault(srv, link)
			j.finish()
			stop()
			receive(t, done)
		})
	}
}

func TestTheLongestRetryAndSnoozeAreCapped(t *testing.T) {
	t.Parallel()
	c := timerdtest.Start(t).Client
	schedule(t, c, due(2)...)
	verdicts := map[string]error{"0": client.RetryAfter(math.MaxInt64, nil), "1": client.Snooze(math.MaxInt64, nil)}
	must(t, c.Consume(t.Context(), "q", func(_ context.Context, f client.Firing) error { return verdicts[f.ID] }, client.MaxFirings(2)))
	for id := range verdicts {
		if got, err := c.Get(t.Context(), "q", id); got.State != client.Pending || time.Until(got.Deadline) < 99*365*24*time.Hour {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestMaxFiringsFetchesNoMore(t *testing.T) {
	t.Parallel()
	c := timerdtest.Start(t).Client
	schedule(t, c, due(5)...)
	must(t, c.Consume(t.Context(), "q", func(context.Context, client.Firing) error { return nil }, client.MaxFirings(2)))
	left := 0
	for timer, err := range c.List(t.Context(), "q", client.Filter{}) {
		must(t, err)
		if outcome, err := c.Stop(t.Context(), client.Stop{Queue: "q", ID: timer.ID}); outcome != client.InTime {
			t.Errorf("stopping %s gave %v, %v", timer.ID, outcome, err)
		}
		left++
	}
	if left != 3 {
		t.Errorf("%d of 5 are left", left)
	}
}

func TestMaxFiringsIsReachedThoughOneFetchedWasDropped(t *testing.T) {
	t.Parallel()
	c, j := timerdtest.Start(t).Client, newJob()
	defer j.finish()
	schedule(t, c, client.Schedule{Queue: "q", ID: "first"})
	_, done := consume(t, c, j.handle, client.Concurrency(1), client.Prefetch(1), client.MaxFirings(2), quick)
	receive(t, j.started)
	schedule(t, c, client.Schedule{Queue: "q", ID: "dropped"})
	eventually(t, "both are held", func() bool { return counts(t, c).InFlight == 2 })
	_, err := c.Purge(t.Context(), client.Purge{Queue: "q", All: true})
	must(t, err)
	wantErr(t, receive(t, j.causes), client.ErrRevoked)
	schedule(t, c, client.Schedule{Queue: "q", ID: "second"})
	if id := receive(t, j.started); id != "second" {
		t.Errorf("%s was started", id)
	}
	j.finish()
	receive(t, done)
}

func TestKeepSaysThatItKeptADeadOrStoppedTimer(t *testing.T) {
	t.Parallel()
	c := timerdtest.Start(t).Client
	tick := time.Now().Add(-time.Minute).Truncate(time.Second)
	want := client.Timer{
		Queue: "q", ID: "stopped", State: client.Pending, Deadline: tick.Add(time.Hour), WallClock: true,
		Stopped: true, Tick: tick, FailedAttempts: 1, TicksGivenUp: 2, Options: client.Options{Cron: "* * * * * *"},
	}
	_, err := c.Restore(t.Context(), []client.Timer{want, {Queue: "q", ID: "dead", State: client.Dead, Deadline: tick}})
	must(t, err)
	if got, err := c.Get(t.Context(), "q", "stopped"); !got.Stopped || !got.Tick.Equal(tick) || got.TicksGivenUp != 2 {
		t.Errorf("restored %+v, %v", got, err)
	}
	got, err := c.ScheduleMany(t.Context(), []client.Schedule{
		{Queue: "q", ID: "stopped", IfExists: client.Keep}, {Queue: "q", ID: "dead", IfExists: client.Keep},
	})
	if err != nil || !got[0].Stopped || got[1].Stopped || got[1].State != client.Dead {
		t.Errorf("kept %+v, %v", got, err)
	}
}
