package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

func TestATimerIsScheduledMovedAndStopped(t *testing.T) {
	c, ctx := timerdtest.Start(t).Client, t.Context()
	made, err := c.Schedule(ctx, later("a"))
	must(t, err)
	if made.Outcome != client.NotFound || time.Until(made.Deadline).Round(time.Minute) != time.Hour {
		t.Errorf("scheduled as %+v", made)
	}
	_, err = c.Schedule(ctx, later("a"))
	wantErr(t, err, client.ErrAlreadyExists)

	at := time.Now().Add(48 * time.Hour).Truncate(time.Second)
	moved, err := c.Reschedule(ctx, client.Reschedule{Queue: "q", ID: "a", At: at.Add(time.Nanosecond)})
	must(t, err)
	if moved.Outcome != client.InTime || moved.Generation <= made.Generation || moved.Deadline.Sub(at) != time.Millisecond {
		t.Errorf("moved to %+v, want %v rounded up", moved, at)
	}
	_, err = c.Stop(ctx, client.Stop{Queue: "q", ID: "a", IfGeneration: made.Generation})
	wantErr(t, err, client.ErrWrongGeneration)

	for _, want := range []client.Outcome{client.InTime, client.NotFound} {
		if got, err := c.Stop(ctx, client.Stop{Queue: "q", ID: "a"}); got != want || err != nil {
			t.Errorf("Stop gave %v, %v, want %v", got, err, want)
		}
	}
	_, err = c.Get(ctx, "q", "a")
	wantErr(t, err, client.ErrNotFound)
}

func TestImpossibleDeadlinesAreRefusedRatherThanFired(t *testing.T) {
	c := timerdtest.Start(t).Client
	for i, s := range []client.Schedule{
		{In: math.MaxInt64},
		{At: time.Unix(1<<62, 0)},
		{At: time.Unix(0, 0), Every: time.Hour},
		{At: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
		{At: time.Now(), In: time.Hour},
		{Every: -time.Nanosecond},
	} {
		s.Queue, s.ID = "q", strconv.Itoa(i)
		if _, err := c.Schedule(t.Context(), s); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("%+v gave %v", s, err)
		}
	}
}

func TestOneCallersMistakeNeverHarmsAnother(t *testing.T) {
	// The low limit also makes the client find out how much it may merge.
	c := timerdtest.StartWith(t, service.Config{Limits: service.Limits{Batch: 5}}).Client
	const callers, rounds = 32, 40
	huge := make([]byte, 5<<20)
	var wg sync.WaitGroup
	for g := range callers {
		wg.Go(func() {
			for i := range rounds {
				s := later(fmt.Sprint(g, "-", i))
				s.In, s.At = 0, time.UnixMilli(4e12+int64(g*rounds+i))
				if r, err := c.Schedule(t.Context(), s); err != nil || !r.Deadline.Equal(s.At) {
					t.Errorf("%s got %+v, %v", s.ID, r, err)
				}
				bad, want := later("\xff"), client.ErrInvalid
				switch i % 5 {
				case 1:
					bad = later(strings.Repeat("x", 300))
				case 2:
					bad, want = client.Schedule{Queue: "q", ID: "huge", Payload: huge}, client.ErrTooLarge
				case 3:
					bad = client.Schedule{Queue: "q", ID: "cron", Cron: "\xff"}
				case 4:
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(g)*10*time.Microsecond)
					_, _ = c.Stop(ctx, client.Stop{Queue: "q", ID: "none"})
					cancel()
					continue
				}
				_, err := c.Schedule(t.Context(), bad)
				wantErr(t, err, want)
			}
		})
	}
	wg.Wait()
	if got := counts(t, c).Pending; got != callers*rounds {
		t.Errorf("%d timers, want %d", got, callers*rounds)
	}
}

