package queue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/store/journal"
)

// smallMemory holds about 14,000 small timers, on any number of stripes.
func smallMemory() Config {
	return Config{Limits: Limits{Memory: 2<<20 + 64<<10<<stripeBitsFor(rigShards())}, LogSlack: 64 << 10}
}

func withJournal(t *testing.T, cfg Config, f func(*rig, *recordList)) {
	t.Parallel()
	withRig(t, cfg, func(r *rig) {
		log := &recordList{first: 1}
		r.reloadFrom(log)
		f(r, log)
	})
}

// spread schedules the timers numbered from first up to end, each with the delay that it is given.
func (r *rig) spread(first, end int, delay func(i int) time.Duration) {
	r.Helper()
	for ; first < end; first += 1000 {
		req := new(pb.BatchRequest)
		for i := first; i < min(first+1000, end); i++ {
			req.Schedules = append(req.Schedules, &pb.ScheduleRequest{
				Queue: r.queue, Id: strconv.Itoa(i), DelayMs: new(delay(i).Milliseconds()), Payload: []byte("payload of " + strconv.Itoa(i)),
			})
		}
		r.apply(req)
		r.withinLimit()
	}
}

func inAnHour(int) time.Duration { return time.Hour }

func (r *rig) withinLimit() {
	r.Helper()
	u := r.n.Usage()
	r.require(u.Memory <= u.MemoryLimit, "timers take %d bytes of %d", u.Memory, u.MemoryLimit)
}

func (r *rig) mostlyFrozen(timers int) {
	r.Helper()
	r.sleep(tick)
	s := r.stats()
	r.require(int(s.Pending+s.Ready+s.Dead+s.Ended) == timers && int(s.Frozen) > timers/2, "of %d timers: %v", timers, s)
}

func (r *rig) stopAll(ids func(yield func(int) bool)) {
	r.Helper()
	for some := range slices.Chunk(slices.Collect(ids), 1000) {
		req := new(pb.BatchRequest)
		for _, i := range some {
			req.Stops = append(req.Stops, &pb.StopRequest{Queue: r.queue, Id: strconv.Itoa(i)})
		}
		for i, stopped := range r.apply(req).Stops {
			r.require(stopped.Outcome == pb.Outcome_OUTCOME_IN_TIME, "stopping %d gave %v", some[i], stopped)
		}
	}
}

func numbers(end int, keep func(int) bool) func(func(int) bool) {
	return func(yield func(int) bool) {
		for i := range end {
			if keep(i) && !yield(i) {
				return
			}
		}
	}
}

func blobsOf(r *rig, log *recordList) (numbers []uint64, bytes int) {
	numbers, _ = log.ListBlobs(r.Context())
	slices.Sort(numbers)
	for _, number := range numbers {
		bytes += len(log.Blob(number))
	}
	return numbers, bytes
}

func TestNothingFreezesWhileMemoryIsAmple(t *testing.T) {
	withJournal(t, smallMemory(), func(r *rig, log *recordList) {
		r.spread(0, 6000, inAnHour)
		r.sleep(time.Second)
		blobs, _ := blobsOf(r, log)
		r.require(r.stats().Frozen == 0 && len(blobs) == 0, "%v", r.stats())
	})
}

func TestTheFarthestTimersFreezeAndFireOnTime(t *testing.T) {
	withJournal(t, smallMemory(), func(r *rig, log *recordList) {
		const timers = 40_000
		order := rand.New(rand.NewPCG(1, 1)).Perm(timers)
		delay := func(i int) time.Duration { return time.Minute + time.Duration(order[i]/100)*100*time.Millisecond }
		r.in("busy").spread(0, 500, func(int) time.Duration { return 30 * time.Second })
		r.spread(0, timers, delay)
		r.mostlyFrozen(timers)
		r.require(r.in("busy").stats().Frozen == 0, "nearer timers were frozen: %v", r.in("busy").stats())
		r.reloadFrom(log)
		c := r.watch(&pb.WatchRequest{MaxInFlight: 1000})
		for fired := 0; fired < timers; {
			firings := c.wait(time.Hour)
			for _, f := range firings {
				i, _ := strconv.Atoi(f.Id)
				r.require(r.wall().Sub(rigStart) == delay(i) && string(f.Payload) == "payload of "+f.Id, "%v came at %v, not %v", f, r.wall().Sub(rigStart), delay(i))
			}
			r.require(len(firings) > 0 && r.ack(firings...), "only %d fired", fired)
			fired += len(firings)
			r.withinLimit()
		}
		r.sleep(time.Second)
		blobs, _ := blobsOf(r, log)
		r.require(len(blobs) == 0 && r.n.Usage().FrozenIndex == 0, "%d blobs are left, and %+v", len(blobs), r.n.Usage())
	})
}

