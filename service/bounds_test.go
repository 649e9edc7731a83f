package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/pgtest"
)

// small has the least room for clients that a server can have.
var small = Limits{Memory: 128 << 20}

const connectionCost, streamCost = 56 << 10, 20 << 10

func (s *site) held() admission.Usage { return s.gateway.Admission().Usage() }

func (s *site) awaitAllReturned() {
	s.t.Helper()
	s.await("all memory to be given back", func() bool {
		held := s.held()
		return held.MessageBytes == 0 && held.Streams == 0 && held.Anonymous == 0
	})
}

func (s *site) inFlight(api pb.TimerServiceClient) uint64 {
	stats, err := api.Stats(s.ctx, &pb.StatsRequest{})
	s.ok(err)
	return stats.Queues[0].InFlight
}

// openAll opens Batch streams until one is refused.
func openAll(ctx context.Context, api pb.TimerServiceClient) (opened int, err error) {
	for ; ; opened++ {
		stream, err := api.Batch(ctx)
		if err == nil {
			_ = stream.Send(new(pb.BatchRequest)) // Recv has the cause
			_, err = stream.Recv()
		}
		if err != nil {
			return opened, err
		}
	}
}

// attachAll opens watchers until one is refused.
func attachAll(ctx context.Context, api pb.TimerServiceClient) (opened int, err error) {
	for ; ; opened++ {
		if _, err := attach(ctx, api, &pb.WatchRequest{Queue: "mine.a"}); err != nil {
			return opened, err
		}
	}
}

func TestOneConnectionOrTokenCannotTakeEveryStream(t *testing.T) {
	s := newSite(t)
	s.start(Config{Tokens: s.tokensFile(), Limits: Limits{Streams: 100}})
	ctx, hangUp := context.WithCancel(s.as(tokenFor("consume")))
	first, err := openAll(ctx, s.api())
	if s.refused(err, pb.ReasonTooManyStreams, "50 of them this connection's; the limit is 100 (--max-streams)"); first != 50 {
		t.Errorf("one connection got %d", first)
	}
	for opened := 1; opened > 0; {
		opened, err = openAll(ctx, s.api())
	}
	s.refused(err, pb.ReasonTooManyStreams, "80 of them this token's")
	s.ok(errorOnly(s.api().Stats(s.as(tokenFor("read")), &pb.StatsRequest{})))
	hangUp()
	s.awaitAllReturned()
}

func TestWatchersNeverTakeWhatTheirAnswersNeed(t *testing.T) {
	for cause, limits := range map[string]Limits{"for answering firings": {Streams: 100}, "there is no memory": {Memory: 8 << 20}} {
		t.Run(cause, func(t *testing.T) {
			s := newSite(t).start(Config{Limits: limits})
			ctx, hangUp := context.WithCancel(s.ctx)
			var consumers []pb.TimerServiceClient
			for {
				api := s.api()
				opened, err := attachAll(ctx, api)
				if s.refused(err, pb.ReasonTooManyStreams, cause); opened == 0 {
					break
				}
				consumers = append(consumers, api)
			}
			s.ok(errorOnly(s.api().Stats(ctx, &pb.StatsRequest{})))
			for opened := 1; opened > 0; { // other clients then take all that is left
				opened, _ = openAll(ctx, s.api())
			}
			for i, api := range consumers {
				s.ok(errorOnly(api.Ack(ctx, &pb.AckRequest{Queue: "mine.a"})))
				s.await(fmt.Sprint("a Batch stream for consumer ", i), func() bool {
					opened, _ := openAll(ctx, api) // the Ack gives its place back just after it has answered
					return opened > 0
				})
			}
			hangUp()
			s.awaitAllReturned()
		})
	}
}

func TestAClientOverTheConnectionLimitIsToldAndHealthStillAnswers(t *testing.T) {
	s := newSite(t).start(Config{Limits: Limits{Connections: 10}})
	var conns []*grpc.ClientConn
	var err error
	for err == nil {
		conns = append(conns, s.dial())
		_, err = pb.NewTimerServiceClient(conns[len(conns)-1]).Stats(s.ctx, &pb.StatsRequest{})
	}
	s.refused(err, pb.ReasonTooManyStreams, "8 of them from 127.0.0.1; the limit is 10 (--max-connections)")
	s.ok(errorOnly(healthpb.NewHealthClient(conns[8]).Check(s.ctx, &healthpb.HealthCheckRequest{})))
	s.ok(conns[0].Close())
	s.await("the place to be free", func() bool {
		return errorOnly(pb.NewTimerServiceClient(conns[8]).Stats(s.ctx, &pb.StatsRequest{})) == nil
	})
}

