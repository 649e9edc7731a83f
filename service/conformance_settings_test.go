package service_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/grpc/metadata"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/service"
)

func (c *conformance) configure(settings *pb.QueueSettings, toClear ...string) *pb.QueueSettings {
	c.t.Helper()
	resp, err := c.api().Configure(c.ctx, &pb.ConfigureRequest{Queue: c.queue, Settings: settings, Clear: toClear})
	c.ok(err)
	return resp.Settings
}

// restartAll restarts each node in turn, and returns false if that would lose the timers.
func (c *conformance) restartAll() bool {
	for i := 0; i < len(c.servers) && !c.configs[0].Memory; i++ {
		c.restart(i)
	}
	return !c.configs[0].Memory
}

func (c *conformance) ConfigureChangesOnlyWhatItNames() {
	c.configure(&pb.QueueSettings{Rate: new(2.5), MaxAttempts: new(uint32(3))})
	want := &pb.QueueSettings{Rate: new(2.5), MaxInFlight: new(uint32(7))}
	c.same(c.configure(&pb.QueueSettings{MaxInFlight: new(uint32(7))}, "max_attempts"), want)
	_, err := c.api().Configure(c.ctx, &pb.ConfigureRequest{Queue: c.queue, Settings: &pb.QueueSettings{Rate: new(-1.0), MaxInFlight: new(uint32(1))}})
	c.require(err != nil && strings.Contains(err.Error(), "rate is -1"), "%v", err)
	for range c.nodes {
		c.same(c.stats().Settings, want)
	}
	c.configure(nil, "rate", "max_in_flight")
	c.require(c.stats() == nil, "an empty queue remains")
}

func (c *conformance) AQueuesRetriesApplyToTimersThatSetNone() {
	const n = 20
	c.configure(&pb.QueueSettings{MaxAttempts: new(uint32(2)), MinBackoffMs: new(int64(1)), MaxBackoffMs: new(int64(2))})
	c.many("", n, 0, nil)
	c.after("its own", 0, &pb.Options{MaxAttempts: 3})
	w := c.watch(&pb.WatchRequest{})
	for range 2*n + 3 {
		c.nack(w.next(), &pb.NackRequest{})
	}
	c.require(c.stats().Dead == n+1 && c.get("its own").FailedAttempts == 3, "%v", c.stats())

	c.configure(&pb.QueueSettings{MinBackoffMs: new(int64(hourMs)), MaxBackoffMs: new(int64(hourMs))})
	c.after("slow", 0, nil)
	c.nack(w.next(), &pb.NackRequest{})
	slow := c.get("slow")
	c.require(slow.DeadlineMs-slow.LastFailedMs >= hourMs/2, "%v", slow)
}

// consume has a consumer on each node handle n firings between them, one at a time each.
func (c *conformance) consume(perNode, n int, handle func(askedFor time.Time)) {
	var consumers sync.WaitGroup
	var watches []*firingStream
	done, left := make(chan struct{}), atomic.NewInt32(int32(n))
	for range perNode * len(c.nodes) {
		askedFor := time.Now()
		w := c.watch(&pb.WatchRequest{})
		watches = append(watches, w)
		consumers.Go(func() {
			for f := range w.firings {
				handle(askedFor)
				askedFor = time.Now()
				if _, err := c.api().Ack(c.ctx, &pb.AckRequest{Queue: c.queue, Receipts: c.receipts(f)}); err != nil {
					c.t.Error(err)
				}
				if left.Dec() == 0 {
					close(done)
				}
			}
		})
	}
	select {
	case <-done:
	case <-c.ctx.Done():
		c.t.Errorf("%d firings never came", left.Load())
	}
	for _, w := range watches {
		w.leave()
	}
	consumers.Wait()
}

func (c *conformance) ARateHoldsInEverySpanOverAllConsumers() {
	const rate, burst, n = 100, 10, 80
	c.configure(&pb.QueueSettings{Rate: new(float64(rate)), Burst: new(uint32(burst))})
	c.many("", n, 0, nil)
	// A firing was sent after its consumer had room for it, and before it arrived.
	type span struct{ from, to time.Time }
	var mu sync.Mutex
	var sent []span
	c.consume(2, n, func(askedFor time.Time) {
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, span{askedFor, time.Now()})
	})
	for _, first := range sent {
		within := 0
		for _, last := range sent {
			if !last.from.Before(first.from) {
				within++
				c.require(float64(within) <= rate*last.to.Sub(first.from).Seconds()+burst, "%d were sent in %v", within, last.to.Sub(first.from))
			}
		}
	}
}

func (c *conformance) MaxInFlightHoldsOverAllConsumers() {
	const limit, n = 2, 60
	c.configure(&pb.QueueSettings{MaxInFlight: new(uint32(limit))})
	c.many("", n, 0, nil)
	var running atomic.Int32
	c.consume(4, n, func(time.Time) {
		if now := running.Inc(); now > limit {
			c.t.Errorf("%d are running", now)
		}
		time.Sleep(2 * time.Millisecond)
		running.Dec()
	})
}