func TestTheTimersThatAFloodLeavesInMemoryFireOnTime(t *testing.T) {
	withJournal(t, smallMemory(), func(r *rig, _ *recordList) {
		r.after("moved", time.Hour, nil)
		flood := r.n.set.Every(time.Second, func() { r.n.flood.prolong(r.n.set.Now(), 0) }) // which outlasts them
		defer flood.Stop()
		r.sleep(time.Second)
		r.after("new", 11*time.Minute, nil)
		r.reschedule("moved", 12*time.Minute)
		c := r.watch(&pb.WatchRequest{})
		r.ack(c.next(11 * time.Minute))
		c.next(time.Minute)
	})
}

func TestABacklogLargerThanMemoryKeepsItsOrder(t *testing.T) {
	const timers = 50_000
	order := rand.New(rand.NewPCG(2, 2)).Perm(timers)
	for name, delay := range map[string]func(int) time.Duration{
		"one deadline": func(int) time.Duration { return time.Minute },
		"spread out":   func(i int) time.Duration { return time.Duration(order[i]) * time.Millisecond },
		"due at once":  func(int) time.Duration { return 0 },
	} {
		t.Run(name, func(t *testing.T) {
			withJournal(t, smallMemory(), func(r *rig, _ *recordList) {
				r.spread(0, timers, delay)
				for range 62 {
					r.sleep(time.Second)
					r.withinLimit()
				}
				r.mostlyFrozen(timers)
				s := r.stats()
				r.require(s.Ready == timers && s.OldestReadyMs >= 2000, "%v", s)
				r.after("urgent", 0, &pb.Options{Priority: pb.Priority_PRIORITY_IMMEDIATE})
				r.after("latest", 0, nil)

				want := slices.Collect(numbers(timers, func(int) bool { return true }))
				slices.SortStableFunc(want, func(a, b int) int { return int(delay(a) - delay(b)) })
				c, next := r.watch(&pb.WatchRequest{MaxInFlight: 700}), 0
				for firings := c.wait(0); len(firings) > 0; firings = c.wait(0) {
					for _, f := range firings {
						if f.Id == "latest" {
							r.require(next == timers, "the latest timer overtook %d", timers-next)
						} else if f.Id != "urgent" {
							r.require(f.Id == strconv.Itoa(want[next]), "firing %d is %s, not %d", next, f.Id, want[next])
							next++
						}
					}
					r.ack(firings...)
					r.withinLimit()
				}
				r.require(next == timers, "only %d fired", next)
			})
		})
	}
}

// A consumer that does not wait for the thawer must still not overtake it.
func TestNoReadyTimerOvertakesAFrozenOne(t *testing.T) {
	withJournal(t, Config{FreezeAt: 1}, func(r *rig, _ *recordList) {
		r.spread(0, 3, func(int) time.Duration { return 0 })
		r.sleep(tick)
		stalled := stallReads(r)
		r.n.freezer.wakes.Inc() // as if a pass were under way, so that the next timer stays resident
		r.after("later", 0, nil)
		c := r.watch(&pb.WatchRequest{MaxInFlight: 10})
		first := c.drain()
		close(stalled)
		r.require(slices.Equal(first, []string{"0"}), "%v fired while the store was stalled", first)
		rest := c.drain()
		r.require(slices.Equal(rest, []string{"1", "2", "later"}), "then %v", rest)
	})
}

type stalledLog struct {
	journal.Log
	until chan struct{}
}

func (l stalledLog) ReadBlobs(ctx context.Context, ranges []journal.BlobRange) error {
	<-l.until
	return l.Log.ReadBlobs(ctx, ranges)
}

