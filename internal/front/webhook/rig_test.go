package webhook_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/service"
)

// A rig is a real server, which is called by its HTTP API.
type rig struct {
	*testing.T
	cfg    service.Config
	server *service.Server
	token  string

	mu     sync.Mutex
	output bytes.Buffer // its log
}

func newRig(t *testing.T, cfg service.Config) *rig {
	t.Parallel()
	r := &rig{T: t}
	cfg.Listen, cfg.HTTP, cfg.Memory = "127.0.0.1:0", "127.0.0.1:0", cfg.DataDir == ""
	cfg.Logger = slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r.cfg = cfg
	r.start()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) start() {
	var err error
	r.server, err = service.Start(r.Context(), r.cfg)
	r.ok(err)
	r.ok(r.server.WaitReady(r.Context()))
}

// stop does not wait for receivers that hang.
func (r *rig) stop() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	r.ok(r.server.Shutdown(ctx))
}

func (r *rig) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(b)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.String()
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) require(condition bool, format string, args ...any) {
	r.Helper()
	if !condition {
		r.Fatalf(format, args...)
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		r.require(time.Since(start) < time.Minute, "gave up waiting for %s", what)
	}
}

// do takes a path under /v1/queues, unless it begins with a slash.
func (r *rig) do(method, path, body string) string {
	r.Helper()
	if !strings.HasPrefix(path, "/") {
		path = "/v1/queues/" + path
	}
	req, err := http.NewRequest(method, "http://"+r.server.HTTPAddr()+path, strings.NewReader(body))
	r.ok(err)
	if r.token != "" {
		req.Header.Set("Authorization", "Bearer "+r.token)
	}
	resp, err := http.DefaultClient.Do(req)
	r.ok(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	r.ok(err)
	r.require(resp.StatusCode < 300 || resp.StatusCode == http.StatusNotFound, "%s", text)
	return string(text)
}

func decoded[T any](r *rig, text string) (v T) {
	r.Helper()
	r.ok(json.Unmarshal([]byte(text), &v))
	return v
}

// configure returns the secret, if one was made.
func (r *rig) configure(queue, format string, args ...any) string {
	r.Helper()
	return decoded[spelling.QueueStats](r, r.do("PATCH", queue, fmt.Sprintf(format, args...))).Settings.Webhook.Secret
}

func (r *rig) schedule(queue string, n int) {
	r.Helper()
	timers := make([]string, n)
	for i := range timers {
		timers[i] = fmt.Sprintf(`{"id": "%d", "in": "0s"}`, i)
	}
	r.do("POST", queue+"/timers?if_exists=replace", "["+strings.Join(timers, ",")+"]")
}

func (r *rig) stats(queue string) spelling.QueueStats {
	return decoded[spelling.QueueStats](r, r.do("GET", queue, ""))
}

func (r *rig) awaitEmpty(queue string) {
	r.Helper()
	r.await(queue+" to empty", func() bool {
		s := r.stats(queue)
		return s.Pending+s.Ready+s.InFlight+s.Dead == 0
	})
}

// awaitFailure returns timer 0 once it has failed.
func (r *rig) awaitFailure(queue string) (t spelling.Timer) {
	r.Helper()
	r.await("a failure in "+queue, func() bool {
		t = decoded[spelling.Timer](r, r.do("GET", queue+"/timers/0", ""))
		return t.LastError != ""
	})
	return t
}

// A receiver is a server on loopback that keeps the requests that it gets.
type receiver struct {
	url string
	got chan request
}

type request struct {
	*http.Request
	body []byte
	at   time.Time
}

func (r *rig) receiver(reply http.HandlerFunc) *receiver {
	got := make(chan request, 1<<12)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		got <- request{req, body, time.Now()}
		reply(w, req)
	}))
	r.Cleanup(func() {
		r.stop() // first, so that no other test's server can get this port and then its requests
		server.CloseClientConnections()
		server.Close()
	})
	return &receiver{server.URL, got}
}

func (r *rig) next(from *receiver) request {
	r.Helper()
	select {
	case req := <-from.got:
		return req
	case <-time.After(time.Minute):
		r.Fatal("no request came")
		return request{}
	}
}

func accept(http.ResponseWriter, *http.Request) {}

func hang(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hush", code) }
}
