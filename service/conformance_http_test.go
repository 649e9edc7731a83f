package service_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/wire"
	"github.com/timerd/timerd/service"
)

// TestConformanceOverHTTP runs the same suite with its calls turned into HTTP requests. What HTTP has
// no form for still goes by gRPC: a batch that is more than schedules on one queue, and draining.
func TestConformanceOverHTTP(t *testing.T) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) {
		t.Parallel()
		runConformance(t, func(t *testing.T) []service.Config {
			return []service.Config{{DataDir: t.TempDir(), HTTP: "127.0.0.1:0"}}
		}, grpcOnly...)
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := pgtest.Shared(t)
		runConformance(t, func(t *testing.T) []service.Config {
			return slices.Repeat([]service.Config{{Postgres: db.Database(t), HTTP: "127.0.0.1:0"}}, 3)
		}, grpcOnly...)
	})
}

// grpcOnly are about gRPC itself, or send values that JSON cannot spell. Package httpapi tests its own bad input.
var grpcOnly = strings.Fields(`
	HealthAndReflectionAreServed ASilentWatchHasAHeartbeat ADrainingConsumerGetsNoMore BatchAnswersAPipelineInOrder
	BatchItemsFailAloneAndAsTheyWouldOnTheirOwn BatchErrorsNameTheirLists ABadScheduleChangesNothing ABadAnswerOrQueryChangesNothing
	AFiringThatKillsItsConsumerSpendsAttemptsAndItsNeighboursDoNot ConfiguredLimitsHold`)

// needStreams rely on a watcher that stays attached. They watch by gRPC, and make their other calls by HTTP.
var needStreams = strings.Fields(`
	AWatcherOfOneIDComesFirst WatchersShareAQueue AWatcherHoldsNoMoreThanItsLimit StatsCountsStatesAndWatchers
	DeliveriesOutliveAPlannedRestart MaxFiringsLeavesTheRestUnsent PauseHoldsBackFiringsAlone EveryCallChecksItsNames
	AQueueThatSplitsKeepsItsTimersAndDeliveries`)

// overHTTP makes a gRPC connection send its calls to this HTTP address, if there is one.
func overHTTP(address string) []grpc.DialOption {
	if address == "" {
		return nil
	}
	h := httpNode("http://" + address + "/v1/queues")
	return []grpc.DialOption{grpc.WithUnaryInterceptor(h.intercept), grpc.WithStreamInterceptor(h.interceptStream)}
}

type httpNode string

// do sends JSON, and returns JSON or the status that gRPC would have given.
func (h httpNode) do(ctx context.Context, method, path string, query url.Values, body any) (object, error) {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body)
	}
	req, _ := http.NewRequestWithContext(ctx, method, string(h)+path+"?"+query.Encode(), bytes.NewReader(text))
	sent, _ := metadata.FromOutgoingContext(ctx)
	req.Header["Authorization"] = sent.Get("authorization")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var reply object
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		return nil, err
	}
	if resp.StatusCode >= 300 {
		return nil, statusOfProblem(reply)
	}
	return reply, nil
}

func statusOfProblem(problem object) error {
	return wire.Status(&refusal.Error{Reason: problem["reason"].(string), Message: problem["detail"].(string)})
}

// on calls a path under a queue, or under one of its timers.
func (h httpNode) on(ctx context.Context, method, path string, in object) (object, error) {
	query, segment := url.Values{}, func(field string, query url.Values) string {
		name, _ := in[field].(string)
		if delete(in, field); name == "" {
			query.Set(field, "")
		}
		return "/" + cmp.Or(url.PathEscape(name), "-")
	}
	if path = segment("queue", query) + path; strings.HasSuffix(path, "/{id}") {
		path = strings.TrimSuffix(path, "/{id}") + segment("id", query)
	}
	for name, value := range in {
		if method == http.MethodGet || method == http.MethodDelete || name == "count" {
			query.Set(name, fmt.Sprint(value))
			delete(in, name)
		}
	}
	return h.do(ctx, method, path, query, in)
}

var httpRoutes = map[string]string{
	"Schedule": "PUT /timers/{id}", "Reschedule": "PATCH /timers/{id}", "Stop": "DELETE /timers/{id}", "Get": "GET /timers/{id}",
	"List": "GET /timers", "Preview": "POST /preview", "Purge": "POST /purge", "Pause": "PATCH ", "Configure": "PATCH ",
	"Ack": "POST /ack", "Nack": "POST /nack", "Snooze": "POST /snooze", "Extend": "POST /extend", "Release": "POST /release",
}

func (h httpNode) intercept(ctx context.Context, name string, req, resp any, conn *grpc.ClientConn, byGRPC grpc.UnaryInvoker, options ...grpc.CallOption) (err error) {
	in := jsonOf(req.(proto.Message))
	method, path, ok := strings.Cut(httpRoutes[strings.TrimPrefix(name, "/timerd.v1.TimerService/")], " ")
	var out object
	switch req := req.(type) {
	case *pb.ScheduleRequest:
		in["if_exists"] = cmp.Or(in["if_exists"], "fail")
	case *pb.PurgeRequest:
		delete(in, "caller") // which gRPC ignores, and HTTP does not have
	case *pb.PauseRequest:
		in["paused"] = req.Paused
	case *pb.AckRequest, *pb.ExtendRequest, *pb.ReleaseRequest:
		if in["receipts"] == nil {
			in["receipts"] = []string{}
		}
	case *pb.ConfigureRequest:
		delete(in, "clear")
		for _, setting := range req.Clear {
			in[strings.TrimSuffix(setting, "_ms")] = nil
		}
	}
	switch {
	case name == pb.TimerService_Stats_FullMethodName:
		out, err = h.do(ctx, http.MethodGet, "", nil, nil)
		queues, _ := out["queues"].([]any)
		for _, q := range queues {
			if len(q.(object)["settings"].(object)) == 0 {
				delete(q.(object), "settings")
			}
		}
	case !ok || in["draining"] != nil || in["in"] != nil && in["at"] != nil: // the last is refused in other words
		return byGRPC(ctx, name, req, resp, conn, options...)
	default:
		out, err = h.on(ctx, method, path, in)
	}
	if _, isGet := resp.(*pb.GetResponse); isGet {
		out = object{"timer": out, "next_ticks": out["next_ticks"]}
	}
	if err == nil {
		fill(resp.(proto.Message).ProtoReflect(), out)
	}
	return err
}

