package queue

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (r *rig) wantOrder(c *consumer, want string) {
	r.Helper()
	got := strings.Join(c.drain(), " ")
	r.require(got == want, "the order was %q, want %q", got, want)
}

func TestEachPriorityIsAPatience(t *testing.T) {
	for priority, patience := range map[pb.Priority]time.Duration{
		pb.Priority_PRIORITY_HIGH:        250 * time.Millisecond,
		pb.Priority_PRIORITY_UNSPECIFIED: 5 * time.Second,
		pb.Priority_PRIORITY_NORMAL:      5 * time.Second,
		pb.Priority_PRIORITY_LOW:         10 * time.Second,
		pb.Priority_PRIORITY_IDLE:        12 * 24 * time.Hour,
	} {
		withRig(t, Config{}, func(r *rig) {
			options, immediate := &pb.Options{Priority: priority}, &pb.Options{Priority: pb.Priority_PRIORITY_IMMEDIATE}
			r.after("younger", -patience, options)
			r.after("tie1", -patience-time.Millisecond, options)
			r.after("tie2", 0, immediate)
			r.after("tie3", -patience-time.Millisecond, options)
			r.after("older", -patience-2*time.Millisecond, options)
			var got []string
			for _, f := range r.watch(&pb.WatchRequest{MaxInFlight: 5}).wait(0) {
				got = append(got, fmt.Sprint(f.Id, ":", f.Overdue))
			}
			r.require(slices.Equal(got, []string{"older:true", "tie1:true", "tie2:true", "tie3:true", "younger:false"}), "%v gave %v", priority, got)
		})
	}
}

func TestTiesGoInTheOrderScheduled(t *testing.T) {
	withRig(t, Config{Partitions: 4}, func(r *rig) {
		r.many(0, 3000, time.Second, nil)
		r.sleep(time.Second)
		ids := r.watch(&pb.WatchRequest{MaxInFlight: 700}).drain()
		r.require(len(ids) == 3000, "%d fired", len(ids))
		for i, id := range ids {
			r.require(id == fmt.Sprint(i), "%s was number %d", id, i)
		}
	})
}

func TestSnoozeYieldsToUrgentWorkAndKeepsItsPlace(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("long", 0, nil)
		r.after("next", 0, nil)
		c := r.watch(&pb.WatchRequest{})
		f := c.next(0)
		r.sleep(time.Second)
		r.after("urgent", 0, &pb.Options{Priority: pb.Priority_PRIORITY_HIGH})
		r.snooze(f, 0)
		r.wantOrder(c, "urgent long next")
	})
}

func TestDebounceWithoutPauseFiresBehindTheBacklog(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("backlog", 0, nil)
		touch := &pb.ScheduleRequest{Id: "debounced", DelayMs: new(int64(300)), IfExists: pb.IfExists_IF_EXISTS_REPLACE, Options: &pb.Options{MaxDelayMs: 1000}}
		r.schedule(touch)
		r.after("tie", time.Second, nil)
		for range 50 {
			r.sleep(100 * time.Millisecond)
			r.require(r.reschedule("debounced", 300*time.Millisecond).Outcome == pb.Outcome_OUTCOME_IN_TIME, "it was sent")
			r.schedule(touch)
		}
		r.after("later", 0, nil)
		firings := r.watch(&pb.WatchRequest{MaxInFlight: 4}).wait(0)
		r.require(len(firings) == 4 && firings[0].Id == "backlog" && firings[3].Id == "later", "%v", firings)
		r.require(r.since(r.get("debounced").DeadlineMs) == time.Second, "%v", r.get("debounced"))

		// Sending ended the burst.
		resp := r.reschedule("debounced", time.Minute)
		r.require(resp.Outcome == pb.Outcome_OUTCOME_TOO_LATE && r.since(resp.DeadlineMs) == 6*time.Second, "%v", resp)
	})
}

func TestACappedDebounceKeepsItsPlaceAmongTies(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("debounced", time.Minute, &pb.Options{MaxDelayMs: 1000})
		r.after("tie", time.Second, nil)
		r.sleep(2 * time.Second)
		r.reschedule("debounced", time.Minute)
		r.wantOrder(r.watch(&pb.WatchRequest{}), "debounced tie")
	})
}

func TestWatchersInLineGetEvenShares(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		var consumers []*consumer
		for range 3 {
			consumers = append(consumers, r.watch(&pb.WatchRequest{MaxInFlight: 100}))
			consumers[len(consumers)-1].getInLine()
		}
		r.many(0, 30, 0, nil)
		for _, c := range consumers {
			r.require(len(c.wait(0)) == 10, "the shares are uneven")
			c.getInLine()
		}
		for i := range 9 {
			r.many(30+i, 31+i, 0, nil)
			consumers[i%3].next(0)
			consumers[i%3].getInLine()
		}
	})
}

func TestAWatcherThatLetsFiringsTimeOutIsPassedOver(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		frozen, well := r.watch(&pb.WatchRequest{MaxInFlight: 10, AckTimeoutMs: 100}), r.watch(&pb.WatchRequest{MaxInFlight: 10})
		r.after("a", 0, nil)
		frozen.next(0)
		frozen.getInLine()
		r.require(well.next(100*time.Millisecond).Attempt == 2, "no attempt was spent")
		well.getInLine()
		r.after("b", 0, nil)
		well.next(0)
	})
}

func TestAWatcherThatLeavesOnItsTurnStrandsNothing(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		leaving, staying := r.watch(&pb.WatchRequest{}), r.watch(&pb.WatchRequest{})
		leaving.getInLine()
		staying.getInLine()
		r.after("a", 0, nil)
		leaving.Part(Cancelled)
		staying.next(0)
	})
}

func TestOldestReadySkipsTimersThatHaveLeft(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, 2000, -time.Hour, nil)
		r.many(2000, 5000, -time.Minute, nil)
		r.after("idle", -2*time.Minute, &pb.Options{Priority: pb.Priority_PRIORITY_IDLE})
		r.require(r.stats().OldestReadyMs == 3_600_000, "%v", r.stats())
		r.purge(&pb.Filter{DueBeforeMs: r.wall().Add(-30 * time.Minute).UnixMilli()})
		r.require(r.stats().OldestReadyMs == 120_000, "%v", r.stats())
	})
}
