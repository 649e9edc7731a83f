package client_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"
	"go.uber.org/goleak"
	"google.golang.org/grpc"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // these tests mostly wait
	goleak.VerifyTestMain(m)
}

const patience = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func connect(t testing.TB, addrs string, opts ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(addrs, opts...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func schedule(t *testing.T, c *client.Client, timers ...client.Schedule) {
	t.Helper()
	_, err := c.ScheduleMany(t.Context(), timers)
	must(t, err)
}

func later(id string) client.Schedule { return client.Schedule{Queue: "q", ID: id, In: time.Hour} }

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

// counts returns the stats of the one queue that these tests use.
func counts(t *testing.T, c *client.Client) client.QueueStats {
	t.Helper()
	stats, err := c.Stats(t.Context())
	must(t, err)
	if len(stats.Queues) == 0 {
		return client.QueueStats{}
	}
	return stats.Queues[0]
}

func awaitEmpty(t *testing.T, c *client.Client) {
	t.Helper()
	eventually(t, "the queue is empty", func() bool {
		q := counts(t, c)
		return q.Pending+q.Ready+q.InFlight+q.Dead == 0
	})
}

// consume runs a consumer until the test ends, or stop is called.
func consume(t *testing.T, c *client.Client, handle client.Handler, opts ...client.ConsumeOption) (stop func(), done <-chan struct{}) {
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		if err := c.Consume(ctx, "q", handle, opts...); err != nil {
			t.Errorf("Consume: %v", err)
		}
	}()
	t.Cleanup(func() { cancel(); <-returned })
	return cancel, returned
}

// serve runs a stand-in for a server, and returns its address.
func serve(t *testing.T, node pb.TimerServiceServer) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	pb.RegisterTimerServiceServer(server, node)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// A link is a network between a client and a server, which can lose replies and be cut.
type link struct {
	addr string
	deaf atomic.Bool // replies are dropped
	down atomic.Bool // new connections are closed

	mu    sync.Mutex
	conns []net.Conn
}

func newLink(t *testing.T, server string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &link{addr: listener.Addr().String()}
	t.Cleanup(func() { _ = listener.Close(); l.cut() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if l.down.Load() {
				_ = near.Close()
				continue
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				_ = near.Close()
				continue
			}
			l.mu.Lock()
			l.conns = append(l.conns, near, far)
			l.mu.Unlock()
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			go func() { _, _ = io.Copy(replies{l, near}, far); _ = near.Close() }()
		}
	}()
	return l
}

type replies struct {
	link *link
	to   net.Conn
}

func (r replies) Write(p []byte) (int, error) {
	if r.link.deaf.Load() {
		return len(p), nil
	}
	return r.to.Write(p)
}

// cut breaks the connections. New ones work.
func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns = nil
	l.deaf.Store(false)
}
