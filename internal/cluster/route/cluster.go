package route

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// statsTimeout keeps Stats useful while a node is frozen.
const statsTimeout = 2 * time.Second

const unchanged = "; nothing was changed, so try again"

// cause is a refusal's message without its promise, for one that cannot keep it.
func cause(err *refusal.Error) string { return strings.TrimSuffix(err.Message, unchanged) }

// A Peer is another node.
type Peer interface {
	Owner
	// Supply opens the node's part of a watch. It calls report with each piece of news, and broke
	// once there will be no more. If report returns true, other watchers are to have the firings on offer.
	Supply(ctx context.Context, req *pb.WatchRequest, report func(*News) (pass bool), broke func(*refusal.Error)) (Supply, *refusal.Error)
}

// A Cluster is the Timers of all nodes: it sends each call to the owners.
type Cluster struct {
	local   *Local
	member  *member.Member
	address string // as other nodes know this one
	peerAt  func(address string) (Peer, *refusal.Error)
}

// NewCluster makes local a node of m's cluster. peerAt must return equal Peers for one address.
func NewCluster(local *Local, m *member.Member, address string, peerAt func(address string) (Peer, *refusal.Error)) *Cluster {
	local.cluster = &Cluster{local, m, address, peerAt}
	return local.cluster
}

// Nodes implements Timers.
func (c *Cluster) Nodes() int { return max(len(c.member.Owners().Nodes), 1) }

// ownerOf may be out of date. The owner's own check is the one that counts.
func (c *Cluster) ownerOf(view member.View, partition int) (Owner, *refusal.Error) {
	if address := view.Partitions[partition].Address; address != "" {
		return c.nodeAt(address)
	}
	why := c.member.WhyUnserved(partition)
	if errors.Is(why, member.ErrMoving) {
		c.member.Refresh()
	}
	return nil, refusal.Errorf(pb.ReasonNotServing, "%v%s", why, unchanged)
}

func (c *Cluster) nodeAt(address string) (Owner, *refusal.Error) {
	if address == c.address {
		return c.local, nil
	}
	return c.peerAt(address)
}

// Apply implements Target.
func (c *Cluster) Apply(ctx context.Context, lane Lane, req *pb.BatchRequest) Reply {
	// An item with a malformed receipt must change nothing on any node, so only that receipt goes on, to be refused.
	for receipts := range batch.Receipts(req) {
		if i := slices.IndexFunc(*receipts, func(r *pb.Receipt) bool { return c.local.Node.CheckID(r.GetId()) != nil }); i >= 0 {
			*receipts = []*pb.Receipt{(*receipts)[i]}
		}
	}
	view := c.member.Owners()
	targets := make([]Target, len(view.Partitions))
	return Split(ctx, lane, req, func(_ batch.List, name, id string) Target {
		p := queue.PartitionOf(name, id, len(targets))
		if targets[p] == nil {
			var err *refusal.Error
			if targets[p], err = c.ownerOf(view, p); err != nil {
				targets[p] = Refuser{err}
			}
		}
		return targets[p]
	})
}

// Get implements Calls.
func (c *Cluster) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	o, err := c.ownerOf(c.member.Owners(), queue.PartitionOf(req.Queue, req.Id, c.member.Partitions()))
	if err != nil {
		return nil, err
	}
	return o.Get(ctx, req)
}

// List goes on to the next owner while a page is empty, so that a small queue takes few calls.
func (c *Cluster) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	page := &pb.ListRequest{Queue: req.Queue, Filter: req.Filter, PageSize: req.PageSize, PageToken: req.PageToken, OmitPayloads: req.OmitPayloads}
	partition, err := c.local.Node.PageStart(page.PageToken)
	for err == nil {
		var o Owner
		var resp *pb.ListResponse
		if o, err = c.ownerOf(c.member.Owners(), partition); err != nil {
			break
		}
		if resp, err = o.List(ctx, page); err != nil {
			break
		}
		last := partition
		page.PageToken = resp.NextPageToken
		if partition, err = c.local.Node.PageStart(page.PageToken); len(resp.Timers) > 0 || partition <= last {
			return resp, err
		}
	}
	return nil, err
}

// ListByDeadline implements Calls.
func (c *Cluster) ListByDeadline(ctx context.Context, req *pb.ListRequest, partitions []int) (*pb.ListResponse, *refusal.Error) {
	pages, err := cover(ctx, c, partitions, func(o Owner, share []int) (*pb.ListResponse, *refusal.Error) {
		return o.ListByDeadline(ctx, req, share)
	})
	if err != nil {
		if err.Reason == pb.ReasonOutcomeUnknown {
			err = refusal.NotServing // it changes nothing
		}
		return nil, err
	}
	return queue.MergeByDeadline(req, pages), nil
}

