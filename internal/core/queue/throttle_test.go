package queue

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// receive answers firings after a while, until the span is over, and returns when each came.
func (r *rig) receive(req *pb.WatchRequest, work, span time.Duration) (times []time.Duration) {
	w, err := r.n.Watch(req)
	r.require(err == nil, "%v", err)
	defer w.Part(Cancelled)
	for over := time.After(span); ; {
		select {
		case <-w.Turn():
		case <-over:
			return times
		}
		firings := firingsOf(w.Take(r.Context(), pb.MaxInFlight))
		for range firings {
			times = append(times, r.wall().Sub(rigStart))
		}
		if len(firings) > 0 {
			time.Sleep(work)
			r.ack(firings...)
		}
	}
}

func TestABacklogGoesOutAtTheQueuesRate(t *testing.T) {
	for _, rate := range []float64{0.5, 50, 50_000} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			withRig(t, Config{Partitions: 3}, func(r *rig) {
				count := max(int(rate/2), 40)
				span := time.Duration(float64(count) / rate * float64(time.Second))
				r.configure(&pb.QueueSettings{Rate: &rate})
				r.many(0, 2*count, 0, nil)
				var each [3][]time.Duration
				var consumers sync.WaitGroup
				for i := range each {
					consumers.Go(func() {
						each[i] = r.receive(&pb.WatchRequest{Queue: r.queue, MaxInFlight: uint32(1 + 100*i)}, time.Millisecond, span)
					})
				}
				consumers.Wait()
				times := slices.Sorted(slices.Values(slices.Concat(each[:]...)))
				r.require(len(times) >= count*95/100, "%d were sent in the time for %d", len(times), count)
				least := 0.0
				for i, at := range times {
					ahead := float64(i) - rate*at.Seconds()
					least = min(least, ahead)
					r.require(ahead+1-least <= max(rate/10, 1)+1e-6, "by %v, a span is %g over the rate", at, ahead+1-least)
				}
				_, lateness := r.n.Counts()
				r.require(r.stats().Throttled && lateness.Sum < r.n.Throttling().Sum/100, "%gs were late, and %gs throttled: %v", lateness.Sum, r.n.Throttling().Sum, r.stats())
			})
		})
	}
}

func TestMaxInFlightHoldsOverAllWatchersAndARestart(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		log := &recordList{first: 1}
		r.reloadFrom(log)
		r.configure(&pb.QueueSettings{MaxInFlight: new(uint32(3))})
		r.many(0, 10, 0, nil)
		a, b, byID := r.watch(&pb.WatchRequest{MaxInFlight: 2}), r.watch(&pb.WatchRequest{MaxInFlight: 5}), r.watch(&pb.WatchRequest{Id: "9"})
		held := append(a.wait(time.Second), b.wait(time.Second)...)
		r.require(len(held) == 3 && len(b.wait(time.Second)) == 0 && len(byID.wait(time.Second)) == 0, "%d are in flight", r.stats().InFlight)
		r.ack(held[0])
		r.require(byID.next(0).Id == "9", "the watcher of an id did not go first")
		r.reloadFrom(log)
		r.require(len(b.wait(5*time.Second)) == 0 && r.stats().InFlight == 3, "%v", r.stats())
		r.ack(held[1:]...)
		r.require(len(b.wait(time.Second)) == 2, "%v", r.stats())
		r.configure(&pb.QueueSettings{MaxInFlight: new(uint32(0))})
		r.require(len(b.wait(0)) == 3, "%v", r.stats())
	})
}

func TestRaisingARateTakesEffectAtOnce(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.configure(&pb.QueueSettings{Rate: new(0.001)})
		r.many(0, 3, 0, nil)
		c := r.watch(&pb.WatchRequest{MaxInFlight: 3})
		c.next(0)
		r.require(len(c.wait(time.Minute)) == 0, "the rate did not hold")
		r.configure(&pb.QueueSettings{Rate: new(100.0)})
		r.require(len(c.wait(50*time.Millisecond)) > 0, "it still waits on the old rate")
	})
}

func TestAQueuesRetrySettingsApplyToTimersWithoutTheirOwn(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.configure(&pb.QueueSettings{MaxAttempts: new(uint32(3)), MinBackoffMs: new(int64(40)), MaxBackoffMs: new(int64(40))})
		c := r.watch(&pb.WatchRequest{})
		for id, attempts := range map[string]uint32{"the queue's": 0, "its own": 2} {
			r.after(id, 40*time.Millisecond, &pb.Options{MaxAttempts: attempts})
			for range cmp.Or(attempts, 3) {
				r.nack(c.next(40*time.Millisecond), new(pb.NackRequest))
			}
			r.require(r.get(id).State == dead, "%v", r.get(id))
		}
	})
}

func TestAConsumerThatOnlyPollsGetsAQueuesRate(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.configure(&pb.QueueSettings{Rate: new(1.0)})
		r.many(0, 100, 0, nil)
		got := 0
		for range 100 {
			got += len(r.receive(&pb.WatchRequest{Queue: r.queue}, 0, 5*time.Millisecond))
			r.sleep(295 * time.Millisecond)
		}
		r.require(got >= 24 && got <= 31, "it got %d in 30 s", got)
	})
}

func TestConfiguringTheSameRateAgainDelaysNothing(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		set := &pb.QueueSettings{Rate: new(1.0 / 60)}
		r.configure(set)
		r.many(0, 5, 0, nil)
		c := r.watch(&pb.WatchRequest{MaxInFlight: 10})
		defer c.Part(Cancelled)
		r.ack(c.wait(time.Second)...)
		start := time.Now()
		c.getInLine()
		for range 10 {
			r.sleep(100 * time.Millisecond)
			r.configure(set)
		}
		got := c.wait(20 * time.Minute)
		r.require(len(got) == 1 && time.Since(start) < 62*time.Second, "%d after %v", len(got), time.Since(start))
	})
}

func TestStoppedTimersUseUpNoneOfARate(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.configure(&pb.QueueSettings{Rate: new(1.0 / 60)})
		for i := range 6 {
			r.schedule(&pb.ScheduleRequest{Queue: r.queue, Id: fmt.Sprint(i), DelayMs: new(int64(i))})
		}
		r.sleep(time.Second)
		r.stop("0")
		r.stop("1")
		got := r.receive(&pb.WatchRequest{Queue: r.queue}, 0, 150*time.Second)
		r.require(len(got) == 3, "they were sent at %v", got)
	})
}
