package service

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/wire"
)

// tokenFor is the token that has one right on queues that begin with "mine.". The token for "root" has all.
func tokenFor(right string) string { return right + "-0123456789abcdef" }

var rightNames = []string{"read", "schedule", "consume", "admin"}

func (s *site) tokensFile() string {
	text := tokenFor("root") + " admin *\n"
	for _, right := range rightNames {
		text += fmt.Sprintln(tokenFor(right), right, "mine.*")
	}
	return s.file("tokens", text)
}

// callByName sends a request that has only a queue, and returns the first answer's error.
func callByName(ctx context.Context, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req := dynamicpb.NewMessage(method.Input())
	if field := method.Input().Fields().ByName("queue"); field != nil {
		req.Set(field, protoreflect.ValueOfString(name))
	}
	if field := method.Input().Fields().ByName("schedule"); field != nil {
		req.Set(field, protoreflect.ValueOfMessage((&pb.ScheduleRequest{Queue: name}).ProtoReflect()))
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err != nil {
		return err
	}
	_ = stream.SendMsg(req) // RecvMsg has the cause
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}

func isDenied(err error) bool {
	r := wire.Refusal(err, nil)
	return r != nil && r.Reason == pb.ReasonPermissionDenied
}

func TestEveryMethodNeedsATokenWithItsRightOnTheQueue(t *testing.T) {
	s := newSite(t)
	conn := s.start(Config{Tokens: s.tokensFile()}).dial()
	needs := map[protoreflect.Name]string{
		"Schedule": "schedule", "Reschedule": "schedule", "Stop": "schedule",
		"Watch": "consume", "Ack": "consume", "Nack": "consume", "Snooze": "consume", "Extend": "consume", "Release": "consume",
		"Get": "read", "List": "read", "Purge": "admin", "Pause": "admin", "Configure": "admin", "Preview": "schedule",
	}
	methods := (*pb.Timer)(nil).ProtoReflect().Descriptor().ParentFile().Services().Get(0).Methods()
	for i := range methods.Len() {
		method := methods.Get(i)
		s.refused(callByName(s.ctx, conn, method, "mine.a"), pb.ReasonUnauthenticated, "needs a token")
		s.refused(callByName(s.as(tokenFor("nobody")), conn, method, "mine.a"), pb.ReasonUnauthenticated, "not in this server's tokens file")
		for _, right := range rightNames {
			ctx := s.as(tokenFor(right))
			if method.Name() == "Batch" || method.Name() == "Stats" {
				s.ok(callByName(ctx, conn, method, ""))
				continue
			}
			s.refused(callByName(ctx, conn, method, "theirs"), pb.ReasonPermissionDenied, needs[method.Name()]+` right on queue "theirs"`)
			if err := callByName(ctx, conn, method, "mine.a"); isDenied(err) == (right == "admin" || right == needs[method.Name()] || right == "read" && method.Name() == "Preview") {
				t.Errorf("%s with %s: %v", method.Name(), right, err)
			}
		}
	}
	if s.hasLogged("0123456789abcdef") {
		t.Error("a token is in the log")
	}
}

func TestEachItemOfABatchIsDeniedAlone(t *testing.T) {
	s := newSite(t)
	api := s.start(Config{Tokens: s.tokensFile()}).api()
	req := new(pb.BatchRequest)
	for _, q := range []string{"mine.a", "mine.a", "theirs"} {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: q, Id: "kept", DelayMs: new(int64(1e6)), IfExists: pb.IfExists_IF_EXISTS_KEEP})
		req.Reschedules = append(req.Reschedules, &pb.RescheduleRequest{Queue: q, Id: "a", DelayMs: new(int64(1))})
		req.Stops = append(req.Stops, &pb.StopRequest{Queue: q, Id: "a"})
		receipt := &pb.Receipt{Id: "a", Generation: 1, Delivery: 1}
		req.Acks = append(req.Acks, &pb.AckRequest{Queue: q, Receipts: []*pb.Receipt{receipt}})
		req.Nacks = append(req.Nacks, &pb.NackRequest{Queue: q, Receipt: receipt})
		req.Snoozes = append(req.Snoozes, &pb.SnoozeRequest{Queue: q, Receipt: receipt})
		req.Extends = append(req.Extends, &pb.ExtendRequest{Queue: q})
		req.Releases = append(req.Releases, &pb.ReleaseRequest{Queue: q, Receipts: []*pb.Receipt{receipt}})
		req.Restores = append(req.Restores, &pb.Timer{Queue: q, Id: "b", State: pb.State_STATE_PENDING, DeadlineMs: 3e12})
	}
	allowed := map[string]string{"schedule": "schedules reschedules stops", "consume": "acks nacks snoozes extends releases"}
	for _, right := range rightNames {
		stream, err := api.Batch(s.as(tokenFor(right)))
		s.ok(err)
		s.ok(stream.Send(req))
		resp, err := stream.Recv()
		s.ok(err)
		var got, want []string
		for _, e := range resp.Errors {
			got = append(got, fmt.Sprintln(e.List, e.Index, e.Reason))
		}
		for _, l := range batch.Lists {
			for i := range 3 {
				if i == 2 || right != "admin" && !slices.Contains(strings.Fields(allowed[right]), l.Name()) {
					want = append(want, fmt.Sprintln(l.Name(), i, pb.ReasonPermissionDenied))
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %s:\n got %q\nwant %q", right, got, want)
		}
	}
	stats, err := api.Stats(s.as(tokenFor("root")), &pb.StatsRequest{})
	if s.ok(err); len(stats.Queues) != 1 || stats.Queues[0].Queue != "mine.a" || stats.Queues[0].Pending != 2 {
		t.Errorf("stored: %v", stats.Queues)
	}
}

func TestStatsShowsOnlyQueuesThatTheTokenMayRead(t *testing.T) {
	s := newSite(t)
	api := s.start(Config{Tokens: s.tokensFile()}).api()
	s.fill(s.as(tokenFor("root")), api, "mine.a", 1, 0)
	s.fill(s.as(tokenFor("root")), api, "theirs", 1, 0)
	for right, want := range map[string]int{"root": 2, "read": 1, "schedule": 0} {
		stats, err := api.Stats(s.as(tokenFor(right)), &pb.StatsRequest{})
		if s.ok(err); len(stats.Queues) != want || want == 1 && stats.Queues[0].Queue != "mine.a" {
			t.Errorf("%s sees %v", right, stats.Queues)
		}
	}
}

func openReflection(ctx context.Context, conn *grpc.ClientConn) (reflectionpb.ServerReflection_ServerReflectionInfoClient, error) {
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	if err == nil {
		_ = stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
		_, err = stream.Recv()
	}
	return stream, err
}

func TestOnlyHealthIsOpenToAllAndOnlyALittle(t *testing.T) {
	s := newSite(t)
	conn := s.start(Config{Tokens: s.tokensFile()}).dial()
	_, err := openReflection(s.ctx, conn)
	s.refused(err, pb.ReasonUnauthenticated, "")

	health := healthpb.NewHealthClient(conn)
	_, err = health.Check(s.ctx, &healthpb.HealthCheckRequest{})
	s.ok(err)
	_, err = health.Check(s.ctx, &healthpb.HealthCheckRequest{Service: strings.Repeat("x", 2000)})
	s.refused(err, pb.ReasonRequestTooLarge, "the limit is 1024")
	for range admission.MaxAnonymousPerConnection + 1 {
		stream, opened := health.Watch(s.ctx, &healthpb.HealthCheckRequest{})
		s.ok(opened)
		_, err = stream.Recv()
	}
	s.refused(err, pb.ReasonTooManyStreams, "health checks")
}

func TestEditingTheTokensFileReachesOpenStreams(t *testing.T) {
	s := newSite(t)
	api := s.start(Config{Tokens: s.tokensFile()}).api()
	watch, err := attach(s.as(tokenFor("consume")), api, &pb.WatchRequest{Queue: "mine.a"})
	s.ok(err)
	narrowed, err := attach(s.as(tokenFor("admin")), api, &pb.WatchRequest{Queue: "mine.a"})
	s.ok(err)
	untouched, err := attach(s.as(tokenFor("root")), api, &pb.WatchRequest{Queue: "other"})
	s.ok(err)
	batch, err := api.Batch(s.as(tokenFor("schedule")))
	s.ok(err)
	s.ok(batch.Send(&pb.BatchRequest{}))
	s.ok(errorOnly(batch.Recv()))

	s.fill(s.as(tokenFor("root")), api, "mine.b", 1, 0)
	working, err := attach(s.as(tokenFor("consume")), api, &pb.WatchRequest{Queue: "mine.b"})
	s.ok(err)
	s.ok(errorOnly(working.Recv()))

	s.file("tokens", tokenFor("root")+" admin *\n"+tokenFor("admin")+" read mine.*")
	s.refused(errorOnly(watch.Recv()), pb.ReasonUnauthenticated, "not in")
	s.refused(errorOnly(batch.Recv()), pb.ReasonUnauthenticated, "not in")
	s.refused(errorOnly(narrowed.Recv()), pb.ReasonNotServing, "rights have changed")
	s.refused(errorOnly(working.Recv()), pb.ReasonUnauthenticated, "not in")
	held, err := api.Get(s.as(tokenFor("root")), &pb.GetRequest{Queue: "mine.b", Id: "0"})
	if s.ok(err); held.Timer.State != pb.State_STATE_IN_FLIGHT {
		t.Errorf("a job that may be running is %v", held.Timer.State)
	}
	s.fill(s.as(tokenFor("root")), api, "other", 1, 0)
	s.ok(errorOnly(untouched.Recv()))
}

func (s *site) ping(options ...grpc.DialOption) error {
	conn := s.dial(options...)
	defer conn.Close()
	return errorOnly(pb.NewTimerServiceClient(conn).Stats(s.ctx, &pb.StatsRequest{}))
}

func TestANewCertificateIsServedWithoutARestart(t *testing.T) {
	s := newSite(t)
	old, next := s.newAuthority(), s.newAuthority()
	api := s.start(old.install()).api(over(old.trust(nil)))
	watch, err := attach(s.ctx, api, &pb.WatchRequest{Queue: "q"})
	if s.ok(err); s.ping() == nil {
		t.Error("plain text was served")
	}
	cert, key := next.issue()
	s.file("cert.pem", cert)
	s.await("the mismatch to be logged", func() bool { return s.hasLogged("private key does not match") })
	s.ok(s.ping(over(old.trust(nil))))
	s.file("key.pem", key)
	s.await("the new certificate", func() bool { return s.ping(over(next.trust(nil))) == nil })
	s.fill(s.ctx, api, "q", 1, 0)
	s.ok(errorOnly(watch.Recv()))
}

func TestMutualTLSAdmitsOnlyTheCurrentAuthoritysClients(t *testing.T) {
	s := newSite(t)
	ca, next := s.newAuthority(), s.newAuthority()
	cfg := ca.install()
	cfg.TLSClientCA = s.file("ca.pem", ca.pem)
	watch, err := attach(s.ctx, s.start(cfg).api(over(ca.trust(ca))), &pb.WatchRequest{Queue: "q"})
	if s.ok(err); s.ping(over(ca.trust(nil))) == nil || s.ping(over(ca.trust(next))) == nil {
		t.Error("a stranger was served")
	}
	s.file("ca.pem", next.pem)
	if _, err := watch.Recv(); err == nil || s.ctx.Err() != nil {
		t.Errorf("the old authority's client got %v", err)
	}
	s.ok(s.ping(over(ca.trust(next))))
}

func TestBeyondLoopbackTakesEncryptionAndAuthentication(t *testing.T) {
	s := newSite(t)
	ca := s.newAuthority()
	files, tokens, clientCA := ca.install(), s.tokensFile(), s.file("ca.pem", ca.pem)
	for _, c := range []struct {
		cfg  Config
		ip   string
		want string
	}{
		{Config{}, "::1", ""},
		{Config{}, "::", "encryption (--tls-cert and --tls-key) and authentication"},
		{Config{Insecure: true}, "0.0.0.0", ""},
		{Config{Tokens: tokens}, "192.0.2.1", "needs encryption"},
		{files, "0.0.0.0", "needs authentication"},
		{Config{TLSCert: files.TLSCert, TLSKey: files.TLSKey, Tokens: tokens}, "0.0.0.0", ""},
		{Config{TLSCert: files.TLSCert, TLSKey: files.TLSKey, TLSClientCA: clientCA}, "0.0.0.0", ""},
	} {
		// No test listens there: the rule is a function of the address.
		bound := &net.TCPAddr{IP: net.ParseIP(c.ip)}
		c.cfg.HTTP = "127.0.0.1:0"
		guard := s.start(c.cfg).gateway.Guard()
		if err := s.checkExposure(guard, bound); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: %v", c, err)
		}
		if s.hidesTimers(bound) != (c.want != "") {
			t.Errorf("%+v: the rule for HTTP differs", c)
		}
		if status, body := s.getPage("/v1/queues", tokenFor("read"), ca.trust(ca)); status != http.StatusOK {
			t.Errorf("%+v over HTTP: %s", c, body)
		}
		if status, _ := s.getPage("/v1/queues", "", ca.trust(nil)); status == http.StatusOK && (c.cfg.Tokens != "" || c.cfg.TLSClientCA != "") {
			t.Errorf("%+v: HTTP asked for no credentials", c)
		}
	}
}

