package service_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/service"
)

// call sends a request to the method that takes it, and returns the first reply's error.
func (c *conformance) call(req proto.Message) error {
	if watch, ok := req.(*pb.WatchRequest); ok {
		stream, err := c.api().Watch(c.ctx, watch)
		c.ok(err)
		_, err = stream.Recv()
		return err
	}
	method := strings.TrimSuffix(string(req.ProtoReflect().Descriptor().Name()), "Request")
	return c.nodes[int(c.calls.Inc())%len(c.nodes)].Invoke(c.ctx, "/timerd.v1.TimerService/"+method, req, new(emptypb.Empty))
}

func (c *conformance) invalid(req proto.Message, phrases ...string) {
	c.t.Helper()
	c.refused(c.call(req), codes.InvalidArgument, "INVALID_ARGUMENT", phrases...)
}

func (c *conformance) EveryCallChecksItsNames() {
	now, r := new(int64(0)), &pb.Receipt{Id: "a"}
	for _, req := range []proto.Message{
		&pb.ScheduleRequest{Id: "a", DelayMs: now}, &pb.RescheduleRequest{Id: "a", DelayMs: now}, &pb.StopRequest{Id: "a"},
		&pb.WatchRequest{}, &pb.AckRequest{}, &pb.NackRequest{Receipt: r}, &pb.SnoozeRequest{Receipt: r}, &pb.ExtendRequest{},
		&pb.GetRequest{Id: "a"}, &pb.ListRequest{}, &pb.PurgeRequest{All: true}, &pb.PauseRequest{Paused: true},
	} {
		for name, phrase := range map[string]string{
			"":                       "queue is required",
			strings.Repeat("q", 129): "queue is 129 bytes; the limit is 128 (--max-queue-name)",
			"a\nb":                   `queue "a\nb" has a control character`,
		} {
			m := req.ProtoReflect()
			m.Set(m.Descriptor().Fields().ByName("queue"), protoreflect.ValueOfString(name))
			c.invalid(req, phrase)
		}
	}
	for id, phrase := range map[string]string{
		"":                       "id is required",
		strings.Repeat("é", 129): "id is 258 bytes; the limit is 256 (--max-id)",
		"a\x00":                  "control character",
		"\x7f":                   "control character",
		"\u0085":                 "control character",
	} {
		q, r := c.queue, &pb.Receipt{Id: id}
		for _, req := range []proto.Message{
			&pb.ScheduleRequest{Queue: q, Id: id, DelayMs: now}, &pb.RescheduleRequest{Queue: q, Id: id, DelayMs: now},
			&pb.StopRequest{Queue: q, Id: id}, &pb.GetRequest{Queue: q, Id: id},
			&pb.AckRequest{Queue: q, Receipts: []*pb.Receipt{r}}, &pb.ExtendRequest{Queue: q, Receipts: []*pb.Receipt{r}},
			&pb.NackRequest{Queue: q, Receipt: r}, &pb.SnoozeRequest{Queue: q, Receipt: r},
		} {
			c.invalid(req, phrase)
		}
		if id != "" {
			c.invalid(&pb.WatchRequest{Queue: q, Id: id}, phrase)
		}
	}
	c.require(c.stats() == nil, "refused calls made a queue")
}