func (h httpNode) interceptStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, name string, byGRPC grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := byGRPC(ctx, desc, conn, name, options...)
	if err != nil {
		return nil, err
	}
	return &httpStream{ClientStream: stream, ctx: ctx, node: h}, nil
}

// An httpStream stands in for a Batch or a Watch, if its request has a form in HTTP.
type httpStream struct {
	grpc.ClientStream
	ctx  context.Context
	node httpNode

	schedules []*pb.ScheduleRequest
	watch     *pb.WatchRequest
	held      map[string]*pb.Firing // nil until it has said that it is attached
}

func (s *httpStream) SendMsg(m any) error {
	switch req := m.(type) {
	case *pb.BatchRequest:
		otherQueue := func(item *pb.ScheduleRequest) bool { return item.Queue != req.Schedules[0].Queue }
		if len(req.Schedules) > 0 && proto.Equal(req, &pb.BatchRequest{Schedules: req.Schedules}) && !slices.ContainsFunc(req.Schedules, otherQueue) {
			s.schedules = req.Schedules
			return nil
		}
	case *pb.WatchRequest:
		if test, _, _ := strings.Cut(req.Queue, "/"); !slices.Contains(needStreams, test) && req.MaxFirings == 0 && isTestName(test) {
			s.watch = req
			return nil
		}
	}
	return s.ClientStream.SendMsg(m)
}

// isTestName tells a test's own queue from a bad name that it is trying.
func isTestName(queue string) bool { return queue != "" && queue[0] >= 'A' && queue[0] <= 'Z' }

func (s *httpStream) CloseSend() error {
	if s.schedules != nil || s.watch != nil {
		return nil
	}
	return s.ClientStream.CloseSend()
}

func (s *httpStream) RecvMsg(m any) error {
	switch {
	case s.schedules != nil:
		return s.postArray(m.(*pb.BatchResponse))
	case s.watch == nil:
		return s.ClientStream.RecvMsg(m)
	case s.held == nil:
		s.held = map[string]*pb.Firing{}
		return nil
	}
	return s.receive(m.(*pb.WatchResponse))
}

func (s *httpStream) postArray(resp *pb.BatchResponse) error {
	var items []object
	for _, item := range s.schedules {
		items = append(items, jsonOf(item))
	}
	out, err := s.node.do(s.ctx, http.MethodPost, "/"+url.PathEscape(s.schedules[0].Queue)+"/timers", nil, items)
	if err != nil {
		return err
	}
	for i, result := range out["results"].([]any) {
		resp.Schedules = append(resp.Schedules, new(pb.ScheduleResponse))
		fill(resp.Schedules[i].ProtoReflect(), result.(object))
		if problem, failed := result.(object)["error"].(object); failed {
			st := status.Convert(statusOfProblem(problem))
			resp.Errors = append(resp.Errors, &pb.Error{List: "schedules", Index: uint32(i), Code: int32(st.Code()), Message: st.Message(), Reason: problem["reason"].(string)})
		}
	}
	return nil
}

// receive is what a consumer does over HTTP: it asks for as many as it has room for, and releases them if it leaves.
func (s *httpStream) receive(resp *pb.WatchResponse) error {
	ctx, queue := context.WithoutCancel(s.ctx), s.watch.Queue // a cancelled request could lose its reply
	for s.ctx.Err() == nil {
		room := int(max(s.watch.MaxInFlight, 1)) - len(s.held)
		if room == 0 {
			time.Sleep(10 * time.Millisecond)
			maps.DeleteFunc(s.held, func(id string, f *pb.Firing) bool {
				t, _ := s.node.on(ctx, http.MethodGet, "/timers/{id}", object{"queue": queue, "id": id})
				return t["state"] != "in_flight" || t["generation"] != fmt.Sprint(f.Generation)
			})
			continue
		}
		in := jsonOf(s.watch)
		delete(in, "max_in_flight")
		in["max"], in["wait"] = room, "100ms"
		out, err := s.node.on(ctx, http.MethodPost, "/receive", in)
		if err != nil {
			return err
		}
		fill(resp.ProtoReflect(), out)
		for i, f := range resp.Firings {
			f.Delivery = receiptFrom(out["firings"].([]any)[i].(object)["receipt"].(string)).Delivery
			s.held[f.Id] = f
		}
		if len(resp.Firings) > 0 && s.ctx.Err() == nil {
			return nil
		}
	}
	held := &pb.ReleaseRequest{Queue: queue, Receipts: new(conformance).receipts(slices.Collect(maps.Values(s.held))...)}
	_, _ = s.node.on(ctx, http.MethodPost, "/release", jsonOf(held))
	return io.EOF
}
