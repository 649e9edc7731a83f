package queue

import (
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// stop answers for a timer in the history as it did, or would have, when that ended.
func (tx *txn) stop(k *key, req *pb.StopRequest, resp *pb.StopResponse) *refusal.Error {
	if err := checkGeneration(k.id, k.t, req.IfGeneration); err != nil {
		return err
	}
	if resp.Outcome = outcome(k.t); k.live() == nil {
		return nil
	}
	switch f := &k.t.Value; {
	case !f.has(record.Sent) || f.has(record.Dead) || req.Force:
		tx.cancel(k, pb.Ending_ENDING_STOPPED)
	case !f.has(record.Stopped):
		d := k.detailsOf(k.t)
		if tx.keepEndedMs(k.s.q) != 0 {
			d.EndedBy = tx.caller
		}
		s := f.withDetails(tx.encode(&d))
		s.Flags |= record.Stopped
		tx.update(k.table, k.t, s)
	}
	return nil
}

// cancel ends a timer at a caller's request, with any firing that it has.
func (tx *txn) cancel(k *key, ending pb.Ending) {
	tx.revoke(k)
	tx.conclude(k, ending)
	tx.counts.Stopped++
}
