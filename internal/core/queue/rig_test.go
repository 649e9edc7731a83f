package queue

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/shard"
)

// rigStart is what a rig's wall clock first reads.
var rigStart = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// A stallingClock can jump ahead, as the clock of a stopped process seems to.
type stallingClock struct {
	shard.Clock
	skipped atomic.Int64
	rings   []func()
}

type stallingAlarm struct {
	shard.Alarm
	clock *stallingClock
}

func (c *stallingClock) Now() int64 { return c.Clock.Now() + c.skipped.Load() }

func (c *stallingClock) NewAlarm(ring func()) shard.Alarm {
	c.rings = append(c.rings, ring)
	return stallingAlarm{c.Clock.NewAlarm(ring), c}
}

func (a stallingAlarm) Set(when int64) {
	if when < shard.Never {
		when -= a.clock.skipped.Load()
	}
	a.Alarm.Set(when)
}

// A rig is a Node on fake time, and a client of one of its queues.
type rig struct {
	*testing.T
	n     *Node
	clock *stallingClock
	queue string
}

// rigShards follows -cpu, and with it the number of stripes.
func rigShards() int { return max(runtime.GOMAXPROCS(0), 2) }

// withRig runs f in a bubble, on partitions that have no journal.
func withRig(t *testing.T, cfg Config, f func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, clock: &stallingClock{Clock: shard.PortableClock()}, queue: "q"}
		cfg.Set, cfg.Wall = shard.New(shard.WithClock(r.clock), shard.WithShards(rigShards())), r.wall
		defer cfg.Set.Close()
		r.n = New(cfg)
		defer r.n.Close()
		for p := range r.n.Partitions() {
			if err := r.n.Load(t.Context(), p, nil); err != nil {
				t.Fatal(err)
			}
		}
		f(r)
		r.checkInvariants()
	})
}

func (r *rig) in(queue string) *rig { return &rig{r.T, r.n, r.clock, queue} }

func (r *rig) wall() time.Time { return rigStart.Add(time.Duration(r.clock.Now())) }

// since returns how long after the rig's start an instant of the API is.
func (r *rig) since(ms int64) time.Duration { return time.UnixMilli(ms).Sub(rigStart) }

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// stall moves time on while nothing runs. It costs nothing, however long.
func (r *rig) stall(d time.Duration) {
	synctest.Wait()
	r.clock.skipped.Add(int64(d))
	for _, ring := range r.clock.rings {
		ring()
	}
	synctest.Wait()
}

func (r *rig) require(condition bool, format string, args ...any) {
	if !condition {
		r.Helper()
		r.Fatalf(format, args...)
	}
}

func (r *rig) try(req *pb.BatchRequest) *pb.BatchResponse {
	resp := new(pb.BatchResponse)
	err := r.n.Apply(req, resp).Wait(r.Context())
	r.require(err == nil, "%v", err)
	return resp
}

func (r *rig) apply(req *pb.BatchRequest) *pb.BatchResponse {
	r.Helper()
	resp := r.try(req)
	r.require(len(resp.Errors) == 0, "%v", resp.Errors)
	return resp
}

func (r *rig) schedule(req *pb.ScheduleRequest) *pb.ScheduleResponse {
	r.Helper()
	req.Queue = r.queue
	return r.apply(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}).Schedules[0]
}

func (r *rig) after(id string, delay time.Duration, options *pb.Options) *pb.ScheduleResponse {
	r.Helper()
	return r.schedule(&pb.ScheduleRequest{Id: id, DelayMs: new(delay.Milliseconds()), Options: options})
}

// many schedules the timers numbered from first up to end.
func (r *rig) many(first, end int, delay time.Duration, payload []byte) {
	r.Helper()
	req, delayMs := new(pb.BatchRequest), delay.Milliseconds()
	for i := first; i < end; i++ {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: r.queue, Id: fmt.Sprint(i), DelayMs: &delayMs, Payload: payload})
	}
	r.apply(req)
}

func (r *rig) reschedule(id string, delay time.Duration) *pb.RescheduleResponse {
	req := &pb.RescheduleRequest{Queue: r.queue, Id: id, DelayMs: new(delay.Milliseconds())}
	return r.apply(&pb.BatchRequest{Reschedules: []*pb.RescheduleRequest{req}}).Reschedules[0]
}

func (r *rig) stop(id string) pb.Outcome {
	return r.apply(&pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: r.queue, Id: id}}}).Stops[0].Outcome
}

func (*rig) receipts(firings ...*pb.Firing) (receipts []*pb.Receipt) {
	for _, f := range firings {
		receipts = append(receipts, &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery})
	}
	return receipts
}

// ack, extend, release, nack and snooze report whether no receipt was stale.
func (r *rig) ack(firings ...*pb.Firing) bool {
	req := &pb.AckRequest{Queue: r.queue, Receipts: r.receipts(firings...)}
	return len(r.apply(&pb.BatchRequest{Acks: []*pb.AckRequest{req}}).Acks[0].Stale) == 0
}

func (r *rig) extend(f *pb.Firing) bool {
	req := &pb.ExtendRequest{Queue: r.queue, Receipts: r.receipts(f)}
	return len(r.apply(&pb.BatchRequest{Extends: []*pb.ExtendRequest{req}}).Extends[0].Stale) == 0
}

func (r *rig) release(f *pb.Firing, draining bool) bool {
	req := &pb.ReleaseRequest{Queue: r.queue, Receipts: r.receipts(f), Draining: draining}
	return len(r.apply(&pb.BatchRequest{Releases: []*pb.ReleaseRequest{req}}).Releases[0].Stale) == 0
}

