package queue

import (
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

func TestACallThatNeedsAnAbsentPartitionChangesNothing(t *testing.T) {
	withRig(t, Config{Partitions: 2}, func(r *rig) {
		r.many(0, 40, 0, nil)
		firings := r.watch(&pb.WatchRequest{MaxInFlight: 40}).wait(0)
		r.n.Drop(1)
		left := r.stats().InFlight
		r.require(0 < left && left < 40, "%d firings are left", left)

		_, pausing := r.n.Pause(&pb.PauseRequest{Queue: r.queue, Paused: true}, r.everyPartition())
		_, purging := r.n.Purge(r.Context(), &pb.PurgeRequest{Queue: r.queue, All: true}, r.everyPartition())
		acking := r.try(&pb.BatchRequest{Acks: []*pb.AckRequest{{Queue: r.queue, Receipts: r.receipts(firings...)}}}).Errors
		r.require(pausing == refusal.NotServing && purging == refusal.NotServing && len(acking) == 1 && acking[0].Reason == pb.ReasonNotServing,
			"%v; %v; %v", pausing, purging, acking)
		r.require(r.stats().InFlight == left && !r.stats().Paused, "%v", r.stats())
	})
}
