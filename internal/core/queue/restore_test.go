package queue

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestATimerRestoredInTheMillisecondOfItsDeadlineIsReadyOnlyIfItWasDue(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		req := new(pb.BatchRequest)
		for _, state := range []pb.State{pending, ready, inFlight} {
			req.Restores = append(req.Restores, &pb.Timer{Queue: r.queue, Id: state.String(), State: state, DeadlineMs: r.wall().UnixMilli()})
		}
		r.apply(req)
		r.require(r.stats().Ready == 2 && r.stats().Pending == 1, "%v", r.stats())
	})
}

// moveTo restores every timer of r's queue in another, as export and import would.
func (r *rig) moveTo(to *rig) {
	for req := (&pb.ListRequest{PageSize: 1000}); ; {
		timers := r.page(req)
		for _, timer := range timers {
			timer.Queue = to.queue
		}
		if to.apply(&pb.BatchRequest{Restores: timers}); req.PageToken == "" {
			return
		}
	}
}

func TestARestoredRepeatingTimerKeepsItsTicks(t *testing.T) {
	for name, options := range map[string]*pb.Options{"every": {EveryMs: 3_600_000}, "cron": {Cron: "@hourly"}} {
		for _, answer := range []string{"nack", "snooze"} {
			t.Run(name+" after a "+answer, func(t *testing.T) {
				withRig(t, Config{}, func(r *rig) {
					r.schedule(&pb.ScheduleRequest{Id: "a", Options: options})
					if f := r.watch(&pb.WatchRequest{}).next(time.Hour); answer == "nack" {
						r.nack(f, &pb.NackRequest{RetryAfterMs: 70 * 60_000})
					} else {
						r.snooze(f, 70*time.Minute)
					}
					copied := r.in("copy")
					r.moveTo(copied)
					c := copied.watch(&pb.WatchRequest{})
					copied.ack(c.wait(2 * time.Hour)...)
					next := r.since(copied.get("a").DeadlineMs)
					r.require(next == 2*time.Hour, "the tick after the first is at %v", next)
				})
			})
		}
	}
}

func TestARestoredOverdueTimerGetsItsGrace(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("a", -time.Hour, &pb.Options{GraceMs: 5000})
		r.moveTo(r.in("copy"))
		r.in("copy").watch(&pb.WatchRequest{}).next(5 * time.Second)
	})
}

func TestARestoredTimerIsStillStopped(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.after("a", 0, &pb.Options{EveryMs: 1000})
		r.watch(&pb.WatchRequest{}).next(0)
		r.stop("a")
		copied := r.in("copy")
		r.moveTo(copied)
		r.require(copied.ack(copied.watch(&pb.WatchRequest{}).next(0)) && copied.get("a") == nil, "it goes on: %v", copied.get("a"))
	})
}

func TestWhatFilledANodeIsRestoredInAnyOrder(t *testing.T) {
	var exported []*pb.Timer
	limits := Limits{Memory: 4 << 20}
	withRig(t, Config{Limits: limits}, func(r *rig) {
		for _, r.queue = range []string{"large", "small"} {
			r.fill(make([]byte, 100))
			for req := (&pb.ListRequest{PageSize: 1000}); ; {
				if exported = append(exported, r.page(req)...); req.PageToken == "" {
					break
				}
			}
		}
	})
	slices.Reverse(exported)
	withRig(t, Config{Limits: limits}, func(r *rig) { r.apply(&pb.BatchRequest{Restores: exported}) })
}

func TestACronThatIsNotUTF8IsListedAndRestored(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		stored := &pb.Options{Cron: "*-\xff * * * *"}
		r.apply(&pb.BatchRequest{Restores: []*pb.Timer{{Queue: r.queue, Id: "a", DeadlineMs: r.wall().UnixMilli(), Options: stored}}})
		_, err := proto.Marshal(r.get("a"))
		r.require(err == nil, "%v", err)
		r.moveTo(r.in("copy"))
		errs := r.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: r.queue, Id: "b", Options: stored}}}).Errors
		r.require(len(errs) == 1, "a new timer may have it")
	})
}
