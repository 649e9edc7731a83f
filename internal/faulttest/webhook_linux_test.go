package faulttest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/pgtest"
)

const hookedTimers, hookedPerRound = 600, 100

// A hookReceiver answers only as many requests as it is allowed, and keeps the rest waiting.
// So a fault always comes with requests under way.
type hookReceiver struct {
	t        *testing.T
	url      string
	allowed  chan struct{}
	verifier *standardwebhooks.Webhook

	mu       sync.Mutex
	waiting  int
	answered map[string]int // by webhook-id
}

const hookSecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"

func newHookReceiver(t *testing.T) *hookReceiver {
	verifier, err := standardwebhooks.NewWebhook(hookSecret)
	must(t, err)
	r := &hookReceiver{t: t, allowed: make(chan struct{}, 20*hookedTimers), verifier: verifier, answered: map[string]int{}}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *hookReceiver) ServeHTTP(_ http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return // its sender was killed
	}
	if err := r.verifier.Verify(body, req.Header); err != nil {
		r.t.Error(err)
	}
	r.mu.Lock()
	r.waiting++
	r.mu.Unlock()
	select {
	case <-r.allowed:
	case <-req.Context().Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting--; req.Context().Err() == nil {
		r.answered[req.Header.Get("Webhook-Id")]++
	}
}

func (r *hookReceiver) allow(n int) {
	for range n {
		r.allowed <- struct{}{}
	}
}

// fill gives each timer one attempt, so that a fault which spent one would leave it dead.
func (r *hookReceiver) fill(d *daemon) {
	_, err := d.Configure(r.t.Context(), &pb.ConfigureRequest{Queue: "hooked", Settings: &pb.QueueSettings{
		MaxAttempts: new(uint32(1)), Webhook: &pb.Webhook{Url: r.url, Secret: hookSecret, TimeoutMs: new(int64(3_600_000))},
	}})
	must(r.t, err)
	req := new(pb.BatchRequest)
	for i := range hookedTimers {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: "hooked", Id: fmt.Sprint(i), DelayMs: new(int64(0)), IfExists: pb.IfExists_IF_EXISTS_KEEP})
	}
	eventually(r.t, func(ctx context.Context) error {
		_, err := d.batch(ctx, req)
		return err
	})
}

// playRound returns once some more have been answered, and others are under way.
func (r *hookReceiver) playRound() {
	r.allow(hookedPerRound)
	eventually(r.t, func(context.Context) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.allowed) > 0 || r.waiting == 0 {
			return fmt.Errorf("%d are still to be sent, and %d are waiting", len(r.allowed), r.waiting)
		}
		return nil
	})
}

func (r *hookReceiver) finish(d *daemon) {
	r.allow(cap(r.allowed) - len(r.allowed))
	eventually(r.t, func(ctx context.Context) error {
		left, err := d.list(ctx, "hooked")
		for _, timer := range left {
			return fmt.Errorf("%d timers are left, such as %v", len(left), timer)
		}
		return err
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.answered) != hookedTimers {
		r.t.Errorf("%d of %d were delivered", len(r.answered), hookedTimers)
	}
}

func TestWebhooksSurviveKills(t *testing.T) {
	t.Parallel()
	r := newHookReceiver(t)
	d := newDaemon(t, "--data", t.TempDir()).awaitReady()
	r.fill(d)
	for range 3 {
		r.playRound()
		d.kill()
		d.start()
	}
	r.finish(d.awaitReady())
}

// One of the nodes runs the webhook, and each owns some of its timers.
func TestWebhooksSurviveTheFailoverOfEachNode(t *testing.T) {
	t.Parallel()
	r := newHookReceiver(t)
	c := newTrio(t, pgtest.Shared(t), func(url string) string { return url })
	r.fill(c.nodes[0])
	for _, d := range c.nodes {
		r.playRound()
		d.kill()
		d.start()
		c.settle()
	}
	r.finish(c.nodes[0])
}
