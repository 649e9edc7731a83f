package queue

import (
	"math"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/settings"
	"github.com/timerd/timerd/internal/refusal"
)

// queueState is what one partition's journal says of a queue itself. Every
// partition has a copy, so that a node needs only its own to serve the queue.
type queueState struct {
	paused   bool
	settings record.Settings
}

// HomeOf returns the partition whose owner changes a queue's settings, lends out its limits and runs its webhook.
func HomeOf(queue string, partitions int) int { return PartitionOf(queue, "", partitions) }

// Pause holds back or resumes a queue's firings in the given partitions. Any one of them pauses the queue on this node.
func (n *Node) Pause(req *pb.PauseRequest, partitions []int) (Commit, *refusal.Error) {
	return n.changeState(req.Queue, partitions, func(state *queueState) *refusal.Error {
		state.paused = req.Paused
		return nil
	})
}

// Configured is the result of Configure.
type Configured struct {
	Version  uint64
	Settings *pb.QueueSettings // for StoreSettings
	Reply    *pb.QueueSettings // for the caller
}

// Configure changes a queue's settings in its home partition. In a cluster, the caller then stores them in the others.
func (n *Node) Configure(req *pb.ConfigureRequest) (c Configured, _ Commit, _ *refusal.Error) {
	commit, err := n.changeState(req.Queue, []int{HomeOf(req.Queue, len(n.partitions))}, func(state *queueState) (err *refusal.Error) {
		c.Version = max(n.takeNumbers(1), state.settings.Version+1)
		c.Settings, c.Reply, err = settings.Merge(state.settings.Queue, req, n.wall())
		state.settings = record.Settings{Version: c.Version, Queue: c.Settings}
		return err
	})
	return c, commit, err
}

// StoreSettings gives partitions the settings that Configure returned, unless they have newer ones. It keeps queueSettings.
func (n *Node) StoreSettings(queue string, version uint64, queueSettings *pb.QueueSettings, partitions []int) (Commit, *refusal.Error) {
	if queueSettings.SizeVT() == 0 {
		queueSettings = nil
	}
	return n.changeState(queue, partitions, func(state *queueState) *refusal.Error {
		if version > state.settings.Version {
			state.settings = record.Settings{Version: version, Queue: queueSettings}
		}
		return nil
	})
}

func (n *Node) changeState(queue string, partitions []int, change func(*queueState) *refusal.Error) (Commit, *refusal.Error) {
	if err := n.limits.checkQueue(queue); err != nil {
		return nil, err
	}
	q := n.lockQueue(queue)
	defer n.unlockQueue(q)
	served, err := n.served(partitions)
	if err != nil {
		return nil, err
	}
	states := make([]queueState, len(served))
	for i, p := range served { // first, so that a refusal changes nothing
		states[i] = q.states[p]
		states[i].settings.Version = max(states[i].settings.Version, p.cleared.versionOf(queue))
		if err = change(&states[i]); err == nil && !states[i].isDefault() {
			err = n.admit(q)
		}
		if err != nil {
			return nil, err
		}
	}
	var commit Commit
	for i, p := range served {
		if p.number == HomeOf(queue, len(n.partitions)) {
			p.cover(states[i].settings.Version) // so that a later home's versions are higher, even if it has forgotten this one
		}
		n.setState(q, p, states[i])
		commit.need(p, p.logState(q, states[i]))
	}
	return commit, nil
}

func (s queueState) isDefault() bool { return !s.paused && s.settings.Queue == nil }

// logState needs q.mu, which orders a queue's states in the log.
func (p *partition) logState(q *queue, state queueState) (seq uint64) {
	if p.writer == nil {
		return 0
	}
	return p.append(record.AppendSettings(record.AppendPause(record.AppendQueue(nil, q.name), state.paused), state.settings))
}

// copyState logs q's state in p again, if it has one.
func (p *partition) copyState(q *queue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if state, ok := q.states[p]; ok {
		p.logState(q, state)
	}
}

// replayState applies an OpPause or OpSettings.
func (n *Node) replayState(queue string, p *partition, op *record.Operation) {
	q := n.lockQueue(queue)
	defer n.unlockQueue(q)
	_ = n.admitWithin(q, math.MaxInt) // whatever the limit is now
	state := q.states[p]
	if op.Code == record.OpPause {
		state.paused = op.Paused
	} else {
		state.settings = op.Settings
	}
	n.setState(q, p, state)
}

// setState needs q.mu.
func (n *Node) setState(q *queue, p *partition, state queueState) {
	old := q.states[p]
	switch {
	case state.isDefault():
		if delete(q.states, p); state.settings.Version > 0 {
			p.cleared.note(q.name, state.settings.Version)
		}
	case q.states == nil:
		q.states = map[*partition]queueState{p: state}
	default:
		q.states[p] = state
	}
	var all queueState
	for _, s := range q.states {
		if all.paused = all.paused || s.paused; s.settings.Version > all.settings.Version {
			all.settings = s.settings
		}
	}
	q.paused.Store(all.paused)
	if old.paused && !state.paused && p.firing.Load() {
		q.resumed.Store(n.outageEnded(n.set.Now()))
	}
	if limitsOf(q.settings.Swap(all.settings.Queue)) != limitsOf(all.settings.Queue) {
		n.setLimits(q)
	}
	if p.number == HomeOf(q.name, len(n.partitions)) && old.settings.Queue != state.settings.Queue {
		n.setLender(q, p, state.settings.Queue)
		signal(n.webhooksChanged)
	}
	// Those that are not in line look for themselves, as none was called during a pause.
	for id := range q.claims {
		q.callClaims(id)
	}
	n.offerSuspects(q)
}

// Webhooks returns those of the queues whose home is served here, with their secrets,
// and a channel that receives when they may have changed. Only one goroutine may wait on it.
func (n *Node) Webhooks() (map[string]*pb.Webhook, <-chan struct{}) {
	webhooks := map[string]*pb.Webhook{}
	for _, q := range n.allQueues() {
		if home := n.partitions[HomeOf(q.name, len(n.partitions))].Load(); home != nil && home.serving.Load() && q.settings.Load() != nil {
			q.mu.Lock()
			if webhook := q.states[home].settings.Queue.GetWebhook(); webhook != nil {
				webhooks[q.name] = webhook
			}
			q.mu.Unlock()
		}
	}
	return webhooks, n.webhooksChanged
}
