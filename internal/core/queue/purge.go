package queue

import (
	"cmp"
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
	w := walk{tx: n.begin(), queue: req.Queue, filter: req.Filter}
	w.tx.caller = req.Caller
	purge := w.purge
	if req.Damaged {
		purge = w.purgeDamaged
	}
	for _, p := range served {
		if refused = purge(ctx, p, req.DryRun, &removed); refused != nil {
			break
		}
	}
	commit := w.tx.end()
	if refused != nil && refused.Reason != pb.ReasonDamaged {
		return removed, refusal.OutcomeUnknown
	}
	return removed, cmp.Or(commit.Wait(ctx), refused)
}

// purge walks one partition, keeping pace with its journal and with the freezer.
func (w *walk) purge(ctx context.Context, p *partition, dryRun bool, removed *uint64) *refusal.Error {
	tx, pace := w.tx, newPace(p)
	for w.at = (cursor{partition: p.number}); w.at.partition == p.number; {
		err := w.step(func(k *key) bool {
			switch *removed++; {
			case dryRun:
			case k.t.Value.ended():
				tx.remove(k)
			default:
				tx.cancel(k, pb.Ending_ENDING_PURGED)
			}
			return true
		})
		if err != nil {
			return err
		}
		if pace.count(tx); pace.keep(ctx) != nil {
			return refusal.OutcomeUnknown
		}
		if !dryRun && len(w.frozen) > 0 { // they may have become history
			tx.awaitRoomToThaw()
		}
		tx.readClocks()
	}
	return nil
}

// CheckPurge returns the error, if any, that Purge would give on any node.
func (n *Node) CheckPurge(req *pb.PurgeRequest) *refusal.Error {
	f := req.Filter
	switch filtered := f.GetIdPrefix() != "" || f.GetState() != absent || f.GetDueBeforeMs() != 0; {
	case req.Damaged && (filtered || req.All):
		return refusal.Invalid("damaged timers cannot be read, so damaged goes with neither a filter nor all")
	case !req.Damaged && !filtered && !req.All:
		return refusal.Invalid("the filter is empty; set all to purge the whole queue")
	}
	return n.checkFilter(req.Queue, req.Filter)
}
