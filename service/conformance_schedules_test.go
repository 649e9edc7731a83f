package service_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (c *conformance) preview(req *pb.ScheduleRequest, count uint32) []int64 {
	c.t.Helper()
	req.Queue = c.queue
	resp, err := c.api().Preview(c.ctx, &pb.PreviewRequest{Schedule: req, Count: count})
	c.ok(err)
	return resp.TicksMs
}

func (c *conformance) HeadersReachTheConsumer() {
	headers := map[string]string{"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "tenant": "注文"}
	errs := c.batch(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: c.queue, Id: "a", DelayMs: new(int64(0)), Headers: headers}}}).Errors
	c.require(len(errs) == 0 && maps.Equal(c.get("a").Headers, headers), "%v, %v", errs, c.get("a"))
	for range c.nodes {
		w := c.watch(&pb.WatchRequest{})
		f := w.next()
		c.require(maps.Equal(f.Headers, headers), "%v", f)
		w.leave()
	}
	c.invalid(&pb.ScheduleRequest{Queue: c.queue, Id: "b", DelayMs: new(int64(0)), Headers: map[string]string{"k": strings.Repeat("v", pb.MaxHeaders)}}, "headers")
}

func (c *conformance) CalendarsKeepTheDayAndTheClockTime() {
	berlin, err := time.LoadLocation("Europe/Berlin")
	c.ok(err)
	at := func(month time.Month, day int) int64 {
		return time.Date(2097, month, day, 9, 0, 0, 0, berlin).UnixMilli()
	}
	monthly := &pb.ScheduleRequest{Id: "monthly", AtMs: at(1, 31), Options: &pb.Options{EveryMonths: 1, TimeZone: "Europe/Berlin"}}
	want := []int64{at(1, 31), at(2, 28), at(3, 31), at(4, 30), at(5, 31), at(6, 30)}
	c.require(slices.Equal(c.preview(monthly, 6), want) && c.get("monthly") == nil, "the preview is %v", c.preview(monthly, 6))
	c.schedule(monthly)
	got, err := c.api().Get(c.ctx, &pb.GetRequest{Queue: c.queue, Id: "monthly"})
	c.ok(err)
	c.require(got.Timer.DeadlineMs == want[0] && slices.Equal(got.NextTicksMs, want[1:]), "%v", got)

	fortnightly := c.preview(&pb.ScheduleRequest{Id: "a", Options: &pb.Options{EveryDays: 14, TimeZone: "Europe/Berlin", NotBeforeMs: at(3, 10), UntilMs: at(4, 7)}}, 10)
	c.require(slices.Equal(fortnightly, []int64{at(3, 10), at(3, 24), at(4, 7)}), "%v", fortnightly)
	c.invalid(&pb.ScheduleRequest{Queue: c.queue, Id: "a", Options: &pb.Options{EveryDays: 1, EveryMonths: 1}}, "every_months")
}

func (c *conformance) ABoundedTimerEnds() {
	declare := func() *pb.ScheduleResponse {
		return c.schedule(&pb.ScheduleRequest{Id: "a", IfExists: pb.IfExists_IF_EXISTS_UPDATE, Options: &pb.Options{EveryMs: 5, MaxTicks: 3}})
	}
	declare()
	w := c.watch(&pb.WatchRequest{})
	c.ack(w.next())
	c.nack(w.next(), &pb.NackRequest{GiveUp: true})
	last := w.next()
	declare()
	timer := c.get("a")
	c.require(timer.Ticks == 2 && timer.LastSuccessMs != 0, "%v", timer)
	c.ack(last)
	c.is("a", pb.State_STATE_UNSPECIFIED)

	over := c.schedule(&pb.ScheduleRequest{Id: "over", Options: &pb.Options{Cron: "@daily", UntilMs: time.Now().UnixMilli() - hourMs}})
	c.require(over.State == pb.State_STATE_ENDED && c.get("over") == nil, "%v", over)
}

