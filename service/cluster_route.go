package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// statsTimeout keeps Stats useful while a node is frozen.
const statsTimeout = 2 * time.Second

var errNoDatabase = refusal.Errorf(pb.ReasonNotServing, "this node has lost PostgreSQL or its lease there (its log says why); nothing was changed, so try again")

// routed is the timers of the whole cluster: it sends each call to the owners.
type routed struct{ *clusterStore }

// ownerOf may be out of date. The owner's own check is the one that counts.
func (r *routed) ownerOf(o member.Owner, partitions []int) (owner, *refusal.Error) {
	if o.Self {
		return r.own(partitions), nil
	}
	if o.Address != "" {
		if p := r.peers.get(o.Address); p != nil {
			return peerShare{p, partitions}, nil
		}
	}
	if !r.member.Status().Reachable {
		return nil, errNoDatabase
	}
	r.member.Refresh()
	return nil, refusal.NotServing
}

func (r *routed) apply(ctx context.Context, req *pb.BatchRequest) reply {
	for _, item := range req.Acks {
		item.Receipts = r.allOrMalformed(item.Receipts)
	}
	for _, item := range req.Extends {
		item.Receipts = r.allOrMalformed(item.Receipts)
	}
	view := r.member.Owners()
	targets := make([]target, len(view.Partitions))
	return split(ctx, req, func(_, name, id string) target {
		p := queue.PartitionOf(name, id, len(targets))
		if targets[p] == nil {
			targets[p] = r.targetOf(view.Partitions[p])
		}
		return targets[p]
	})
}

// allOrMalformed cuts an item down to the receipt that will get it refused, if
// it has one, so that no other node applies the rest.
func (r *routed) allOrMalformed(receipts []*pb.Receipt) []*pb.Receipt {
	for _, receipt := range receipts {
		if r.s.node.CheckID(receipt.GetId()) != nil {
			return []*pb.Receipt{receipt}
		}
	}
	return receipts
}

// targetOf gives equal targets for one owner, so that its items stay together.
func (r *routed) targetOf(o member.Owner) target {
	if o.Self {
		return r.s.local
	}
	found, err := r.ownerOf(o, nil)
	if err != nil {
		return refuser{err}
	}
	return found.(peerShare).peer
}

func (r *routed) get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	owners := r.member.Owners().Partitions
	o, err := r.ownerOf(owners[queue.PartitionOf(req.Queue, req.Id, len(owners))], nil)
	if err != nil {
		return nil, err
	}
	return o.get(ctx, req)
}

// list goes on to the next owner while a page is empty, so that a small queue takes few calls.
func (r *routed) list(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	page := &pb.ListRequest{Queue: req.Queue, Filter: req.Filter, PageSize: req.PageSize, PageToken: req.PageToken}
	partition, err := r.s.node.PageStart(page.PageToken)
	for err == nil {
		var o owner
		var resp *pb.ListResponse
		if o, err = r.ownerOf(r.member.Owners().Partitions[partition], nil); err != nil {
			break
		}
		if resp, err = o.list(ctx, page); err != nil {
			break
		}
		last := partition
		page.PageToken = resp.NextPageToken
		if partition, err = r.s.node.PageStart(page.PageToken); len(resp.Timers) > 0 || partition <= last {
			return resp, err
		}
	}
	return nil, err
}

func (r *routed) purge(ctx context.Context, req *pb.PurgeRequest) (*pb.PurgeResponse, *refusal.Error) {
	if err := r.s.node.CheckPurge(req); err != nil {
		return nil, err
	}
	parts, err := cover(ctx, r, func(o owner) (*pb.PurgeResponse, *refusal.Error) { return o.purge(ctx, req) })
	total := new(pb.PurgeResponse)
	for _, part := range parts {
		total.Removed += part.Removed
	}
	return total, err
}

func (r *routed) pause(ctx context.Context, req *pb.PauseRequest) (*pb.PauseResponse, *refusal.Error) {
	_, err := cover(ctx, r, func(o owner) (*pb.PauseResponse, *refusal.Error) { return o.pause(ctx, req) })
	return &pb.PauseResponse{}, err
}

// cover makes a change once in every partition, following those that are on the move.
func cover[Resp any](ctx context.Context, r *routed, change func(owner) (Resp, *refusal.Error)) ([]Resp, *refusal.Error) {
	var answers []Resp
	left := r.s.local.partitions
	for waited := time.Duration(0); ; waited += movePoll {
		view, shares := r.member.Owners(), map[member.Owner][]int{}
		for _, p := range left {
			shares[view.Partitions[p]] = append(shares[view.Partitions[p]], p)
		}
		left = nil
		var mu sync.Mutex
		var asking sync.WaitGroup
		var failed, moving *refusal.Error
		for at, partitions := range shares {
			asking.Go(func() {
				var answer Resp
				o, err := r.ownerOf(at, partitions)
				if err == nil {
					answer, err = change(o)
				}
				mu.Lock()
				defer mu.Unlock()
				switch {
				case err == nil:
					answers = append(answers, answer)
				case err.Reason == pb.ReasonNotServing:
					left, moving = append(left, partitions...), err
				default:
					failed = err
				}
			})
		}
		asking.Wait()
		switch {
		case failed != nil || moving == nil:
			return answers, failed
		case len(answers) == 0:
			return nil, moving
		case waited >= moveWait || !sleep(ctx, movePoll):
			return nil, refusal.Errorf(pb.ReasonOutcomeUnknown, "the call was applied to some partitions, but %d have no owner; send it again", len(left))
		}
	}
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// stats adds up the nodes that answer, and says which partitions that leaves out.
func (r *routed) stats(ctx context.Context) (*pb.StatsResponse, *refusal.Error) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	addresses := slices.Compact(slices.Sorted(slices.Values(append([]string{r.address}, r.member.Owners().Nodes...))))
	parts := make([]*pb.StatsResponse, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			o, err := r.ownerOf(member.Owner{Address: address, Self: address == r.address}, nil)
			if err == nil {
				parts[i], err = o.stats(ctx)
			}
			if err != nil {
				parts[i] = &pb.StatsResponse{Nodes: []*pb.NodeStats{{Address: address, Error: err.Message}}}
			}
		})
	}
	asking.Wait()

	total := &pb.StatsResponse{Shards: parts[slices.Index(addresses, r.address)].Shards}
	queues, served := map[string]*pb.QueueStats{}, map[uint32]bool{}
	for _, part := range parts {
		total.Nodes = append(total.Nodes, part.Nodes...)
		for _, q := range part.Queues {
			queues[q.Queue] = addQueueStats(cmp.Or(queues[q.Queue], &pb.QueueStats{Queue: q.Queue}), q)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		total.Queues = append(total.Queues, queues[name])
	}
	for _, node := range total.Nodes {
		for _, p := range node.Partitions {
			served[p] = true
		}
	}
	for p := range uint32(r.member.Partitions()) {
		if !served[p] {
			total.MissingPartitions = append(total.MissingPartitions, p)
		}
	}
	return total, nil
}

func addQueueStats(sum, q *pb.QueueStats) *pb.QueueStats {
	sum.Pending += q.Pending
	sum.Ready += q.Ready
	sum.InFlight += q.InFlight
	sum.Dead += q.Dead
	sum.Watchers = max(sum.Watchers, q.Watchers) // each watches every node
	sum.OldestReadyMs = max(sum.OldestReadyMs, q.OldestReadyMs)
	sum.Paused = sum.Paused || q.Paused
	return sum
}
