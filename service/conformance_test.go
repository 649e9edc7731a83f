package service_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/service"
)

// TestConformance runs each exported method of conformance against each kind of
// store, through stock stubs, as a client in any language would call it.
func TestConformance(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		runConformance(t, func(*testing.T) []service.Config { return []service.Config{{Memory: true}} })
	})
	t.Run("directory", func(t *testing.T) {
		t.Parallel()
		runConformance(t, func(t *testing.T) []service.Config { return []service.Config{{DataDir: t.TempDir()}} })
	})
	t.Run("directory, frozen", func(t *testing.T) {
		t.Parallel()
		runConformance(t, func(t *testing.T) []service.Config { return []service.Config{{DataDir: t.TempDir(), FreezeAt: 1}} })
	})
	for name, freezeAt := range map[string]int64{"postgres": 0, "postgres, frozen": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Shared(t)
			runConformance(t, func(t *testing.T) []service.Config {
				return slices.Repeat([]service.Config{{Postgres: db.Database(t), FreezeAt: freezeAt}}, 3)
			})
		})
	}
}

// A storeKind returns the nodes of a new, empty store.
type storeKind func(*testing.T) []service.Config

func runConformance(t *testing.T, kind storeKind, except ...string) {
	shared := newConformance(t, kind, nil).deploy(service.Limits{})
	if shared.configs[0].FreezeAt > 0 {
		t.Cleanup(func() {
			if counts, _ := service.NodeOf(shared.servers[0]).Counts(); counts.Scheduled > 1000 && (counts.Frozen == 0 || counts.Thawed == 0) { // unless -run chose a few
				t.Errorf("the suite did not both freeze and thaw timers: %+v", counts)
			}
		})
	}
	for method := range reflect.TypeFor[*conformance]().Methods() {
		if slices.Contains(except, method.Name) {
			continue
		}
		t.Run(method.Name, func(t *testing.T) {
			t.Parallel()
			c := newConformance(t, kind, shared.nodes)
			c.freezing = shared.freezing
			method.Func.Interface().(func(*conformance))(c)
		})
	}
}

// A conformance is one test's view of a store, in which it has a queue of its own.
type conformance struct {
	t     *testing.T
	ctx   context.Context
	kind  storeKind
	nodes []*grpc.ClientConn
	calls *atomic.Uint32
	queue string

	freezing []*service.Server // the nodes, if they freeze all that they can

	// Set by deploy.
	configs []service.Config
	servers []*service.Server
}

func newConformance(t *testing.T, kind storeKind, nodes []*grpc.ClientConn) *conformance {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	name := t.Name()[strings.LastIndex(t.Name(), "/")+1:]
	return &conformance{t: t, ctx: ctx, kind: kind, nodes: nodes, calls: atomic.NewUint32(0), queue: name}
}

// deploy starts another store of the same kind.
func (c *conformance) deploy(limits service.Limits, adjust ...func(service.Config) service.Config) *conformance {
	fresh := newConformance(c.t, c.kind, nil)
	fresh.ctx, c = c.ctx, fresh
	c.configs = c.kind(c.t)
	c.servers, c.nodes = make([]*service.Server, len(c.configs)), make([]*grpc.ClientConn, len(c.configs))
	for i, cfg := range c.configs {
		cfg.Listen, cfg.Limits = "127.0.0.1:0", limits
		for _, f := range adjust {
			cfg = f(cfg)
		}
		c.configs[i] = cfg
		c.start(i)
	}
	c.awaitService()
	return c
}

