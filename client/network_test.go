package client_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"go.uber.org/atomic"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

// A logbook is a client's log.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) option() client.Option {
	return client.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func (l *logbook) await(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the log says "+text, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return strings.Contains(l.text.String(), text)
	})
}

// newProxy forwards gRPC to a server, except for the requests that intercept says it has answered.
func newProxy(t *testing.T, server string, maxStreams int, intercept func(http.ResponseWriter) bool) (addr string) {
	var plainHTTP2 http.Protocols
	plainHTTP2.SetUnencryptedHTTP2(true)
	transport := &http.Transport{Protocols: &plainHTTP2}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server})
	forward.Transport, forward.ErrorLog = transport, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w) {
			forward.ServeHTTP(w, r)
		}
	}))
	proxy.Config.Protocols, proxy.Config.HTTP2 = &plainHTTP2, &http.HTTP2Config{MaxConcurrentStreams: maxStreams}
	proxy.Start()
	t.Cleanup(func() { proxy.Close(); transport.CloseIdleConnections() })
	return proxy.Listener.Addr().String()
}

func TestAProxysFailuresAreRetriedAndLogged(t *testing.T) {
	t.Parallel()
	for logged, fail := range map[string]func(http.ResponseWriter){
		"404":        func(w http.ResponseWriter) { w.WriteHeader(http.StatusNotFound) },
		"502":        func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) },
		"RST_STREAM": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
	} {
		t.Run(logged, func(t *testing.T) {
			srv, log := timerdtest.Start(t), new(logbook)
			var mended atomic.Bool
			c := connect(t, newProxy(t, srv.Addr, 0, func(w http.ResponseWriter) bool {
				if mended.Load() {
					return false
				}
				fail(w)
				return true
			}), log.option())
			wantErr(t, c.Ping(t.Context()), client.ErrUnreachable)
			schedule(t, srv.Client, due(1)...)
			consume(t, c, func(context.Context, client.Firing) error { return nil })
			log.await(t, logged)
			mended.Store(true)
			awaitEmpty(t, srv.Client)
			log.await(t, "can receive firings again")
		})
	}
}

func TestWatchersThatFillAProxysConnectionDoNotShutOutAcks(t *testing.T) {
	t.Parallel()
	const streams = 4
	srv := timerdtest.Start(t)
	c := connect(t, newProxy(t, srv.Addr, streams, func(http.ResponseWriter) bool { return false }))
	for range streams {
		consume(t, c, func(context.Context, client.Firing) error { return nil }, client.DrainTimeout(0))
	}
	awaitWatchers(t, srv.Client, streams)
	schedule(t, srv.Client, due(10)...)
	awaitEmpty(t, srv.Client)
}

func TestAcksGetThroughWhenWatchersTakeEveryStream(t *testing.T) {
	t.Parallel()
	const streams = 16
	log := new(logbook)
	srv := timerdtest.StartWith(t, service.Config{Limits: service.Limits{Streams: streams}})
	c, ctx := connect(t, srv.Addr, log.option()), t.Context()
	schedule(t, srv.Client, client.Schedule{Queue: "q", ID: "a"})
	j := newJob()
	defer j.finish()
	_, done := consume(t, c, j.handle, client.MaxFirings(1))
	receive(t, j.started)
	var surplus sync.WaitGroup
	t.Cleanup(surplus.Wait)
	for range 2 * streams {
		surplus.Go(func() { _, _ = c.Wait(ctx, "other", "never") })
	}
	log.await(t, "max-streams")
	j.finish()
	receive(t, done) // which takes a confirmed ack
}

func TestANameIsLookedUpAtEveryDial(t *testing.T) {
	t.Parallel()
	const name = "localhost:1"
	before, after := timerdtest.Start(t), timerdtest.Start(t)
	address := atomic.NewString(before.Addr)
	c := connect(t, name, client.WithDialOptions(grpc.WithContextDialer(func(ctx context.Context, target string) (net.Conn, error) {
		if target != name {
			t.Errorf("dialled %s, an address that was looked up earlier", target)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address.Load())
	})))
	schedule(t, c, later("a"))
	address.Store(after.Addr)
	before.Stop()
	schedule(t, c, later("b"))
	_, err := after.Client.Get(t.Context(), "q", "b")
	must(t, err)
}

// A crowdedNode has no room for Batch streams. It sends the timer "sent" and refuses other watchers.
type crowdedNode struct {
	pb.UnimplementedTimerServiceServer
}

func refusal(reason, message string) error {
	st, _ := status.New(codes.ResourceExhausted, message).WithDetails(&errdetails.ErrorInfo{Reason: reason})
	return st.Err()
}

func (crowdedNode) Batch(pb.TimerService_BatchServer) error {
	return refusal(pb.ReasonTooManyStreams, "no room for answers")
}

func (crowdedNode) Pause(context.Context, *pb.PauseRequest) (*pb.PauseResponse, error) {
	return nil, refusal(pb.ReasonDiskFull, "no room on disk")
}

func (crowdedNode) Watch(req *pb.WatchRequest, stream pb.TimerService_WatchServer) error {
	if req.Id != "sent" {
		return refusal(pb.ReasonTooManyStreams, "no room for watchers")
	}
	err := stream.Send(&pb.WatchResponse{Firings: []*pb.Firing{{Id: req.Id, Generation: 1}}})
	<-stream.Context().Done()
	return err
}

func TestWaitOnAFullServerFailsAndSaysWhy(t *testing.T) {
	t.Parallel()
	addr := serve(t, crowdedNode{})
	for _, step := range []struct {
		id, logged string
		want       error
	}{{"sent", "no room for answers", client.ErrUnknownOutcome}, {"refused", "no room for watchers", client.ErrTooManyStreams}} {
		log, result := new(logbook), make(chan error, 1)
		c := connect(t, addr, log.option())
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, err := c.Wait(ctx, "q", step.id); result <- err }()
		log.await(t, step.logged)
		cancel()
		err := receive(t, result)
		wantErr(t, err, step.want)
		wantErr(t, err, context.Canceled)
	}
	wantErr(t, connect(t, addr).Pause(t.Context(), "q"), client.ErrDiskFull)
}
