// Package route sends work to the node that owns it, and puts the answers together.
// A single node owns everything, so there Local is all that is needed.
package route

import (
	"context"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// A Lane is one client's stream of batches. Those of one lane take effect in order, and different lanes do not wait for each other.
type Lane uint64

// NoLane is for a batch that has no order to keep.
const NoLane Lane = 0

// A Target applies batches: this node, another, or a refusal.
type Target interface {
	// Apply keeps no part of req.
	Apply(ctx context.Context, lane Lane, req *pb.BatchRequest) Reply
}

// Calls is what one node and a whole cluster both answer. A method that
// takes partitions is refused unless it can cover all of them.
type Calls interface {
	Target
	Get(context.Context, *pb.GetRequest) (*pb.GetResponse, *refusal.Error)
	List(context.Context, *pb.ListRequest) (*pb.ListResponse, *refusal.Error)
	ListByDeadline(ctx context.Context, req *pb.ListRequest, partitions []int) (*pb.ListResponse, *refusal.Error)
	Purge(ctx context.Context, req *pb.PurgeRequest, partitions []int) (*pb.PurgeResponse, *refusal.Error)
	Pause(ctx context.Context, req *pb.PauseRequest, partitions []int) (*pb.PauseResponse, *refusal.Error)
	Configure(context.Context, *pb.ConfigureRequest) (*pb.ConfigureResponse, *refusal.Error)
	Stats(context.Context) (*pb.StatsResponse, *refusal.Error)
}

// An Owner is a node, which answers for its own partitions.
type Owner interface {
	Calls
	StoreSettings(ctx context.Context, settings *Settings, partitions []int) *refusal.Error
	Lend(ctx context.Context, queue string, req limit.Request) (limit.Loan, *refusal.Error)
}

// Timers answers the whole API, from one node's partitions or from a cluster's.
type Timers interface {
	Calls
	// Nodes is how many there are.
	Nodes() int
	// Watch has c pump a Feed from each node, until ctx ends or the watch fails.
	Watch(ctx context.Context, req *pb.WatchRequest, c Consumer) error
}

// A Consumer is the client's end of a watch.
type Consumer interface {
	// Attached is called once, before any firing is taken.
	Attached() error
	// Pump passes a Feed's firings to the client until ctx ends. An error ends the whole watch.
	Pump(ctx context.Context, f Feed) error
	// Parting is why a Feed that is closing now is no longer wanted.
	Parting() queue.Parting
}

// A Feed is one node's firings for one watch. One goroutine calls Wait and then Take, in turn.
type Feed interface {
	// Wait returns true once there may be firings, which are then kept for this Feed, or false if ctx ends.
	Wait(ctx context.Context) bool
	// Pass lets other watchers have them meanwhile.
	Pass()
	// Take calls send with up to limit firings, unless there are none. They are good until send returns.
	Take(ctx context.Context, limit int, send func([]*pb.Firing) error) error
	// MeanSize is about how many bytes a firing has, or zero if that is not known.
	MeanSize() int64
}

// A call waits this long for a partition that is between owners.
const (
	moveWait = 5 * time.Second
	movePoll = 20 * time.Millisecond
)

// AwaitMove pauses before another try at a partition that is between owners.
// It returns false if there have been enough tries, or ctx ends.
func AwaitMove(ctx context.Context, tries int) bool {
	return time.Duration(tries)*movePoll < moveWait && sleep(ctx, movePoll)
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
