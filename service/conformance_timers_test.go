package service_test

import (
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (c *conformance) GetDescribesWhatWasScheduled() {
	at := time.Now().Add(time.Hour).UnixMilli()
	options := &pb.Options{
		Priority: pb.Priority_PRIORITY_LOW, Cron: "0 9 * * MON", TimeZone: "Asia/Tokyo",
		MaxAttempts: 3, MaxDelayMs: 7_200_000, GraceMs: 500,
	}
	payload := []byte{0, 0xff, '\n', 0x80}
	resp := c.schedule(&pb.ScheduleRequest{Id: "注文 1", AtMs: at, Payload: payload, Options: options})
	c.require(resp.Generation != 0, "no generation")
	c.same(resp, &pb.ScheduleResponse{State: pb.State_STATE_PENDING, Previous: pb.Outcome_OUTCOME_NOT_FOUND, Generation: resp.Generation, DeadlineMs: at})
	c.same(c.get("注文 1"), &pb.Timer{
		Queue: c.queue, Id: "注文 1", Generation: resp.Generation, State: pb.State_STATE_PENDING,
		DeadlineMs: at, WallClock: true, Payload: payload, Options: options,
	})
}

func (c *conformance) DelayCountsFromTheCall() {
	for _, delay := range []time.Duration{time.Hour, 1 << 32 * time.Millisecond, 36_525 * 24 * time.Hour, -time.Hour} {
		earliest := time.Now().Add(delay).UnixMilli() - 1
		resp := c.after(delay.String(), delay, nil)
		c.require(earliest <= resp.DeadlineMs && resp.DeadlineMs <= time.Now().Add(delay).UnixMilli(), "%v gave %v", delay, resp)
		timer := c.get(delay.String())
		c.require(!timer.WallClock && (timer.State == pb.State_STATE_READY) == (delay < 0), "%v gave %v", delay, timer)
	}
}

func (c *conformance) NamesAreExact() {
	c.after("id", time.Hour, nil)
	for _, other := range []string{"ID", "id ", "i"} {
		c.is(other, pb.State_STATE_UNSPECIFIED)
	}
	c.each("another queue", func(c *conformance) { c.is("id", pb.State_STATE_UNSPECIFIED) })
}

func (c *conformance) TimersFireOnceAndNeverEarly() {
	const n = 40
	w := c.watch(&pb.WatchRequest{MaxInFlight: n})
	due, scheduled := map[string]time.Time{}, map[string]*pb.ScheduleResponse{}
	for i := range n {
		id, at := fmt.Sprint(i), time.Now().Add(time.Duration(60+i)*time.Millisecond)
		if i%2 == 0 {
			due[id], scheduled[id] = at, c.after(id, time.Duration(60+i)*time.Millisecond, nil)
		} else {
			due[id] = time.UnixMilli(at.UnixMilli())
			scheduled[id] = c.schedule(&pb.ScheduleRequest{Id: id, AtMs: at.UnixMilli(), Payload: []byte(id)})
		}
	}
	var firings []*pb.Firing
	for range n {
		f := w.next()
		c.require(!time.Now().Before(due[f.Id]), "%v is %v early", f, time.Until(due[f.Id]))
		c.require(f.Generation == scheduled[f.Id].GetGeneration() && string(f.Payload) == f.Id && f.Attempt == 1 && f.Delivery != 0 &&
			max(f.DeadlineMs-scheduled[f.Id].DeadlineMs, scheduled[f.Id].DeadlineMs-f.DeadlineMs) <= 1, "%v fired as %v", scheduled[f.Id], f)
		delete(scheduled, f.Id)
		firings = append(firings, f)
	}
	c.require(c.ack(firings...), "stale")
	c.require(len(c.list(nil, 100)) == 0, "acked timers remain")
}

func (c *conformance) SchedulingTwiceFailsOrKeeps() {
	first := c.after("a", time.Hour, nil)
	before := c.get("a")
	_, err := c.api().Schedule(c.ctx, &pb.ScheduleRequest{Queue: c.queue, Id: "a", DelayMs: new(int64(0))})
	c.refused(err, codes.AlreadyExists, "ALREADY_EXISTS", `"a"`, "if_exists")
	kept := c.schedule(&pb.ScheduleRequest{Id: "a", DelayMs: new(int64(0)), IfExists: pb.IfExists_IF_EXISTS_KEEP})
	c.same(kept, &pb.ScheduleResponse{State: pb.State_STATE_PENDING, Previous: pb.Outcome_OUTCOME_IN_TIME, Generation: first.Generation, DeadlineMs: first.DeadlineMs})
	c.same(c.get("a"), before)
}

func (c *conformance) EveryIfExistsModeCreatesAMissingTimer() {
	for number, name := range pb.IfExists_name {
		resp := c.schedule(&pb.ScheduleRequest{Id: name, DelayMs: new(int64(3_600_000)), IfExists: pb.IfExists(number)})
		c.require(resp.Previous == pb.Outcome_OUTCOME_NOT_FOUND, "%s: %v", name, resp)
		c.is(name, pb.State_STATE_PENDING)
	}
}

func (c *conformance) ReplaceSupersedesAFiring() {
	f, _ := c.fire("a", &pb.Options{MaxAttempts: 2})
	replace := &pb.ScheduleRequest{Id: "a", DelayMs: new(int64(3_600_000)), Payload: []byte("new"), IfExists: pb.IfExists_IF_EXISTS_REPLACE}
	resp := c.schedule(replace)
	c.require(resp.Previous == pb.Outcome_OUTCOME_TOO_LATE && resp.Generation > f.Generation, "%v", resp)
	c.require(!c.ack(f), "a superseded firing was acked")
	c.same(c.get("a"), &pb.Timer{
		Queue: c.queue, Id: "a", Generation: resp.Generation, State: pb.State_STATE_PENDING, DeadlineMs: resp.DeadlineMs, Payload: []byte("new"),
	})
	c.require(c.schedule(replace).Previous == pb.Outcome_OUTCOME_IN_TIME, "the new generation was never sent")
}

func (c *conformance) UpdateKeepsTheDeadlineUnlessThePeriodChanges() {
	declare := func(payload string, options *pb.Options) *pb.ScheduleResponse {
		return c.schedule(&pb.ScheduleRequest{Id: "a", Payload: []byte(payload), Options: options, IfExists: pb.IfExists_IF_EXISTS_UPDATE})
	}
	first := declare("1", &pb.Options{EveryMs: 3_600_000})
	options := &pb.Options{EveryMs: 3_600_000, Priority: pb.Priority_PRIORITY_HIGH}
	c.same(declare("2", options), &pb.ScheduleResponse{State: pb.State_STATE_PENDING, Previous: pb.Outcome_OUTCOME_IN_TIME, Generation: first.Generation, DeadlineMs: first.DeadlineMs})
	c.same(c.get("a").Options, options)
	c.require(string(c.get("a").Payload) == "2", "the payload was not set")

	slower := declare("3", &pb.Options{EveryMs: 7_200_000})
	c.require(slower.Generation > first.Generation && slower.DeadlineMs >= first.DeadlineMs+3_599_999, "%v after %v", slower, first)
	yearly := declare("4", &pb.Options{Cron: "@yearly"})
	c.require(time.UnixMilli(yearly.DeadlineMs).UTC().Format("01-02 15:04:05.000") == "01-01 00:00:00.000", "%v", yearly)
}

func (c *conformance) UpdateKeepsAnOutstandingFiring() {
	f, _ := c.fire("a", &pb.Options{EveryMs: 3_600_000})
	resp := c.schedule(&pb.ScheduleRequest{Id: "a", Options: &pb.Options{EveryMs: 7_200_000}, IfExists: pb.IfExists_IF_EXISTS_UPDATE})
	c.require(resp.Previous == pb.Outcome_OUTCOME_TOO_LATE && resp.Generation == f.Generation, "%v", resp)
	c.require(c.extend(f) && c.ack(f), "the firing was superseded")
	c.require(c.is("a", pb.State_STATE_PENDING).DeadlineMs == f.DeadlineMs+7_200_000, "the new period does not apply")
}

func (c *conformance) RescheduleKeepsPayloadAndOptions() {
	c.same(c.reschedule("a", 0), &pb.RescheduleResponse{Outcome: pb.Outcome_OUTCOME_NOT_FOUND})
	c.is("a", pb.State_STATE_UNSPECIFIED)

	first := c.after("a", time.Hour, &pb.Options{Priority: pb.Priority_PRIORITY_HIGH, MaxAttempts: 4})
	want := c.get("a")
	at := time.Now().Add(2 * time.Hour).UnixMilli()
	resp, err := c.api().Reschedule(c.ctx, &pb.RescheduleRequest{Queue: c.queue, Id: "a", AtMs: at})
	c.ok(err)
	c.require(resp.Outcome == pb.Outcome_OUTCOME_IN_TIME && resp.Generation > first.Generation && resp.DeadlineMs == at, "%v", resp)
	want.Generation, want.DeadlineMs, want.WallClock = resp.Generation, at, true
	c.same(c.get("a"), want)

	w := c.watch(&pb.WatchRequest{})
	now := c.reschedule("a", 0)
	f := w.next()
	c.require(f.Generation == now.Generation, "%v fired after %v", f, now)
	c.require(c.reschedule("a", time.Hour).Outcome == pb.Outcome_OUTCOME_TOO_LATE, "it had been sent")
	c.require(!c.ack(f), "a superseded firing was acked")
	c.is("a", pb.State_STATE_PENDING)
}

func (c *conformance) IfGenerationGuardsAChange() {
	old := c.after("a", time.Hour, nil).Generation
	current := c.reschedule("a", time.Hour).Generation
	before := c.get("a")
	_, err := c.api().Reschedule(c.ctx, &pb.RescheduleRequest{Queue: c.queue, Id: "a", DelayMs: new(int64(0)), IfGeneration: old})
	c.refused(err, codes.FailedPrecondition, "WRONG_GENERATION", fmt.Sprint(old), fmt.Sprint(current))
	_, err = c.api().Stop(c.ctx, &pb.StopRequest{Queue: c.queue, Id: "a", IfGeneration: old, Force: true})
	c.refused(err, codes.FailedPrecondition, "WRONG_GENERATION", fmt.Sprint(old), fmt.Sprint(current))
	c.same(c.get("a"), before)

	moved, err := c.api().Reschedule(c.ctx, &pb.RescheduleRequest{Queue: c.queue, Id: "a", DelayMs: new(int64(0)), IfGeneration: current})
	c.ok(err)
	c.stop(&pb.StopRequest{Id: "a", IfGeneration: moved.Generation}, pb.Outcome_OUTCOME_IN_TIME)
	c.stop(&pb.StopRequest{Id: "a", IfGeneration: moved.Generation}, pb.Outcome_OUTCOME_NOT_FOUND)
}

func (c *conformance) StopIsInTimeUntilTheFiringIsSent() {
	last := uint64(0)
	for _, delay := range []time.Duration{time.Hour, 0} {
		generation := c.after("a", delay, nil).Generation
		c.require(generation > last, "generation %d follows %d", generation, last)
		last = generation
		c.stop(&pb.StopRequest{Id: "a"}, pb.Outcome_OUTCOME_IN_TIME)
		c.stop(&pb.StopRequest{Id: "a"}, pb.Outcome_OUTCOME_NOT_FOUND)
	}
	c.after("b", 0, nil)
	c.require(c.watch(&pb.WatchRequest{}).next().Id == "b", "a stopped timer fired")
}

func (c *conformance) ALateStopLeavesTheFiringAndEndsTheTicks() {
	f, w := c.fire("a", &pb.Options{EveryMs: 1})
	c.stop(&pb.StopRequest{Id: "a"}, pb.Outcome_OUTCOME_TOO_LATE)
	c.require(c.nack(f, &pb.NackRequest{RetryAfterMs: 1}), "stale")
	again := w.next()
	c.require(again.Generation == f.Generation && c.ack(again), "%v followed %v", again, f)
	c.is("a", pb.State_STATE_UNSPECIFIED)
}

func (c *conformance) AForcedStopDropsTheFiringAndItsRetries() {
	sent, _ := c.fire("sent", nil)
	retrying, _ := c.fire("retrying", nil)
	c.nack(retrying, &pb.NackRequest{RetryAfterMs: 3_600_000})
	for _, f := range []*pb.Firing{sent, retrying} {
		c.stop(&pb.StopRequest{Id: f.Id, Force: true}, pb.Outcome_OUTCOME_TOO_LATE)
		c.is(f.Id, pb.State_STATE_UNSPECIFIED)
		c.require(!c.ack(f), "%v outlived the stop", f)
	}
}

func (c *conformance) StopAndTheDeadlineHaveOneWinner() {
	const n = 600
	w := c.watch(&pb.WatchRequest{MaxInFlight: n + 1})
	schedules, stops := new(pb.BatchRequest), new(pb.BatchRequest)
	for i := range n {
		schedules.Schedules = append(schedules.Schedules, &pb.ScheduleRequest{Queue: c.queue, Id: fmt.Sprint(i), DelayMs: new(int64(i % 30))})
		stops.Stops = append(stops.Stops, &pb.StopRequest{Queue: c.queue, Id: fmt.Sprint(i)})
	}
	c.batch(schedules)
	late := map[string]bool{}
	for i, resp := range c.batch(stops).Stops {
		if resp.Outcome != pb.Outcome_OUTCOME_IN_TIME {
			late[fmt.Sprint(i)] = true
		}
	}
	for len(late) > 0 {
		f := w.next()
		c.require(late[f.Id], "%v came twice, or after a stop in time", f)
		delete(late, f.Id)
	}
	c.after("last", 0, nil)
	c.require(w.next().Id == "last", "a timer fired after a stop in time")
}

func (c *conformance) APeriodKeepsItsPhase() {
	const period = 7
	w := c.watch(&pb.WatchRequest{MaxInFlight: 5})
	c.schedule(&pb.ScheduleRequest{Id: "a", Options: &pb.Options{EveryMs: period}})
	last := w.next()
	for range 4 {
		c.require(c.ack(last), "stale")
		f := w.next()
		c.require(f.Generation > last.Generation && f.DeadlineMs-last.DeadlineMs == int64(f.Missed+1)*period, "%v followed %v", f, last)
		last = f
	}
}

func (c *conformance) ACronResumesAtItsLatestTickInItsZone() {
	const day = 24 * 3_600_000
	midnight := time.Now().Add(time.Minute).UnixMilli() / day * day
	tick := midnight - 9*3_600_000 // Tokyo's
	if tick+day < time.Now().UnixMilli() {
		tick += day
	}
	c.schedule(&pb.ScheduleRequest{Id: "a", AtMs: tick - 10*day, Options: &pb.Options{Cron: "@daily", TimeZone: "Asia/Tokyo"}})
	w := c.watch(&pb.WatchRequest{})
	c.ack(w.next())
	f := w.next()
	c.require(f.Missed >= 9 && f.DeadlineMs == tick+int64(f.Missed-9)*day && f.DeadlineMs <= time.Now().UnixMilli(), "%v, with a tick at %d", f, tick)
}

func (c *conformance) MaxDelayCapsABurst() {
	options := &pb.Options{MaxDelayMs: 3_600_000}
	first := c.after("a", 30*time.Minute, options)
	end := first.DeadlineMs + 1_800_000
	c.require(c.reschedule("a", 2*time.Hour).DeadlineMs == end, "Reschedule passed the cap")
	replaced := c.schedule(&pb.ScheduleRequest{Id: "a", AtMs: end + 5, Options: options, IfExists: pb.IfExists_IF_EXISTS_REPLACE})
	c.require(replaced.DeadlineMs == end, "Replace passed the cap")
}

func (c *conformance) GraceHoldsAnOverdueTimerAfterAPause() {
	c.pause(true)
	c.after("graced", 0, &pb.Options{GraceMs: 3_600_000})
	c.after("plain", 0, nil)
	w := c.watch(&pb.WatchRequest{MaxInFlight: 2})
	resumed := time.Now()
	c.pause(false)
	c.require(w.next().Id == "plain", "the grace was ignored")
	c.await("the grace", func() bool { return c.get("graced").State == pb.State_STATE_PENDING })
	c.require(c.get("graced").DeadlineMs >= resumed.Add(time.Hour).UnixMilli()-1, "the grace is short")
	c.require(c.reschedule("graced", 0).Outcome == pb.Outcome_OUTCOME_IN_TIME, "it was sent")
	c.require(w.next().Id == "graced", "a later generation needs no grace")
}
