package peer

import (
	"context"
	"time"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/refusal"
)

// lendTimeout keeps a frozen home from stopping a limited queue for longer than it takes to find a new one.
const lendTimeout = 500 * time.Millisecond

func (p *peer) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, *refusal.Error) {
	return write(ctx, p, req, p.client.Configure)
}

// StoreSettings can always be sent again, as a partition keeps the newest version.
func (p *peer) StoreSettings(ctx context.Context, settings *route.Settings, partitions []int) *refusal.Error {
	_, err := read(withPartitions(ctx, partitions), settings, p.nodes.StoreSettings)
	return err
}

func (p *peer) Lend(ctx context.Context, queue string, req limit.Request) (limit.Loan, *refusal.Error) {
	ctx, cancel := context.WithTimeout(ctx, lendTimeout)
	defer cancel()
	loan, err := read(ctx, &peerpb.LendRequest{Queue: queue, Borrower: req.Borrower, Wanted: int64(req.Wanted), InFlight: int64(req.InFlight), Unused: int64(req.Unused)}, p.nodes.Lend)
	return limit.Loan{Permits: int(loan.GetPermits()), Wait: time.Duration(loan.GetWaitNs()), Retry: time.Duration(loan.GetRetryNs())}, err
}

// ServeLend is the home's end of a Lend call.
func ServeLend(ctx context.Context, local *route.Local, req *peerpb.LendRequest) (*peerpb.LendResponse, *refusal.Error) {
	loan, err := local.Lend(ctx, req.Queue, limit.Request{Borrower: req.Borrower, Wanted: int(req.Wanted), InFlight: int(req.InFlight), Unused: int(req.Unused)})
	return &peerpb.LendResponse{Permits: int64(loan.Permits), WaitNs: int64(loan.Wait), RetryNs: int64(loan.Retry)}, err
}
