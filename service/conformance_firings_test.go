package service_test

import (
	"slices"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/service"
)

func (c *conformance) ASilentWatchHasAHeartbeat() {
	const silence = 50 * time.Millisecond
	c = c.deploy(service.Limits{}, func(cfg service.Config) service.Config { return service.WithHeartbeat(cfg, silence) })
	start := time.Now()
	stream, err := c.api().Watch(c.ctx, &pb.WatchRequest{Queue: c.queue})
	c.ok(err)
	for range 3 {
		resp, err := stream.Recv()
		c.ok(err)
		c.same(resp, &pb.WatchResponse{})
	}
	c.require(time.Since(start) >= 2*silence, "two came after %v", time.Since(start))
}

func (c *conformance) AckNamesItsStaleReceipts() {
	f, _ := c.fire("a", nil)
	unsent := c.after("unsent", time.Hour, nil)
	stale := []*pb.Receipt{
		{Id: "a", Generation: f.Generation - 1, Delivery: f.Delivery},
		{Id: "missing", Generation: 1, Delivery: 2},
		{Id: "unsent", Generation: unsent.Generation},
	}
	byID := func(a, b *pb.Receipt) int { return strings.Compare(a.Id, b.Id) }
	extended, err := c.api().Extend(c.ctx, &pb.ExtendRequest{Queue: c.queue, Receipts: slices.Concat(stale, c.receipts(f))})
	c.ok(err)
	slices.SortFunc(extended.Stale, byID)
	c.same(extended, &pb.ExtendResponse{Stale: stale})
	acked, err := c.api().Ack(c.ctx, &pb.AckRequest{Queue: c.queue, Receipts: slices.Concat(stale, c.receipts(f))})
	c.ok(err)
	slices.SortFunc(acked.Stale, byID)
	c.same(acked, &pb.AckResponse{Stale: stale})
	c.is("a", pb.State_STATE_UNSPECIFIED)
	c.is("unsent", pb.State_STATE_PENDING)
	c.require(!c.ack(f), "acked twice")
	c.require(c.ack(), "no receipts, yet a stale one")
}

func (c *conformance) NackRetriesUntilTheAttemptsRunOut() {
	f, w := c.fire("a", &pb.Options{MaxAttempts: 3})
	for attempt := uint32(2); attempt <= 3; attempt++ {
		nacked := time.Now()
		c.require(c.nack(f, &pb.NackRequest{RetryAfterMs: 10}), "stale")
		retry := w.next()
		c.require(time.Since(nacked) >= 10*time.Millisecond, "the retry was early")
		c.require(retry.Attempt == attempt && retry.Generation == f.Generation && retry.Delivery != f.Delivery, "%v followed %v", retry, f)
		f = retry
	}
	failed := time.Now().UnixMilli() - 1
	c.nack(f, &pb.NackRequest{Reason: "503"})
	letter := c.is("a", pb.State_STATE_DEAD)
	c.require(letter.FailedAttempts == 3 && letter.LastError == "503" && letter.LastFailedMs >= failed, "%v", letter)

	c.reschedule("a", 0)
	revived := w.next()
	c.require(revived.Attempt == 1 && revived.Generation > f.Generation && string(revived.Payload) == "a", "%v", revived)
	c.nack(revived, &pb.NackRequest{GiveUp: true})
	c.is("a", pb.State_STATE_DEAD)
	c.stop(&pb.StopRequest{Id: "a"}, pb.Outcome_OUTCOME_TOO_LATE)
	c.is("a", pb.State_STATE_UNSPECIFIED)
}

func (c *conformance) NackKeepsAKibibyteOfItsReasonAndShowsTheWait() {
	f, _ := c.fire("a", nil)
	c.nack(f, &pb.NackRequest{Reason: strings.Repeat("€", 1000), RetryAfterMs: 3_600_000})
	timer := c.is("a", pb.State_STATE_PENDING)
	c.require(timer.LastError == strings.Repeat("€", 341), "kept %d bytes", len(timer.LastError))
	c.require(timer.DeadlineMs == timer.LastFailedMs+3_600_000, "%v", timer)
}

func (c *conformance) GivingUpMovesARepeatingTimerOn() {
	f, _ := c.fire("a", &pb.Options{EveryMs: 3_600_000})
	c.nack(f, &pb.NackRequest{GiveUp: true})
	timer := c.is("a", pb.State_STATE_PENDING)
	c.require(timer.Generation > f.Generation && timer.DeadlineMs == f.DeadlineMs+3_600_000 && timer.FailedAttempts == 0, "%v", timer)
}

