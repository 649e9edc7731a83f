package service_test

import (
	"context"
	"fmt"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/service"
)

const hourMs = 3_600_000

func (c *conformance) StopIsFinal() {
	for name, options := range map[string]*pb.Options{"one-shot": nil, "repeating": {EveryMs: hourMs}} {
		c.each(name, func(c *conformance) {
			f, w := c.fire("a", options)
			c.stop(&pb.StopRequest{Id: "a"}, pb.Outcome_OUTCOME_TOO_LATE)
			c.require(c.is("a", pb.State_STATE_IN_FLIGHT).Stopped, "it does not show as stopped")
			c.same(c.reschedule("a", time.Hour), &pb.RescheduleResponse{Outcome: pb.Outcome_OUTCOME_NOT_FOUND})
			c.require(c.nack(f, &pb.NackRequest{RetryAfterMs: 1}), "stale")
			retry := w.next()
			c.require(retry.Generation == f.Generation && c.snooze(retry, &pb.SnoozeRequest{DelayMs: hourMs}), "%v followed %v", retry, f)
			c.is("a", pb.State_STATE_UNSPECIFIED)
		})
	}
}

func (c *conformance) KeepSaysWhatItKeptAndUpdateRevivesIt() {
	again := func(id string, ifExists pb.IfExists, options *pb.Options) *pb.ScheduleResponse {
		return c.schedule(&pb.ScheduleRequest{Id: id, DelayMs: new(int64(hourMs)), IfExists: ifExists, Options: options})
	}
	f, _ := c.fire("dead", nil)
	c.nack(f, &pb.NackRequest{GiveUp: true})
	kept := again("dead", pb.IfExists_IF_EXISTS_KEEP, nil)
	c.require(kept.State == pb.State_STATE_DEAD && kept.Generation == f.Generation, "%v", kept)
	revived := again("dead", pb.IfExists_IF_EXISTS_UPDATE, nil)
	c.require(revived.State == pb.State_STATE_PENDING && revived.Generation > f.Generation, "%v", revived)

	hourly := &pb.Options{EveryMs: hourMs}
	f, _ = c.fire("stopped", hourly)
	c.stop(&pb.StopRequest{Id: "stopped"}, pb.Outcome_OUTCOME_TOO_LATE)
	kept = again("stopped", pb.IfExists_IF_EXISTS_KEEP, hourly)
	c.require(kept.State == pb.State_STATE_IN_FLIGHT && kept.Stopped, "%v", kept)
	c.require(!again("stopped", pb.IfExists_IF_EXISTS_UPDATE, hourly).Stopped && c.ack(f), "it is still stopped, or its firing is stale")
	c.is("stopped", pb.State_STATE_PENDING)
}

func (c *conformance) TheLongestWaitsAreCapped() {
	nacked, _ := c.fire("nacked", nil)
	snoozed, _ := c.fire("snoozed", nil)
	c.require(c.nack(nacked, &pb.NackRequest{RetryAfterMs: math.MaxInt64}) && c.snooze(snoozed, &pb.SnoozeRequest{DelayMs: math.MaxInt64}), "stale")
	for _, id := range []string{"nacked", "snoozed"} {
		years := time.UnixMilli(c.is(id, pb.State_STATE_PENDING).DeadlineMs).Year() - time.Now().Year()
		c.require(years >= 99 && years <= 101, "%s waits for %d years", id, years)
	}
}

func (c *conformance) StatsCountsTheTicksGivenUp() {
	for i := range 10 {
		f, _ := c.fire(fmt.Sprint(i), &pb.Options{EveryMs: hourMs, MaxAttempts: 1})
		c.nack(f, &pb.NackRequest{})
	}
	c.require(c.stats().TicksGivenUp == 10 && c.get("0").TicksGivenUp == 1, "%v and %v", c.stats(), c.get("0"))
}

// release returns the stale receipts.
func (c *conformance) release(draining bool, firings ...*pb.Firing) []*pb.Receipt {
	c.t.Helper()
	resp, err := c.api().Release(c.ctx, &pb.ReleaseRequest{Queue: c.queue, Receipts: c.receipts(firings...), Draining: draining})
	c.ok(err)
	return resp.Stale
}

