package queue

import (
	"math"
	"strings"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// crashOnPoison is one life of a consumer that takes all it can before it answers any, and dies of the timer "poison".
func (r *rig) crashOnPoison() (acked int) {
	c := r.watch(&pb.WatchRequest{MaxInFlight: 16})
	defer c.Part(Broken)
	for {
		firings := c.suspect()
		if len(firings) == 0 {
			firings = c.wait(0)
		}
		for _, f := range firings {
			if f.Id == "poison" {
				return acked
			}
			r.require(f.Attempt == 1, "%v has spent an attempt", f)
		}
		if r.ack(firings...); len(firings) == 0 {
			return acked
		}
		acked += len(firings)
	}
}

func TestAFiringThatKillsItsConsumerSpendsAttemptsAndItsNeighboursDoNot(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("poison", -time.Second, &pb.Options{MaxAttempts: 3})
		r.many(0, 100, 0, nil)
		acked := 0
		for range 6 {
			acked += r.crashOnPoison()
			r.sleep(time.Minute)
		}
		poison := r.get("poison")
		r.require(acked == 100 && poison.State == dead && strings.Contains(poison.LastError, "connection"), "%d were acked, and the poison is %v", acked, poison)
	})
}

func TestASuspectDoesNotWaitForEverForAnIdleWatcher(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		busy := r.watch(&pb.WatchRequest{MaxInFlight: 2, AckTimeoutMs: 3_600_000})
		r.after("long job", 0, nil)
		busy.next(0)
		r.after("a", 0, nil)
		for range 2 {
			c := r.watch(&pb.WatchRequest{})
			c.next(0)
			c.Part(Broken)
		}
		r.require(busy.next(suspectWait).Attempt == 1, "it has spent an attempt")
	})
}

func TestExtendRevokesOnlyWorkThatIsNoLongerWanted(t *testing.T) {
	resend := func(r *rig, f *pb.Firing, to string) *pb.Firing {
		r.release(f, true)
		return r.watch(&pb.WatchRequest{Consumer: to}).next(0)
	}
	for name, c := range map[string]struct {
		then    func(*rig, *pb.Firing)
		revoked bool
	}{
		"stopped": {func(r *rig, _ *pb.Firing) { r.stop("a") }, false},
		"force-stopped": {func(r *rig, _ *pb.Firing) {
			r.apply(&pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: r.queue, Id: "a", Force: true}}})
		}, true},
		"purged":                     {func(r *rig, _ *pb.Firing) { r.purge(nil) }, true},
		"rescheduled":                {func(r *rig, _ *pb.Firing) { r.reschedule("a", time.Hour) }, false},
		"rescheduled, then stopped":  {func(r *rig, _ *pb.Firing) { r.reschedule("a", time.Hour); r.stop("a") }, false},
		"waiting to be sent again":   {func(r *rig, f *pb.Firing) { r.release(f, true) }, false},
		"sent again to its consumer": {func(r *rig, f *pb.Firing) { resend(r, f, "me") }, false},
		"sent to another":            {func(r *rig, f *pb.Firing) { resend(r, f, "you") }, true},
		"finished by another":        {func(r *rig, f *pb.Firing) { r.ack(resend(r, f, "you")) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{}, func(r *rig) {
				r.after("a", 0, nil)
				f := r.watch(&pb.WatchRequest{Consumer: "me"}).next(0)
				c.then(r, f)
				r.require(r.revoked(f, "me") == c.revoked, "revoked is not %v", c.revoked)
			})
		})
	}
}

func TestTheLongestRetryIsCappedAndNotRefused(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("a", 0, nil)
		r.nack(r.watch(&pb.WatchRequest{}).next(0), &pb.NackRequest{RetryAfterMs: math.MaxInt64})
		r.require(r.since(r.get("a").DeadlineMs).Milliseconds() == horizonMs, "%v", r.get("a"))
	})
}

func TestTicksGivenUpAndStaleReceiptsAreCounted(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("a", 0, &pb.Options{EveryMs: 1000, MaxAttempts: 1})
		f := r.watch(&pb.WatchRequest{}).next(0)
		r.nack(f, new(pb.NackRequest))
		r.require(r.stats().TicksGivenUp == 1 && r.get("a").TicksGivenUp == 1, "%v; %v", r.stats(), r.get("a"))
		r.require(!r.ack(f) && !r.extend(f) && !r.release(f, false) && !r.nack(f, new(pb.NackRequest)) && !r.snooze(f, 0), "a receipt is still good")
		counts, _ := r.n.Counts()
		r.require(counts.StaleReceipts == 5, "%d stale receipts", counts.StaleReceipts)
	})
}

func TestWatchersComingAndGoingDoNotProlongASuspectsWait(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("long", 0, nil)
		busy := r.watch(&pb.WatchRequest{MaxInFlight: 10, AckTimeoutMs: 3600_000})
		defer busy.Part(Cancelled)
		busy.next(0)
		r.after("x", 0, nil)
		for range 2 {
			c := r.watch(&pb.WatchRequest{})
			c.next(0)
			c.Part(Broken)
		}
		for range 2 {
			if len(busy.wait(20*time.Second)) > 0 {
				return
			}
			r.watch(&pb.WatchRequest{Id: "other"}).Part(Cancelled)
		}
		r.Fatal("not sent in 40 s")
	})
}

func TestAForceStopRevokesWhatWasSentBeforeARecovery(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		log := &recordList{first: 1}
		r.reloadFrom(log)
		r.after("a", 0, nil)
		c := r.watch(&pb.WatchRequest{})
		f := c.next(0)
		c.Part(Cancelled)
		r.reloadFrom(log)
		r.apply(&pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: "q", Id: "a", Force: true}}})
		r.require(r.revoked(f, "me"), "not revoked")
	})
}