// stallReads holds up the reads of a rig that is at rest, until the channel is closed.
func stallReads(r *rig) chan struct{} {
	synctest.Wait()
	p, until := r.n.loaded()[0], make(chan struct{})
	p.log = stalledLog{p.log, until}
	return until
}

func TestAReadOfTheStoreHoldsUpNothingElse(t *testing.T) {
	withJournal(t, Config{FreezeAt: 1}, func(r *rig, _ *recordList) {
		r.after("frozen", time.Hour, nil)
		r.sleep(tick)
		stalled := stallReads(r)
		var stopping sync.WaitGroup
		var outcome pb.Outcome
		stopping.Go(func() { outcome = r.stop("frozen") })
		synctest.Wait()
		r.after("now", 0, nil)
		r.watch(&pb.WatchRequest{}).next(0)
		close(stalled)
		stopping.Wait()
		r.require(outcome == pb.Outcome_OUTCOME_IN_TIME, "%v", outcome)
	})
}

func TestABatchChangesAFrozenTimerInOrder(t *testing.T) {
	withJournal(t, smallMemory(), func(r *rig, _ *recordList) {
		r.spread(0, 30_000, inAnHour)
		req := new(pb.BatchRequest)
		for i := range 6000 {
			req.Schedules = append(req.Schedules, &pb.ScheduleRequest{
				Queue: r.queue, Id: strconv.Itoa(i % 1500 * 20), DelayMs: new(int64(7_200_000)), IfExists: pb.IfExists_IF_EXISTS_REPLACE, Payload: []byte(strconv.Itoa(i)),
			})
		}
		r.apply(req)
		for _, last := range req.Schedules[4500:] {
			r.require(string(r.get(last.Id).Payload) == string(last.Payload), "%v was left as %v", last, r.get(last.Id))
		}
		r.mostlyFrozen(30_000)
	})
}

func TestAListingShowsEachTimerOnceWhileTheyFreezeAndThaw(t *testing.T) {
	for _, byDeadline := range []bool{false, true} {
		t.Run(fmt.Sprint("by deadline: ", byDeadline), func(t *testing.T) {
			withJournal(t, Config{FreezeAt: 256 << 10}, func(r *rig, _ *recordList) {
				const timers = 24_000
				random := rand.New(rand.NewPCG(3, 3))
				r.spread(0, timers, func(i int) time.Duration { return time.Hour + time.Duration(i%5000)*time.Second })
				r.mostlyFrozen(timers)
				before, _ := r.n.Counts()
				seen, last := map[string]bool{}, int64(0)
				for req := (&pb.ListRequest{Queue: r.queue, PageSize: 1000, ByDeadline: byDeadline}); ; {
					page, _, err := r.n.List(&pb.ListRequest{Queue: r.queue, PageSize: 1000, PageToken: strings.TrimPrefix(req.PageToken, placeTokenPrefix)})
					if byDeadline {
						page, _, err = r.n.ListByDeadline(r.Context(), req, r.everyPartition())
					}
					r.require(err == nil, "%v", err)
					for _, timer := range page.Timers {
						r.require(!seen[timer.Id] && len(timer.Payload) > 0 && (!byDeadline || timer.DeadlineMs >= last), "%v is listed twice, or out of order", timer)
						seen[timer.Id], last = true, timer.DeadlineMs
					}
					if req.PageToken = page.NextPageToken; req.PageToken == "" {
						break
					}
					updates := new(pb.BatchRequest) // they thaw, and keep their deadlines
					for range 400 {
						updates.Schedules = append(updates.Schedules, &pb.ScheduleRequest{
							Queue: r.queue, Id: strconv.Itoa(random.IntN(timers)), DelayMs: new(int64(0)), IfExists: pb.IfExists_IF_EXISTS_UPDATE, Payload: []byte("a newer payload"),
						})
					}
					r.apply(updates)
					r.n.freezer.wake()
				}
				after, _ := r.n.Counts()
				r.require(len(seen) == timers && after.Frozen > before.Frozen && after.Thawed > before.Thawed, "%d were listed, with %+v", len(seen), after)
			})
		})
	}
}

