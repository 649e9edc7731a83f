// Package scaling drives timerd's queues in this process, without gRPC, to see
// how one large queue uses more cores.
package scaling

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/load"
	"github.com/timerd/timerd/internal/store/datadir"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
	"github.com/timerd/timerd/shard"
)

const (
	batchSize = 500
	idSize    = 16
)

// A Workload is timers with one fixed delay and 32-byte payloads, in batches of 500.
type Workload struct {
	IDs        IDs
	Goroutines int
	QueueEach  bool // Each goroutine has a queue of its own, and so shares no queue's lock.
}

// IDs is the ids of a workload, end to end, so that they cost the collector nothing.
type IDs string

// NewIDs makes n ids.
func NewIDs(n int) IDs {
	all := make([]byte, 0, n*idSize)
	for i := range uint64(n) {
		all = fmt.Appendf(all, "%016x", i*0x9e3779b97f4a7c15)
	}
	return IDs(all)
}

func (ids IDs) count() int      { return len(ids) / idSize }
func (ids IDs) at(i int) string { return string(ids[i*idSize:][:idSize]) }

func (w Workload) queueOf(goroutine int) string {
	if w.QueueEach {
		return fmt.Sprint("bench-", goroutine)
	}
	return "bench"
}

// A Node is a node's timers with their engine and journal.
type Node struct {
	node *queue.Node
	set  *shard.Set
	log  journal.Log
}

