package route

import (
	"context"
	"hash/maphash"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// Settings are a queue's settings with their secrets, as its home passes them to the other partitions.
type Settings = peerpb.StoreSettingsRequest

var queueSeed = maphash.MakeSeed()

// Configure implements Calls, for the queue's home. It commits there, and then has every partition store a copy.
func (l *Local) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, *refusal.Error) {
	mu := &l.configuring[maphash.String(queueSeed, req.Queue)%uint64(len(l.configuring))]
	mu.Lock()
	defer mu.Unlock()
	configured, commit, err := l.Node.Configure(req)
	if err != nil {
		return nil, err
	}
	// A client that leaves now must not leave the partitions with different settings.
	ctx = context.WithoutCancel(ctx)
	if err = commit.Wait(ctx); err == nil && l.cluster != nil {
		settings := &Settings{Queue: req.Queue, Version: configured.Version, Settings: configured.Settings}
		for tries := 0; ; tries++ {
			_, err = cover(ctx, l.cluster, l.AllPartitions(), func(o Owner, share []int) (struct{}, *refusal.Error) {
				return struct{}{}, o.StoreSettings(ctx, settings, share)
			})
			if err == nil || err.Reason != pb.ReasonNotServing || !AwaitMove(ctx, tries) {
				break
			}
		}
		if err != nil {
			err = refusal.Errorf(pb.ReasonOutcomeUnknown, "the settings were changed, but not on every node, so send the call again: %s", cause(err))
		}
	}
	return &pb.ConfigureResponse{Settings: configured.Reply}, err
}

// StoreSettings implements Owner.
func (l *Local) StoreSettings(ctx context.Context, s *Settings, partitions []int) *refusal.Error {
	commit, err := l.Node.StoreSettings(s.Queue, s.Version, s.Settings, partitions)
	if err != nil {
		return err
	}
	return commit.Wait(ctx)
}

// Lend implements Owner.
func (l *Local) Lend(_ context.Context, name string, req limit.Request) (limit.Loan, *refusal.Error) {
	return l.Node.Lend(name, req)
}

func (c *Cluster) homeOf(name string) (Owner, *refusal.Error) {
	return c.ownerOf(c.member.Owners(), queue.HomeOf(name, c.member.Partitions()))
}

// Configure implements Calls.
func (c *Cluster) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, *refusal.Error) {
	home, err := c.homeOf(req.Queue)
	if err != nil {
		return nil, err
	}
	return home.Configure(ctx, req)
}

// Borrow asks a queue's home for permits to deliver. It is the queue.Config.Borrow of a cluster.
func (c *Cluster) Borrow(ctx context.Context, name string, req limit.Request) (loan limit.Loan, _ error) {
	home, err := c.homeOf(name)
	if err == nil {
		loan, err = home.Lend(ctx, name, req)
	}
	if err != nil {
		return loan, err
	}
	return loan, nil
}
