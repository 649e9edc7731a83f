package queue

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestHistorySaysWhoEndedATimerAndIsOnlySeenWhenAskedFor(t *testing.T) {
	withRig(t, Config{KeepEnded: time.Hour}, func(r *rig) {
		r.after("late", 0, nil)
		r.after("live", day, nil)
		f := r.watch(&pb.WatchRequest{}).next(0)
		r.apply(&pb.BatchRequest{Caller: "billing", Stops: []*pb.StopRequest{{Queue: r.queue, Id: "late"}}})
		r.apply(&pb.BatchRequest{Caller: "worker", Acks: []*pb.AckRequest{{Queue: r.queue, Receipts: r.receipts(f)}}})
		past := r.page(&pb.ListRequest{Filter: &pb.Filter{State: ended}})
		r.require(len(past) == 1 && past[0].Ending == pb.Ending_ENDING_STOPPED && past[0].EndedBy == "billing" && past[0].Sent, "%v", past)
		r.require(len(r.page(new(pb.ListRequest))) == 1 && r.purge(nil) == 1 && r.stats().Ended == 2, "%v", r.stats())

		past[0].Queue = "copy"
		r.apply(&pb.BatchRequest{Restores: past})
		copied := r.in("copy").get("late")
		copied.Generation = past[0].Generation
		r.require(proto.Equal(copied, past[0]), "%v was restored as %v", past[0], copied)

		r.require(r.purge(&pb.Filter{State: ended, IdPrefix: "li"}) == 1 && r.get("live") == nil, "%v", r.stats())
		r.sleep(time.Hour)
		r.require(r.get("late") == nil, "it is remembered for too long")
	})
}

func TestAtTheLimitAQueueForgetsItsOwnOldestHistory(t *testing.T) {
	withRig(t, Config{KeepEnded: day, Limits: Limits{Memory: 1 << 20 << stripeBitsFor(rigShards())}}, func(r *rig) {
		log := &recordList{first: 1}
		other, done := r.in("other"), 0
		churn := func() {
			r.many(done, done+1000, time.Hour, nil)
			stops := new(pb.BatchRequest)
			for i := range 1000 {
				stops.Stops = append(stops.Stops, &pb.StopRequest{Queue: r.queue, Id: fmt.Sprint(done + i)})
			}
			r.apply(stops)
			done += 1000
			r.sleep(time.Millisecond)
		}
		r.reloadFrom(log)
		other.after("a", time.Hour, nil)
		other.stop("a")
		for r.stats().ForgottenEarly < 5000 {
			churn()
		}
		// A copy of the journal has the history in the order of memory.
		r.require(r.n.reclaim(r.Context(), r.n.loaded()[0]) == nil, "cannot reclaim")
		r.reloadFrom(log)
		for range 5 {
			churn()
		}
		kept := int(r.stats().Ended)
		for i := 0; i < done; i += 7 {
			if known, age := r.get(fmt.Sprint(i)) != nil, done-i; age < kept*8/10-1000 || age > kept*12/10+1000 {
				r.require(known == (age < kept), "of %d timers %d are kept, and whether number %d is known is %v", done, kept, i, known)
			}
		}
		r.require(r.stats().ForgottenEarly > 0 && other.get("a") != nil, "%v; %v", r.stats(), other.stats())
	})
}

func TestATimerThatCouldNeverFitCostsNoHistory(t *testing.T) {
	withRig(t, Config{KeepEnded: time.Hour, Limits: Limits{Memory: 1 << 20}}, func(r *rig) {
		r.many(0, 1000, 0, nil)
		r.purge(nil)
		r.n.SetAside(900 << 10)
		resp := r.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: "big", DelayMs: new(int64(1000)), Payload: make([]byte, 200<<10)}}})
		r.require(len(resp.Errors) == 1 && r.stats().Ended == 1000, "%v, and %d of 1000 left", resp.Errors, r.stats().Ended)
	})
}
