package examples

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

const soon = 20 * time.Millisecond

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// background runs a consumer until the test ends, or the returned function is called.
func background(t *testing.T, consume func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := consume(ctx); err != nil && ctx.Err() == nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func expect[T comparable](t *testing.T, ch <-chan T, want T) {
	t.Helper()
	select {
	case got := <-ch:
		if got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	case <-time.After(30 * time.Second):
		t.Fatalf("%v never came", want)
	}
}

// await returns the timer once it satisfies ok. One that does not exist is the zero Timer.
func await(t *testing.T, c *client.Client, queue, id string, ok func(client.Timer) bool) client.Timer {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		timer, err := c.Get(t.Context(), queue, id)
		if !errors.Is(err, client.ErrNotFound) {
			must(t, err)
		}
		if ok(timer) {
			return timer
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s is still %+v", id, timer)
		}
	}
}

func exists(t client.Timer) bool { return t.ID != "" }
func gone(t client.Timer) bool   { return t.ID == "" }

func TestOnlyTheUnpaidOrderIsCancelledHoweverOftenOneIsPaid(t *testing.T) {
	c, ctx, cancelled := timerdtest.Start(t).Client, t.Context(), make(chan string, 2)
	var orders sync.Map
	settle := func(_ context.Context, order, status string) (string, error) {
		final, _ := orders.LoadOrStore(order, status)
		return final.(string), nil
	}
	must(t, PlaceOrder(ctx, c, "paid", soon))
	must(t, PayOrder(ctx, c, settle, "paid"))
	must(t, PayOrder(ctx, c, settle, "paid"))
	must(t, PlaceOrder(ctx, c, "paid", soon)) // a retry that comes late
	must(t, PlaceOrder(ctx, c, "unpaid", 2*soon))
	background(t, func(ctx context.Context) error {
		return CancelUnpaid(ctx, c, settle, func(order string) error { cancelled <- order; return nil })
	})
	expect(t, cancelled, "unpaid")
	if err := PayOrder(ctx, c, settle, "unpaid"); !errors.Is(err, ErrExpired) {
		t.Errorf("paying a cancelled order gave %v", err)
	}
}

func TestAWebhookThatIsRedirectedHasFailed(t *testing.T) {
	c := timerdtest.Start(t).Client
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/login" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	}))
	t.Cleanup(web.Close)
	must(t, SendWebhook(t.Context(), c, "event-1", []byte("hello")))
	background(t, func(ctx context.Context) error { return DeliverWebhooks(ctx, c, web.URL) })
	await(t, c, "webhooks", "event-1", func(t client.Timer) bool { return t.LastError == "302 Found" })
}

func TestOnlyTheSilentDeviceIsReported(t *testing.T) {
	c, ctx, silent := timerdtest.Start(t).Client, t.Context(), make(chan string, 2)
	must(t, Heartbeat(ctx, c, "alive", soon))
	must(t, Heartbeat(ctx, c, "silent", 2*soon))
	must(t, Heartbeat(ctx, c, "alive", time.Hour))
	background(t, func(ctx context.Context) error {
		return ReportSilent(ctx, c, func(device string) error { silent <- device; return nil })
	})
	expect(t, silent, "silent")
}

func TestEndlessEditsAreSavedByTheCap(t *testing.T) {
	c, saved := timerdtest.Start(t).Client, make(chan string, 1)
	for i := range 10 {
		must(t, Edited(t.Context(), c, "doc", fmt.Append(nil, "draft ", i), time.Hour, soon))
	}
	background(t, func(ctx context.Context) error {
		return SaveEdits(ctx, c, func(_ string, _ uint64, text []byte) error { saved <- string(text); return nil })
	})
	expect(t, saved, "draft 9")
}

func TestAWebhookIsRetriedDiesAndIsRedriven(t *testing.T) {
	t.Parallel()
	c, delivered := timerdtest.Start(t).Client, make(chan string, 1)
	var calls atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch calls.Inc() {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			w.WriteHeader(http.StatusGone)
		default:
			body, _ := io.ReadAll(r.Body)
			delivered <- r.Header.Get("Idempotency-Key") + " " + string(body)
		}
	}))
	t.Cleanup(web.Close)
	background(t, func(ctx context.Context) error { return DeliverWebhooks(ctx, c, web.URL) })

	must(t, SendWebhook(t.Context(), c, "event-1", []byte("hello")))
	dead := await(t, c, "webhooks", "event-1", func(t client.Timer) bool { return t.State == client.Dead })
	if dead.FailedAttempts != 2 || dead.LastError != "410 Gone" {
		t.Errorf("the dead letter is %+v", dead)
	}
	must(t, Redrive(t.Context(), c))
	expect(t, delivered, "event-1 hello")
	await(t, c, "webhooks", "event-1", gone)
}

func TestATickThatCameDueDuringADeployIsKept(t *testing.T) {
	c, ticks := timerdtest.Start(t).Client, make(chan int64, 2)
	deploy := func() func() {
		return background(t, func(ctx context.Context) error {
			return RunReports(ctx, c, func(tick time.Time) error { ticks <- tick.Unix(); return nil })
		})
	}
	stop := deploy()
	first := await(t, c, "reports", "morning", exists)
	stop()
	berlin, err := time.LoadLocation("Europe/Berlin")
	must(t, err)
	if at := first.Deadline.In(berlin); at.Format("15:04:05") != "09:00:00" || at.Weekday()%6 == 0 {
		t.Errorf("the first tick is at %v", at)
	}

	due := time.Now().Add(-time.Second).Truncate(time.Second)
	_, err = c.Reschedule(t.Context(), client.Reschedule{Queue: "reports", ID: "morning", At: due})
	must(t, err)
	deploy()
	expect(t, ticks, due.Unix())
}

func TestSleepWaitsOutTheRestAfterARestart(t *testing.T) {
	srv := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()})
	const nap = 200 * time.Millisecond
	start := time.Now()
	// What an earlier run of the program left behind.
	_, err := srv.Client.Schedule(t.Context(), client.Schedule{Queue: "sleeps", ID: "nap", In: nap})
	must(t, err)
	srv.Restart()

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, Sleep(ctx, srv.Client, "nap", time.Hour))
	if slept := time.Since(start); slept < nap {
		t.Errorf("woke after %v, want %v", slept, nap)
	}
}