// revoked reports whether Extend tells this consumer to abandon a firing.
func (r *rig) revoked(f *pb.Firing, consumer string) bool {
	req := &pb.ExtendRequest{Queue: r.queue, Receipts: r.receipts(f), Consumer: consumer}
	return len(r.apply(&pb.BatchRequest{Extends: []*pb.ExtendRequest{req}}).Extends[0].Revoked) > 0
}

func (r *rig) nack(f *pb.Firing, req *pb.NackRequest) bool {
	req.Queue, req.Receipt = r.queue, r.receipts(f)[0]
	return !r.apply(&pb.BatchRequest{Nacks: []*pb.NackRequest{req}}).Nacks[0].Stale
}

func (r *rig) snooze(f *pb.Firing, delay time.Duration) bool {
	req := &pb.SnoozeRequest{Queue: r.queue, Receipt: r.receipts(f)[0], DelayMs: delay.Milliseconds()}
	return !r.apply(&pb.BatchRequest{Snoozes: []*pb.SnoozeRequest{req}}).Snoozes[0].Stale
}

// reloadFrom gives a rig of one partition a journal, or restarts it from that.
func (r *rig) reloadFrom(log *recordList) {
	r.Helper()
	r.n.Drop(0)
	err := r.n.Load(r.Context(), 0, log)
	r.require(err == nil, "%v", err)
}

func (r *rig) everyPartition() (all []int) {
	for p := range r.n.Partitions() {
		all = append(all, p)
	}
	return all
}

func (r *rig) pause(paused bool) {
	commit, err := r.n.Pause(&pb.PauseRequest{Queue: r.queue, Paused: paused}, r.everyPartition())
	r.require(err == nil && commit.Wait(r.Context()) == nil, "%v", err)
}

func (r *rig) configure(settings *pb.QueueSettings) {
	r.Helper()
	c, _, err := r.n.Configure(&pb.ConfigureRequest{Queue: r.queue, Settings: settings})
	r.require(err == nil, "%v", err)
	commit, err := r.n.StoreSettings(r.queue, c.Version, c.Settings, r.everyPartition())
	r.require(err == nil && commit.Wait(r.Context()) == nil, "%v", err)
}

func (r *rig) purge(filter *pb.Filter) int {
	removed, err := r.n.Purge(r.Context(), &pb.PurgeRequest{Queue: r.queue, Filter: filter, All: true}, r.everyPartition())
	r.require(err == nil, "%v", err)
	return int(removed)
}

// get returns nil if there is no such timer.
func (r *rig) get(id string) *pb.Timer {
	resp, _, err := r.n.Describe(&pb.GetRequest{Queue: r.queue, Id: id})
	r.require(err == nil || err.Reason == pb.ReasonNotFound, "%v", err)
	return resp.GetTimer()
}

func (r *rig) stats() *pb.QueueStats {
	all, _ := r.n.Queues()
	for _, stats := range all {
		if stats.Queue == r.queue {
			return stats
		}
	}
	return new(pb.QueueStats)
}

// A consumer is a Watcher, with what its goroutine would keep.
type consumer struct {
	*Watcher
	r      *rig
	called <-chan struct{} // nil unless it has asked for a turn
}

func (r *rig) watch(req *pb.WatchRequest) *consumer {
	r.Helper()
	req.Queue = r.queue
	w, err := r.n.Watch(req)
	r.require(err == nil, "%v", err)
	return &consumer{Watcher: w, r: r}
}

func (c *consumer) getInLine() {
	if c.called == nil {
		c.called = c.Turn()
	}
}

// wait returns the next firings, or none if that takes longer than limit.
func (c *consumer) wait(limit time.Duration) (firings []*pb.Firing) {
	for end := time.Now().Add(limit); len(firings) == 0; {
		c.getInLine()
		synctest.Wait()
		if len(c.called) == 0 {
			select {
			case <-c.called:
			case <-time.After(time.Until(end)):
				if synctest.Wait(); len(c.called) == 0 {
					return nil
				}
			}
		}
		firings, c.called = firingsOf(c.Take(c.r.Context(), pb.MaxInFlight)), nil
	}
	return firings
}

// suspect returns the suspect that c has been called for, if any.
func (c *consumer) suspect() []*pb.Firing {
	synctest.Wait()
	select {
	case <-c.Suspects():
		c.called = nil
		return firingsOf(c.TakeSuspect(c.r.Context()))
	default:
		return nil
	}
}

func firingsOf(d *Delivery) (firings []*pb.Firing) {
	defer d.Release()
	for _, f := range d.Firings {
		b, _ := f.MarshalVT()
		clone := new(pb.Firing)
		_ = clone.UnmarshalVT(b)
		firings = append(firings, clone)
	}
	return firings
}

// next returns a firing that must come alone, exactly this long from now.
func (c *consumer) next(after time.Duration) *pb.Firing {
	c.r.Helper()
	start := time.Now()
	firings := c.wait(after)
	c.r.require(len(firings) == 1 && time.Since(start) == after, "got %v after %v, want one firing after %v", firings, time.Since(start), after)
	return firings[0]
}

// drain acks firings until there are none, and returns their ids.
func (c *consumer) drain() (ids []string) {
	for firings := c.wait(0); len(firings) > 0; firings = c.wait(0) {
		for _, f := range firings {
			ids = append(ids, f.Id)
		}
		c.r.ack(firings...)
	}
	return ids
}
