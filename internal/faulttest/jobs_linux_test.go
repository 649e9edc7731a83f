package faulttest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const (
	jobCount   = 24
	jobTimeout = 4 * time.Second
)

// jobs are firings that their consumers are still working on. Every daemon has a
// consumer, which reconnects at once and would gladly take the others' jobs.
type jobs struct {
	t       *testing.T
	queue   string
	daemons []*daemon
	held    []*pb.Receipt
	taken   sync.Once // reports that they were not held after all

	stopExtending func()
	stopWatching  func()

	mu      sync.Mutex
	firings map[string][]sighting
}

type sighting struct {
	*pb.Firing
	at time.Time
}

// repeat calls f until the function that it returns is called.
func repeat(t *testing.T, pause time.Duration, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			f(ctx)
		}
	})
	t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

// startJobs returns once every job is running. They are extended until finish.
func startJobs(t *testing.T, daemons ...*daemon) *jobs {
	j := &jobs{t: t, queue: fmt.Sprint("jobs-", now()), daemons: daemons, firings: map[string][]sighting{}}
	var stops []func()
	for _, d := range daemons {
		stops = append(stops, repeat(t, 10*time.Millisecond, func(ctx context.Context) { j.watch(ctx, d) }))
	}
	j.stopWatching = func() {
		for _, stop := range stops {
			stop()
		}
	}
	// From the first job on, as starting them all can take longer than their timeout.
	j.stopExtending = repeat(t, 50*time.Millisecond, func(ctx context.Context) {
		for _, d := range daemons {
			_ = j.extend(ctx, d) // some of them are down
		}
	})
	for i := range jobCount {
		req := in(j.queue, fmt.Sprint(i), 0)
		req.IfExists = pb.IfExists_IF_EXISTS_KEEP
		eventually(t, func(ctx context.Context) error {
			_, err := daemons[0].Schedule(ctx, req)
			return err
		})
	}
	for i := range jobCount {
		j.held = append(j.held, receiptOf(j.await(fmt.Sprint(i), 1).Firing))
	}
	return j
}

func (j *jobs) watch(ctx context.Context, d *daemon) {
	stream, err := d.Watch(ctx, &pb.WatchRequest{Queue: j.queue, MaxInFlight: 2 * jobCount, AckTimeoutMs: jobTimeout.Milliseconds()})
	for err == nil {
		var resp *pb.WatchResponse
		resp, err = stream.Recv()
		j.mu.Lock()
		for _, f := range resp.GetFirings() {
			j.firings[f.Id] = append(j.firings[f.Id], sighting{f, time.Now()})
		}
		j.mu.Unlock()
	}
}

// await returns the nth firing of a job, counting from 1.
func (j *jobs) await(id string, n int) (s sighting) {
	j.t.Helper()
	eventually(j.t, func(context.Context) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		if len(j.firings[id]) < n {
			return fmt.Errorf("job %s has been sent %d times, want %d", id, len(j.firings[id]), n)
		}
		s = j.firings[id][n-1]
		return nil
	})
	return s
}

func (j *jobs) extend(ctx context.Context, d *daemon) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req := &pb.ExtendRequest{Queue: j.queue}
	j.mu.Lock()
	for _, sent := range j.firings {
		req.Receipts = append(req.Receipts, receiptOf(sent[0].Firing))
	}
	j.mu.Unlock()
	resp, err := d.Extend(ctx, req)
	if stale := resp.GetStale(); len(stale) > 0 {
		j.taken.Do(func() {
			j.t.Errorf("%d running jobs were taken from their consumers, such as %v", len(stale), stale[0])
		})
	}
	return err
}

// finish checks that every job is still its consumer's, and then ends each in one of four ways.
func (j *jobs) finish() {
	t, d, ctx := j.t, j.daemons[0], j.t.Context()
	t.Helper()
	j.stopExtending()
	defer j.stopWatching()
	var extended time.Time
	eventually(t, func(ctx context.Context) error {
		extended = time.Now()
		return j.extend(ctx, d)
	})
	j.mu.Lock()
	for id, sent := range j.firings {
		if len(sent) > 1 {
			t.Errorf("job %s was started twice: %v", id, sent)
		}
	}
	j.mu.Unlock()
	if t.Failed() {
		t.FailNow()
	}

	const each = jobCount / 4
	acked, stopped, released := j.held[:each], j.held[each:2*each], j.held[2*each:3*each] // the rest are not answered
	// In one batch, as on a slow disk a call for each would outlast the jobs' timeout.
	req := &pb.BatchRequest{
		Acks:     []*pb.AckRequest{{Queue: j.queue, Receipts: acked}},
		Releases: []*pb.ReleaseRequest{{Queue: j.queue, Receipts: released}},
	}
	for _, r := range stopped {
		req.Stops = append(req.Stops, &pb.StopRequest{Queue: j.queue, Id: r.Id})
		req.Snoozes = append(req.Snoozes, &pb.SnoozeRequest{Queue: j.queue, Receipt: r, DelayMs: 1})
	}
	if resp, err := d.batch(ctx, req); err != nil || len(resp.Releases[0].Stale) > 0 {
		t.Fatalf("ending the jobs: %v, %v", resp, err)
	}
	for i, r := range j.held[2*each:] {
		again := j.await(r.Id, 2)
		if again.Generation != r.Generation || again.Delivery == r.Delivery || again.Attempt != 1 {
			t.Errorf("%v was sent again as %v", r, again.Firing)
		}
		if waited := again.at.Sub(extended); i >= each && waited < jobTimeout {
			t.Errorf("job %s was sent again %v after it was extended", r.Id, waited)
		}
		_, err := d.Ack(ctx, &pb.AckRequest{Queue: j.queue, Receipts: []*pb.Receipt{receiptOf(again.Firing)}})
		must(t, err)
	}
	if left, err := d.list(ctx, j.queue); err != nil || len(left) > 0 {
		t.Errorf("these jobs have not ended: %v, %v", left, err)
	}
}

func TestPlannedRestartsUnderLoadStartNoJobTwice(t *testing.T) {
	t.Parallel()
	d := newDaemon(t, "--data", t.TempDir()).awaitReady()
	l, running := startLoad(t, firstSeed(t), 2*time.Millisecond, d), startJobs(t, d)
	for range *kills {
		l.awaitProgress()
		d.terminate()
		d.start()
	}
	l.awaitProgress()
	l.stopCalling()
	running.finish()
	l.finish(0)
}