func (c *conformance) ABadScheduleChangesNothing() {
	c.after("a", time.Hour, nil)
	before, now := c.get("a"), new(int64(0))
	const century = 36_525 * 24 * 3_600_000
	for _, test := range []struct {
		req    *pb.ScheduleRequest
		phrase string
	}{
		{&pb.ScheduleRequest{}, "set one of delay_ms and at_ms"},
		{&pb.ScheduleRequest{DelayMs: now, AtMs: before.DeadlineMs}, "only one of delay_ms and at_ms"},
		{&pb.ScheduleRequest{DelayMs: new(int64(century + 1))}, "delay_ms is 3155760000001; the limit is 3155760000000"},
		{&pb.ScheduleRequest{DelayMs: new(int64(math.MaxInt64))}, "delay_ms is 9223372036854775807"},
		{&pb.ScheduleRequest{AtMs: time.Now().Unix()}, "not seconds"},
		{&pb.ScheduleRequest{AtMs: math.MinInt64}, "before 2001"},
		{&pb.ScheduleRequest{AtMs: time.Date(2263, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()}, "100 years ahead"},
		{&pb.ScheduleRequest{AtMs: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()}, "100 years ahead"},
		{&pb.ScheduleRequest{AtMs: math.MaxInt64}, "at_ms is 9223372036854775807"},
		{&pb.ScheduleRequest{DelayMs: now, Payload: make([]byte, 256<<10+1)}, "payload is 262145 bytes; the limit is 262144 (--max-payload)"},
		{&pb.ScheduleRequest{DelayMs: now, IfExists: 5}, "if_exists 5"},
		{&pb.ScheduleRequest{DelayMs: now, Options: &pb.Options{Priority: 6}}, "priority 6"},
		{&pb.ScheduleRequest{DelayMs: now, Options: &pb.Options{Priority: -1}}, "priority -1"},
		{&pb.ScheduleRequest{DelayMs: now, Options: &pb.Options{MaxDelayMs: -1}}, "max_delay_ms is -1"},
		{&pb.ScheduleRequest{DelayMs: now, Options: &pb.Options{GraceMs: math.MaxInt64}}, "grace_ms is"},
		{&pb.ScheduleRequest{DelayMs: now, Options: &pb.Options{TimeZone: "UTC"}}, "time_zone applies only to cron"},
		{&pb.ScheduleRequest{Options: &pb.Options{EveryMs: -1}}, "every_ms is -1"},
		{&pb.ScheduleRequest{Options: &pb.Options{EveryMs: century + 1}}, "every_ms is"},
		{&pb.ScheduleRequest{Options: &pb.Options{EveryMs: 1, Cron: "@daily"}}, "at most one of every_ms and cron"},
		{&pb.ScheduleRequest{Options: &pb.Options{Cron: "61 * * * *"}}, `cron "61 * * * *"`},
		{&pb.ScheduleRequest{DelayMs: now, Options: &pb.Options{Cron: "0 0 30 2 *"}}, "no day that exists"},
		{&pb.ScheduleRequest{Options: &pb.Options{Cron: strings.Repeat("1,", 300) + "1 * * * *"}}, "the limit is 512"},
		{&pb.ScheduleRequest{Options: &pb.Options{Cron: "@daily", TimeZone: "Mars/Olympus"}}, `time_zone "Mars/Olympus"`},
	} {
		req := test.req
		req.Queue, req.Id, req.IfExists = c.queue, "a", max(req.IfExists, pb.IfExists_IF_EXISTS_REPLACE)
		c.invalid(req, test.phrase)
		if req.Options == nil && req.Payload == nil && req.IfExists == pb.IfExists_IF_EXISTS_REPLACE {
			c.invalid(&pb.RescheduleRequest{Queue: c.queue, Id: "a", DelayMs: req.DelayMs, AtMs: req.AtMs}, test.phrase)
		}
	}
	c.same(c.get("a"), before)
}

func (c *conformance) ABadAnswerOrQueryChangesNothing() {
	c.many("", 20, 0, nil)
	receipts := c.receipts(c.watch(&pb.WatchRequest{MaxInFlight: 20}).take(20)...)
	before, q, r := c.list(nil, 100), c.queue, receipts[0]
	for phrase, req := range map[string]proto.Message{
		"id is required":                               &pb.NackRequest{Queue: q},
		"has a control character":                      &pb.AckRequest{Queue: q, Receipts: append(slices.Clone(receipts), &pb.Receipt{Id: "\n"})},
		"retry_after_ms is -1":                         &pb.NackRequest{Queue: q, Receipt: r, RetryAfterMs: -1},
		"delay_ms is -1":                               &pb.SnoozeRequest{Queue: q, Receipt: r, DelayMs: -1},
		"payload is 262145 bytes":                      &pb.SnoozeRequest{Queue: q, Receipt: r, Payload: make([]byte, 256<<10+1)},
		"max_in_flight is 100001; the limit is 100000": &pb.WatchRequest{Queue: q, MaxInFlight: 100_001},
		"ack_timeout_ms is -1":                         &pb.WatchRequest{Queue: q, AckTimeoutMs: -1},
		"page_token":                                   &pb.ListRequest{Queue: q, PageToken: "2"},
		"filter.state 6":                               &pb.ListRequest{Queue: q, Filter: &pb.Filter{State: 6}},
		"set all to purge":                             &pb.PurgeRequest{Queue: q, Filter: &pb.Filter{}},
		"not seconds":                                  &pb.PurgeRequest{Queue: q, Filter: &pb.Filter{DueBeforeMs: time.Now().Unix()}},
	} {
		c.invalid(req, phrase)
	}
	for phrase, timer := range map[string]*pb.Timer{
		"deadline_ms is 0": {},
		"state 6":          {DeadlineMs: before[0].DeadlineMs, State: 6},
		"priority 6":       {DeadlineMs: before[0].DeadlineMs, Options: &pb.Options{Priority: 6}},
		"payload is":       {DeadlineMs: before[0].DeadlineMs, Payload: make([]byte, 256<<10+1)},
	} {
		timer.Queue, timer.Id = q, "restored"
		errs := c.batch(&pb.BatchRequest{Restores: []*pb.Timer{timer}}).Errors
		c.require(len(errs) == 1 && errs[0].Reason == "INVALID_ARGUMENT" && strings.Contains(errs[0].Message, phrase), "%v, want %q", errs, phrase)
	}
	c.same(&pb.ListResponse{Timers: c.list(nil, 100)}, &pb.ListResponse{Timers: before})
}

func (c *conformance) TheLargestTimersFitAStockClient() {
	c.queue += strings.Repeat("q", 128-len(c.queue))
	payload := []byte(strings.Repeat("p", 256<<10))
	for _, prefix := range []string{"a", "b"} {
		c.many(strings.Repeat(prefix, 255), 10, 0, payload)
	}
	c.require(len(c.list(nil, 100)) == 20, "timers are missing")
	for _, f := range c.watch(&pb.WatchRequest{MaxInFlight: 100_000}).take(20) {
		c.require(len(f.Id) == 256 && string(f.Payload) == string(payload), "%s was damaged", f.Id)
	}
}

func (c *conformance) TheLargestRepliesFitAStockClient() {
	// Quoting turns these four bytes into ten.
	c.queue = strings.Repeat("\U000F0000", 32)
	id := strings.Repeat("\U000F0000", 40)
	c.after(id, time.Hour, nil)
	taken := &pb.ScheduleRequest{Queue: c.queue, Id: id, DelayMs: new(int64(0))}
	resp := c.batch(&pb.BatchRequest{Schedules: slices.Repeat([]*pb.ScheduleRequest{taken}, 10_000)})
	c.require(len(resp.Errors) == 10_000 && strings.HasSuffix(resp.Errors[9999].Message, "replace or update it"), "%d errors", len(resp.Errors))

	receipt := &pb.Receipt{Id: strings.Repeat("r", 256), Generation: math.MaxUint64, Delivery: math.MaxUint64}
	acked, err := c.api().Ack(c.ctx, &pb.AckRequest{Queue: c.queue, Receipts: slices.Repeat([]*pb.Receipt{receipt}, 10_000)})
	c.ok(err)
	c.require(len(acked.Stale) == 10_000, "%d stale receipts", len(acked.Stale))
}

func (c *conformance) AnOversizedRequestChangesNothing() {
	f, _ := c.fire("a", nil)
	receipts := slices.Repeat(c.receipts(f), 10_001)
	phrase := "10001 operations or receipts; the limit is 10000 (--max-batch)"
	c.refused(c.call(&pb.AckRequest{Queue: c.queue, Receipts: receipts}), codes.ResourceExhausted, "REQUEST_TOO_LARGE", phrase)
	c.refused(c.call(&pb.ExtendRequest{Queue: c.queue, Receipts: receipts}), codes.ResourceExhausted, "REQUEST_TOO_LARGE", phrase)

	stream, err := c.api().Batch(c.ctx)
	c.ok(err)
	c.ok(stream.Send(&pb.BatchRequest{
		Stops: []*pb.StopRequest{{Queue: c.queue, Id: "a", Force: true}},
		Acks:  []*pb.AckRequest{{Queue: c.queue, Receipts: receipts[1:]}},
	}))
	_, err = stream.Recv()
	c.refused(err, codes.ResourceExhausted, "REQUEST_TOO_LARGE", phrase)

	err = c.call(&pb.NackRequest{Queue: c.queue, Receipt: receipts[0], Reason: strings.Repeat("r", 4<<20)})
	c.require(status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "4194304"), "%v", err)
	c.is("a", pb.State_STATE_IN_FLIGHT)
}

