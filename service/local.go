package service

import (
	"cmp"
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// timers answers the API, once a caller has been let in: from this node's
// partitions alone, or from a whole cluster.
type timers interface {
	owner
	// watch sends an empty response, then w's firings and those of its like on other nodes, until ctx ends or sending fails.
	watch(ctx context.Context, req *pb.WatchRequest, w *queue.Watcher, out *watchStream) error
}

// An owner answers for some partitions.
type owner interface {
	target
	get(context.Context, *pb.GetRequest) (*pb.GetResponse, *refusal.Error)
	list(context.Context, *pb.ListRequest) (*pb.ListResponse, *refusal.Error)
	purge(context.Context, *pb.PurgeRequest) (*pb.PurgeResponse, *refusal.Error)
	pause(context.Context, *pb.PauseRequest) (*pb.PauseResponse, *refusal.Error)
	stats(context.Context) (*pb.StatsResponse, *refusal.Error)
}

// local is the timers of this node.
type local struct {
	node       *queue.Node
	set        *shard.Set
	partitions []int                // that Purge, Pause and Stats must cover
	describe   func() *pb.NodeStats // nil outside a cluster
}

func newLocal(node *queue.Node, set *shard.Set) *local {
	l := &local{node: node, set: set}
	for p := range node.Partitions() {
		l.partitions = append(l.partitions, p)
	}
	return l
}

func (l *local) apply(ctx context.Context, req *pb.BatchRequest) reply {
	if err := l.node.Admit(ctx); err != nil {
		return refuse(req, err)
	}
	r := newReply()
	r.commit = l.node.Apply(req, r.BatchResponse)
	for _, answer := range r.Acks {
		ownReceipts(answer.Stale)
	}
	for _, answer := range r.Extends {
		ownReceipts(answer.Stale)
	}
	return r
}

func (l *local) get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	t, commit, err := l.node.Get(req)
	return &pb.GetResponse{Timer: t}, cmp.Or(commit.Wait(ctx), err)
}

func (l *local) list(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	resp, commit, err := l.node.List(req)
	return resp, cmp.Or(commit.Wait(ctx), err)
}

func (l *local) purge(ctx context.Context, req *pb.PurgeRequest) (*pb.PurgeResponse, *refusal.Error) {
	removed, err := l.node.Purge(ctx, req, l.partitions)
	return &pb.PurgeResponse{Removed: removed}, err
}

func (l *local) pause(ctx context.Context, req *pb.PauseRequest) (*pb.PauseResponse, *refusal.Error) {
	commit, err := l.node.Pause(req, l.partitions)
	return &pb.PauseResponse{}, cmp.Or(commit.Wait(ctx), err)
}

func (l *local) stats(ctx context.Context) (*pb.StatsResponse, *refusal.Error) {
	for _, p := range l.partitions {
		if !l.node.Serves(p) {
			return nil, refusal.NotServing
		}
	}
	queues, commit := l.node.Queues()
	resp := &pb.StatsResponse{Queues: queues}
	if l.describe != nil {
		resp.Nodes = []*pb.NodeStats{l.describe()}
	}
	for i, s := range l.set.Stats() {
		resp.Shards = append(resp.Shards, &pb.ShardStats{Shard: uint32(i), Live: s.Live, Zombies: s.Zombies})
	}
	return resp, commit.Wait(ctx)
}

func (l *local) watch(_ context.Context, _ *pb.WatchRequest, w *queue.Watcher, out *watchStream) error {
	if err := out.send(nil); err != nil {
		return err
	}
	return out.relay(w)
}
