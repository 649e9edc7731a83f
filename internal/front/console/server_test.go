package console_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/front/console"
	"github.com/timerd/timerd/internal/front/httpapi"
	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/shard"
)

const (
	adminToken    = "admin-0123456789abcdef"
	ordersToken   = "orders-0123456789abcdef"
	supportToken  = "support-0123456789abcdef"
	consumerToken = "consumer-0123456789abcdef"
	tokens        = adminToken + " admin *\n" + ordersToken + " read orders*\n" + supportToken + " read,schedule *\n" + consumerToken + " consume *\n"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func file(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// A server comes with a client that has every right.
type server struct {
	*client.Client
	t    *testing.T
	addr string // of the HTTP port
	stop func()
}

func start(t *testing.T, cfg service.Config, options ...client.Option) server {
	t.Helper()
	cfg.Listen, cfg.HTTP, cfg.Memory = "127.0.0.1:0", cmp.Or(cfg.HTTP, "127.0.0.1:0"), cfg.Postgres+cfg.DataDir == ""
	running := must(service.Start(t.Context(), cfg))
	stop := func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = running.Shutdown(ctx)
	}
	t.Cleanup(stop)
	if err := running.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	c := must(client.New(running.Addr(), append(options, client.WithToken(adminToken), client.WithPlaintextToken())...))
	t.Cleanup(func() { _ = c.Close() })
	_, port, _ := net.SplitHostPort(running.HTTPAddr())
	return server{c, t, "127.0.0.1:" + port, stop}
}

// startRecovering serves the HTTP port of a node that has not loaded its timers, as it will have once finish is called.
func startRecovering(t *testing.T) (addr string, finish func() error) {
	log, set, metrics := slog.New(slog.DiscardHandler), shard.New(), telemetry.New()
	t.Cleanup(set.Close)
	local := &route.Local{Node: queue.New(queue.Config{Set: set}), Set: set}
	t.Cleanup(local.Node.Close)
	g := gateway.New(gateway.Config{
		Guard: must(access.Open(access.Config{}, log)), Admission: admission.New(admission.Limits{Memory: 1 << 30, Connections: 100, Streams: 100}, local.Node, false, log), Local: local, Timers: local,
	})
	port := web.New(web.Config{Gateway: g, Metrics: metrics, Logger: log})
	httpapi.Register(port, metrics)
	port.Handle("GET /", console.New(g, set))
	l := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	go func() { _ = port.Serve(l) }()
	t.Cleanup(func() { port.Stop(context.Background()) })
	return l.Addr().String(), func() error { return local.Node.Load(t.Context(), 0, nil) }
}

// call makes a request under /v1/queues/, and returns the reply.
func (s server) call(method, path, body string) string {
	s.t.Helper()
	req := must(http.NewRequestWithContext(s.t.Context(), method, "http://"+s.addr+"/v1/queues/"+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+adminToken)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	reply := string(must(io.ReadAll(resp.Body)))
	if resp.StatusCode >= 300 {
		s.t.Fatalf("%s %s: %s", method, path, reply)
	}
	return reply
}

// has checks what the server itself holds.
func (s server) has(path string, parts ...string) {
	s.t.Helper()
	reply := s.call("GET", path, "")
	for _, part := range parts {
		if !strings.Contains(reply, part) {
			s.t.Errorf("%s lacks %s: %s", path, part, reply)
		}
	}
}

// fill schedules n timers like this one, with a number after each id.
func (s server) fill(n int, like client.Schedule) {
	timers := make([]client.Schedule, n)
	for i := range timers {
		timers[i] = like
		timers[i].ID = fmt.Sprint(like.ID, i)
	}
	must(s.ScheduleMany(s.t.Context(), timers))
}

// fail has n firings of a queue fail for this reason.
func (s server) fail(queue string, n int, reason string) {
	for range n {
		consuming, stop := context.WithCancel(s.t.Context())
		_ = s.Consume(consuming, queue, func(context.Context, client.Firing) error {
			stop()
			return errors.New(reason)
		})
	}
}

func (s server) scheduleSecrets() {
	for _, queue := range []string{"orders", "payroll"} {
		must(s.Schedule(s.t.Context(), client.Schedule{Queue: queue, ID: "id", In: time.Hour, Payload: []byte(queue + "-secret")}))
	}
}
