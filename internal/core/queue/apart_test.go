package queue

import (
	"testing"
	"time"
)

func TestALargeQueueKeepsItsTimersOutOfOtherQueuesHeaps(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		shared := len(r.n.set.Stats())
		for _, r.queue = range []string{"flood", "another flood"} {
			r.many(0, 3*largeQueue, time.Hour, nil)
		}
		stats := r.n.set.Stats()
		r.require(len(stats) == shared+2, "%d shards for two large queues, from %d", len(stats), shared)
		for _, spare := range stats[shared:] {
			r.require(spare.Live == 2*largeQueue, "a spare shard has %d timers", spare.Live)
		}
	})
}
