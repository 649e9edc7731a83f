package queue

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// checkDisk refuses to let p's live data grow by this many bytes, if that would leave no room to reclaim the journal.
func (p *partition) checkDisk(growth int) *refusal.Error {
	if p.writer == nil || growth <= 0 || p.log.Free() > p.live.Load()+int64(growth) {
		return nil
	}
	return refusal.Errorf(pb.ReasonDiskFull, "the disk is full")
}

var errJournalBehind = refusal.Errorf(pb.ReasonNotServing, "the journal is far behind; nothing was changed, so try again")

// Admit waits while a journal is far behind. Calling it before Apply bounds
// what a stalled disk can leave waiting in memory, provided that a caller who
// gives up is refused.
func (n *Node) Admit(ctx context.Context) *refusal.Error {
	for i := range n.partitions {
		if p := n.partitions[i].Load(); p != nil && p.writer != nil {
			// Any other failure is the partition's, which the call itself will meet.
			if p.writer.Admit(ctx) != nil && ctx.Err() != nil {
				return errJournalBehind
			}
		}
	}
	return nil
}

type diskState struct{}

func (*diskState) resumeAt(uint64, int64) {}

func (n *Node) keepDisk(ctx context.Context, p *partition) {
	n.every(ctx, func() {
		if n.reclaimDue(p) {
			if err := n.reclaim(ctx, p); err != nil && ctx.Err() == nil {
				n.log.Warn("journal space was not reclaimed", "partition", p.number, "error", err)
			}
		}
	})
}
