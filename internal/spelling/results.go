package spelling

import (
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/timetext"
)

// A Firing is a timer that has come due.
type Firing struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Generation uint64 `json:"generation,string"`
	Deadline   string `json:"deadline"`
	Attempt    uint32 `json:"attempt"`
	Missed     uint64 `json:"missed"`
	Overdue    bool   `json:"overdue"`
	Payload
}

// FiringOf spells f.
func FiringOf(f *client.Firing) Firing {
	return Firing{f.Queue, f.ID, f.Generation, timetext.Stamp(f.Deadline), f.Attempt, f.Missed, f.Overdue, PayloadOf(f.Payload)}
}

// A Change is the result of scheduling, rescheduling or stopping a timer.
type Change struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Outcome    string `json:"outcome"`
	Generation uint64 `json:"generation,omitzero,string"`
	Deadline   string `json:"deadline,omitzero"`
	State      string `json:"state,omitzero"`
	Stopped    bool   `json:"stopped,omitzero"`
}

// ChangeOf spells the result of a call on one timer.
func ChangeOf(queue, id string, r client.Result) Change {
	c := Change{Queue: queue, ID: id, Outcome: r.Outcome.String(), Generation: r.Generation, Deadline: timetext.Stamp(r.Deadline), Stopped: r.Stopped}
	if r.State != 0 {
		c.State = r.State.String()
	}
	return c
}

// A Pause says whether a queue is paused.
type Pause struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
}

// Stats is the counts of a server or cluster.
type Stats struct {
	Queues            []QueueStats `json:"queues"`
	Shards            []ShardStats `json:"shards"`
	Nodes             []NodeStats  `json:"nodes,omitempty"`
	MissingPartitions []uint32     `json:"missing_partitions,omitempty"`
}

// QueueStats counts a queue's timers.
type QueueStats struct {
	Queue         string `json:"queue"`
	Pending       uint64 `json:"pending"`
	Ready         uint64 `json:"ready"`
	InFlight      uint64 `json:"in_flight"`
	Dead          uint64 `json:"dead"`
	Watchers      uint32 `json:"watchers"`
	OldestReadyMs int64  `json:"oldest_ready_ms"`
	Paused        bool   `json:"paused"`
	TicksGivenUp  uint64 `json:"ticks_given_up"`
}

// ShardStats counts the entries of one heap.
type ShardStats struct {
	Shard   uint32 `json:"shard"`
	Live    uint64 `json:"live"`
	Zombies uint64 `json:"zombies"`
}

// NodeStats describes one node of a cluster.
type NodeStats struct {
	Address    string   `json:"address"`
	Partitions []uint32 `json:"partitions"`
	Acquired   uint64   `json:"acquired"`
	Released   uint64   `json:"released"`
	Lost       uint64   `json:"lost"`
	Error      string   `json:"error,omitzero"`
}

// StatsOf spells stats.
func StatsOf(stats *client.Stats) Stats {
	s := Stats{MissingPartitions: stats.MissingPartitions}
	for _, q := range stats.Queues {
		s.Queues = append(s.Queues, QueueStats{
			q.Queue, q.Pending, q.Ready, q.InFlight, q.Dead, q.Watchers, q.OldestReady.Milliseconds(), q.Paused, q.TicksGivenUp,
		})
	}
	for _, shard := range stats.Shards {
		s.Shards = append(s.Shards, ShardStats(shard))
	}
	for _, node := range stats.Nodes {
		s.Nodes = append(s.Nodes, NodeStats(node))
	}
	return s
}