func (s *site) connect(address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	s.ok(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestSilentConnectionsKeepNobodyOut(t *testing.T) {
	s := newSite(t).start(Config{HTTP: "127.0.0.1:0", Limits: Limits{Connections: 4}})
	watch, err := attach(s.ctx, s.api(), &pb.WatchRequest{Queue: "q"})
	s.ok(err)
	for range admission.MaxUnauthenticated + 20 {
		s.ok(errorOnly(s.connect(s.Addr()).Read(make([]byte, 1)))) // the server speaks first
		s.connect(s.HTTPAddr())
	}
	if held := s.held().OpenBytes; held > (2*admission.MaxUnauthenticated+4)*connectionCost+2*streamCost+s.cfg.Limits.ofClients().Window() {
		t.Errorf("they hold %d bytes", held)
	}
	s.fill(s.ctx, s.api(), "q", 1, 0)
	s.ok(errorOnly(watch.Recv()))
	probe, err := http.Get("http://" + s.HTTPAddr() + "/healthz")
	s.ok(err)
	s.ok(probe.Body.Close())
}

func TestStreamsBeyondTheirShareTakeMemoryFromTimersOrAreRefused(t *testing.T) {
	s := newSite(t).start(Config{Limits: Limits{Memory: 8 << 20}})
	ctx, hangUp := context.WithCancel(s.ctx)
	api := s.api()
	var err error
	for opened := 1; opened > 0; {
		opened, err = openAll(ctx, s.api())
	}
	s.refused(err, pb.ReasonTooManyStreams, "there is no memory")
	if held := s.held().OpenBytes; held <= s.cfg.Limits.ofClients().OpenShare() || held > s.cfg.Limits.ofClients().OpenShare()+8<<20+2*connectionCost {
		t.Errorf("they hold %d bytes, with a share of %d", held, s.cfg.Limits.ofClients().OpenShare())
	}
	large := &pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: "a", DelayMs: new(int64(1e6)), Payload: make([]byte, 256<<10)}}}
	r := new(pb.BatchResponse)
	if s.node.Apply(large, r); len(r.Errors) != 1 || !strings.HasSuffix(r.Errors[0].Reason, "_FULL") {
		t.Errorf("a timer took the same memory: %v", r.Errors)
	}
	hangUp()
	s.awaitAllReturned()
	s.ok(errorOnly(api.Schedule(s.ctx, large.Schedules[0])))
}

func TestStalledWatchersCostLittleAndTheirFiringsGoToOthers(t *testing.T) {
	const watchers, timers = 300, 60_000
	s := newSite(t).start(Config{Limits: Limits{Memory: 256 << 20}})
	api, stalled := s.api(), s.dial()
	for range watchers {
		s.ok(errorOnly(attach(s.ctx, pb.NewTimerServiceClient(stalled), &pb.WatchRequest{Queue: "q", MaxInFlight: pb.MaxInFlight, AckTimeoutMs: 3_600_000})))
	}
	s.fill(s.ctx, api, "q", timers, 1000)
	s.await("the watchers to take what they can", func() bool { return s.inFlight(api) >= watchers*60 })
	// The last Stats gives its own 4 MiB back only after it has answered. Stalled watchers give back nothing.
	s.await("them to hold at most a quarter of the budget", func() bool { return s.held().MessageBytes <= s.cfg.Limits.ofClients().MessageBudget()/4 })
	watch, err := attach(s.ctx, api, &pb.WatchRequest{Queue: "q", MaxInFlight: pb.MaxInFlight, AckTimeoutMs: 3_600_000})
	s.ok(err)
	for got := 0; got < timers; {
		resp, err := watch.Recv()
		s.ok(err)
		if got += len(resp.Firings); got >= timers/3 {
			_ = stalled.Close() // and the rest follow
		}
	}
}

