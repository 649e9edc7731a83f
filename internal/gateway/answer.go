package gateway

import (
	"context"
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/refusal"
)

// Revoked is not nil once the caller's token has been withdrawn. A stream checks it before each request.
func (c *Call) Revoked() *refusal.Error {
	if life := c.grant.Life(); life.Err() != nil {
		return tokenRefusal(context.Cause(life))
	}
	return nil
}

// sign puts the token's name in a request, for the history, over whatever a client put there. Another node has signed for its client.
func (c *Call) sign(caller *string) {
	if !c.isPeer {
		*caller = c.grant.Name()
	}
}

// Apply applies a batch, in which each item succeeds or fails alone, and does not wait for the commit.
// It shrinks memory, which was reserved for a request of this length, to what is needed until the reply is sent.
func (c *Call) Apply(ctx context.Context, req *pb.BatchRequest, length int, memory *admission.Reservation) (reply route.Reply) {
	c.sign(&req.Caller)
	size := batch.Size(req)
	if refused := c.CheckSize(size); refused != nil {
		reply = route.Refuser{Err: refused}.Apply(ctx, c.lane, req)
	} else {
		reply = c.applyPermitted(ctx, req)
	}
	// The request's bytes stay reserved until the commit: the journal or a peer still holds a copy.
	memory.Resize(int64(length + size*answerCost + len(reply.Errors)*itemCost))
	return reply
}

// Do answers a single call, as a batch of one item.
func Do[Item, Answer any](ctx context.Context, c *Call, op *batch.Op[Item, Answer], item *Item) (*Answer, *refusal.Error) {
	req := op.Of(item)
	c.sign(&req.Caller)
	if refused := c.CheckSize(batch.Size(req)); refused != nil {
		return nil, refused
	}
	return answer(ctx, c, c.permitAll(req), func() (*Answer, *refusal.Error) {
		reply := c.timers.Apply(ctx, c.lane, req)
		defer reply.Release()
		if reply.Sync(ctx); len(reply.Errors) > 0 {
			return nil, &refusal.Error{Reason: reply.Errors[0].Reason, Message: reply.Errors[0].Message}
		}
		return op.TakeAnswer(reply.BatchResponse, 0), nil
	})
}

// answer makes a single call, unless it is denied. In a cluster it outwaits
// the move of a partition, so that a stock client need not retry.
func answer[Resp any](ctx context.Context, c *Call, denied *refusal.Error, try func() (*Resp, *refusal.Error)) (*Resp, *refusal.Error) {
	if denied != nil {
		return nil, denied
	}
	_, local := c.timers.(*route.Local)
	for tries := 0; ; tries++ {
		resp, refused := try()
		if refused == nil {
			return resp, nil
		}
		if local || refused.Reason != pb.ReasonNotServing || c.g.serving.Err() != nil || !route.AwaitMove(ctx, tries) {
			return nil, refused
		}
	}
}

// Get returns one timer.
func (c *Call) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	return answer(ctx, c, c.permit(access.Read, req.Queue), func() (*pb.GetResponse, *refusal.Error) { return c.timers.Get(ctx, req) })
}

// List returns a page of a queue's timers.
func (c *Call) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	return answer(ctx, c, c.permit(access.Read, req.Queue), func() (*pb.ListResponse, *refusal.Error) {
		if req.ByDeadline {
			return c.timers.ListByDeadline(ctx, req, c.partitions)
		}
		return c.timers.List(ctx, req)
	})
}

// Purge removes the timers that match a filter.
func (c *Call) Purge(ctx context.Context, req *pb.PurgeRequest) (*pb.PurgeResponse, *refusal.Error) {
	c.sign(&req.Caller)
	return answer(ctx, c, c.permit(access.Admin, req.Queue), func() (*pb.PurgeResponse, *refusal.Error) { return c.timers.Purge(ctx, req, c.partitions) })
}

// Pause holds back or resumes a queue's firings.
func (c *Call) Pause(ctx context.Context, req *pb.PauseRequest) (*pb.PauseResponse, *refusal.Error) {
	return answer(ctx, c, c.permit(access.Admin, req.Queue), func() (*pb.PauseResponse, *refusal.Error) { return c.timers.Pause(ctx, req, c.partitions) })
}

// Configure changes a queue's settings.
func (c *Call) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, *refusal.Error) {
	return answer(ctx, c, c.permit(access.Admin, req.Queue), func() (*pb.ConfigureResponse, *refusal.Error) { return c.timers.Configure(ctx, req) })
}

// Preview returns the ticks that a Schedule would have. It looks at no timer, so any node answers it.
func (c *Call) Preview(_ context.Context, req *pb.PreviewRequest) (*pb.PreviewResponse, *refusal.Error) {
	if queue := req.Schedule.GetQueue(); !c.grant.Allows(access.Read, queue) && !c.grant.Allows(access.Schedule, queue) {
		return nil, c.permit(access.Schedule, queue)
	}
	return c.g.cfg.Local.Node.Preview(req)
}

// Stats describes the nodes, and the queues that the caller may read.
func (c *Call) Stats(ctx context.Context, _ *pb.StatsRequest) (*pb.StatsResponse, *refusal.Error) {
	resp, refused := answer(ctx, c, nil, func() (*pb.StatsResponse, *refusal.Error) { return c.timers.Stats(ctx) })
	if refused == nil {
		resp.Queues = slices.DeleteFunc(resp.Queues, func(q *pb.QueueStats) bool { return !c.grant.Allows(access.Read, q.Queue) })
	}
	return resp, refused
}
