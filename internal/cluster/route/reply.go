package route

import (
	"context"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// A Reply is the answer to a batch. It keeps no part of the request, and may be read only after Wait.
type Reply struct {
	*pb.BatchResponse
	commit queue.Commit
	fill   func(context.Context, *pb.BatchResponse)
}

var responses = sync.Pool{New: func() any { return new(pb.BatchResponse) }}

// Later returns a blank Reply to req, which fill completes when it is waited for.
func Later(req *pb.BatchRequest, fill func(context.Context, *pb.BatchResponse)) Reply {
	r := Reply{BatchResponse: responses.Get().(*pb.BatchResponse), fill: fill}
	batch.Blank(r.BatchResponse, req)
	return r
}

// Start begins the commit without waiting for it.
func (r Reply) Start() { r.commit.Start() }

// Done reports whether Wait would return at once.
func (r Reply) Done() bool { return r.fill == nil && r.commit.Done() }

// Wait returns once the response is complete, and reports only what is durable. Call it, or Sync, once.
func (r Reply) Wait(ctx context.Context) { r.finish(ctx, r.commit.Wait(ctx)) }

// Sync is Wait with no Start before it. An idle journal then commits on this goroutine, which saves waking another.
func (r Reply) Sync(ctx context.Context) { r.finish(ctx, r.commit.Sync(ctx)) }

func (r Reply) finish(ctx context.Context, uncommitted *refusal.Error) {
	if uncommitted != nil {
		batch.FailAll(r.BatchResponse, uncommitted)
	} else if r.fill != nil {
		r.fill(ctx, r.BatchResponse)
	}
}

// Release lets the response be used again.
func (r Reply) Release() {
	r.Errors = nil
	responses.Put(r.BatchResponse)
}

// A Refuser is a Target that fails every item.
type Refuser struct{ Err *refusal.Error }

// Apply implements Target.
func (r Refuser) Apply(_ context.Context, _ Lane, req *pb.BatchRequest) Reply {
	reply := Later(req, nil)
	batch.FailAll(reply.BatchResponse, r.Err)
	return reply
}

// Split gives each Target its items, and gathers the answers in req's order. Targets must be comparable.
func Split(ctx context.Context, lane Lane, req *pb.BatchRequest, targetOf func(list batch.List, queue, id string) Target) Reply {
	targets, parts := batch.Split(req, targetOf)
	if len(targets) == 1 {
		return targets[0].Apply(ctx, lane, req)
	}
	replies := make([]Reply, len(parts))
	for i, p := range parts {
		replies[i] = targets[i].Apply(ctx, lane, p.Request)
		replies[i].Start()
		p.Request, p.Response = nil, replies[i].BatchResponse
	}
	return Later(req, func(ctx context.Context, whole *pb.BatchResponse) {
		for _, r := range replies {
			r.Wait(ctx)
		}
		batch.Merge(whole, parts)
		for _, r := range replies {
			r.Release()
		}
	})
}
