package service_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (c *conformance) purge(req *pb.PurgeRequest, want uint64) {
	c.t.Helper()
	req.Queue = c.queue
	resp, err := c.api().Purge(c.ctx, req)
	c.ok(err)
	c.same(resp, &pb.PurgeResponse{Removed: want})
}

// oneInEachState makes timers that are named for their states, and one that awaits a retry.
func (c *conformance) oneInEachState() {
	c.after("pending", time.Hour, &pb.Options{EveryMs: 60_000, Priority: pb.Priority_PRIORITY_LOW})
	c.schedule(&pb.ScheduleRequest{Id: "ready", AtMs: time.Now().Add(-time.Hour).UnixMilli(), Payload: []byte{0, 0xff}})
	c.fire("in flight", nil)
	f, _ := c.fire("dead", &pb.Options{MaxAttempts: 1})
	c.nack(f, &pb.NackRequest{Reason: "no"})
	f, _ = c.fire("retry", nil)
	c.nack(f, &pb.NackRequest{Reason: "later", RetryAfterMs: 7_200_000})
}

func (c *conformance) BatchAppliesItsListsInOrder() {
	sent := map[string]*pb.Receipt{}
	for _, id := range []string{"ack", "nack", "snooze", "extend"} {
		f, _ := c.fire(id, nil)
		sent[id] = c.receipts(f)[0]
	}
	q, at := c.queue, time.Now().Add(time.Hour).UnixMilli()
	resp := c.batch(&pb.BatchRequest{
		Schedules: []*pb.ScheduleRequest{
			{Queue: q, Id: "a", AtMs: at},
			{Queue: q, Id: "a", AtMs: at + 1, IfExists: pb.IfExists_IF_EXISTS_REPLACE},
		},
		Reschedules: []*pb.RescheduleRequest{{Queue: q, Id: "a", AtMs: at + 2}},
		Stops:       []*pb.StopRequest{{Queue: q, Id: "a"}, {Queue: q, Id: "a"}, {Queue: q, Id: "ack"}},
		Acks:        []*pb.AckRequest{{Queue: q, Receipts: []*pb.Receipt{sent["ack"]}}},
		Nacks:       []*pb.NackRequest{{Queue: q, Receipt: sent["ack"]}, {Queue: q, Receipt: sent["nack"], GiveUp: true}},
		Snoozes:     []*pb.SnoozeRequest{{Queue: q, Receipt: sent["nack"]}, {Queue: q, Receipt: sent["snooze"], DelayMs: 3_600_000}},
		Extends:     []*pb.ExtendRequest{{Queue: q, Receipts: []*pb.Receipt{sent["snooze"], sent["extend"]}}},
		Restores:    []*pb.Timer{{Queue: q, Id: "a", DeadlineMs: at + 3, WallClock: true}},
	})
	g := []uint64{resp.Schedules[0].Generation, resp.Schedules[1].Generation, resp.Reschedules[0].Generation, resp.Restores[0].Generation}
	c.require(g[0] < g[1] && g[1] < g[2] && g[2] < g[3], "the generations are %v", g)
	inTime, tooLate, notFound := pb.Outcome_OUTCOME_IN_TIME, pb.Outcome_OUTCOME_TOO_LATE, pb.Outcome_OUTCOME_NOT_FOUND
	c.same(resp, &pb.BatchResponse{
		Schedules:   []*pb.ScheduleResponse{{State: pb.State_STATE_PENDING, Previous: notFound, Generation: g[0], DeadlineMs: at}, {State: pb.State_STATE_PENDING, Previous: inTime, Generation: g[1], DeadlineMs: at + 1}},
		Reschedules: []*pb.RescheduleResponse{{Outcome: inTime, Generation: g[2], DeadlineMs: at + 2}},
		Stops:       []*pb.StopResponse{{Outcome: inTime}, {Outcome: notFound}, {Outcome: tooLate}},
		Acks:        []*pb.AckResponse{{}},
		Nacks:       []*pb.NackResponse{{Stale: true}, {}},
		Snoozes:     []*pb.SnoozeResponse{{Stale: true}, {}},
		Extends:     []*pb.ExtendResponse{{Stale: []*pb.Receipt{sent["snooze"]}}},
		Restores:    []*pb.ScheduleResponse{{State: pb.State_STATE_PENDING, Previous: notFound, Generation: g[3], DeadlineMs: at + 3}},
	})
}