func (c *conformance) LimitsHoldThroughAHandover() {
	c = c.deploy(service.Limits{})
	rated, capped := *c, *c
	rated.queue, capped.queue = "rated", "capped"
	rated.configure(&pb.QueueSettings{Rate: new(0.001), Burst: new(uint32(5))})
	capped.configure(&pb.QueueSettings{MaxInFlight: new(uint32(5))})
	rated.many("", 30, 0, nil)
	capped.many("", 30, 0, nil)
	old := capped.watch(&pb.WatchRequest{MaxInFlight: 30})
	held, w, tokens := old.take(5), old, 5
	if c.restartAll() {
		tokens = 0 // the bucket was full, but a new owner cannot know that
		for f := range old.firings {
			c.t.Fatalf("%v was sent during the handover", f)
		}
		w = capped.watch(&pb.WatchRequest{MaxInFlight: 30})
	}
	idle := rated.watch(&pb.WatchRequest{MaxInFlight: 30})
	for _, f := range held {
		c.require(capped.ack(f), "stale")
		w.next()
		c.require(capped.stats().InFlight == 5, "%v", capped.stats())
	}
	c.await("the rate to hold it back", func() bool { return rated.stats().Throttled })
	c.require(int(rated.stats().InFlight) <= tokens, "more than %d were sent: %v", tokens, rated.stats())
	rated.configure(nil, "rate", "burst")
	idle.take(30)
}

func (c *conformance) HistorySaysHowEachTimerEndedAndWhoEndedIt() {
	const token = "0123456789abcdef"
	tokens := filepath.Join(c.t.TempDir(), "tokens")
	c.ok(os.WriteFile(tokens, []byte(token+" admin *\n"+token+" name support\n"), 0o600))
	c.ctx = metadata.AppendToOutgoingContext(c.ctx, "authorization", "Bearer "+token)
	c = c.deploy(service.Limits{}, func(cfg service.Config) service.Config {
		cfg.Tokens, cfg.KeepEnded = tokens, time.Hour
		return cfg
	})
	const n = 10
	c.many("acked", n, 0, []byte("p"))
	c.many("stopped", n, time.Hour, []byte("p"))
	c.many("purged", n, time.Hour, []byte("p"))
	c.ack(c.watch(&pb.WatchRequest{MaxInFlight: n}).take(n)...)
	stops := &pb.BatchRequest{Caller: "forged"}
	for i := range n {
		stops.Stops = append(stops.Stops, &pb.StopRequest{Queue: c.queue, Id: fmt.Sprint("stopped", i)})
	}
	c.batch(stops)
	c.purge(&pb.PurgeRequest{All: true, Caller: "forged"}, n)

	ended := c.list(&pb.Filter{State: pb.State_STATE_ENDED}, 100)
	c.require(len(ended) == 3*n && len(c.list(nil, 100)) == 0 && c.stats().Ended == 3*n, "%d have ended: %v", len(ended), c.stats())
	for _, timer := range ended {
		how := strings.TrimRight(timer.Id, "0123456789")
		c.require(timer.Ending.String() == "ENDING_"+strings.ToUpper(how) && timer.Sent == (how == "acked") && timer.EndedBy == "support" &&
			timer.DeadlineMs == timer.EndedMs+hourMs && len(timer.Payload) == 0, "%v", timer)
	}
	c.is("acked0", pb.State_STATE_ENDED)
	c.purge(&pb.PurgeRequest{Filter: &pb.Filter{State: pb.State_STATE_ENDED}}, 3*n)
	c.is("acked0", pb.State_STATE_UNSPECIFIED)
}

func (c *conformance) HistoryMakesRetriesExact() {
	c.configure(&pb.QueueSettings{KeepEndedMs: new(int64(hourMs))})
	c.after("unsent", time.Hour, nil)
	f, w := c.fire("sent", nil)
	c.ack(f)
	w.leave()
	for range 2 {
		c.stop(&pb.StopRequest{Id: "unsent"}, pb.Outcome_OUTCOME_IN_TIME)
		c.stop(&pb.StopRequest{Id: "sent"}, pb.Outcome_OUTCOME_TOO_LATE)
	}
	var states []pb.State
	for _, ifExists := range []pb.IfExists{pb.IfExists_IF_EXISTS_ONCE, pb.IfExists_IF_EXISTS_KEEP} {
		states = append(states, c.schedule(&pb.ScheduleRequest{Id: "sent", DelayMs: new(int64(hourMs)), IfExists: ifExists}).State)
	}
	c.require(slices.Equal(states, []pb.State{pb.State_STATE_ENDED, pb.State_STATE_PENDING}), "ONCE and KEEP gave %v", states)

	c.configure(&pb.QueueSettings{KeepEndedMs: new(int64(20))})
	c.stop(&pb.StopRequest{Id: "sent"}, pb.Outcome_OUTCOME_IN_TIME)
	c.await("it to be forgotten", func() bool { return c.get("sent") == nil })
}