func (c *conformance) SnoozeCarriesProgressForward() {
	f, w := c.fire("a", nil)
	for _, step := range []struct {
		req  *pb.SnoozeRequest
		want string
	}{
		{&pb.SnoozeRequest{}, "a"},
		{&pb.SnoozeRequest{DelayMs: 10, Payload: []byte("page 2")}, "page 2"},
		{&pb.SnoozeRequest{Payload: []byte{}}, ""},
	} {
		snoozed := time.Now()
		c.require(c.snooze(f, step.req), "stale")
		next := w.next()
		c.require(time.Since(snoozed).Milliseconds() >= step.req.DelayMs, "%v came back early", step.req)
		c.require(next.Generation > f.Generation && next.Attempt == 1 && string(next.Payload) == step.want, "%v gave %v", step.req, next)
		c.require(!c.ack(f), "the snoozed generation was acked")
		f = next
	}
}

func (c *conformance) OnlyAckOutlivesItsDelivery() {
	c.after("a", 0, nil)
	slow := c.watch(&pb.WatchRequest{AckTimeoutMs: 10})
	old := slow.next()
	c.require(slow.next().Attempt == 2, "an ack timeout spends an attempt")
	slow.leave()
	current := c.watch(&pb.WatchRequest{}).next()
	before := c.is("a", pb.State_STATE_IN_FLIGHT)
	c.require(before.LastError == "ack timeout" && current.Generation == old.Generation, "%v", before)

	c.require(!c.nack(old, &pb.NackRequest{GiveUp: true}), "a late Nack was taken")
	c.require(!c.snooze(old, &pb.SnoozeRequest{Payload: []byte("late")}), "a late Snooze was taken")
	c.require(!c.extend(old), "a late Extend was taken")
	c.same(c.get("a"), before)
	c.require(c.extend(current) && c.ack(old), "stale")
	c.is("a", pb.State_STATE_UNSPECIFIED)
}

func (c *conformance) ALostWatcherSpendsNoAttempt() {
	c.after("a", 0, &pb.Options{MaxAttempts: 1})
	first := c.watch(&pb.WatchRequest{})
	f := first.next()
	second := c.watch(&pb.WatchRequest{})
	first.leave()
	again := second.next()
	c.require(again.Generation == f.Generation && again.Attempt == 1 && again.Delivery != f.Delivery, "%v followed %v", again, f)
	c.stop(&pb.StopRequest{Id: "a"}, pb.Outcome_OUTCOME_TOO_LATE)
}

func (c *conformance) AWatcherHoldsNoMoreThanItsLimit() {
	for name, limit := range map[string]uint32{"zero means one": 0, "five": 5} {
		c.each(name, func(c *conformance) {
			c.many("", 30, 0, nil)
			w := c.watch(&pb.WatchRequest{MaxInFlight: limit})
			held := int(max(limit, 1))
			for left := 30; left > 0; left -= held {
				firings := w.take(held)
				stats := c.stats()
				c.require(int(stats.InFlight) == held && int(stats.Ready) == left-held && len(w.firings) == 0, "%v", stats)
				c.ack(firings...)
			}
		})
	}
}

func (c *conformance) CreditReturnsHoweverADeliveryEnds() {
	for name, end := range map[string]func(*conformance, *pb.Firing){
		"ack":        func(c *conformance, f *pb.Firing) { c.ack(f) },
		"nack":       func(c *conformance, f *pb.Firing) { c.nack(f, &pb.NackRequest{RetryAfterMs: 3_600_000}) },
		"give up":    func(c *conformance, f *pb.Firing) { c.nack(f, &pb.NackRequest{GiveUp: true}) },
		"snooze":     func(c *conformance, f *pb.Firing) { c.snooze(f, &pb.SnoozeRequest{DelayMs: 3_600_000}) },
		"reschedule": func(c *conformance, f *pb.Firing) { c.reschedule(f.Id, time.Hour) },
		"forced stop": func(c *conformance, f *pb.Firing) {
			c.stop(&pb.StopRequest{Id: f.Id, Force: true}, pb.Outcome_OUTCOME_TOO_LATE)
		},
		"replace": func(c *conformance, f *pb.Firing) {
			c.schedule(&pb.ScheduleRequest{Id: f.Id, DelayMs: new(int64(3_600_000)), IfExists: pb.IfExists_IF_EXISTS_REPLACE})
		},
		"purge": func(c *conformance, f *pb.Firing) { c.purge(&pb.PurgeRequest{Filter: &pb.Filter{IdPrefix: f.Id}}, 1) },
	} {
		c.each(name, func(c *conformance) {
			c.many("", 6, 0, nil)
			w := c.watch(&pb.WatchRequest{})
			for range 6 {
				end(c, w.next())
			}
		})
	}
	c.each("ack timeout", func(c *conformance) {
		for _, id := range []string{"a", "b", "c", "d"} {
			c.after(id, 0, &pb.Options{MaxAttempts: 1})
		}
		c.watch(&pb.WatchRequest{AckTimeoutMs: 5}).take(4)
		c.await("four dead letters", func() bool { return c.stats().Dead == 4 })
	})
}