func (c *conformance) BatchItemsFailAloneAndAsTheyWouldOnTheirOwn() {
	c.after("taken", time.Hour, nil)
	req := new(pb.BatchRequest)
	var want []*pb.Error
	for i := range 300 {
		item := &pb.ScheduleRequest{Queue: c.queue, Id: fmt.Sprint(i), DelayMs: new(int64(3_600_000))}
		req.Schedules = append(req.Schedules, item)
		reason := "INVALID_ARGUMENT"
		switch i % 64 {
		case 0:
			item.Id, reason = "taken", "ALREADY_EXISTS"
		case 1:
			item.Queue = ""
		case 2:
			item.Id = ""
		case 63:
			item.DelayMs = nil
		default:
			continue
		}
		_, err := c.api().Schedule(c.ctx, item)
		want = append(want, &pb.Error{List: "schedules", Index: uint32(i), Code: int32(status.Code(err)), Message: status.Convert(err).Message(), Reason: reason})
	}
	resp := c.batch(req)
	c.same(&pb.BatchResponse{Errors: resp.Errors}, &pb.BatchResponse{Errors: want})
	for _, e := range want {
		c.same(resp.Schedules[e.Index], &pb.ScheduleResponse{})
	}
	c.require(int(c.stats().Pending) == 301-len(want), "%v", c.stats())
}

func (c *conformance) BatchErrorsNameTheirLists() {
	resp := c.batch(&pb.BatchRequest{
		Schedules: []*pb.ScheduleRequest{{}}, Reschedules: []*pb.RescheduleRequest{{}}, Stops: []*pb.StopRequest{{}},
		Acks: []*pb.AckRequest{{}}, Nacks: []*pb.NackRequest{{}}, Snoozes: []*pb.SnoozeRequest{{}},
		Extends: []*pb.ExtendRequest{{}}, Restores: []*pb.Timer{{}},
	})
	var want []*pb.Error
	for list := range strings.FieldsSeq("schedules reschedules stops acks nacks snoozes extends restores") {
		want = append(want, &pb.Error{List: list, Code: int32(codes.InvalidArgument), Message: "queue is required", Reason: "INVALID_ARGUMENT"})
	}
	c.same(&pb.BatchResponse{Errors: resp.Errors}, &pb.BatchResponse{Errors: want})
}

func (c *conformance) BatchAnswersAPipelineInOrder() {
	const n = 200
	stream, err := c.api().Batch(c.ctx)
	c.ok(err)
	at := time.Now().Add(time.Hour).UnixMilli()
	for i := range int64(n) {
		// Each finds what the one before left, and nothing else of it.
		item := &pb.ScheduleRequest{Queue: c.queue, Id: fmt.Sprint(i), AtMs: at + i}
		if i%2 == 0 {
			item.Payload, item.Options = []byte("even"), &pb.Options{MaxAttempts: 2}
		}
		c.ok(stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{item}, Stops: []*pb.StopRequest{{Queue: c.queue, Id: fmt.Sprint(i - 1)}}}))
	}
	c.ok(stream.Send(&pb.BatchRequest{}))
	c.ok(stream.CloseSend())
	for i := range int64(n) {
		resp, err := stream.Recv()
		c.ok(err)
		c.require(resp.Schedules[0].DeadlineMs == at+i && (resp.Stops[0].Outcome == pb.Outcome_OUTCOME_IN_TIME) == (i > 0), "reply %d is %v", i, resp)
	}
	empty, err := stream.Recv()
	c.ok(err)
	c.same(empty, &pb.BatchResponse{})
	_, err = stream.Recv()
	c.require(errors.Is(err, io.EOF), "the stream ended with %v", err)
	last := c.get(fmt.Sprint(n - 1))
	c.require(last.Payload == nil && last.Options == nil, "%v", last)
}

func (c *conformance) BatchTellsAnEmptyPayloadFromNone() {
	f, w := c.fire("a", nil)
	for _, step := range []struct {
		payload []byte
		want    string
	}{{[]byte("b"), "b"}, {nil, "b"}, {[]byte{}, ""}} {
		c.batch(&pb.BatchRequest{Snoozes: []*pb.SnoozeRequest{{Queue: c.queue, Receipt: c.receipts(f)[0], Payload: step.payload}}})
		f = w.next()
		c.require(string(f.Payload) == step.want, "got %q, want %q", f.Payload, step.want)
	}
}

func (c *conformance) RestoreRemakesListedTimers() {
	c.oneInEachState()
	listed := c.list(nil, 100)
	c.queue += " restored"
	for _, timer := range listed {
		timer.Queue = c.queue
	}
	for _, first := range []bool{true, false} {
		resp := c.batch(&pb.BatchRequest{Restores: listed})
		c.require(len(resp.Errors) == 0, "%v", resp.Errors)
		for i, want := range listed {
			answer := resp.Restores[i]
			c.require((answer.Previous == pb.Outcome_OUTCOME_NOT_FOUND) == first && (answer.Generation != want.Generation) == first, "%v for %v", answer, want)
			want.Generation = answer.Generation
			if want.State == pb.State_STATE_IN_FLIGHT {
				want.State = pb.State_STATE_READY
			}
			c.same(c.get(want.Id), want)
		}
	}
}

