package timerdtest_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

const day = 24 * time.Hour

func schedule(t *testing.T, srv *timerdtest.Server, s client.Schedule) client.Result {
	t.Helper()
	s.Queue, s.ID = "q", "a"
	result, err := srv.Client.Schedule(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func consume(t *testing.T, srv *timerdtest.Server, handle func(client.Firing)) {
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		_ = srv.Client.Consume(t.Context(), "q", func(_ context.Context, f client.Firing) error {
			handle(f)
			return nil
		})
	}()
}

func wantState(t *testing.T, srv *timerdtest.Server, want client.State) client.Timer {
	t.Helper()
	timer, err := srv.Client.Get(t.Context(), "q", "a")
	if err != nil || timer.State != want {
		t.Fatalf("got %+v, %v; want %v", timer, err, want)
	}
	return timer
}

func TestAThirtyDayTimerIsDueAfterThirtyDaysWithItsRealDeadline(t *testing.T) {
	t.Parallel()
	srv := timerdtest.Start(t)
	// Its grace would hold it back if the jump looked like a stall of the process.
	scheduled := schedule(t, srv, client.Schedule{In: 30 * day, Grace: time.Hour})
	srv.Advance(30*day - time.Minute)
	wantState(t, srv, client.Pending)
	srv.Advance(time.Minute)
	wantState(t, srv, client.Ready)
	f, err := srv.Client.Wait(t.Context(), "q", "a")
	if err != nil || !f.Deadline.Equal(scheduled.Deadline) || srv.Now().Sub(f.Deadline).Abs() > time.Minute {
		t.Errorf("got %+v, %v at %v", f, err, srv.Now())
	}
}

func TestAHandlerSeesEveryTickOfAYear(t *testing.T) {
	t.Parallel()
	srv := timerdtest.Start(t)
	first := schedule(t, srv, client.Schedule{Cron: "@monthly"}).Deadline.UTC()
	ticks := make(chan time.Time, 20)
	consume(t, srv, func(f client.Firing) { ticks <- f.Deadline })
	srv.Advance(first.AddDate(0, 11, 1).Sub(srv.Now()))
	var got, want []time.Time
	for month := range 12 {
		if want = append(want, first.AddDate(0, month, 0)); len(ticks) > 0 {
			got = append(got, <-ticks)
		}
	}
	if !slices.EqualFunc(got, want, time.Time.Equal) || len(ticks) > 0 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAdvancingNeitherWaitsForARunningHandlerNorTimesItOut(t *testing.T) {
	t.Parallel()
	srv := timerdtest.Start(t)
	schedule(t, srv, client.Schedule{})
	started := make(chan struct{}, 2)
	consume(t, srv, func(client.Firing) {
		started <- struct{}{}
		<-t.Context().Done()
	})
	<-started
	srv.Advance(day)
	if timer := wantState(t, srv, client.InFlight); timer.FailedAttempts != 0 {
		t.Errorf("it timed out: %+v", timer)
	}
}

func TestTheClockOutlastsARestartAndCountsDowntime(t *testing.T) {
	t.Parallel()
	srv := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()})
	schedule(t, srv, client.Schedule{In: 3 * day})
	srv.Advance(day)
	srv.Stop()
	srv.Advance(day)
	srv.Restart()
	wantState(t, srv, client.Pending)
	srv.Advance(day)
	wantState(t, srv, client.Ready)
}