// Counts of queues and bytes are each node's own, so these fill a store until it refuses.
func (c *conformance) ConfiguredLimitsHold() {
	c = c.deploy(service.Limits{ID: 8, QueueName: 40, Payload: 16 << 10, Batch: 3, Queues: 2, Memory: 1 << 20})
	later := new(int64(3_600_000))
	c.invalid(&pb.GetRequest{Queue: c.queue, Id: "123456789"}, "the limit is 8 (--max-id)")
	c.invalid(&pb.ListRequest{Queue: strings.Repeat("q", 41)}, "the limit is 40 (--max-queue-name)")
	c.invalid(&pb.ScheduleRequest{Queue: c.queue, Id: "a", DelayMs: later, Payload: make([]byte, 16<<10+1)}, "the limit is 16384")

	item := &pb.ScheduleRequest{Queue: c.queue, Id: "a", DelayMs: later}
	errs := c.batch(&pb.BatchRequest{Schedules: slices.Repeat([]*pb.ScheduleRequest{item}, 4)}).Errors
	c.require(len(errs) == 4 && errs[3].Reason == "REQUEST_TOO_LARGE" && errs[3].Code == int32(codes.ResourceExhausted), "%v", errs)
	c.is("a", pb.State_STATE_UNSPECIFIED)

	fill := func(request func(int) *pb.ScheduleRequest) (refused *pb.ScheduleRequest, err error) {
		for i := 0; err == nil && i < 80*len(c.nodes); i++ { // of the largest, more than their memory holds
			refused = request(i)
			err = c.call(refused)
		}
		return refused, err
	}
	refused, err := fill(func(i int) *pb.ScheduleRequest {
		return &pb.ScheduleRequest{Queue: c.queue, Id: fmt.Sprint(i), DelayMs: later, Payload: make([]byte, 16<<10)}
	})
	if c.configs[0].Memory {
		c.refused(err, codes.ResourceExhausted, "QUEUE_FULL", c.queue, "1.0 MiB", "--max-memory")
		c.is(refused.Id, pb.State_STATE_UNSPECIFIED)
	} else { // a store takes what memory cannot
		c.ok(err)
		c.require(c.stats().Frozen > 0 && len(c.get("0").Payload) == 16<<10, "%v", c.stats())
		refused.Id = "more"
	}
	c.require(c.reschedule("0", time.Minute).Outcome == pb.Outcome_OUTCOME_IN_TIME, "only growth is refused")

	_, err = fill(func(i int) *pb.ScheduleRequest {
		return &pb.ScheduleRequest{Queue: fmt.Sprint(i), Id: "a", DelayMs: later}
	})
	c.refused(err, codes.ResourceExhausted, "TOO_MANY_QUEUES", "the limit is 2 (--max-queues)")
	c.await("a purge to make room", func() bool { // nodes as small as these pass partitions to and fro
		_, err := c.api().Purge(c.ctx, &pb.PurgeRequest{Queue: c.queue, All: true})
		return err == nil && c.stats() == nil && c.call(refused) == nil
	})
}