func (c *conformance) ListAndPurgeAgreeOnFilters() {
	c.oneInEachState()
	for _, test := range []struct {
		filter *pb.Filter
		want   []string
	}{
		{nil, []string{"dead", "in flight", "pending", "ready", "retry"}},
		{&pb.Filter{IdPrefix: "re"}, []string{"ready", "retry"}},
		{&pb.Filter{IdPrefix: "RE"}, nil},
		{&pb.Filter{State: pb.State_STATE_PENDING}, []string{"pending", "retry"}},
		{&pb.Filter{State: pb.State_STATE_READY}, []string{"ready"}},
		{&pb.Filter{State: pb.State_STATE_IN_FLIGHT}, []string{"in flight"}},
		{&pb.Filter{State: pb.State_STATE_DEAD}, []string{"dead"}},
		{&pb.Filter{DueBeforeMs: c.get("pending").DeadlineMs}, []string{"dead", "in flight", "ready"}},
		{&pb.Filter{IdPrefix: "re", State: pb.State_STATE_PENDING}, []string{"retry"}},
	} {
		var ids []string
		for _, timer := range c.list(test.filter, 2) {
			c.same(timer, c.get(timer.Id))
			ids = append(ids, timer.Id)
		}
		c.require(slices.Equal(ids, test.want), "{%v} listed %q, want %q", test.filter, ids, test.want)
		c.purge(&pb.PurgeRequest{Filter: test.filter, All: test.filter == nil, DryRun: true}, uint64(len(test.want)))
	}
	c.purge(&pb.PurgeRequest{Filter: &pb.Filter{IdPrefix: "re"}, All: true}, 2)
	c.purge(&pb.PurgeRequest{All: true}, 3)
	c.purge(&pb.PurgeRequest{All: true}, 0)
}

func (c *conformance) ListPagesThroughEveryTimerOnce() {
	const n = 1500
	c.many("", n, time.Hour, nil)
	page, err := c.api().List(c.ctx, &pb.ListRequest{Queue: c.queue})
	c.ok(err)
	c.require(len(page.Timers) <= 100 && page.NextPageToken != "", "the default page has %d timers", len(page.Timers))
	for _, size := range []uint32{37, 1 << 30} {
		timers := c.list(nil, size)
		distinct := slices.CompactFunc(slices.Clone(timers), func(a, b *pb.Timer) bool { return a.Id == b.Id })
		c.require(len(timers) == n && len(distinct) == n, "pages of %d gave %d timers, %d distinct", size, len(timers), len(distinct))
	}
}

func (c *conformance) StatsCountsStatesAndWatchers() {
	c.oneInEachState()
	stats := c.states()
	c.require(stats.OldestReadyMs >= 3_599_999 && stats.OldestReadyMs < 3_700_000, "%v", stats)
	c.same(stats, &pb.QueueStats{Queue: c.queue, Pending: 2, Ready: 1, InFlight: 1, Dead: 1, Watchers: 3, OldestReadyMs: stats.OldestReadyMs})

	resp, err := c.api().Stats(c.ctx, &pb.StatsRequest{})
	c.ok(err)
	var live uint64
	for i, shard := range resp.Shards {
		c.require(int(shard.Shard) == i, "%v", resp.Shards)
		live += shard.Live
	}
	c.require(live > 0 && len(resp.MissingPartitions) == 0 && (len(resp.Nodes) == 0) == (len(c.nodes) == 1), "%v", resp)
}

func (c *conformance) HealthAndReflectionAreServed() {
	for _, conn := range c.nodes {
		for _, name := range []string{"", "timerd.v1.TimerService"} {
			health, err := healthpb.NewHealthClient(conn).Check(c.ctx, &healthpb.HealthCheckRequest{Service: name})
			c.ok(err)
			c.require(health.Status == healthpb.HealthCheckResponse_SERVING, "%q is %v", name, health)
		}
		stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(c.ctx)
		c.ok(err)
		c.ok(stream.Send(&reflectionpb.ServerReflectionRequest{
			MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "timerd.v1.TimerService.Schedule"},
		}))
		resp, err := stream.Recv()
		c.ok(err)
		c.require(len(resp.GetFileDescriptorResponse().GetFileDescriptorProto()) > 0, "%v", resp)
	}
}

func (c *conformance) AQueueThatSplitsKeepsItsTimersAndDeliveries() {
	c.many("held", 20, 0, nil)
	w := c.watch(&pb.WatchRequest{MaxInFlight: 40})
	held := w.take(20)
	pending := 6000 * len(c.nodes) // each node's part splits past 4,096
	for i := 0; i < pending; i += 1000 {
		c.many(fmt.Sprint("later", i, "-"), 1000, time.Hour, nil)
		c.many(fmt.Sprint("now", i, "-"), 20, 0, nil)
		c.require(c.ack(w.take(20)...), "a firing went stale after %d timers", i)
	}
	for _, f := range held {
		c.require(c.extend(f) && c.ack(f), "%v is stale", f)
	}
	c.stop(&pb.StopRequest{Id: "later0-0"}, pb.Outcome_OUTCOME_IN_TIME)
	c.same(c.states(), &pb.QueueStats{Queue: c.queue, Pending: uint64(pending - 1), Watchers: 1})
	c.require(len(c.list(nil, 5000)) == pending-1 && len(w.firings) == 0, "the listing differs, or a firing came twice")
}