func TestAnAbandonedCallNeverOvertakesTheNext(t *testing.T) {
	c := timerdtest.Start(t).Client
	var wg sync.WaitGroup
	for g := range 16 {
		wg.Go(func() {
			for i := range 50 {
				id := fmt.Sprint(g, "-", i)
				ctx, cancel := context.WithCancel(t.Context())
				go cancel()
				_, _ = c.Stop(ctx, client.Stop{Queue: "q", ID: id}) // in one request, stops follow schedules
				_, err := c.Schedule(t.Context(), later(id))
				wantErr(t, err, nil)
			}
		})
	}
	wg.Wait()
	if got := counts(t, c).Pending; got != 16*50 {
		t.Errorf("%d timers are left of %d", got, 16*50)
	}
}

func TestBulkItemsFailAloneAndKeepTheirPlaces(t *testing.T) {
	for _, limit := range []int{0, 70} {
		c := timerdtest.StartWith(t, service.Config{Limits: service.Limits{Batch: limit}}).Client
		items, stops := make([]client.Schedule, 10_500), make([]client.Stop, 10_500)
		for i := range items {
			items[i] = client.Schedule{Queue: "q", ID: strconv.Itoa(i), At: time.UnixMilli(4e12 + int64(i))}
			stops[i] = client.Stop{Queue: "q", ID: items[i].ID}
			if i < 20 {
				items[i].Payload = make([]byte, 256<<10) // more than one message holds
			}
		}
		items[30].ID, items[7000].ID, items[7050].Payload = "\xff", "", make([]byte, 4<<20-100)
		results, err := c.ScheduleMany(t.Context(), items)
		errs, _ := errors.AsType[client.BulkError](err)
		if len(errs.Unwrap()) != 3 || errs[30] == nil || errs[7000] == nil || !errors.Is(errs[7050], client.ErrInvalid) {
			t.Fatalf("limit %d: %v", limit, err)
		}
		stopped, err := c.StopMany(t.Context(), stops)
		must(t, err)
		for i, r := range results {
			if ok := errs[i] == nil; ok != r.Deadline.Equal(items[i].At) || ok != (stopped[i].Outcome == client.InTime) {
				t.Fatalf("limit %d, item %d: %+v, %v, then %v", limit, i, r, errs[i], stopped[i].Outcome)
			}
		}
	}
}

func TestRestoredTimersAreAsTheyWereListed(t *testing.T) {
	c, at := timerdtest.Start(t).Client, time.UnixMilli(4e12)
	want := map[string]client.Timer{
		"dead": {
			State: client.Dead, Deadline: time.UnixMilli(1.7e12), Payload: bytes.Repeat([]byte{0, 0xff}, 9),
			Options: client.Options{MaxAttempts: 3}, FailedAttempts: 3, LastError: "no", LastFailed: time.UnixMilli(1.71e12),
		},
		"cron":  {State: client.Pending, Deadline: at, WallClock: true, Options: client.Options{Cron: "@daily", TimeZone: "Asia/Tokyo", Priority: client.Low}},
		"every": {State: client.Pending, Deadline: at, Options: client.Options{Every: time.Minute, Grace: time.Second}},
	}
	for i := range 500 { // several pages
		want[strconv.Itoa(i)] = client.Timer{State: client.Pending, Deadline: at, Options: client.Options{MaxDelay: time.Hour}}
	}
	var timers []client.Timer
	for id, timer := range want {
		timer.Queue, timer.ID = "q", id
		want[id], timers = timer, append(timers, timer)
	}
	_, err := c.Restore(t.Context(), timers)
	must(t, err)
	for got, err := range c.List(t.Context(), "q", client.Filter{}) {
		must(t, err)
		if got.Generation = 0; !reflect.DeepEqual(got, want[got.ID]) {
			t.Fatalf("listed\n%+v, want\n%+v", got, want[got.ID])
		}
		delete(want, got.ID)
	}
	if len(want) > 0 {
		t.Errorf("%d timers were not listed", len(want))
	}
}

func TestBadAddressesAndTokensAreRefusedAtOnce(t *testing.T) {
	for addr, token := range map[string]string{
		"": "", "localhost": "", "http://localhost:7070": "", "127.0.0.1:1,": "",
		"127.0.0.1:1": "two words", "timerd.invalid:7070": "in-the-clear",
	} {
		_, err := client.New(addr, client.WithToken(token))
		wantErr(t, err, client.ErrInvalid)
	}
}