func (c *conformance) ReleaseSpendsNoAttempt() {
	const n = 20
	c.many("", n, 0, nil)
	w := c.watch(&pb.WatchRequest{MaxInFlight: n})
	first := w.take(n)
	c.require(len(c.release(false, first...)) == 0, "stale")
	second := w.take(n)
	resp := c.batch(&pb.BatchRequest{Releases: []*pb.ReleaseRequest{
		{Queue: c.queue, Receipts: c.receipts(first...)}, {Queue: c.queue, Receipts: c.receipts(second...)},
	}})
	c.require(len(resp.Errors) == 0 && len(resp.Releases[0].Stale) == n && len(resp.Releases[1].Stale) == 0, "%v", resp)
	for _, f := range w.take(n) {
		c.require(f.Attempt == 1, "%v", f)
	}
}

func (c *conformance) ADrainingConsumerGetsNoMore() {
	for name, drain := range map[string]func(*conformance, *pb.Firing) (left int){
		"release": func(c *conformance, f *pb.Firing) int { return 30 - len(c.release(true, f)) },
		"extend": func(c *conformance, f *pb.Firing) int {
			_, err := c.api().Extend(c.ctx, &pb.ExtendRequest{Queue: c.queue, Receipts: c.receipts(f), Draining: true})
			c.ok(err)
			c.ack(f)
			return 29
		},
	} {
		c.each(name, func(c *conformance) {
			c.many("", 30, 0, nil)
			draining := c.watch(&pb.WatchRequest{})
			left := drain(c, draining.next())
			c.watch(&pb.WatchRequest{MaxInFlight: 30}).take(left)
			c.require(len(draining.firings) == 0, "it was sent more")
		})
	}
}

func (c *conformance) ExtendSaysWhichWorkToAbandon() {
	redeliverTo := func(consumer string) func(*conformance, *firingStream) {
		return func(c *conformance, w *firingStream) {
			w.leave()
			c.watch(&pb.WatchRequest{MaxInFlight: 10, Consumer: consumer}).take(10)
		}
	}
	each := func(change func(*conformance, string)) func(*conformance, *firingStream) {
		return func(c *conformance, _ *firingStream) {
			for i := range 10 {
				change(c, fmt.Sprint(i))
			}
		}
	}
	for name, test := range map[string]struct {
		end     func(*conformance, *firingStream)
		revoked int
	}{
		"another consumer":   {redeliverTo("you"), 10},
		"the same consumer":  {redeliverTo("me"), 0},
		"a newer generation": {each(func(c *conformance, id string) { c.reschedule(id, time.Hour) }), 0},
		"a purge":            {func(c *conformance, _ *firingStream) { c.purge(&pb.PurgeRequest{All: true}, 10) }, 10},
		"a forced stop": {each(func(c *conformance, id string) {
			c.stop(&pb.StopRequest{Id: id, Force: true}, pb.Outcome_OUTCOME_TOO_LATE)
		}), 10},
	} {
		c.each(name, func(c *conformance) {
			c.many("", 10, 0, nil)
			w := c.watch(&pb.WatchRequest{MaxInFlight: 10, Consumer: "me"})
			receipts := c.receipts(w.take(10)...)
			test.end(c, w)
			resp, err := c.api().Extend(c.ctx, &pb.ExtendRequest{Queue: c.queue, Receipts: receipts, Consumer: "me"})
			c.ok(err)
			c.require(len(resp.Stale) == 10 && len(resp.Revoked) == test.revoked, "%d are stale, and %d revoked", len(resp.Stale), len(resp.Revoked))
		})
	}
}

