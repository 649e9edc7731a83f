package gateway

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/refusal"
)

var rightOf = [...]access.Rights{batch.Producer: access.Schedule, batch.Consumer: access.Consume, batch.Operator: access.Admin}

// IsAdmin reports whether the caller has every right on every queue.
func (c *Call) IsAdmin() bool { return c.grant.AllowsEverywhere(access.Admin) }

func (c *Call) permit(right access.Rights, queue string) *refusal.Error {
	if c.grant.Allows(right, queue) {
		return nil
	}
	return refusal.Errorf(pb.ReasonPermissionDenied, "the token lacks the %s right on queue %.64q", right, queue)
}

// permitAll refuses the first item that the caller has no right to.
func (c *Call) permitAll(req *pb.BatchRequest) *refusal.Error {
	if c.IsAdmin() {
		return nil
	}
	for _, list := range batch.Lists {
		right, allowed := rightOf[list.Role()], "" // items mostly come in runs of one queue
		if c.grant.AllowsEverywhere(right) {
			continue
		}
		for i := range list.Len(req) {
			if queue := list.Queue(req, i); i == 0 || queue != allowed {
				if denied := c.permit(right, queue); denied != nil {
					return denied
				}
				allowed = queue
			}
		}
	}
	return nil
}

// namedDenials is how many of a batch's denied queues are named. Each takes a part of its own, and merging is not linear in parts.
const namedDenials = 8

// applyPermitted applies the items that the caller has a right to, and fails the others.
func (c *Call) applyPermitted(ctx context.Context, req *pb.BatchRequest) route.Reply {
	if c.permitAll(req) == nil {
		return c.timers.Apply(ctx, c.lane, req)
	}
	type lack struct {
		right access.Rights
		queue string
	}
	named, unnamed := map[lack]route.Target{}, map[access.Rights]route.Target{}
	return route.Split(ctx, c.lane, req, func(list batch.List, queue, _ string) route.Target {
		right := rightOf[list.Role()]
		if c.grant.Allows(right, queue) {
			return c.timers
		}
		key := lack{right, queue}
		if named[key] == nil && len(named) < namedDenials {
			named[key] = route.Refuser{Err: c.permit(right, queue)}
		}
		if named[key] != nil {
			return named[key]
		}
		if unnamed[right] == nil {
			unnamed[right] = route.Refuser{Err: refusal.Errorf(pb.ReasonPermissionDenied, "the token lacks the %s right on this item's queue", right)}
		}
		return unnamed[right]
	})
}
