package queue

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// Purge removes, or counts, a queue's matching timers in the given partitions,
// and returns once that is durable.
func (n *Node) Purge(ctx context.Context, req *pb.PurgeRequest, partitions []int) (uint64, *refusal.Error) {
	if err := n.CheckPurge(req); err != nil {
		return 0, err
	}
	served, refused := n.served(partitions)
	if refused != nil {
		return 0, refused
	}
	var removed uint64
	var commit Commit
	for _, p := range served {
		var err error
		if q := n.findQueue(req.Queue); q != nil {
			err = n.scan(ctx, q, p, func(tx *txn, k *key) {
				if p.serving.Load() && tx.matches(k, req.Filter) {
					switch removed++; {
					case req.DryRun:
					case k.t.Value.ended():
						tx.remove(k)
					default:
						tx.caller = req.Caller
						tx.cancel(k, pb.Ending_ENDING_PURGED)
					}
				}
			})
		}
		if commit.need(p, p.tail()); err != nil || !p.serving.Load() {
			return removed, refusal.OutcomeUnknown
		}
	}
	return removed, commit.Wait(ctx)
}

// CheckPurge returns the error, if any, that Purge would give on any node.
func (n *Node) CheckPurge(req *pb.PurgeRequest) *refusal.Error {
	if f := req.Filter; !req.All && f.GetIdPrefix() == "" && f.GetState() == absent && f.GetDueBeforeMs() == 0 {
		return refusal.Invalid("the filter is empty; set all to purge the whole queue")
	}
	return n.checkFilter(req.Queue, req.Filter)
}