func (c *conformance) MaxFiringsLeavesTheRestUnsent() {
	c.many("", 30, 0, nil)
	w := c.watch(&pb.WatchRequest{MaxInFlight: 30, MaxFirings: 3})
	sent := w.take(3)
	c.ack(sent[0])
	c.each("a round trip through every node", func(c *conformance) {
		c.many("", 30, 0, nil)
		c.watch(&pb.WatchRequest{MaxInFlight: 30}).take(30)
	})
	ready := c.list(&pb.Filter{State: pb.State_STATE_READY}, 100)
	c.require(len(ready) == 27 && c.stats().InFlight == 2 && len(w.firings) == 0, "%v", c.stats())
	c.stop(&pb.StopRequest{Id: ready[0].Id}, pb.Outcome_OUTCOME_IN_TIME)
	c.watch(&pb.WatchRequest{MaxInFlight: 30}).take(26)
}

func (c *conformance) DeliveriesOutliveAPlannedRestart() {
	const n = 40
	c = c.deploy(service.Limits{})
	c.many("", n, 0, nil)
	w := c.watch(&pb.WatchRequest{MaxInFlight: n})
	running := w.take(n)
	restarted := c.restartAll()
	if !restarted { // where timers end with the process, only the stream can be checked
		c.ok(c.servers[0].Shutdown(c.ctx))
	}
	_, more := <-w.firings
	if c.require(!more, "the old stream was sent more"); !restarted {
		return
	}
	other := c.watch(&pb.WatchRequest{MaxInFlight: n})
	c.require(c.stats().InFlight == n, "%v", c.stats())
	for _, f := range running[1:] {
		c.require(c.extend(f) && c.ack(f), "%v is stale", f)
	}
	c.require(len(other.firings) == 0, "a running job went to another consumer")
	c.require(len(c.release(false, running[0])) == 0, "stale")
	again := other.next()
	c.require(again.Id == running[0].Id && again.Attempt == 1, "%v", again)
}

// consumeUntilPoisoned acks firings one by one, and drops its connection as a crash would when it meets the poison.
func (c *conformance) consumeUntilPoisoned(acked map[string]bool) {
	sockets := make(chan net.Conn, 1)
	conn, err := grpc.NewClient(c.nodes[int(c.calls.Inc())%len(c.nodes)].Target(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			sockets <- socket
			return socket, err
		}))
	c.ok(err)
	defer conn.Close()
	stream, err := pb.NewTimerServiceClient(conn).Watch(c.ctx, &pb.WatchRequest{Queue: c.queue, MaxInFlight: 16, AckTimeoutMs: hourMs})
	c.ok(err)
	for {
		resp, err := stream.Recv()
		c.ok(err)
		for _, f := range resp.Firings {
			if f.Id == "poison" {
				c.ok((<-sockets).Close())
				return
			}
			c.require(f.Attempt == 1 && c.ack(f), "%v", f)
			acked[f.Id] = true
		}
	}
}

func (c *conformance) AFiringThatKillsItsConsumerSpendsAttemptsAndItsNeighboursDoNot() {
	once := &pb.Options{MaxAttempts: 1}
	c.after("poison", 0, once)
	for i := range 100 {
		c.after(fmt.Sprint(i), 0, once)
	}
	acked := map[string]bool{}
	for crashes := 0; c.get("poison").State != pb.State_STATE_DEAD; crashes++ {
		c.require(crashes < 10, "it is still alive after %d crashes", crashes)
		c.consumeUntilPoisoned(acked)
		c.await("every node to see the crash", func() bool { return c.stats().Watchers == 0 })
	}
	c.require(c.get("poison").LastError != "", "it does not say why it died")
	for w := c.watch(&pb.WatchRequest{MaxInFlight: 16}); len(acked) < 100; {
		f := w.next()
		c.require(f.Attempt == 1 && c.ack(f), "%v", f)
		acked[f.Id] = true
	}
	c.require(c.stats().Dead == 1, "%v", c.stats())
}

func (c *conformance) CancelledStreamsMakeNoSuspects() {
	c.after("a", 0, &pb.Options{MaxAttempts: 1})
	for range 6 {
		w := c.watch(&pb.WatchRequest{})
		c.require(w.next().Attempt == 1, "an attempt was spent")
		w.leave()
	}
}
