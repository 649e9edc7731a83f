package queue

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/shard"
)

func TestCallsGetInWhileAMassOfTimersComesDue(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		const n = 20_000
		var mu sync.Mutex
		var stopped, wasReady, longest uint64
		r.n.group = shard.NewGroup(r.n.set, func(due []*timer) {
			mu.Lock()
			defer mu.Unlock()
			r.n.due(due)
			isReady := r.stats().Ready
			longest = max(longest, isReady-wasReady)
			if r.stop(fmt.Sprint(stopped)) == pb.Outcome_OUTCOME_IN_TIME {
				stopped++
			}
			wasReady = r.stats().Ready
		})
		r.many(0, n, time.Second, nil)
		r.sleep(time.Second)
		r.require(longest <= 1000 && stopped >= n/1000, "%d came due in one hold of the lock, and %d calls got in", longest, stopped)
		r.require(r.stats().Ready == n-stopped, "%v after %d stops", r.stats(), stopped)
	})
}

func TestAFloodedQueueDelaysNoOther(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		const flooded, each = 100_000, time.Microsecond
		// Work takes no fake time, so charge for it.
		r.n.group = shard.NewGroup(r.n.set, func(due []*timer) {
			time.Sleep(time.Duration(len(due)) * each)
			r.n.due(due)
		})
		flood := r.in("flood")
		flood.watch(&pb.WatchRequest{MaxInFlight: 1000}).getInLine() // and never reads
		flood.many(0, flooded, time.Second, nil)
		r.after("a", time.Second+time.Millisecond, nil)
		firings := r.watch(&pb.WatchRequest{}).wait(2 * time.Second)
		late := r.wall().Sub(rigStart) - time.Second - time.Millisecond
		r.require(len(firings) == 1 && late < largeQueue*each, "%d firings came %v late", len(firings), late)
		r.sleep(time.Second)
	})
}

// An interleaved context runs a function each time that a long call looks for its end.
type interleaved struct {
	context.Context
	between func()
}

func (c interleaved) Err() error {
	c.between()
	return nil
}

func TestFiringsGoOnDuringAPurge(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		const n = 10_000
		r.many(0, n, time.Hour, nil)
		c, left := r.watch(&pb.WatchRequest{}), uint64(n)
		removed, err := r.n.Purge(interleaved{r.Context(), func() {
			r.require(left-r.stats().Pending <= 1000, "%d were purged in one hold of the lock", left-r.stats().Pending)
			left = r.stats().Pending
			r.after("live", 0, nil)
			r.ack(c.next(0))
		}}, &pb.PurgeRequest{Queue: r.queue, All: true}, r.everyPartition())
		r.require(err == nil && removed == n && left == 0, "removed %d, left %d: %v", removed, left, err)
	})
}

func (r *rig) page(req *pb.ListRequest) []*pb.Timer {
	req.Queue = r.queue
	resp, _, err := r.n.List(req)
	r.require(err == nil, "%v", err)
	req.PageToken = resp.NextPageToken
	return resp.Timers
}

func TestAListingSeesEachLastingTimerOnceUnderChurn(t *testing.T) {
	for _, partitions := range []int{1, 3} {
		withRig(t, Config{Partitions: partitions}, func(r *rig) {
			const lasting = 1500
			for i := range lasting {
				r.after(fmt.Sprint("x", i), time.Hour, nil)
			}
			seen, req := map[string]int{}, &pb.ListRequest{PageSize: 41, Filter: &pb.Filter{IdPrefix: "x"}}
			for page := 0; page == 0 || req.PageToken != ""; page++ {
				for _, timer := range r.page(req) {
					seen[timer.Id]++
				}
				// The index splits and shrinks, and compaction moves the survivors.
				r.many(page*1000, (page+1)*1000, time.Minute, nil)
				r.reschedule(fmt.Sprint("x", page), 2*time.Hour)
				if page%15 == 14 {
					r.purge(&pb.Filter{DueBeforeMs: r.wall().Add(30 * time.Minute).UnixMilli()})
					r.sleep(time.Second)
				}
			}
			for i := range lasting {
				r.require(seen[fmt.Sprint("x", i)] == 1, "x%d was listed %d times", i, seen[fmt.Sprint("x", i)])
			}
			r.purge(nil)
		})
	}
}

