package queue

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestDeadlinesAtOddFractionsAreKeptToTheNanosecond(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		random, c := rand.New(rand.NewPCG(1, 2)), r.watch(&pb.WatchRequest{})
		for range 100 {
			r.sleep(time.Duration(random.Int64N(1e9)))
			delay := time.Duration(1+random.Int64N(2000)) * time.Millisecond
			r.after("delay", delay, nil)
			r.ack(c.next(delay))
			at := r.wall().Add(delay).Truncate(time.Millisecond)
			r.schedule(&pb.ScheduleRequest{Id: "at", AtMs: at.UnixMilli()})
			r.ack(c.next(at.Sub(r.wall())))
		}
	})
}

func TestCloseDeadlinesAllFireInSilence(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		c := r.watch(&pb.WatchRequest{MaxInFlight: 10})
		for i := range 5 {
			r.after(fmt.Sprint(i), time.Duration(5-i)*time.Millisecond, nil)
		}
		for i := range 5 {
			r.require(c.next(time.Millisecond).Id == fmt.Sprint(4-i), "out of order")
		}
	})
}

func TestFarDeadlinesAreKeptAndTheFarPastIsDueNow(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		c := r.watch(&pb.WatchRequest{MaxInFlight: 10})
		r.schedule(&pb.ScheduleRequest{Id: "past", DelayMs: new(int64(math.MinInt64)), Options: &pb.Options{EveryMs: horizonMs}})
		r.ack(c.next(0))
		r.require(r.get("past").State == pending, "%v", r.get("past"))
		r.stop("past")

		const century = horizonMs * time.Millisecond
		r.after("2^32", 1<<32*time.Millisecond, nil)
		r.after("century", century, &pb.Options{Priority: pb.Priority_PRIORITY_IDLE, EveryMs: horizonMs, MaxDelayMs: horizonMs})
		r.stall(1<<32*time.Millisecond - time.Millisecond)
		r.ack(c.next(time.Millisecond))
		r.stall(century - 1<<32*time.Millisecond - time.Millisecond)
		r.ack(c.next(time.Millisecond))
		r.require(r.since(r.get("century").DeadlineMs) == 2*century && c.wait(time.Second) == nil, "%v", r.get("century"))
	})
}

func TestAFiringWaitsOutDisconnections(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		generation := r.after("a", time.Second, &pb.Options{MaxAttempts: 1}).Generation
		r.watch(&pb.WatchRequest{}).Part(Cancelled)
		for range 3 {
			r.sleep(time.Minute)
			c := r.watch(&pb.WatchRequest{})
			f := c.next(0)
			r.require(f.Generation == generation && f.Attempt == 1, "%v", f)
			c.Part(Cancelled)
		}
		counts, lateness := r.n.Counts()
		r.require(counts == Counts{Scheduled: 1, Fired: 1, Redelivered: 2} && lateness.Sum == 59, "%+v, %v s late", counts, lateness.Sum)
	})
}

func TestAckTimeoutsRunFromSendingOrExtending(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		c := r.watch(&pb.WatchRequest{MaxInFlight: 2})
		r.after("a", 0, nil)
		r.after("b", 10*time.Second, nil)
		a, b := c.next(0), c.next(10*time.Second)
		r.sleep(5 * time.Second)
		r.require(r.extend(a), "stale")
		again := c.next(25 * time.Second)
		r.require(again.Id == "b" && again.Attempt == 2, "%v", again)
		r.require(!r.nack(b, &pb.NackRequest{GiveUp: true}) && !r.snooze(b, 0) && !r.extend(b), "a late answer was taken")
		r.require(c.next(5*time.Second).Id == "a", "a was not next")
		r.require(c.next(25*time.Second).Attempt == 3, "a late answer touched the new delivery")
	})
}

func TestManyFiringsTimeOutTogether(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, 500, 0, nil)
		r.require(len(r.watch(&pb.WatchRequest{MaxInFlight: 500, AckTimeoutMs: 10}).wait(0)) == 500, "not all were sent")
		r.sleep(10 * time.Millisecond)
		r.require(r.stats().Ready == 500, "%v", r.stats())
	})
}

func TestBackoffDoublesWithJitterFromASecondToFiveMinutes(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, 50, 0, nil)
		c := r.watch(&pb.WatchRequest{MaxInFlight: 50})
		for failed := range 70 {
			least, waits := min(time.Second<<min(failed, 10), 150*time.Second), map[time.Duration]bool{}
			firings := c.wait(0)
			r.require(len(firings) == 50, "%d were retried", len(firings))
			for _, f := range firings {
				r.require(int(f.Attempt) == failed+1 && r.nack(f, &pb.NackRequest{}), "%v", f)
				wait := time.UnixMilli(r.get(f.Id).DeadlineMs).Sub(r.wall())
				r.require(least <= wait && wait <= min(2*least, 5*time.Minute), "failure %d waits %v", failed+1, wait)
				waits[wait] = true
			}
			r.require(len(waits) > 10, "50 retries have %d different waits", len(waits))
			r.stall(5 * time.Minute)
		}
	})
}

