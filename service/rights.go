package service

import (
	"cmp"
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// rightOf is what the items of each list of a batch need.
var rightOf = map[string]access.Rights{
	queue.ListSchedules: access.Schedule, queue.ListReschedules: access.Schedule, queue.ListStops: access.Schedule,
	queue.ListAcks: access.Consume, queue.ListNacks: access.Consume, queue.ListSnoozes: access.Consume, queue.ListExtends: access.Consume,
	queue.ListRestores: access.Admin,
}

// A batch's first few denials name their queues. The rest share a target for each list, as splitting is not linear in targets.
const namedDenials = 8

var denials = func() map[string]target {
	denials := map[string]target{}
	for list, right := range rightOf {
		denials[list] = refuser{refusal.Errorf(pb.ReasonPermissionDenied, "the token lacks the %s right on this item's queue", right)}
	}
	return denials
}()

func permit(grant *access.Grant, right access.Rights, name string) *refusal.Error {
	if grant.Allows(right, name) {
		return nil
	}
	return refusal.Errorf(pb.ReasonPermissionDenied, "the token lacks the %s right on queue %.64q", right, name)
}

// permitAll refuses the first item that grant does not allow.
func permitAll(grant *access.Grant, req *pb.BatchRequest) *refusal.Error {
	if grant.AllowsEverywhere(access.Admin) {
		return nil
	}
	return cmp.Or(
		permitEach(grant, queue.ListSchedules, req.Schedules), permitEach(grant, queue.ListReschedules, req.Reschedules),
		permitEach(grant, queue.ListStops, req.Stops), permitEach(grant, queue.ListAcks, req.Acks),
		permitEach(grant, queue.ListNacks, req.Nacks), permitEach(grant, queue.ListSnoozes, req.Snoozes),
		permitEach(grant, queue.ListExtends, req.Extends), permitEach(grant, queue.ListRestores, req.Restores),
	)
}

func permitEach[Item interface{ GetQueue() string }](grant *access.Grant, list string, items []Item) *refusal.Error {
	if len(items) == 0 {
		return nil
	}
	right := rightOf[list]
	if grant.AllowsEverywhere(right) {
		return nil
	}
	var allowed string // items mostly come in runs of one queue
	for i, item := range items {
		if name := item.GetQueue(); i == 0 || name != allowed {
			if denied := permit(grant, right, name); denied != nil {
				return denied
			}
			allowed = name
		}
	}
	return nil
}

// applyPermitted applies the items that grant allows, and fails the others.
func applyPermitted(ctx context.Context, grant *access.Grant, t target, req *pb.BatchRequest) reply {
	if permitAll(grant, req) == nil {
		return t.apply(ctx, req)
	}
	named := map[[2]string]target{}
	return split(ctx, req, func(list, name, _ string) target {
		if grant.Allows(rightOf[list], name) {
			return t
		}
		key := [2]string{list, name}
		if named[key] == nil && len(named) < namedDenials {
			named[key] = refuser{permit(grant, rightOf[list], name)}
		}
		return cmp.Or(named[key], denials[list])
	})
}