func (c *conformance) JitterIsFixedByTheName() {
	at, deadlines := time.Now().UnixMilli()+hourMs, map[int64]bool{}
	for i := range 20 {
		req := &pb.ScheduleRequest{Id: fmt.Sprint(i), AtMs: at, IfExists: pb.IfExists_IF_EXISTS_REPLACE, Options: &pb.Options{JitterMs: hourMs}}
		deadline := c.schedule(req).DeadlineMs
		c.require(at <= deadline && deadline <= at+hourMs && c.schedule(req).DeadlineMs == deadline && c.preview(req, 1)[0] == deadline, "%d for %d", deadline, at)
		deadlines[deadline] = true
	}
	c.require(len(deadlines) > 15, "the deadlines are %v", deadlines)

	tick := time.Now().UnixMilli() - 60_000
	c.schedule(&pb.ScheduleRequest{Id: "due", AtMs: tick, Options: &pb.Options{EveryMs: hourMs, JitterMs: 50_000}})
	f := c.watch(&pb.WatchRequest{}).next()
	c.require(f.TickMs == tick && f.DeadlineMs >= tick, "%v", f)
	c.invalid(&pb.ScheduleRequest{Queue: c.queue, Id: "a", Options: &pb.Options{EveryMs: 1000, JitterMs: 1000}}, "jitter_ms")
}

func (c *conformance) RunningNowKeepsTheTicks() {
	first := c.after("a", time.Hour, &pb.Options{EveryMs: hourMs})
	runNow := func() pb.Outcome {
		resp, err := c.api().Reschedule(c.ctx, &pb.RescheduleRequest{Queue: c.queue, Id: "a", DelayMs: new(int64(0)), KeepPhase: true})
		c.ok(err)
		return resp.Outcome
	}
	c.require(runNow() == pb.Outcome_OUTCOME_IN_TIME, "it was not run")
	f := c.watch(&pb.WatchRequest{}).next()
	c.require(runNow() == pb.Outcome_OUTCOME_TOO_LATE && c.extend(f) && c.ack(f), "the run in flight was started again")
	c.require(c.is("a", pb.State_STATE_PENDING).DeadlineMs == first.DeadlineMs, "%v", c.get("a"))
}

func (c *conformance) SnoozeContinuesAtATime() {
	f, _ := c.fire("a", nil)
	at := time.Now().UnixMilli() + hourMs
	c.invalid(&pb.SnoozeRequest{Queue: c.queue, Receipt: c.receipts(f)[0], AtMs: at, DelayMs: 1}, "at_ms")
	c.require(c.snooze(f, &pb.SnoozeRequest{AtMs: at}), "stale")
	timer := c.is("a", pb.State_STATE_PENDING)
	c.require(timer.DeadlineMs == at && timer.WallClock, "%v", timer)
}

func (c *conformance) ListGivesTheSoonestFirstInPages() {
	const n = 100
	start, req := time.Now().UnixMilli()+hourMs, new(pb.BatchRequest)
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: c.queue, Id: fmt.Sprintf("%03d", i), AtMs: start + int64(i/3), Payload: []byte("p")})
	}
	c.batch(req)
	for _, byDeadline := range []bool{true, false} {
		var ids []string
		for page := (&pb.ListRequest{Queue: c.queue, PageSize: 7, ByDeadline: byDeadline, OmitPayloads: true}); len(ids) == 0 || page.PageToken != ""; {
			resp, err := c.api().List(c.ctx, page)
			c.ok(err)
			c.require(len(resp.Timers) <= 7, "a page has %d", len(resp.Timers))
			for _, timer := range resp.Timers {
				c.require(len(timer.Payload) == 0, "%v", timer)
				ids = append(ids, timer.Id)
			}
			page.PageToken = resp.NextPageToken
		}
		c.require(len(ids) == n && slices.IsSorted(ids) == byDeadline && len(slices.Compact(ids)) == n, "by deadline %t: %v", byDeadline, ids)
	}
}