func TestAPageThatMatchesNothingEndsEarly(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, maxPageScan+2000, time.Hour, nil)
		req := &pb.ListRequest{Filter: &pb.Filter{State: dead}}
		r.require(len(r.page(req)) == 0 && req.PageToken != "", "one page read the whole queue")
		r.require(len(r.page(req)) == 0 && req.PageToken == "", "the second page did not go on from the first")
		r.n.Drop(0)
	})
}

// fill schedules until it is refused, and returns how many fitted and why no more did.
func (r *rig) fill(payload []byte) (int, *pb.Error) {
	for n := 0; ; n++ {
		req := &pb.ScheduleRequest{Queue: r.queue, Id: fmt.Sprintf("%06d", n), DelayMs: new(int64(0)), Payload: payload}
		if errs := r.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}).Errors; len(errs) > 0 {
			return n, errs[0]
		}
	}
}

func TestOneQueueCannotTakeAllTheMemory(t *testing.T) {
	const limit = 2 << 20
	for _, size := range []int{0, 100, 4 << 10, 100 << 10} {
		withRig(t, Config{Limits: Limits{Memory: limit}}, func(r *rig) {
			payload := make([]byte, size)
			_, err := r.fill(payload)
			used := r.n.Usage().Memory
			r.require(err.Reason == pb.ReasonQueueFull && used > limit*7/10 && used < limit*85/100, "payloads of %d: %v at %d bytes", size, err, used)
			fitted, _ := r.in("other").fill(payload)
			r.require(fitted > 0, "payloads of %d left no room for another queue", size)
			for i := 0; err.Reason != pb.ReasonMemoryFull; i++ {
				r.require(i < 100, "memory never filled: %v", err)
				_, err = r.in(fmt.Sprint(i)).fill(payload)
			}
			r.require(r.n.Usage().Memory < limit*105/100, "payloads of %d came to %d bytes", size, r.n.Usage().Memory)
		})
	}
}

func TestOnlyGrowthIsRefusedAtTheMemoryLimit(t *testing.T) {
	withRig(t, Config{Limits: Limits{Memory: 1 << 20}}, func(r *rig) {
		payload := make([]byte, 500)
		r.fill(payload)
		firings := r.watch(&pb.WatchRequest{MaxInFlight: 4}).wait(0)
		replace := &pb.ScheduleRequest{Id: "000100", DelayMs: new(int64(5)), Payload: payload, IfExists: pb.IfExists_IF_EXISTS_REPLACE}
		r.schedule(replace)
		r.reschedule("000101", time.Hour)
		r.require(r.nack(firings[0], &pb.NackRequest{Reason: strings.Repeat("r", 1000)}) && r.snooze(firings[1], time.Second), "stale")

		replace.Payload = make([]byte, 100<<10)
		snooze := &pb.SnoozeRequest{Queue: r.queue, Receipt: r.receipts(firings[2])[0], Payload: replace.Payload}
		errs := r.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{replace}, Snoozes: []*pb.SnoozeRequest{snooze}}).Errors
		r.require(len(errs) == 2 && len(r.get("000100").Payload) == 500 && r.get(firings[2].Id).State == inFlight, "%v", errs)

		r.ack(firings[3])
		r.schedule(&pb.ScheduleRequest{Id: "in its", DelayMs: new(int64(0)), Payload: payload})
	})
}

