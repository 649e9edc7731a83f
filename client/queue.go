package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Filter selects timers. Its zero value selects all but the Ended, which only their State selects.
type Filter struct {
	IDPrefix  string
	State     State
	DueBefore time.Time
}

func (f Filter) proto() *pb.Filter {
	return &pb.Filter{IdPrefix: f.IDPrefix, State: pb.State(f.State), DueBeforeMs: unixMilli(f.DueBefore)}
}

// Get returns one timer, which may have Ended, or [ErrNotFound].
func (c *Client) Get(ctx context.Context, queue, id string) (Timer, error) {
	resp, err := c.API().Get(ctx, &pb.GetRequest{Queue: queue, Id: id})
	t := timerFromProto(resp.GetTimer())
	t.NextTicks = allFromUnixMilli(resp.GetNextTicksMs())
	return t, err
}

// List yields the timers of a queue that match f, in no set order, fetching pages as it goes.
// A timer that exists throughout appears exactly once. An error is the last thing yielded.
func (c *Client) List(ctx context.Context, queue string, f Filter) iter.Seq2[Timer, error] {
	return c.list(ctx, &pb.ListRequest{Queue: queue, Filter: f.proto()})
}

// ListByDeadline is List with the soonest first. A timer that moves meanwhile may be missed or seen twice.
// The server looks at the whole queue for each page of some thousands, so use it for what is due
// next. To go through all of a large queue, use List.
func (c *Client) ListByDeadline(ctx context.Context, queue string, f Filter) iter.Seq2[Timer, error] {
	return c.list(ctx, &pb.ListRequest{Queue: queue, Filter: f.proto(), ByDeadline: true})
}

func (c *Client) list(ctx context.Context, req *pb.ListRequest) iter.Seq2[Timer, error] {
	return func(yield func(Timer, error) bool) {
		for t, err := range c.API().List(ctx, req) {
			if !yield(timerFromProto(t), err) {
				return
			}
		}
	}
}

// Purge describes timers to remove, in any state.
type Purge struct {
	Queue  string
	Filter Filter
	All    bool // required when Filter is empty
	DryRun bool // count, and remove nothing
	// Damaged, in place of Filter, gives up on the timers that fail with ErrDamaged.
	Damaged bool
}

// Purge removes timers and returns how many.
func (c *Client) Purge(ctx context.Context, p Purge) (uint64, error) {
	if err := checkName(p.Queue, p.Filter.IDPrefix); err != nil {
		return 0, err
	}
	kind := writes
	if p.DryRun {
		kind = reads
	}
	req := &pb.PurgeRequest{Queue: p.Queue, Filter: p.Filter.proto(), All: p.All, DryRun: p.DryRun, Damaged: p.Damaged}
	resp, err := unary(ctx, c, kind, pb.TimerServiceClient.Purge, req)
	return resp.GetRemoved(), err
}

// Pause holds back a queue's firings, across restarts, until Resume. Everything else goes on.
func (c *Client) Pause(ctx context.Context, queue string) error { return c.setPaused(ctx, queue, true) }

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context, queue string) error {
	return c.setPaused(ctx, queue, false)
}

func (c *Client) setPaused(ctx context.Context, queue string, paused bool) error {
	if err := checkText("queue", queue); err != nil {
		return err
	}
	_, err := unary(ctx, c, writes, pb.TimerServiceClient.Pause, &pb.PauseRequest{Queue: queue, Paused: paused})
	return err
}

// effect says whether a call is harmless to send twice.
type effect bool

const reads, writes effect = false, true

// unary makes one of the calls that Batch does not carry.
func unary[Req, Resp any](
	ctx context.Context, c *Client, kind effect,
	method func(pb.TimerServiceClient, context.Context, *Req, ...grpc.CallOption) (*Resp, error), req *Req,
) (*Resp, error) {
	var r retry
	for c.open.Err() == nil {
		n := c.nodes.current.Load()
		var reached peer.Peer // gRPC fills it in only if the call got as far as a connection
		resp, err := method(pb.NewTimerServiceClient(n.calls), ctx, req, grpc.Peer(&reached))
		if err == nil {
			return resp, nil
		}
		err = fromStatus(ctx, n, err)
		refusal, ok := errors.AsType[*Error](err)
		switch {
		case kind == writes && reached.Addr != nil && (!ok || refusal.Reason == reasonUnreachable):
			return nil, unknownOutcome(err)
		case kind == reads && ok && refusal.Reason == pb.ReasonOutcomeUnknown:
			refusal.Reason = pb.ReasonNotServing
		}
		if resendable(err) {
			c.nodes.leave(n)
		}
		if err := c.again(ctx, &r, err); err != nil {
			return nil, err
		}
	}
	return nil, ErrClosed
}