func TestPurgeTurnsFrozenTimersIntoFrozenHistory(t *testing.T) {
	cfg := smallMemory()
	cfg.KeepEnded = time.Minute
	withJournal(t, cfg, func(r *rig, log *recordList) {
		r.spread(0, 40_000, inAnHour)
		r.require(r.purge(&pb.Filter{IdPrefix: "3"}) == 11_111 && r.purge(nil) == 28_889, "%v", r.stats())
		r.withinLimit()
		r.mostlyFrozen(40_000)
		r.require(r.stats().Ended == 40_000 && r.get("17").GetEnding() == pb.Ending_ENDING_PURGED, "%v", r.stats())
		r.sleep(time.Minute + time.Second)
		blobs, _ := blobsOf(r, log)
		r.require(r.stats().Ended == 0 && len(blobs) == 0, "%d blobs are left, with %v", len(blobs), r.stats())
	})
}

func TestTheStoreFollowsTheFrozenTimersThatAreLeft(t *testing.T) {
	withJournal(t, smallMemory(), func(r *rig, log *recordList) {
		const timers = 60_000
		r.spread(0, timers, inAnHour)
		_, full := blobsOf(r, log)
		r.stopAll(numbers(timers, func(i int) bool { return i%4 != 0 }))
		r.require(r.stats().FrozenZombies > timers/2, "%v", r.stats())
		r.sleep(2 * time.Second)
		_, left := blobsOf(r, log)
		r.require(left < full/2 && r.stats().Pending == timers/4, "blobs went from %d bytes to %d, with %v", full, left, r.stats())
		r.reloadFrom(log)
		r.stopAll(numbers(timers, func(i int) bool { return i%4 == 0 }))
		r.require(r.stats().Pending == 0, "%v", r.stats())
	})
}

func TestAFullIndexRefusesGrowthAndNothingElse(t *testing.T) {
	withJournal(t, Config{Limits: Limits{Memory: 512<<10 + 32<<10<<stripeBitsFor(rigShards())}}, func(r *rig, _ *recordList) {
		var refused *pb.Error
		held := 0
		for ; refused == nil; held = int(r.stats().Pending) {
			req := new(pb.BatchRequest)
			for i := range 500 {
				req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: r.queue, Id: strconv.Itoa(held + i), DelayMs: new(int64(60_000))})
			}
			if failed := r.try(req).Errors; len(failed) > 0 {
				refused = failed[0]
			}
		}
		r.withinLimit()
		r.require(refused.Reason == pb.ReasonQueueFull && strings.Contains(refused.Message, "index"), "after %d timers: %v", held, refused)
		r.in("other").after("a", time.Second, nil)
		r.require(r.reschedule("1", time.Second).Outcome == pb.Outcome_OUTCOME_IN_TIME && r.stop("2") == pb.Outcome_OUTCOME_IN_TIME, "%v", r.stats())
		r.sleep(time.Minute)
		fired := r.watch(&pb.WatchRequest{MaxInFlight: 500}).drain()
		r.require(len(fired) == held-1, "%d of %d fired", len(fired), held-1)
	})
}

func TestAQueueLeavesOthersSomeOfTheStore(t *testing.T) {
	withJournal(t, Config{FreezeAt: 1, Limits: Limits{Frozen: 100_000}}, func(r *rig, log *recordList) {
		add := func(id int) []*pb.Error {
			defer r.sleep(tick)
			return r.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: r.queue, Id: strconv.Itoa(id), DelayMs: new(int64(3_600_000)), Payload: make([]byte, 9000)}}}).Errors
		}
		for id := range 9 {
			r.require(len(add(id)) == 0, "timer %d was refused", id)
		}
		r.reloadFrom(log)
		refused := add(9)
		r.require(len(refused) == 1 && refused[0].Reason == pb.ReasonDiskFull && strings.Contains(refused[0].Message, "--max-frozen"), "%v", refused)
		r.in("other").after("a", time.Hour, nil)
		r.reschedule("0", time.Hour)
		r.stop("1")
		r.require(len(add(9)) == 0, "a Stop made no room")
	})
}