// Open replays the journal in dir. If dir is empty, records are made and handed to
// the journal's writer as ever, and then discarded. There is a shard for each P.
func Open(ctx context.Context, dir string) (*Node, error) {
	n := &Node{log: discard{new(journaltest.MemoryBlobs)}}
	if dir != "" {
		log, err := datadir.Open(dir, datadir.Options{})
		if err != nil {
			return nil, err
		}
		n.log = log
	}
	n.set = shard.New()
	n.node = queue.New(queue.Config{Set: n.set})
	if err := n.node.Load(ctx, 0, n.log); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Close stops the node, and leaves its journal.
func (n *Node) Close() error {
	n.node.Close()
	n.set.Close()
	return n.log.Close()
}

// Holds fails unless the node has this many timers.
func (n *Node) Holds(want int) error {
	queues, _ := n.node.Queues()
	got := 0
	for _, q := range queues {
		got += int(q.Pending + q.Ready + q.InFlight + q.Dead)
	}
	if got != want {
		return fmt.Errorf("the node holds %d timers, not %d", got, want)
	}
	return nil
}

// LargestHeap returns the share of the pending timers that the fullest heap has.
func (n *Node) LargestHeap() float64 {
	var most, all uint64
	for _, s := range n.set.Stats() {
		most, all = max(most, s.Live), all+s.Live
	}
	return float64(most) / float64(all)
}

// A caller is one goroutine's use of the node. It does not wait for one commit before
// its next batch, or a second goroutine would gain just by overlapping the waits.
type caller struct {
	node    *queue.Node
	resp    pb.BatchResponse
	commits []queue.Commit
}

func (c *caller) apply(ctx context.Context, req *pb.BatchRequest) error {
	commit, refused := c.node.Submit(ctx, req, &c.resp)
	if refused != nil {
		return refused
	}
	commit.Start()
	c.commits = append(c.commits, commit)
	if len(c.resp.Errors) > 0 {
		return errors.New(c.resp.Errors[0].Message)
	}
	return nil
}

// together runs f on each of a workload's goroutines, until all that they did is durable.
func (n *Node) together(ctx context.Context, w Workload, f func(ctx context.Context, goroutine int, c *caller) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for goroutine := range w.Goroutines {
		group.Go(func() error {
			c := &caller{node: n.node}
			if err := f(ctx, goroutine, c); err != nil {
				return err
			}
			for _, commit := range c.commits {
				if refused := commit.Wait(ctx); refused != nil {
					return refused
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// Apply makes one change to every timer, and returns how long that took.
func (n *Node) Apply(ctx context.Context, w Workload, op load.Op) (time.Duration, error) {
	return n.apply(ctx, w, op, new(time.Hour.Milliseconds()), 0)
}

func (n *Node) apply(ctx context.Context, w Workload, op load.Op, delayMs *int64, atMs int64) (time.Duration, error) {
	start := time.Now()
	err := n.together(ctx, w, func(ctx context.Context, goroutine int, c *caller) error {
		req, ids := newBatch(op, w.queueOf(goroutine), delayMs, atMs)
		for from := goroutine * batchSize; from < w.IDs.count(); from += w.Goroutines * batchSize {
			size := min(batchSize, w.IDs.count()-from)
			for i, id := range ids[:size] {
				*id = w.IDs.at(from + i)
			}
			req.Schedules, req.Reschedules, req.Stops = atMost(size, req.Schedules), atMost(size, req.Reschedules), atMost(size, req.Stops)
			if err := c.apply(ctx, req); err != nil {
				return err
			}
			if took := tookEffect(&c.resp); took != size {
				return fmt.Errorf("%v took effect on %d of %d timers", op, took, size)
			}
		}
		return nil
	})
	return time.Since(start), err
}

func atMost[T any](n int, list []T) []T { return list[:min(n, len(list))] }

// newBatch returns a full batch, and where to put its ids.
func newBatch(op load.Op, name string, delayMs *int64, atMs int64) (req *pb.BatchRequest, ids []*string) {
	req = new(pb.BatchRequest)
	for range batchSize {
		switch op {
		case load.Schedule:
			r := &pb.ScheduleRequest{Queue: name, DelayMs: delayMs, AtMs: atMs, Payload: make([]byte, 32)}
			req.Schedules, ids = append(req.Schedules, r), append(ids, &r.Id)
		case load.Reschedule:
			r := &pb.RescheduleRequest{Queue: name, DelayMs: delayMs, AtMs: atMs}
			req.Reschedules, ids = append(req.Reschedules, r), append(ids, &r.Id)
		case load.Stop:
			r := &pb.StopRequest{Queue: name}
			req.Stops, ids = append(req.Stops, r), append(ids, &r.Id)
		}
	}
	return req, ids
}

func tookEffect(resp *pb.BatchResponse) (n int) {
	count := func(got, want pb.Outcome) {
		if got == want {
			n++
		}
	}
	for _, r := range resp.Schedules {
		count(r.Previous, pb.Outcome_OUTCOME_NOT_FOUND)
	}
	for _, r := range resp.Reschedules {
		count(r.Outcome, pb.Outcome_OUTCOME_IN_TIME)
	}
	for _, r := range resp.Stops {
		count(r.Outcome, pb.Outcome_OUTCOME_IN_TIME)
	}
	return n
}

// Fire has every timer come due at one moment on the empty node, which needs about
// setup to schedule them. It calls begin then, and returns the time until all are acked.
func (n *Node) Fire(ctx context.Context, w Workload, setup time.Duration, begin func()) (time.Duration, error) {
	due := time.Now().Add(setup + setup/4 + 20*time.Millisecond).Truncate(time.Millisecond)
	took, err := n.apply(ctx, w, load.Schedule, nil, due.UnixMilli())
	if err != nil {
		return 0, err
	}
	inTime := time.Until(due) > time.Millisecond
	time.Sleep(time.Until(due) - time.Millisecond)
	if inTime {
		begin()
	}

	var acked atomic.Int64
	done := make(chan struct{})
	err = n.together(ctx, w, func(ctx context.Context, goroutine int, c *caller) error {
		return c.consume(ctx, w.queueOf(goroutine), done, func(more int) {
			if acked.Add(int64(more)) == int64(w.IDs.count()) {
				close(done)
			}
		})
	})
	elapsed := time.Since(due)
	if err = errors.Join(err, n.Holds(0)); err == nil && !inTime {
		return n.Fire(ctx, w, 2*max(took, setup), begin)
	}
	return elapsed, err
}

func (c *caller) consume(ctx context.Context, name string, done <-chan struct{}, acked func(int)) error {
	watcher, refused := c.node.Watch(&pb.WatchRequest{Queue: name, MaxInFlight: batchSize})
	if refused != nil {
		return refused
	}
	defer watcher.Part(queue.Cancelled)
	receipts := make([]pb.Receipt, batchSize)
	ack := &pb.AckRequest{Queue: name}
	req := &pb.BatchRequest{Acks: []*pb.AckRequest{ack}}
	for {
		select {
		case <-watcher.Turn():
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
		delivery := watcher.Take(ctx, batchSize)
		ack.Receipts = ack.Receipts[:0]
		for i, f := range delivery.Firings {
			r := &receipts[i]
			r.Id, r.Generation, r.Delivery = f.Id, f.Generation, f.Delivery
			ack.Receipts = append(ack.Receipts, r)
		}
		if len(ack.Receipts) > 0 {
			if err := c.apply(ctx, req); err != nil {
				return err
			}
			acked(len(ack.Receipts))
		}
		delivery.Release()
	}
}

// discard is a journal.Log that keeps no records.
type discard struct{ *journaltest.MemoryBlobs }

func (discard) Replay(context.Context, func(uint64, []byte) error) error { return nil }
func (discard) Append(context.Context, uint64, []byte) error             { return nil }
func (discard) Truncate(context.Context, uint64) error                   { return nil }
func (discard) Held() error                                              { return nil }
func (discard) Free() int64                                              { return math.MaxInt64 }
func (discard) Close() error                                             { return nil }