func (c *conformance) start(node int) {
	server, err := service.Start(context.Background(), c.configs[node])
	c.ok(err)
	conn, err := grpc.NewClient(server.Addr(), append(overHTTP(server.HTTPAddr()), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	c.ok(err)
	c.t.Cleanup(func() {
		_ = conn.Close()
		c.ok(server.Shutdown(context.Background()))
	})
	if c.servers[node], c.nodes[node] = server, conn; c.configs[node].FreezeAt > 0 {
		c.freezing = c.servers
	}
}

// restart stops a node of a store that this test deployed, as SIGTERM does, and starts it again.
func (c *conformance) restart(node int) {
	c.ok(c.servers[node].Shutdown(c.ctx))
	c.start(node)
	c.awaitService()
}

func (c *conformance) awaitService() {
	for _, server := range c.servers {
		c.ok(server.WaitReady(c.ctx))
	}
	if len(c.servers) > 1 {
		for _, conn := range c.nodes {
			c.await("an even share of partitions", func() bool { return c.balanced(conn) })
		}
	}
}

func (c *conformance) balanced(conn *grpc.ClientConn) bool {
	stats, err := pb.NewTimerServiceClient(conn).Stats(c.ctx, &pb.StatsRequest{})
	if err != nil || len(stats.Nodes) != len(c.nodes) || len(stats.MissingPartitions) > 0 {
		return false
	}
	var shares []int
	for _, node := range stats.Nodes {
		shares = append(shares, len(node.Partitions))
	}
	// Owners know before the others do, so also try every partition through this node.
	probe := new(pb.BatchRequest)
	for i := range 200 {
		probe.Stops = append(probe.Stops, &pb.StopRequest{Queue: "probe", Id: fmt.Sprint(i)})
	}
	through := *c
	through.nodes = []*grpc.ClientConn{conn}
	moving := slices.ContainsFunc(through.batch(probe).Errors, func(e *pb.Error) bool { return e.Reason == pb.ReasonNotServing })
	return slices.Max(shares)-slices.Min(shares) <= 1 && !moving
}

// each runs f as a subtest, with a queue of its own.
func (c *conformance) each(name string, f func(*conformance)) {
	c.t.Run(name, func(t *testing.T) {
		sub := *c
		sub.t, sub.queue = t, c.queue+"/"+name
		f(&sub)
	})
}

// api gives each call to the next node, as a load balancer would.
func (c *conformance) api() pb.TimerServiceClient {
	c.letFreeze()
	return pb.NewTimerServiceClient(c.nodes[int(c.calls.Inc())%len(c.nodes)])
}

// letFreeze gives the queue's timers a moment to freeze, or a call would mostly come first. Some never do.
func (c *conformance) letFreeze() {
	unfrozen := func(s *service.Server) bool {
		all, _ := service.NodeOf(s).Queues()
		return slices.ContainsFunc(all, func(q *pb.QueueStats) bool { return q.Queue == c.queue && q.Frozen < q.Pending+q.Dead+q.Ended })
	}
	for tries := 0; tries < 4 && slices.ContainsFunc(c.freezing, unfrozen); tries++ {
		time.Sleep(time.Millisecond << tries)
	}
}

func (c *conformance) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *conformance) require(condition bool, format string, args ...any) {
	c.t.Helper()
	if !condition {
		c.t.Fatalf(format, args...)
	}
}

func (c *conformance) same(got, want proto.Message) {
	c.t.Helper()
	c.require(proto.Equal(got, want), "got  %v\nwant %v", got, want)
}

func (c *conformance) await(what string, condition func() bool) {
	c.t.Helper()
	for !condition() {
		c.require(c.ctx.Err() == nil, "gave up waiting for %s", what)
		time.Sleep(2 * time.Millisecond)
	}
}

// refused checks a failed call's code and reason, and that its message has each phrase.
func (c *conformance) refused(err error, code codes.Code, reason string, phrases ...string) {
	c.t.Helper()
	st := status.Convert(err)
	c.require(st.Code() == code, "got %v, want %v", err, code)
	c.require(len(st.Details()) == 1, "%v has the details %v", err, st.Details())
	c.same(st.Details()[0].(proto.Message), &errdetails.ErrorInfo{Domain: "timerd", Reason: reason})
	for _, phrase := range phrases {
		c.require(strings.Contains(st.Message(), phrase), "%q does not mention %q", st.Message(), phrase)
	}
}

func (c *conformance) schedule(req *pb.ScheduleRequest) *pb.ScheduleResponse {
	c.t.Helper()
	req.Queue = c.queue
	resp, err := c.api().Schedule(c.ctx, req)
	c.ok(err)
	return resp
}

// after schedules a timer whose payload is its id.
func (c *conformance) after(id string, delay time.Duration, options *pb.Options) *pb.ScheduleResponse {
	c.t.Helper()
	return c.schedule(&pb.ScheduleRequest{Id: id, DelayMs: new(delay.Milliseconds()), Payload: []byte(id), Options: options})
}

// many schedules n timers, named for prefix and their number.
func (c *conformance) many(prefix string, n int, delay time.Duration, payload []byte) {
	c.t.Helper()
	req := new(pb.BatchRequest)
	for i := range n {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{
			Queue: c.queue, Id: fmt.Sprint(prefix, i), DelayMs: new(delay.Milliseconds()), Payload: payload,
		})
	}
	errs := c.batch(req).Errors
	c.require(len(errs) == 0, "%v", errs)
}

