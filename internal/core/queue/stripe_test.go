package queue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (r *rig) stripes() int { return len(r.n.findQueue(r.queue).allStripes()) }

func TestALargeQueueSpreadsOverHeapsOfItsOwn(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		const timers = 8 * largeQueue
		shared := len(r.n.set.Stats())
		for _, r.queue = range []string{"flood", "another flood"} {
			r.many(0, timers, time.Hour, nil)
		}
		stats, stripes := r.n.set.Stats(), r.stripes()
		r.require(stripes >= shared && len(stats) == shared+2*stripes, "%d shards for two queues of %d stripes, from %d", len(stats), stripes, shared)
		var onShared uint64
		for _, s := range stats[:shared] {
			onShared += s.Live
		}
		r.require(onShared <= 2*largeQueue, "%d timers are in the heaps of small queues", onShared)
		for _, spare := range stats[shared:] {
			r.require(spare.Live > timers/uint64(stripes)/2 && spare.Live < 2*timers/uint64(stripes), "a spare shard has %d timers", spare.Live)
		}
	})
}

func TestAQueueSplitsBeforeMovingItWouldTakeLong(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, 100, time.Hour, nil)
		r.require(r.stripes() == 1, "a small queue has %d stripes", r.stripes())
		r.many(100, 150, time.Hour, make([]byte, 100<<10))
		r.require(r.stripes() > 1, "a queue of %d bytes has one stripe", r.n.Usage().Memory)
	})
}

func TestTiesFireInTheOrderOfTheRequestAcrossStripes(t *testing.T) {
	withRig(t, Config{Partitions: 2}, func(r *rig) {
		const timers = 2 * largeQueue
		r.many(0, timers, time.Second, nil)
		r.sleep(time.Second)
		ids := r.watch(&pb.WatchRequest{MaxInFlight: 300}).drain()
		r.require(len(ids) == timers && r.stripes() > 1, "%d fired from %d stripes", len(ids), r.stripes())
		for i, id := range ids {
			r.require(id == fmt.Sprint(i), "%s was number %d", id, i)
		}
	})
}

func TestLargePayloadsKeepTheirOrderAcrossStripes(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		for i := range 150 {
			r.many(i, i+1, 0, make([]byte, []int{10, 50 << 10, 200 << 10}[i%3]))
		}
		for i, id := range r.watch(&pb.WatchRequest{MaxInFlight: 100}).drain() {
			r.require(id == fmt.Sprint(i) && r.stripes() > 1, "%s was number %d, from %d stripes", id, i, r.stripes())
		}
	})
}

func TestAPageTokenOutlastsASplit(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, 1000, time.Hour, nil)
		req := &pb.ListRequest{PageSize: 400, Filter: &pb.Filter{DueBeforeMs: r.wall().Add(2 * time.Hour).UnixMilli()}}
		listed := r.page(req)
		r.many(1000, 3*largeQueue, 3*time.Hour, nil)
		for req.PageToken != "" {
			listed = append(listed, r.page(req)...)
		}
		var ids []string
		for _, timer := range listed {
			ids = append(ids, timer.Id)
		}
		slices.Sort(ids)
		r.require(len(ids) == 1000 && len(slices.Compact(ids)) == 1000 && r.stripes() > 1, "%d timers were listed, from %d stripes", len(listed), r.stripes())
	})
}

func TestAGenerationRisesThoughAnEarlierCallArrivesLater(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		for _, keepQueue := range []bool{false, true} {
			if keepQueue {
				r.after("other", time.Hour, nil)
			}
			early := r.n.takeNumbers(1)
			later := r.after("a", time.Hour, nil).Generation
			r.stop("a")
			tx := r.n.begin()
			_ = tx.withTimer(r.queue, "a", func(k *key) {
				tx.generations.first = early
				got := tx.newGeneration(k.table, k.t)
				r.require(got > later, "generation %d follows %d", got, later)
			})
			tx.end()
		}
	})
}

func TestInterleavedQueuesKeepEachTimersOrderAndTheirErrors(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		req := new(pb.BatchRequest)
		for i := range 3000 { // the third thousand repeats the first
			req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: fmt.Sprint(i % 200), Id: fmt.Sprint(i % 2000), DelayMs: new(int64(i))})
		}
		resp := r.try(req)
		r.require(len(resp.Errors) == 1000, "%d errors", len(resp.Errors))
		for i, e := range resp.Errors {
			r.require(int(e.Index) == 2000+i && e.Reason == pb.ReasonAlreadyExists, "error %d is %v", i, e)
		}
		for i, answer := range resp.Schedules[:2000] {
			r.require(r.since(answer.DeadlineMs) == time.Duration(i)*time.Millisecond, "item %d was answered %v", i, answer)
		}
	})
}
