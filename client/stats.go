package client

import (
	"context"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Stats describes the queues of the whole cluster, and the shards of the node that answered.
type Stats struct {
	Queues []QueueStats // those with a timer, a watcher or a pause
	Shards []ShardStats
}

// QueueStats counts a queue's timers by state.
type QueueStats struct {
	Queue                          string
	Pending, Ready, InFlight, Dead uint64
	Watchers                       uint32
	OldestReady                    time.Duration // how long the oldest ready timer has waited
	Paused                         bool
}

// ShardStats counts the entries of one heap.
type ShardStats struct {
	Shard         uint32
	Live, Zombies uint64
}

// Stats returns current counts.
func (c *Client) Stats(ctx context.Context) (Stats, error) {
	resp, err := unary(ctx, c, reads, pb.TimerServiceClient.Stats, &pb.StatsRequest{})
	var stats Stats
	for _, q := range resp.GetQueues() {
		stats.Queues = append(stats.Queues, QueueStats{
			Queue: q.Queue, Pending: q.Pending, Ready: q.Ready, InFlight: q.InFlight, Dead: q.Dead,
			Watchers: q.Watchers, OldestReady: fromMillis(q.OldestReadyMs), Paused: q.Paused,
		})
	}
	for _, s := range resp.GetShards() {
		stats.Shards = append(stats.Shards, ShardStats{Shard: s.Shard, Live: s.Live, Zombies: s.Zombies})
	}
	return stats, err
}
