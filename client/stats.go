package client

import (
	"context"
	"time"
)

// Stats describes the queues of the whole cluster, and the shards of the node that answered.
type Stats struct {
	Queues []QueueStats // those with a timer, a watcher, a pause or settings
	Shards []ShardStats
	Nodes  []NodeStats // empty unless this is a cluster
	// MissingPartitions are those that no node answered for. Queues leaves their timers out.
	MissingPartitions []uint32
}

// NodeStats describes one node of a cluster.
type NodeStats struct {
	Address    string
	Partitions []uint32
	// Partitions since the node started: taken up, handed over, and lost with a lease or a commit.
	Acquired, Released, Lost uint64
	Error                    string // why the node did not answer
}

// QueueStats counts a queue's timers by state.
type QueueStats struct {
	Queue                          string
	Pending, Ready, InFlight, Dead uint64
	Watchers                       uint32
	OldestReady                    time.Duration // how long the oldest ready timer has waited
	Paused                         bool
	TicksGivenUp                   uint64 // ticks of repeating timers that have run out of attempts since the nodes started

	Settings  Settings
	Throttled bool // its rate or MaxInFlight is what holds its ready timers back
	// Ended is the timers in its history. ForgottenEarly is those that a limit on memory or disk
	// has made it forget since the nodes started.
	Ended, ForgottenEarly uint64
	// Frozen is how many of the timers above are in the store and not in memory. FrozenZombies is those that have since
	// been changed, ended or thawed, and whose bytes the store still has. FrozenBytes is what both take there.
	Frozen, FrozenZombies, FrozenBytes uint64
}

// ShardStats counts the entries of one heap.
type ShardStats struct {
	Shard         uint32
	Live, Zombies uint64
}

// Stats returns current counts.
func (c *Client) Stats(ctx context.Context) (Stats, error) {
	resp, err := c.API().Stats(ctx)
	stats := Stats{MissingPartitions: resp.GetMissingPartitions()}
	for _, q := range resp.GetQueues() {
		stats.Queues = append(stats.Queues, QueueStats{
			Queue: q.Queue, Pending: q.Pending, Ready: q.Ready, InFlight: q.InFlight, Dead: q.Dead,
			Watchers: q.Watchers, OldestReady: fromMillis(q.OldestReadyMs), Paused: q.Paused, TicksGivenUp: q.TicksGivenUp,
			Settings: settingsFromProto(q.Settings), Throttled: q.Throttled, Ended: q.Ended, ForgottenEarly: q.ForgottenEarly,
			Frozen: q.Frozen, FrozenZombies: q.FrozenZombies, FrozenBytes: q.FrozenBytes,
		})
	}
	for _, s := range resp.GetShards() {
		stats.Shards = append(stats.Shards, ShardStats{Shard: s.Shard, Live: s.Live, Zombies: s.Zombies})
	}
	for _, n := range resp.GetNodes() {
		stats.Nodes = append(stats.Nodes, NodeStats{
			Address: n.Address, Partitions: n.Partitions, Acquired: n.Acquired, Released: n.Released, Lost: n.Lost, Error: n.Error,
		})
	}
	return stats, err
}
