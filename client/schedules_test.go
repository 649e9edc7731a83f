package client_test

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

func get(t *testing.T, c *client.Client, id string) client.Timer {
	t.Helper()
	timer, err := c.Get(t.Context(), "q", id)
	must(t, err)
	return timer
}

func TestAMonthlyTimerHasTheTicksOfItsPreviewAndARunNowMovesNone(t *testing.T) {
	t.Parallel()
	c, ctx := timerdtest.Start(t).Client, t.Context()
	year := time.Now().Year() + 1
	monthly := client.Schedule{
		Queue: "q", ID: "a", NotBefore: time.Date(year, 3, 31, 9, 0, 0, 0, time.UTC), EveryMonths: 1, MaxTicks: 3,
		Headers: map[string]string{"tenant": "acme"},
	}
	want := []time.Time{monthly.NotBefore, time.Date(year, 4, 30, 9, 0, 0, 0, time.UTC), time.Date(year, 5, 31, 9, 0, 0, 0, time.UTC)}
	if got, err := c.Preview(ctx, monthly, 5); err != nil || !slices.EqualFunc(got, want, time.Time.Equal) {
		t.Errorf("the preview is %v, %v", got, err)
	}
	schedule(t, c, monthly)
	_, err := c.Reschedule(ctx, client.Reschedule{Queue: "q", ID: "a", KeepPhase: true})
	must(t, err)
	if f, err := c.Wait(ctx, "q", "a"); err != nil || !f.Tick.IsZero() || !maps.Equal(f.Headers, monthly.Headers) {
		t.Errorf("the extra run is %+v, %v", f, err)
	}
	if got := get(t, c, "a"); !slices.EqualFunc(append([]time.Time{got.Deadline}, got.NextTicks...), want, time.Time.Equal) {
		t.Errorf("afterwards it is %+v", got)
	}
}

func TestASnoozeUntilATimeKeepsItsTick(t *testing.T) {
	t.Parallel()
	c, at := timerdtest.Start(t).Client, time.Now().Add(time.Hour).Truncate(time.Second)
	schedule(t, c, client.Schedule{Queue: "q", ID: "a", In: time.Millisecond, EveryDays: 1})
	var tick time.Time
	must(t, c.Consume(t.Context(), "q", func(_ context.Context, f client.Firing) error {
		tick = f.Tick
		return client.SnoozeUntil(at, nil)
	}, client.MaxFirings(1)))
	if got := get(t, c, "a"); !got.Deadline.Equal(at) || tick.IsZero() || got.Tick.Sub(tick).Abs() > time.Millisecond {
		t.Errorf("after the tick at %v it is %+v", tick, got)
	}
}

func TestConfigureChangesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	c, ctx := timerdtest.Start(t).Client, t.Context()
	want := client.Settings{
		Rate: new(0.5), Burst: new(2), MaxInFlight: new(3), MaxAttempts: new(4),
		MinBackoff: new(time.Second), MaxBackoff: new(time.Minute), KeepEnded: new(time.Hour),
	}
	_, err := c.Configure(ctx, "q", want)
	must(t, err)
	if got := counts(t, c).Settings; !reflect.DeepEqual(got, want) {
		t.Errorf("Stats has %+v", got)
	}
	_, err = c.Configure(ctx, "q", client.Settings{Burst: new(-1)})
	wantErr(t, err, client.ErrInvalid)
	got, err := c.Configure(ctx, "q", client.Settings{MaxAttempts: new(5)},
		client.ResetRate, client.ResetBurst, client.ResetMaxInFlight, client.ResetMinBackoff, client.ResetMaxBackoff, client.ResetWebhook)
	if err != nil || !reflect.DeepEqual(got, client.Settings{MaxAttempts: new(5), KeepEnded: want.KeepEnded}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := c.Configure(ctx, "q", client.Settings{}, client.ResetMaxAttempts, client.ResetKeepEnded); err != nil || got != (client.Settings{}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestListByDeadlineIsInOrderAcrossPages(t *testing.T) {
	t.Parallel()
	c := timerdtest.Start(t).Client
	var timers []client.Schedule
	var want, got []string
	for i := range 300 {
		want = append(want, fmt.Sprint(i))
		timers = append(timers, client.Schedule{Queue: "q", ID: want[i], In: time.Duration(1+i) * time.Hour})
	}
	schedule(t, c, timers...)
	for timer, err := range c.ListByDeadline(t.Context(), "q", client.Filter{}) {
		must(t, err)
		got = append(got, timer.ID)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestInjectedHeadersYieldToATimersOwnAndChangeNoMap(t *testing.T) {
	t.Parallel()
	c := timerdtest.StartWith(t, service.Config{}, client.WithPropagator(client.Propagator{
		Inject: func(_ context.Context, headers map[string]string) {
			headers["a"], headers["b"] = "injected", "injected"
		},
	})).Client
	own := map[string]string{"a": "own"}
	schedule(t, c, client.Schedule{Queue: "q", ID: "own", Headers: own}, client.Schedule{Queue: "q", ID: "none"})
	if got := fmt.Sprint(own, get(t, c, "own").Headers, get(t, c, "none").Headers); got != "map[a:own] map[a:own b:injected] map[a:injected b:injected]" {
		t.Error(got)
	}
	_, err := c.Schedule(t.Context(), client.Schedule{Queue: "q", ID: "bad", Headers: map[string]string{"a": "\xff"}})
	wantErr(t, err, client.ErrInvalid)
}