func TestAClientThatSitsOnRepliesIsCutOffWhenOthersNeedTheMemory(t *testing.T) {
	s := newSite(t).start(Config{Limits: small})
	api, hoarder := s.api(), s.dial()
	s.fill(s.ctx, api, "q", 8, 256<<10)
	for range 100 {
		stream, err := hoarder.NewStream(s.ctx, &grpc.StreamDesc{}, pb.TimerService_List_FullMethodName)
		s.ok(err)
		s.ok(stream.SendMsg(&pb.ListRequest{Queue: "q"}))
	}
	budget := s.cfg.Limits.ofClients().MessageBudget()
	s.await("the hoarder to be cut off", func() bool {
		if used := s.held().MessageBytes; used > budget {
			t.Fatalf("%d bytes are held", used)
		}
		s.ok(errorOnly(api.Stop(s.ctx, &pb.StopRequest{Queue: "q", Id: "none"})))
		return s.hasLogged("closing a stalled connection")
	})
	s.ok(errorOnly(api.List(s.ctx, &pb.ListRequest{Queue: "q"})))
	s.awaitAllReturned()
}

func TestStalledWatchersOfLargePayloadsLeaveRoomForOtherQueues(t *testing.T) {
	s := newSite(t).start(Config{Limits: small})
	api := s.api()
	for range 100 {
		s.ok(errorOnly(attach(s.ctx, s.api(), &pb.WatchRequest{Queue: "large"})))
	}
	s.fill(s.ctx, api, "large", 100, 256<<10)
	// They take all that they may, and the rest wait until the first are cut off.
	budget, most := s.cfg.Limits.ofClients().MessageBudget(), int64(0)
	s.await("a stalled watcher to be cut off", func() bool {
		most = max(most, s.held().MessageBytes)
		return s.hasLogged("closing a stalled connection")
	})
	if most < budget/8 || most > budget*5/8 {
		t.Errorf("they held %d of %d bytes", most, budget)
	}
	watch, err := attach(s.ctx, api, &pb.WatchRequest{Queue: "q"})
	s.ok(err)
	s.fill(s.ctx, api, "q", 1, 0)
	s.ok(errorOnly(watch.Recv()))
}

func TestManyLargeRequestsAtOnceTakeTurns(t *testing.T) {
	s := newSite(t).start(Config{Limits: small})
	req := new(pb.BatchRequest)
	for i := range 12 {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{
			Queue: "q", Id: strconv.Itoa(i), DelayMs: new(int64(1e6)), Payload: make([]byte, 256<<10), IfExists: pb.IfExists_IF_EXISTS_KEEP,
		})
	}
	var clients sync.WaitGroup
	for range 16 {
		stream, err := s.api().Batch(s.ctx)
		s.ok(err)
		clients.Go(func() {
			if err := errors.Join(stream.Send(req), stream.CloseSend(), errorOnly(stream.Recv())); err != nil {
				t.Error(err)
			}
			if used := s.held().MessageBytes; used > s.cfg.Limits.ofClients().MessageBudget() {
				t.Errorf("%d bytes are held", used)
			}
		})
	}
	clients.Wait()
	s.awaitAllReturned()
}

func TestAnOversizedRequestIsRefusedUnread(t *testing.T) {
	s := newSite(t).start(Config{})
	_, err := s.api().Schedule(s.ctx, &pb.ScheduleRequest{Payload: make([]byte, pb.MaxMessage)})
	s.refused(err, pb.ReasonRequestTooLarge, "the request is 4194309 bytes; the limit is 4194304")
}

func TestCancelledCallsGiveBackAllThatTheyHeld(t *testing.T) {
	s := newSite(t).start(Config{Limits: small})
	api := s.api()
	s.fill(s.ctx, api, "q", 200, 4<<10)
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for i := range 50 {
				ctx, cancel := context.WithTimeout(s.ctx, time.Duration(i)*40*time.Microsecond)
				_, _ = api.List(ctx, &pb.ListRequest{Queue: "q"})
				_, _ = api.Schedule(ctx, &pb.ScheduleRequest{Payload: make([]byte, 200<<10)})
				cancel()
				ctx, cancel = context.WithCancel(s.ctx)
				_, _ = attach(ctx, api, &pb.WatchRequest{Queue: "q", MaxInFlight: 1000})
				cancel()
			}
		})
	}
	clients.Wait()
	s.awaitAllReturned()
}

