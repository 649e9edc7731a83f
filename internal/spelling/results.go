package spelling

import pb "github.com/timerd/timerd/api/timerd/v1"

// A Firing is a timer that has come due.
type Firing struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Generation uint64 `json:"generation,string"`
	Deadline   string `json:"deadline"`
	Tick       string `json:"tick,omitzero"`
	Attempt    uint32 `json:"attempt"`
	Missed     uint64 `json:"missed"`
	Overdue    bool   `json:"overdue"`
	Payload
	Headers Headers `json:"headers,omitzero"`
}

// FiringOf spells a firing of queue.
func FiringOf(queue string, f *pb.Firing) Firing {
	return Firing{queue, f.Id, f.Generation, Stamp(f.DeadlineMs), Stamp(f.TickMs), f.Attempt, f.Missed, f.Overdue, PayloadOf(f.Payload), f.Headers}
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

// ScheduledOf spells the result of scheduling a timer.
func ScheduledOf(queue, id string, r *pb.ScheduleResponse) Change {
	return Change{queue, id, Name(r.Previous), r.Generation, Stamp(r.DeadlineMs), Name(r.State), r.Stopped}
}

// RescheduledOf spells the result of moving a timer.
func RescheduledOf(queue, id string, r *pb.RescheduleResponse) Change {
	return Change{Queue: queue, ID: id, Outcome: Name(r.Outcome), Generation: r.Generation, Deadline: Stamp(r.DeadlineMs)}
}

// StoppedOf spells the result of stopping a timer.
func StoppedOf(queue, id string, r *pb.StopResponse) Change {
	return Change{Queue: queue, ID: id, Outcome: Name(r.Outcome)}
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
	Queue          string   `json:"queue"`
	Pending        uint64   `json:"pending"`
	Ready          uint64   `json:"ready"`
	InFlight       uint64   `json:"in_flight"`
	Dead           uint64   `json:"dead"`
	Watchers       uint32   `json:"watchers"`
	OldestReadyMs  int64    `json:"oldest_ready_ms"`
	Paused         bool     `json:"paused"`
	TicksGivenUp   uint64   `json:"ticks_given_up"`
	Throttled      bool     `json:"throttled"`
	Ended          uint64   `json:"ended"`
	ForgottenEarly uint64   `json:"forgotten_early"`
	Frozen         uint64   `json:"frozen"`
	FrozenZombies  uint64   `json:"frozen_zombies"`
	FrozenBytes    uint64   `json:"frozen_bytes"`
	Settings       Settings `json:"settings"`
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
func StatsOf(stats *pb.StatsResponse) Stats {
	s := Stats{MissingPartitions: stats.MissingPartitions}
	for _, q := range stats.Queues {
		s.Queues = append(s.Queues, QueueStatsOf(q))
	}
	for _, shard := range stats.Shards {
		s.Shards = append(s.Shards, ShardStats{shard.Shard, shard.Live, shard.Zombies})
	}
	for _, n := range stats.Nodes {
		s.Nodes = append(s.Nodes, NodeStats{n.Address, n.Partitions, n.Acquired, n.Released, n.Lost, n.Error})
	}
	return s
}

// QueueStatsOf spells q.
func QueueStatsOf(q *pb.QueueStats) QueueStats {
	return QueueStats{
		q.Queue, q.Pending, q.Ready, q.InFlight, q.Dead, q.Watchers, q.OldestReadyMs, q.Paused, q.TicksGivenUp,
		q.Throttled, q.Ended, q.ForgottenEarly, q.Frozen, q.FrozenZombies, q.FrozenBytes, SettingsOf(q.Settings),
	}
}