func (c *conformance) reschedule(id string, delay time.Duration) *pb.RescheduleResponse {
	c.t.Helper()
	resp, err := c.api().Reschedule(c.ctx, &pb.RescheduleRequest{Queue: c.queue, Id: id, DelayMs: new(delay.Milliseconds())})
	c.ok(err)
	return resp
}

func (c *conformance) stop(req *pb.StopRequest, want pb.Outcome) {
	c.t.Helper()
	req.Queue = c.queue
	resp, err := c.api().Stop(c.ctx, req)
	c.ok(err)
	c.same(resp, &pb.StopResponse{Outcome: want})
}

func (c *conformance) batch(req *pb.BatchRequest) *pb.BatchResponse {
	c.t.Helper()
	stream, err := c.api().Batch(c.ctx)
	c.ok(err)
	c.ok(stream.Send(req))
	c.ok(stream.CloseSend())
	resp, err := stream.Recv()
	c.ok(err)
	return resp
}

// get returns nil if there is no such timer.
func (c *conformance) get(id string) *pb.Timer {
	c.t.Helper()
	resp, err := c.api().Get(c.ctx, &pb.GetRequest{Queue: c.queue, Id: id})
	if err != nil {
		c.refused(err, codes.NotFound, "NOT_FOUND", "no timer")
	}
	return resp.GetTimer()
}

// is checks a timer's state. UNSPECIFIED means that it must not exist.
func (c *conformance) is(id string, state pb.State) *pb.Timer {
	c.t.Helper()
	timer := c.get(id)
	c.require(timer.GetState() == state, "%s is {%v}, want %v", id, timer, state)
	return timer
}

// list returns all pages, in order of id.
func (c *conformance) list(filter *pb.Filter, pageSize uint32) (timers []*pb.Timer) {
	c.t.Helper()
	for req := (&pb.ListRequest{Queue: c.queue, Filter: filter, PageSize: pageSize}); ; {
		page, err := c.api().List(c.ctx, req)
		c.ok(err)
		c.require(len(page.Timers) <= int(pageSize), "a page of %d has %d timers", pageSize, len(page.Timers))
		timers = append(timers, page.Timers...)
		if req.PageToken = page.NextPageToken; req.PageToken == "" {
			slices.SortFunc(timers, func(a, b *pb.Timer) int { return strings.Compare(a.Id, b.Id) })
			return timers
		}
	}
}

func (c *conformance) pause(paused bool) {
	c.t.Helper()
	_, err := c.api().Pause(c.ctx, &pb.PauseRequest{Queue: c.queue, Paused: paused})
	c.ok(err)
}

