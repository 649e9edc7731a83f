package queue

import (
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestATimerRestoredInTheMillisecondOfItsDeadlineIsReadyOnlyIfItWasDue(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		req := new(pb.BatchRequest)
		for _, state := range []pb.State{pending, ready, inFlight} {
			req.Restores = append(req.Restores, &pb.Timer{Queue: r.queue, Id: state.String(), State: state, DeadlineMs: r.wall().UnixMilli()})
		}
		r.apply(req)
		r.require(r.stats().Ready == 2 && r.stats().Pending == 1, "%v", r.stats())
	})
}
