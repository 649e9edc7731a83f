package route

import (
	"cmp"
	"context"
	"slices"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// Local is the Timers of this node alone.
type Local struct {
	Node *queue.Node
	Set  *shard.Set

	cluster     *Cluster       // nil for a single node
	configuring [64]sync.Mutex // by a hash of the queue's name
}

// AllPartitions lists those of the whole store.
func (l *Local) AllPartitions() (partitions []int) {
	for p := range l.Node.Partitions() {
		partitions = append(partitions, p)
	}
	return partitions
}

// Nodes implements Timers.
func (*Local) Nodes() int { return 1 }

// Apply implements Target.
func (l *Local) Apply(ctx context.Context, lane Lane, req *pb.BatchRequest) Reply {
	resp := responses.Get().(*pb.BatchResponse)
	commit, err := l.Node.Submit(ctx, req, resp)
	if err != nil {
		responses.Put(resp)
		return Refuser{err}.Apply(ctx, lane, req)
	}
	batch.Detach(resp)
	for _, e := range resp.Errors {
		if l.cluster != nil && (e.Reason == pb.ReasonMemoryFull || e.Reason == pb.ReasonQueueFull || e.Reason == pb.ReasonTooManyQueues) {
			e.Message = refusal.Errorf(e.Reason, "node %s: %s", l.cluster.address, e.Message).Message // each has limits of its own
		}
	}
	return Reply{BatchResponse: resp, commit: commit}
}

// Get implements Calls.
func (l *Local) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	resp, commit, err := l.Node.Describe(req)
	return resp, cmp.Or(commit.Wait(ctx), err)
}

// List implements Calls.
func (l *Local) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	resp, commit, err := l.Node.List(req)
	return resp, cmp.Or(commit.Wait(ctx), err)
}

// ListByDeadline implements Calls.
func (l *Local) ListByDeadline(ctx context.Context, req *pb.ListRequest, partitions []int) (*pb.ListResponse, *refusal.Error) {
	resp, commit, err := l.Node.ListByDeadline(ctx, req, partitions)
	return resp, cmp.Or(commit.Wait(ctx), err)
}

// Purge implements Calls.
func (l *Local) Purge(ctx context.Context, req *pb.PurgeRequest, partitions []int) (*pb.PurgeResponse, *refusal.Error) {
	removed, err := l.Node.Purge(ctx, req, partitions)
	return &pb.PurgeResponse{Removed: removed}, err
}

// Pause implements Calls.
func (l *Local) Pause(ctx context.Context, req *pb.PauseRequest, partitions []int) (*pb.PauseResponse, *refusal.Error) {
	commit, err := l.Node.Pause(req, partitions)
	return &pb.PauseResponse{}, cmp.Or(commit.Wait(ctx), err)
}

// Stats implements Calls.
func (l *Local) Stats(ctx context.Context) (*pb.StatsResponse, *refusal.Error) {
	resp := &pb.StatsResponse{Shards: l.Shards()}
	if l.cluster != nil {
		resp.Nodes = []*pb.NodeStats{l.cluster.describeNode()}
	} else if !l.Node.Serves(0) {
		return nil, refusal.NotServing
	}
	queues, commit := l.Node.Queues()
	resp.Queues = queues
	for _, node := range resp.Nodes { // one that has left meanwhile may not have been counted
		node.Partitions = slices.DeleteFunc(node.Partitions, func(p uint32) bool { return !l.Node.Serves(int(p)) })
	}
	return resp, commit.Wait(ctx)
}

// Shards describes this node's timer heaps.
func (l *Local) Shards() (shards []*pb.ShardStats) {
	for i, s := range l.Set.Stats() {
		shards = append(shards, &pb.ShardStats{Shard: uint32(i), Live: s.Live, Zombies: s.Zombies})
	}
	return shards
}

// Watch implements Timers.
func (l *Local) Watch(ctx context.Context, req *pb.WatchRequest, c Consumer) error {
	w, refused := l.Node.Watch(req)
	if refused != nil {
		return refused
	}
	f := &localFeed{Watcher: w}
	defer func() { part(w, c.Parting(), f.relayed) }()
	if err := c.Attached(); err != nil {
		return err
	}
	return c.Pump(ctx, f)
}

// A localFeed is the only Feed of a watch, so its Watcher counts the credit.
type localFeed struct {
	*queue.Watcher
	relay
	suspect bool // the next Take is for one
}

func (f *localFeed) Wait(ctx context.Context) bool {
	select {
	case <-f.Turn():
		f.suspect = received(f.Suspects())
	case <-f.Suspects():
		f.suspect = true
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (f *localFeed) Take(ctx context.Context, limit int, send func([]*pb.Firing) error) error {
	d := take(ctx, f.Watcher, limit, f.suspect)
	defer d.Release()
	return f.forward(d.Firings, send)
}

// A relay remembers the last firing that went to the client.
type relay struct{ relayed uint64 }

func (r *relay) forward(firings []*pb.Firing, send func([]*pb.Firing) error) (err error) {
	if len(firings) > 0 {
		if err = send(firings); err == nil {
			r.relayed = firings[len(firings)-1].Delivery
		}
	}
	return err
}

// take ends w's turn, with ordinary firings or with one suspect.
func take(ctx context.Context, w *queue.Watcher, limit int, suspect bool) *queue.Delivery {
	if !suspect {
		return w.Take(ctx, limit)
	}
	w.Take(ctx, 0).Release()
	return w.TakeSuspect(ctx)
}

// part closes w. What never reached its client is handed back, whatever becomes of the rest.
func part(w *queue.Watcher, why queue.Parting, relayed uint64) {
	w.HandBackAfter(relayed)
	w.Part(why)
}

func received(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