// getPage uses trust if the server has TLS.
func (s *site) getPage(path, token string, trust *tls.Config) (status int, body string) {
	scheme := "http://"
	if s.cfg.TLSCert != "" {
		scheme = "https://"
	}
	req, err := http.NewRequestWithContext(s.ctx, http.MethodGet, scheme+s.HTTPAddr()+path, nil)
	if s.ok(err); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}).RoundTrip(req)
	s.ok(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	s.ok(err)
	return resp.StatusCode, string(text)
}

func TestNodesForwardOverMutualTLSWithTheCallersRights(t *testing.T) {
	s := newSite(t)
	ca := s.newAuthority()
	cfg := ca.install()
	cfg.TLSClientCA, cfg.TLSPeerName, cfg.Tokens = s.file("ca.pem", ca.pem), "timerd.test", s.tokensFile()
	cfg.Postgres = pgtest.Shared(t).Database(t)
	conn := s.start(cfg).start(cfg).dial(over(ca.trust(ca)))
	api := pb.NewTimerServiceClient(conn)
	s.await("both nodes to have partitions", func() bool {
		stats, err := api.Stats(s.as(tokenFor("read")), &pb.StatsRequest{})
		return err == nil && len(stats.Nodes) == 2 && len(stats.Nodes[0].Partitions) == 8 && len(stats.Nodes[1].Partitions) == 8
	})
	const timers = 100
	for i := range timers {
		req := &pb.ScheduleRequest{Queue: "mine.a", Id: fmt.Sprint(i), DelayMs: new(int64(0))}
		s.refused(errorOnly(api.Schedule(s.as(tokenFor("read")), req)), pb.ReasonPermissionDenied, "schedule")
		s.ok(errorOnly(api.Schedule(s.as(tokenFor("schedule")), req)))
	}
	watch, err := attach(s.as(tokenFor("consume")), api, &pb.WatchRequest{Queue: "mine.a", MaxInFlight: timers})
	s.ok(err)
	for got := 0; got < timers; {
		resp, err := watch.Recv()
		s.ok(err)
		got += len(resp.Firings)
	}
	feed, err := peerpb.NewPeerServiceClient(conn).Feed(s.as(tokenFor("root")))
	s.ok(err)
	s.refused(errorOnly(feed.Recv()), pb.ReasonPermissionDenied, "nodes of the cluster")
	s.refused(errorOnly(peerpb.NewPeerServiceClient(conn).Lend(s.as(tokenFor("root")), &peerpb.LendRequest{})), pb.ReasonPermissionDenied, "nodes of the cluster")
	s.refused(errorOnly(peerpb.NewPeerServiceClient(conn).StoreSettings(s.as(tokenFor("root")), &peerpb.StoreSettingsRequest{})), pb.ReasonPermissionDenied, "nodes of the cluster")
}