func TestAQueueCountsOnlyWhileItIsInUse(t *testing.T) {
	withRig(t, Config{Limits: Limits{Queues: 3}}, func(r *rig) {
		r.in("timer").after("a", time.Hour, nil)
		r.in("pause").pause(true)
		c := r.in("watcher").watch(&pb.WatchRequest{})
		for _, leave := range []func(){func() { c.Part(Cancelled) }, func() { r.in("pause").pause(false) }, func() { r.in("timer").stop("a") }} {
			r = r.in(r.queue + "q")
			_, scheduling := r.fill(nil)
			_, watching := r.n.Watch(&pb.WatchRequest{Queue: r.queue})
			_, pausing := r.n.Pause(&pb.PauseRequest{Queue: r.queue, Paused: true}, r.everyPartition())
			r.require(scheduling.Reason == pb.ReasonTooManyQueues && watching != nil && pausing != nil, "%v; %v; %v", scheduling, watching, pausing)
			r.require(r.stop("a") == pb.Outcome_OUTCOME_NOT_FOUND && r.get("a") == nil && r.purge(nil) == 0, "a read was refused")
			leave()
			r.after("a", time.Hour, nil)
		}
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryFollowsTheLiveTimers(t *testing.T) {
	for name, delay := range map[string]time.Duration{"pending": time.Minute, "ready": 0} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{}, func(r *rig) {
				const n, every = 40_000, 100
				payload, before := []byte(strings.Repeat("p", 200)), liveHeap()
				r.many(0, n, delay, payload)
				counted, peak := r.n.Usage().Memory, liveHeap()-before
				r.require(peak < counted*11/10, "%d bytes are counted as %d", peak, counted)

				c := r.watch(&pb.WatchRequest{AckTimeoutMs: 3_600_000})
				r.after("in flight", -time.Hour, nil)
				f := c.next(0)
				for i := range n {
					if i%every != 0 {
						r.stop(fmt.Sprint(i))
					}
				}
				r.sleep(time.Minute)
				left := liveHeap() - before
				for tries := 0; left >= peak/10 && tries < 200; tries++ { // freed chunks wait for their finalizers
					left = liveHeap() - before
				}
				r.require(r.n.Usage().Memory < counted/20 && left < peak/10, "1%% of the timers take %d of %d bytes, counted as %d", left, peak, r.n.Usage().Memory)

				r.require(r.extend(f) && r.ack(f), "compaction lost a flight")
				r.require(string(r.get("100").Payload) == string(payload), "compaction damaged a payload")
				ids := c.drain()
				r.require(len(ids) == n/every, "%d survivors fired", len(ids))
				for i, id := range ids {
					r.require(id == fmt.Sprint(i*every), "%s was number %d", id, i)
				}
				c.Part(Cancelled)
				r.require(r.n.Usage().Memory == 0, "nothing takes %d bytes", r.n.Usage().Memory)
			})
		})
	}
}

func TestStaleReadyEntriesDoNotPileUp(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.many(0, 100, -time.Hour, nil)
		for i := range 20_000 {
			r.reschedule(fmt.Sprint(1+i%99), -time.Duration(i%7)*time.Second)
		}
		entries := r.n.findQueue(r.queue).ready.len
		r.require(entries < 1000, "100 ready timers have %d entries", entries)
	})
}

