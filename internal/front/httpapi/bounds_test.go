package httpapi_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/timerd/timerd/service"
)

// A socket is a client that does only as much as it is told.
type socket struct {
	net.Conn
	r       *rig
	replies *bufio.Reader
}

func (r *rig) dial() *socket {
	conn, err := net.Dial("tcp", r.server.HTTPAddr())
	r.ok(err)
	r.Cleanup(func() { _ = conn.Close() })
	r.ok(conn.SetDeadline(time.Now().Add(time.Minute)))
	return &socket{conn, r, bufio.NewReader(conn)}
}

// send promises a body of this length, of which it may send only a part.
func (s *socket) send(line string, length int, body string) *socket {
	_, _ = fmt.Fprintf(s, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", strings.Replace(line, " Q", " /v1/queues/q", 1), length, body)
	return s
}

func (s *socket) reply() reply {
	s.r.Helper()
	resp, err := http.ReadResponse(s.replies, nil)
	s.r.ok(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	s.r.ok(err)
	return reply{s.r, resp.StatusCode, resp.Header, text}
}

func TestAnOversizedBodyIsRefusedUnread(t *testing.T) {
	t.Parallel()
	newRig(t, service.Config{}).dial().send("PUT Q/timers/a", 1<<30, "").reply().is(413, "1073741824 bytes; the limit is 4194304")
}

func TestABurstOfNewConnectionsIsServed(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{Limits: service.Limits{Memory: 512 << 20}})
	var sockets []*socket
	for range 400 {
		sockets = append(sockets, r.dial())
	}
	r.dial().send("GET /healthz", 0, "").reply().is(200) // so all have been accepted
	for _, s := range sockets {
		s.send("GET /v1/caller", 0, "").reply().is(200)
	}
}

func TestAFullServerSaysSoAndAnswersProbes(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{Limits: service.Limits{Connections: 10}})
	for admitted := 0; ; admitted++ {
		if got := r.dial().send("GET /v1/caller", 0, "").reply(); got.status != 200 || admitted > 10 {
			got.is(429, "--max-connections")
			break
		}
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		r.dial().send("GET "+path, 0, "").reply().is(200)
	}
}

func TestAFloodPushesOutItsOwnConnections(t *testing.T) {
	if t.Parallel(); runtime.GOOS != "linux" {
		t.Skip("it needs a second loopback address")
	}
	r := newRig(t, service.Config{Limits: service.Limits{Connections: 10}})
	scraper := r.dial()
	flooder := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	var flood []net.Conn
	for range 500 {
		conn, err := flooder.Dial("tcp", r.server.HTTPAddr())
		r.ok(err)
		defer conn.Close()
		flood = append(flood, conn)
	}
	r.ok(flood[300].SetDeadline(time.Now().Add(8 * time.Second))) // sooner than it would time out by itself
	if _, err := flood[300].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("the flood's connections are kept: %v", err)
	}
	scraper.send("GET /metrics", 0, "").reply().is(200)
	r.dial().send("GET /readyz", 0, "").reply().is(200)
}

func TestStalledUploadsGiveWay(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{Limits: service.Limits{Memory: 64 << 20}})
	stalled := r.dial().send("POST Q/timers", 4<<20, "[")
	r.await("its memory to be reserved", func() bool {
		return !strings.Contains(string(r.do("GET /metrics", "").text), "timerd_message_bytes 0\n")
	})
	r.do("PUT Q/timers/small", `{"in": "1h"}`).is(201)
	r.do("PUT Q/timers/large", `{"in": "1h"`+strings.Repeat(" ", 3<<20)+`}`).is(201)
	if text, _ := io.ReadAll(stalled); len(text) > 0 {
		t.Errorf("it was left to time out: %s", text)
	}
	r.await("all memory to be released", func() bool {
		return strings.Contains(string(r.do("GET /metrics", "").text), "timerd_message_bytes 0\n")
	})
}

func TestAReceiverThatLeavesHoldsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	watchers := func(n string) func() bool {
		return func() bool { return strings.Contains(string(r.do("GET Q", "").text), `"watchers":`+n) }
	}
	waiting := r.dial().send("POST Q/receive", 14, `{"wait": "5m"}`)
	r.await("the wait", watchers("1"))
	r.ok(waiting.Close())
	r.await("its end", watchers("0"))
	r.do("PUT Q/timers/a", `{"in": "0s"}`).is(201)
	r.do("POST Q/receive", "").is(200, `"attempt":1`)
}

func TestShutdownEndsWaitsAndAnswersRequestsUnderWay(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	waiting := r.dial().send("POST Q/receive", 14, `{"wait": "5m"}`)
	r.await("the wait", func() bool { return strings.Contains(string(r.do("GET Q", "").text), `"watchers":1`) })
	halfway := r.dial().send("PUT Q/timers/a", 12+10_000, `{"in": `)
	r.await("the request", func() bool {
		return !strings.Contains(string(r.do("GET /metrics", "").text), "timerd_message_bytes 0\n")
	})
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(func() { _ = r.server.Shutdown(context.Background()) })
	waiting.reply().is(503, "NOT_SERVING")
	_, _ = io.WriteString(halfway, `"1h"}`+strings.Repeat(" ", 10_000))
	halfway.reply().is(201)
}