func TestAThousandUnconsumedTicksComeToTwoFirings(t *testing.T) {
	for _, options := range []*pb.Options{{EveryMs: 60_000}, {Cron: "* * * * *"}} {
		withRig(t, Config{}, func(r *rig) {
			r.schedule(&pb.ScheduleRequest{Id: "a", Options: options})
			r.stall(1000*time.Minute + 20*time.Second)
			c := r.watch(&pb.WatchRequest{MaxInFlight: 100})
			for _, want := range []struct {
				after, tick time.Duration
				missed      uint64
			}{{0, time.Minute, 0}, {0, 1000 * time.Minute, 998}, {40 * time.Second, 1001 * time.Minute, 0}} {
				f := c.next(want.after)
				r.require(r.since(f.DeadlineMs) == want.tick && f.Missed == want.missed, "%v gave %v, want %+v", options, f, want)
				r.ack(f)
			}
		})
	}
}

func TestTicksKeepTheirPhaseThroughRetriesAndSnoozes(t *testing.T) {
	for _, options := range []*pb.Options{{EveryMs: 10_000}, {Cron: "*/10 * * * * *"}} {
		withRig(t, Config{}, func(r *rig) {
			r.schedule(&pb.ScheduleRequest{Id: "a", Options: options})
			c := r.watch(&pb.WatchRequest{})
			r.nack(c.next(10*time.Second), &pb.NackRequest{RetryAfterMs: 1000})
			r.snooze(c.next(time.Second), 2*time.Second)
			r.snooze(c.next(2*time.Second), 3*time.Second)
			r.ack(c.next(3 * time.Second))
			f := c.next(4 * time.Second)
			r.require(f.Attempt == 1 && f.Missed == 0 && r.get("a").LastError == "", "%v", f)
		})
	}
}

func TestCronAtHalfPastTwoFiresOnceOnTheDaysThatClocksChange(t *testing.T) {
	for _, days := range [][]string{
		{"2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"},
		{"2027-10-30T00:30:00Z", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"},
	} {
		withRig(t, Config{}, func(r *rig) {
			c := r.watch(&pb.WatchRequest{})
			for i, day := range days {
				tick, err := time.Parse(time.RFC3339, day)
				r.require(err == nil, "%v", err)
				r.stall(tick.Sub(r.wall()) - time.Second)
				if i == 0 {
					r.schedule(&pb.ScheduleRequest{Id: "a", Options: &pb.Options{Cron: "30 2 * * *", TimeZone: "Europe/Berlin"}})
				}
				r.ack(c.next(time.Second))
			}
		})
	}
}

func TestGraceLetsHeartbeatsRenewAfterAnOutage(t *testing.T) {
	for name, outage := range map[string]func(*rig){
		"stall": func(r *rig) { r.stall(time.Minute) },
		"pause": func(r *rig) {
			r.pause(true)
			r.sleep(time.Minute)
			r.pause(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{Partitions: 2}, func(r *rig) {
				c, grace := r.watch(&pb.WatchRequest{MaxInFlight: 10, AckTimeoutMs: 3_600_000}), &pb.Options{GraceMs: 5000}
				r.after("renewed", 10*time.Second, grace)
				r.after("lost", 10*time.Second, grace)
				r.after("due just after", 61*time.Second, grace)
				r.after("plain", 10*time.Second, nil)
				outage(r)
				r.require(c.next(0).Id == "plain", "a graced timer fired")
				r.require(c.wait(4*time.Second) == nil, "a graced timer fired")
				r.require(r.reschedule("renewed", 2*time.Second).Outcome == pb.Outcome_OUTCOME_IN_TIME, "too late to renew")
				r.require(r.since(r.get("due just after").DeadlineMs) == 65*time.Second, "%v", r.get("due just after"))
				r.stop("due just after")
				first, second := c.next(time.Second), c.next(time.Second)
				r.require(first.Id == "lost" && second.Id == "renewed", "out of order")
			})
		})
	}
}

func TestGraceAppliesOnceAndOnlyAfterAnOutage(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		c := r.watch(&pb.WatchRequest{})
		r.after("a", time.Second, &pb.Options{GraceMs: 10_000})
		r.pause(false) // it was not paused
		r.ack(c.next(time.Second))

		r.after("b", time.Second, &pb.Options{GraceMs: 10_000})
		r.stall(5 * time.Second)
		r.stall(5 * time.Second)
		c.next(5 * time.Second)
	})
}
