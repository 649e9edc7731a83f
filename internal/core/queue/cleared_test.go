package queue

import (
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestALateCopyOfSettingsDoesNotUndoAClear(t *testing.T) {
	withRig(t, Config{Partitions: 2}, func(r *rig) {
		store := func(version uint64, settings *pb.QueueSettings) (configured bool) {
			_, err := r.n.StoreSettings("q", version, settings, []int{1 - HomeOf("q", 2)})
			r.require(err == nil, "%v", err)
			queues, _ := r.n.Queues()
			return len(queues) > 0 && queues[0].Settings.GetMaxAttempts() == 3
		}
		settings := &pb.QueueSettings{MaxAttempts: new(uint32(3))}
		r.require(store(5, settings) && !store(7, nil), "the settings were not stored and cleared")
		r.require(!store(6, settings), "a late copy undid the clear")
		r.require(store(8, settings), "newer settings were ignored")
	})
}