// stats returns nil if the queue does not exist.
func (c *conformance) stats() *pb.QueueStats {
	c.t.Helper()
	var resp *pb.StatsResponse
	c.await("every partition to be counted", func() bool {
		var err error
		resp, err = c.api().Stats(c.ctx, &pb.StatsRequest{})
		c.ok(err)
		return len(resp.MissingPartitions) == 0
	})
	for _, queue := range resp.Queues {
		if queue.Queue == c.queue {
			return queue
		}
	}
	return nil
}

// states is stats without the counts of frozen timers, which may change at any moment.
func (c *conformance) states() *pb.QueueStats {
	stats := c.stats()
	stats.Frozen, stats.FrozenZombies, stats.FrozenBytes = 0, 0, 0
	return stats
}

func (*conformance) receipts(firings ...*pb.Firing) (receipts []*pb.Receipt) {
	for _, f := range firings {
		receipts = append(receipts, &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery})
	}
	return receipts
}

// ack, extend, nack and snooze report whether no receipt was stale.
func (c *conformance) ack(firings ...*pb.Firing) bool {
	c.t.Helper()
	resp, err := c.api().Ack(c.ctx, &pb.AckRequest{Queue: c.queue, Receipts: c.receipts(firings...)})
	c.ok(err)
	return len(resp.Stale) == 0
}

func (c *conformance) extend(f *pb.Firing) bool {
	c.t.Helper()
	resp, err := c.api().Extend(c.ctx, &pb.ExtendRequest{Queue: c.queue, Receipts: c.receipts(f)})
	c.ok(err)
	return len(resp.Stale) == 0
}

func (c *conformance) nack(f *pb.Firing, req *pb.NackRequest) bool {
	c.t.Helper()
	req.Queue, req.Receipt = c.queue, c.receipts(f)[0]
	resp, err := c.api().Nack(c.ctx, req)
	c.ok(err)
	return !resp.Stale
}

func (c *conformance) snooze(f *pb.Firing, req *pb.SnoozeRequest) bool {
	c.t.Helper()
	req.Queue, req.Receipt = c.queue, c.receipts(f)[0]
	resp, err := c.api().Snooze(c.ctx, req)
	c.ok(err)
	return !resp.Stale
}

// A firingStream is an attached Watch.
type firingStream struct {
	c       *conformance
	firings chan *pb.Firing
	err     error // set before firings is closed
	leave   context.CancelFunc
}

func (c *conformance) watch(req *pb.WatchRequest) *firingStream {
	c.t.Helper()
	req.Queue = c.queue
	if req.AckTimeoutMs == 0 {
		req.AckTimeoutMs = time.Hour.Milliseconds()
	}
	ctx, cancel := context.WithCancel(c.ctx)
	c.t.Cleanup(cancel)
	stream, err := c.api().Watch(ctx, req)
	c.ok(err)
	attached, err := stream.Recv()
	c.ok(err)
	c.same(attached, &pb.WatchResponse{})

	w := &firingStream{c: c, firings: make(chan *pb.Firing, 1<<12), leave: cancel}
	go func() {
		defer close(w.firings)
		for w.err == nil {
			var resp *pb.WatchResponse
			resp, w.err = stream.Recv()
			for _, f := range resp.GetFirings() {
				w.firings <- f
			}
		}
	}()
	return w
}

func (w *firingStream) next() *pb.Firing {
	w.c.t.Helper()
	f, ok := <-w.firings
	if !ok {
		w.c.t.Fatalf("no firing came: %v", w.err)
	}
	return f
}

func (w *firingStream) take(n int) (firings []*pb.Firing) {
	w.c.t.Helper()
	for range n {
		firings = append(firings, w.next())
	}
	return firings
}

// fire schedules a timer for now and returns its firing, which a watcher of its own holds.
func (c *conformance) fire(id string, options *pb.Options) (*pb.Firing, *firingStream) {
	c.t.Helper()
	c.after(id, 0, options)
	w := c.watch(&pb.WatchRequest{Id: id})
	return w.next(), w
}