// Purge implements Calls.
func (c *Cluster) Purge(ctx context.Context, req *pb.PurgeRequest, partitions []int) (*pb.PurgeResponse, *refusal.Error) {
	if err := c.local.Node.CheckPurge(req); err != nil {
		return nil, err
	}
	parts, err := cover(ctx, c, partitions, func(o Owner, share []int) (*pb.PurgeResponse, *refusal.Error) { return o.Purge(ctx, req, share) })
	total := new(pb.PurgeResponse)
	for _, part := range parts {
		total.Removed += part.Removed
	}
	return total, err
}

// Pause implements Calls.
func (c *Cluster) Pause(ctx context.Context, req *pb.PauseRequest, partitions []int) (*pb.PauseResponse, *refusal.Error) {
	_, err := cover(ctx, c, partitions, func(o Owner, share []int) (*pb.PauseResponse, *refusal.Error) { return o.Pause(ctx, req, share) })
	return &pb.PauseResponse{}, err
}

// cover makes a call once in every partition, following those that are on the move.
func cover[Resp any](ctx context.Context, c *Cluster, left []int, change func(Owner, []int) (Resp, *refusal.Error)) ([]Resp, *refusal.Error) {
	var answers []Resp
	for tries := 0; ; tries++ {
		view, shares := c.member.Owners(), map[member.Owner][]int{}
		for _, p := range left {
			shares[view.Partitions[p]] = append(shares[view.Partitions[p]], p)
		}
		left = nil
		var mu sync.Mutex
		var asking sync.WaitGroup
		var failed, moving *refusal.Error
		for _, partitions := range shares {
			asking.Go(func() {
				var answer Resp
				o, err := c.ownerOf(view, partitions[0])
				if err == nil {
					answer, err = change(o, partitions)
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
		case !AwaitMove(ctx, tries):
			return nil, refusal.Errorf(pb.ReasonOutcomeUnknown, "the call was applied to some partitions, but not to %d, so send it again: %s", len(left), cause(moving))
		}
	}
}

// Stats adds up the nodes that answer, and says which partitions that leaves out.
func (c *Cluster) Stats(ctx context.Context) (*pb.StatsResponse, *refusal.Error) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	addresses := slices.Compact(slices.Sorted(slices.Values(append([]string{c.address}, c.member.Owners().Nodes...))))
	parts := make([]*pb.StatsResponse, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			o, err := c.nodeAt(address)
			if err == nil {
				parts[i], err = o.Stats(ctx)
			}
			if err != nil {
				parts[i] = &pb.StatsResponse{Nodes: []*pb.NodeStats{{Address: address, Error: err.Message}}}
			}
		})
	}
	asking.Wait()

	total := &pb.StatsResponse{Shards: parts[slices.Index(addresses, c.address)].Shards}
	queues, served := map[string]*pb.QueueStats{}, map[uint32]bool{}
	for _, part := range parts {
		total.Nodes = append(total.Nodes, part.Nodes...)
		for _, q := range part.Queues {
			queues[q.Queue] = addQueueStats(cmp.Or(queues[q.Queue], &pb.QueueStats{Queue: q.Queue}), q)
			home := uint32(queue.HomeOf(q.Queue, c.member.Partitions()))
			if sum := queues[q.Queue]; sum.Settings == nil || slices.Contains(part.Nodes[0].Partitions, home) {
				sum.Settings = q.Settings // the others have copies, which may be behind
			}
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
	for p := range uint32(c.member.Partitions()) {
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
	sum.TicksGivenUp += q.TicksGivenUp
	sum.Watchers = max(sum.Watchers, q.Watchers) // each watches every node
	sum.OldestReadyMs = max(sum.OldestReadyMs, q.OldestReadyMs)
	sum.Ended += q.Ended
	sum.ForgottenEarly += q.ForgottenEarly
	sum.Frozen += q.Frozen
	sum.FrozenZombies += q.FrozenZombies
	sum.FrozenBytes += q.FrozenBytes
	sum.Throttled = sum.Throttled || q.Throttled
	sum.Paused = sum.Paused || q.Paused
	return sum
}

func (c *Cluster) describeNode() *pb.NodeStats {
	status := c.member.Status()
	stats := &pb.NodeStats{Address: c.address, Acquired: status.Acquired, Released: status.Released, Lost: status.Lost}
	for p := range c.member.Partitions() {
		if c.local.Node.Serves(p) {
			stats.Partitions = append(stats.Partitions, uint32(p))
		}
	}
	return stats
}