func TestShutdownEndsEveryKindOfStreamByItself(t *testing.T) {
	s := newSite(t).start(Config{})
	conn := s.dial()
	watch, err := attach(s.ctx, pb.NewTimerServiceClient(conn), &pb.WatchRequest{Queue: "q"})
	s.ok(err)
	reflection, err := openReflection(s.ctx, conn)
	s.ok(err)
	health, err := healthpb.NewHealthClient(conn).Watch(s.ctx, &healthpb.HealthCheckRequest{})
	s.ok(err)
	s.ok(errorOnly(health.Recv()))
	silent := s.connect(s.Addr())
	s.ok(errorOnly(silent.Read(make([]byte, 1))))

	patience, cancel := context.WithTimeout(s.ctx, 8*time.Second) // less than a handshake may take
	defer cancel()
	if s.ok(s.Shutdown(patience)); patience.Err() != nil {
		t.Error("it had to cut clients off")
	}
	s.refused(errorOnly(watch.Recv()), pb.ReasonNotServing, "")
	s.refused(errorOnly(reflection.Recv()), pb.ReasonNotServing, "")
	if resp, _ := health.Recv(); resp.GetStatus() == healthpb.HealthCheckResponse_SERVING {
		t.Error("it is still healthy")
	}
}

func TestShutdownAnswersExactlyTheBatchesThatItApplied(t *testing.T) {
	s := newSite(t)
	s.start(Config{DataDir: s.dir})
	stream, err := s.api().Batch(s.ctx)
	s.ok(err)
	go func() {
		for i := 0; stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: strconv.Itoa(i), DelayMs: new(int64(1e6))}}}) == nil; {
			i++
		}
	}()
	stopped := make(chan error, 1)
	var answered uint64
	for _, err = stream.Recv(); err == nil; _, err = stream.Recv() {
		if answered++; answered == 100 {
			go func() { stopped <- s.Shutdown(s.ctx) }()
		}
	}
	s.refused(err, pb.ReasonNotServing, "")
	s.ok(<-stopped)
	stats, err := s.start(Config{DataDir: s.dir}).api().Stats(s.ctx, &pb.StatsRequest{})
	if s.ok(err); stats.Queues[0].Pending != answered {
		t.Errorf("%d were answered, and %d applied", answered, stats.Queues[0].Pending)
	}
}

func TestShutdownCutsOffClientsThatDoNotRead(t *testing.T) {
	s := newSite(t).start(Config{})
	api := s.api()
	s.fill(s.ctx, api, "q", 8, 256<<10)
	s.ok(errorOnly(attach(s.ctx, api, &pb.WatchRequest{Queue: "q", MaxInFlight: 8})))
	batch, err := api.Batch(s.ctx)
	s.ok(err)
	go func() {
		for req := (&pb.BatchRequest{Stops: make([]*pb.StopRequest, 5000)}); !errors.Is(batch.Send(req), io.EOF); {
			continue
		}
	}()
	s.await("replies to pile up", func() bool { return s.held().MessageBytes > 1<<20 })
	patience, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
	defer cancel()
	if s.ok(s.Shutdown(patience)); !s.hasLogged("cutting off") {
		t.Error("nobody was cut off")
	}
}

func TestLimitsThatCannotWorkAreRefusedAtTheStart(t *testing.T) {
	for limits, want := range map[Limits]string{
		{Memory: 512}:     "give a unit",
		{Streams: -1}:     "--max-streams",
		{Connections: -1}: "--max-connections",
	} {
		if _, err := (Config{Limits: limits}).resolved(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want %q", limits, err, want)
		}
	}
}

func TestWatchesCannotFillTheMemoryOfAnotherNode(t *testing.T) {
	s := newSite(t)
	url := pgtest.Shared(t).Database(t)
	full := s.start(Config{Postgres: url, Limits: Limits{Memory: 8 << 20}}).Server
	for opened := 1; opened > 0; {
		opened, _ = openAll(s.ctx, s.api())
	}
	api := s.start(Config{Postgres: url}).api()
	watch, err := attach(s.ctx, api, &pb.WatchRequest{Queue: "q"})
	if err == nil { // it gave up waiting for the other node's answer
		err = errorOnly(watch.Recv())
	}
	s.refused(err, pb.ReasonTooManyStreams, "node "+full.Addr()+": there is no memory for another watch")
}