func TestDamageIsRefusedByNameAndNothingIsDropped(t *testing.T) {
	withJournal(t, Config{FreezeAt: 1}, func(r *rig, log *recordList) {
		r.after("damaged", time.Minute, nil)
		r.sleep(tick)
		blobs, _ := blobsOf(r, log)
		r.after("sound", 2*time.Minute, nil)
		r.sleep(tick)
		name, flip := log.BlobName(blobs[0]), func() { log.Blob(blobs[0])[30] ^= 1 }
		flip()
		_, _, got := r.n.Describe(&pb.GetRequest{Queue: r.queue, Id: "damaged"})
		_, listed := r.n.Purge(r.Context(), &pb.PurgeRequest{Queue: r.queue, All: true, DryRun: true}, r.everyPartition())
		stopped := r.try(&pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: r.queue, Id: "damaged"}}}).Errors
		r.require(got != nil && listed != nil && len(stopped) == 1, "Get gave %v, Purge %v and Stop %v", got, listed, stopped)
		for _, err := range []*pb.Error{got.Item("", 0), listed.Item("", 0), stopped[0]} {
			r.require(err.Reason == pb.ReasonDamaged && strings.Contains(err.Message, name), "%v", err)
		}

		c := r.watch(&pb.WatchRequest{})
		firings := c.wait(time.Hour)
		r.require(firings[0].Id == "sound" && r.ack(firings...) && r.stats().Frozen == 1, "%v, with %v", firings, r.stats())
		flip()
		r.require(c.wait(time.Minute)[0].Id == "damaged", "it did not fire once it was mended")
	})
}

func TestOnlyTheDamagedTimersAreGivenUp(t *testing.T) {
	withJournal(t, smallMemory(), func(r *rig, log *recordList) {
		const timers = 20_000
		r.spread(0, timers, inAnHour)
		r.sleep(time.Second)
		blobs, _ := blobsOf(r, log)
		log.Blob(blobs[0])[30] ^= 1
		purge := func(dryRun bool) int {
			removed, err := r.n.Purge(r.Context(), &pb.PurgeRequest{Queue: r.queue, Damaged: true, DryRun: dryRun}, r.everyPartition())
			r.require(err == nil, "%v", err)
			return int(removed)
		}
		damaged := purge(true)
		r.require(damaged > 0 && damaged < 100 && purge(false) == damaged && purge(false) == 0, "%d were damaged", damaged)
		r.reloadFrom(log)
		_, _, err := r.n.ListByDeadline(r.Context(), &pb.ListRequest{Queue: r.queue}, r.everyPartition())
		r.require(err == nil, "%v", err)
		r.sleep(time.Hour)
		fired := len(r.watch(&pb.WatchRequest{MaxInFlight: 500}).drain())
		r.require(fired == timers-damaged, "%d fired, and %d were given up", fired, damaged)
	})
}

func TestRecoveryNamesAMissingBlobAndDeletesAStrayOne(t *testing.T) {
	withJournal(t, Config{FreezeAt: 1}, func(r *rig, log *recordList) {
		r.after("a", time.Hour, nil)
		r.sleep(tick)
		r.n.Drop(0)
		blobs, _ := blobsOf(r, log)
		saved := slices.Clone(log.Blob(blobs[0]))
		_ = log.DeleteBlob(r.Context(), blobs[0])
		err := r.n.Load(r.Context(), 0, log)
		r.require(err != nil && strings.Contains(err.Error(), log.BlobName(blobs[0])), "%v", err)

		_ = log.WriteBlob(r.Context(), blobs[0], saved)
		_ = log.WriteBlob(r.Context(), blobs[0]+1, saved[:20])
		r.reloadFrom(log)
		r.sleep(2 * tick)
		left, _ := blobsOf(r, log)
		r.require(r.get("a") != nil && slices.Equal(left, blobs), "the store has %v, want %v", left, blobs)
	})
}

func TestAFrozenTimerHasItsGraceAndItsWatcher(t *testing.T) {
	withJournal(t, Config{FreezeAt: 1}, func(r *rig, log *recordList) {
		r.after("lease", time.Minute, &pb.Options{GraceMs: 10_000})
		r.spread(0, 100, func(int) time.Duration { return time.Minute })
		r.mostlyFrozen(101)
		r.n.Drop(0)
		c := r.watch(&pb.WatchRequest{Id: "99"})
		c.getInLine()
		r.sleep(2 * time.Minute)
		r.reloadFrom(log)
		r.require(c.next(0).Id == "99" && r.stop("50") == pb.Outcome_OUTCOME_TOO_LATE, "%v", r.stats())
		r.watch(&pb.WatchRequest{Id: "lease"}).next(10 * time.Second)
	})
}
