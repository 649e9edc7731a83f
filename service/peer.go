package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// peerTimeout is how long a node that keeps its lease may leave a call unanswered.
const peerTimeout = 10 * time.Second

// parting is how long a node that has given up its lease has to answer the calls on their way to it.
const parting = 500 * time.Millisecond

// peers is the connections to other nodes.
type peers struct {
	c      *clusterStore
	mu     sync.Mutex
	byAddr map[string]*peer
}

// A peer is the timers of another node.
type peer struct {
	c       *clusterStore
	address string
	conn    *grpc.ClientConn
	client  pb.TimerServiceClient
	absent  time.Time // since when it has had no lease, or zero; guarded by peers.mu

	mu   sync.Mutex // orders batches on the link
	link *link
}

// get returns nil if the address cannot be dialled at all.
func (ps *peers) get(address string) *peer {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byAddr[address]; p != nil {
		return p
	}
	// Passing the name through has each new connection look it up, as a restarted node may have moved.
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(ps.c.s.peerCredentials()),
		grpc.WithPerRPCCredentials(nodeSecret(ps.c.secret)),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{})),
		grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: peerTimeout, Timeout: peerTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 2 * time.Second,
		}),
	)
	if err != nil {
		ps.c.s.log.Error("cannot dial a node", "address", address, "error", err)
		return nil
	}
	p := &peer{c: ps.c, address: address, conn: conn, client: pb.NewTimerServiceClient(conn)}
	if ps.byAddr == nil {
		ps.byAddr = map[string]*peer{}
	}
	ps.byAddr[address] = p
	return p
}

// keepOnly hangs up on nodes that have had no lease for a while, which ends the
// calls that wait on a frozen one. Their outcome is then unknown.
func (ps *peers) keepOnly(addresses []string, while time.Duration) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for address, p := range ps.byAddr {
		if slices.Contains(addresses, address) {
			p.absent = time.Time{}
			continue
		}
		if p.absent.IsZero() {
			p.absent = time.Now()
		}
		if time.Since(p.absent) >= while {
			delete(ps.byAddr, address)
			_ = p.conn.Close()
		}
	}
}

// read forwards a call that changes nothing, and so can always be sent again.
func read[Req, Resp any](ctx context.Context, req Req, call func(context.Context, Req, ...grpc.CallOption) (*Resp, error)) (*Resp, *refusal.Error) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	resp, err := call(ctx, req)
	refused := refusalOf(err, errUnreachable)
	if refused != nil && refused.Reason == pb.ReasonOutcomeUnknown {
		refused = refusal.NotServing
	}
	return resp, refused
}

var errUnreachable = refusal.Errorf(pb.ReasonNotServing, "the node that owns the timers did not answer; nothing was changed, so try again")

func (p *peer) get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	return read(ctx, req, p.client.Get)
}

func (p *peer) list(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	return read(ctx, req, p.client.List)
}

func (p *peer) stats(ctx context.Context) (*pb.StatsResponse, *refusal.Error) {
	return read(ctx, &pb.StatsRequest{}, p.client.Stats)
}

// A peerShare is some partitions of a peer.
type peerShare struct {
	*peer
	partitions []int
}

// write forwards a change. A node that cannot be reached at all has applied nothing.
func write[Req, Resp any](ctx context.Context, p peerShare, req Req, call func(context.Context, Req, ...grpc.CallOption) (*Resp, error)) (*Resp, *refusal.Error) {
	p.mu.Lock()
	reachable := p.maybeOpenLink()
	p.mu.Unlock()
	if !reachable {
		return nil, errUnreachable
	}
	resp, err := call(withPartitions(ctx, p.partitions), req)
	return resp, refusalOf(err, errNoAnswer)
}

var errNoAnswer = refusal.Errorf(pb.ReasonOutcomeUnknown, "the node that owns the timers did not answer, and may or may not have applied the call")

func (p peerShare) purge(ctx context.Context, req *pb.PurgeRequest) (*pb.PurgeResponse, *refusal.Error) {
	return write(ctx, p, req, p.client.Purge)
}

func (p peerShare) pause(ctx context.Context, req *pb.PauseRequest) (*pb.PauseResponse, *refusal.Error) {
	return write(ctx, p, req, p.client.Pause)
}