// Every timer is either stopped in time or acked once. A lost wake-up leaves one behind.
func TestConcurrentCallersLoseNothing(t *testing.T) {
	withRig(t, Config{Partitions: 3}, func(r *rig) {
		const producers, each = 4, 1500
		var ends [producers * each]atomic.Int32
		ctx, cancel := context.WithCancel(r.Context())
		var producing, consuming sync.WaitGroup
		for i := range 6 {
			consuming.Go(func() { r.in(fmt.Sprint(i%2)).consumeAtRandom(ctx, rand.New(rand.NewPCG(1, uint64(i))), ends[:]) })
		}
		producing.Go(func() { // both queues split under the others' feet, and one has limits for a time
			r.in("0").configure(&pb.QueueSettings{Rate: new(200_000.0), MaxInFlight: new(uint32(6))})
			for first := len(ends); first < len(ends)+2*largeQueue; first += stride {
				time.Sleep(time.Millisecond)
				r.in("0").many(first, first+stride, day, nil)
				r.in("1").many(first, first+stride, day, nil)
			}
			for _, r := range []*rig{r.in("0"), r.in("1")} {
				r.require(r.stripes() > 1, "it has not split")
				for i := range 2 * largeQueue {
					r.stop(fmt.Sprint(len(ends) + i))
				}
			}
			_, err := r.n.StoreSettings("0", math.MaxUint64, nil, r.everyPartition())
			r.require(err == nil, "%v", err)
		})
		for p := range producers {
			producing.Go(func() {
				random := rand.New(rand.NewPCG(2, uint64(p)))
				for i := p * each; i < (p+1)*each; i++ {
					r, id := r.in(fmt.Sprint(i%2)), fmt.Sprint(i)
					r.after(id, time.Duration(random.IntN(3))*time.Millisecond, nil)
					if random.IntN(8) == 0 {
						time.Sleep(time.Millisecond)
					}
					switch i % 5 {
					case 0:
						if r.stop(id) == pb.Outcome_OUTCOME_IN_TIME {
							ends[i].Inc()
						}
					case 1:
						r.reschedule(id, time.Millisecond)
					case 2:
						r.pause(true)
						r.stats()
						r.pause(false)
					}
				}
			})
		}
		producing.Wait()
		r.sleep(10 * time.Second)
		for i := range ends {
			if n := ends[i].Load(); n != 1 {
				r.Errorf("timer %d ended %d times", i, n)
			}
		}
		cancel()
		consuming.Wait()
		r.require(len(r.n.allQueues()) == 0, "queues remain")
	})
}

// consumeAtRandom answers firings in every way, and now and then reconnects.
func (r *rig) consumeAtRandom(ctx context.Context, random *rand.Rand, ends []atomic.Int32) {
	for ctx.Err() == nil {
		c := r.watch(&pb.WatchRequest{MaxInFlight: 1 + random.Uint32N(8), AckTimeoutMs: 2})
		for turns := random.IntN(100); turns > 0 && ctx.Err() == nil; turns-- {
			select {
			case <-c.Turn():
			case <-ctx.Done():
			}
			d := c.Take(ctx, pb.MaxInFlight)
			for _, f := range d.Firings {
				i, _ := strconv.Atoi(f.Id)
				switch answer := random.IntN(12); {
				case answer == 0: // let it time out
				case answer == 1:
					r.nack(f, &pb.NackRequest{RetryAfterMs: 1})
				case answer == 2:
					r.release(f, false)
				case answer == 3 && i%5 != 0: // which would end a stopped timer uncounted
					r.snooze(f, 0)
				case r.ack(f):
					ends[i].Inc()
				}
			}
			d.Release()
		}
		c.Part(Cancelled)
	}
}

func TestFailingEveryTimerOfAFullQueueStaysWithinTheLimit(t *testing.T) {
	withRig(t, Config{Limits: Limits{Memory: 1 << 20 << stripeBitsFor(rigShards())}}, func(r *rig) {
		r.fill(nil)
		full := r.n.Usage().Memory
		c := r.watch(&pb.WatchRequest{MaxInFlight: 500})
		for firings := c.wait(0); len(firings) > 0; firings = c.wait(0) {
			for _, f := range firings {
				r.require(r.nack(f, &pb.NackRequest{Reason: "the service answered 503", RetryAfterMs: 60_000}), "stale")
			}
		}
		r.require(r.n.Usage().Memory < full*103/100, "%d bytes grew to %d", full, r.n.Usage().Memory)
		fitted, _ := r.in("other").fill(nil)
		r.require(fitted > 1000, "another queue has room for %d", fitted)
	})
}

func TestStartingOverTheMemoryLimitIsLogged(t *testing.T) {
	log := &recordList{first: 1}
	var logged strings.Builder
	for _, cfg := range []Config{{}, {Limits: Limits{Memory: 1 << 20}, Logger: slog.New(slog.NewTextHandler(&logged, nil))}} {
		withRig(t, cfg, func(r *rig) {
			r.reloadFrom(log)
			if cfg.Logger == nil {
				r.many(0, 20, time.Hour, make([]byte, 100<<10))
			}
			r.require(r.stats().Pending == 20, "%v", r.stats())
		})
	}
	if !strings.Contains(logged.String(), "--max-memory") {
		t.Errorf("the log is %q", logged.String())
	}
}