func (c *conformance) WatchersShareAQueue() {
	const n = 300
	var watchers []*firingStream
	for range 3 {
		watchers = append(watchers, c.watch(&pb.WatchRequest{MaxInFlight: n}))
	}
	// In tens, because a watcher that is busy sending is passed over.
	for sent := 10; sent <= n; sent += 10 {
		c.many(strings.Repeat("x", sent/10)+"-", 10, 0, nil)
		c.await("the firings", func() bool {
			return len(watchers[0].firings)+len(watchers[1].firings)+len(watchers[2].firings) == sent
		})
	}
	seen := map[string]bool{}
	for i, w := range watchers {
		c.require(len(w.firings) >= n/10, "watcher %d got %d of %d", i, len(w.firings), n)
		for _, f := range w.take(len(w.firings)) {
			c.require(!seen[f.Id], "%v went to two watchers", f)
			seen[f.Id] = true
		}
	}
}

func (c *conformance) AWatcherOfOneIDComesFirst() {
	all := c.watch(&pb.WatchRequest{MaxInFlight: 20})
	for id := range strings.FieldsSeq("a b c d e f g h i j k l") {
		one := c.watch(&pb.WatchRequest{Id: id, MaxInFlight: 10})
		c.after(id, 0, nil)
		c.after("not "+id, 0, nil)
		c.require(one.next().Id == id && all.next().Id == "not "+id, "the firings went astray")
		one.leave()
		f := all.next()
		c.require(f.Id == id, "got %v once the watcher of %s had left", f, id)
		c.ack(f)
	}
}

// A cluster orders each node's firings alone, so this is checked where there is one node.
func (c *conformance) ABacklogIsServedByDeadlinePlusPatience() {
	now := time.Now().UnixMilli()
	overdue := map[string]bool{}
	add := func(id string, agoMs int64, priority pb.Priority, late bool) {
		c.schedule(&pb.ScheduleRequest{Id: id, AtMs: now - agoMs, Options: &pb.Options{Priority: priority}})
		overdue[id] = late
	}
	add("7", 60_000, pb.Priority_PRIORITY_IDLE, false)
	add("6", 60_000, pb.Priority_PRIORITY_LOW, true)
	add("4", 60_000, pb.Priority_PRIORITY_NORMAL, true)
	add("5", 60_000, pb.Priority_PRIORITY_UNSPECIFIED, true)
	add("3", 60_000, pb.Priority_PRIORITY_HIGH, true)
	add("2", 60_000, pb.Priority_PRIORITY_IMMEDIATE, true)
	add("1", 71_000, pb.Priority_PRIORITY_LOW, true)
	var order string
	for _, f := range c.watch(&pb.WatchRequest{MaxInFlight: 7}).take(7) {
		c.require(f.Overdue == overdue[f.Id], "%v", f)
		order += f.Id
	}
	c.require(len(c.nodes) > 1 || order == "1234567", "the order was %s", order)
}

func (c *conformance) PauseHoldsBackFiringsAlone() {
	c.pause(true)
	c.same(c.stats(), &pb.QueueStats{Queue: c.queue, Paused: true})
	c.pause(false)
	c.require(c.stats() == nil, "an empty queue remains")

	held, _ := c.fire("held", nil)
	c.pause(true)
	c.pause(true)
	all, one := c.watch(&pb.WatchRequest{MaxInFlight: 20}), c.watch(&pb.WatchRequest{Id: "0"})
	c.many("", 10, 0, nil)
	c.require(c.ack(held), "stale")
	c.each("another queue", func(c *conformance) { c.fire("a", nil) })
	c.require(c.stats().Ready == 10, "%v", c.stats())
	c.stop(&pb.StopRequest{Id: "9"}, pb.Outcome_OUTCOME_IN_TIME)
	c.pause(false)
	all.take(8)
	one.next()
}
