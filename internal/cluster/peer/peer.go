// Package peer is the link between the nodes of a cluster, over gRPC.
package peer

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/wire"
	"github.com/timerd/timerd/shard"
)

const (
	// peerTimeout is how long a node that keeps its lease may leave a call unanswered.
	peerTimeout = 10 * time.Second
	// leaveWait is how long a node that has given up its lease has to answer the calls on their way to it.
	leaveWait    = 500 * time.Millisecond
	streamWindow = 1 << 20
)

var (
	errUnreachable = refusal.Errorf(pb.ReasonNotServing, "the node that owns the timers did not answer; nothing was changed, so try again")
	errNoAnswer    = refusal.Errorf(pb.ReasonOutcomeUnknown, "the node that owns the timers did not answer, and may or may not have applied the call")
)

// Config is what a node needs to call the others.
type Config struct {
	Identity
	Set     *shard.Set
	Refresh func() // is called when a node seems no longer to own what it did
}

// A Pool is the connections to other nodes.
type Pool struct {
	cfg    Config
	mu     sync.Mutex
	byAddr map[string]*peer
}

// NewPool returns a Pool that dials each node when it is first needed.
func NewPool(cfg Config) *Pool { return &Pool{cfg: cfg, byAddr: map[string]*peer{}} }

// A peer is the route.Peer of one address.
type peer struct {
	pool   *Pool
	conn   *grpc.ClientConn
	client pb.TimerServiceClient
	nodes  peerpb.PeerServiceClient
	absent time.Time // since when it has had no lease, or zero; guarded by pool.mu

	mu         sync.Mutex
	links      []*link
	lastOnLane map[route.Lane]*forward // of those under way
}

// At returns the node at an address.
func (ps *Pool) At(address string) (route.Peer, *refusal.Error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byAddr[address]; p != nil {
		return p, nil
	}
	// Passing the name through has each new connection look it up, as a restarted node may have moved.
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(ps.cfg.transport()),
		grpc.WithPerRPCCredentials(secret(ps.cfg.Secret)),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.Codec{})),
		grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(wire.ConnWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: peerTimeout, Timeout: peerTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 2 * time.Second,
		}),
	)
	if err != nil {
		return nil, refusal.Errorf(pb.ReasonNotServing, "cannot dial the node at %s, so nothing was changed: %v", address, err)
	}
	ps.byAddr[address] = &peer{pool: ps, conn: conn, client: pb.NewTimerServiceClient(conn), nodes: peerpb.NewPeerServiceClient(conn), lastOnLane: map[route.Lane]*forward{}}
	return ps.byAddr[address], nil
}

// KeepOnly hangs up on nodes that have not been among addresses for a while, which
// ends the calls that wait on a frozen one. Their outcome is then unknown.
func (ps *Pool) KeepOnly(addresses []string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for address, p := range ps.byAddr {
		switch {
		case slices.Contains(addresses, address):
			p.absent = time.Time{}
		case p.absent.IsZero():
			p.absent = time.Now()
		case time.Since(p.absent) >= leaveWait:
			delete(ps.byAddr, address)
			_ = p.conn.Close()
		}
	}
}

// Close hangs up on every node.
func (ps *Pool) Close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.byAddr {
		_ = p.conn.Close()
	}
}

// read forwards a call that can always be sent again.
func read[Req, Resp any](ctx context.Context, req Req, call func(context.Context, Req, ...grpc.CallOption) (*Resp, error)) (*Resp, *refusal.Error) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	resp, err := call(ctx, req)
	refused := wire.Refusal(err, errUnreachable)
	if refused != nil && refused.Reason == pb.ReasonOutcomeUnknown {
		refused = refusal.NotServing
	}
	return resp, refused
}

func (p *peer) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, *refusal.Error) {
	return read(ctx, req, p.client.Get)
}

func (p *peer) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, *refusal.Error) {
	return read(ctx, req, p.client.List)
}

func (p *peer) ListByDeadline(ctx context.Context, req *pb.ListRequest, partitions []int) (*pb.ListResponse, *refusal.Error) {
	return read(withPartitions(ctx, partitions), req, p.client.List)
}

func (p *peer) Stats(ctx context.Context) (*pb.StatsResponse, *refusal.Error) {
	return read(ctx, &pb.StatsRequest{}, p.client.Stats)
}

// write forwards a change. A node that cannot be reached at all has applied nothing.
func write[Req, Resp any](ctx context.Context, p *peer, req Req, call func(context.Context, Req, ...grpc.CallOption) (*Resp, error)) (*Resp, *refusal.Error) {
	if !p.reachable() {
		return nil, errUnreachable
	}
	resp, err := call(ctx, req)
	return resp, wire.Refusal(err, errNoAnswer)
}

func (p *peer) Purge(ctx context.Context, req *pb.PurgeRequest, partitions []int) (*pb.PurgeResponse, *refusal.Error) {
	return write(withPartitions(ctx, partitions), p, req, p.client.Purge)
}

func (p *peer) Pause(ctx context.Context, req *pb.PauseRequest, partitions []int) (*pb.PauseResponse, *refusal.Error) {
	return write(withPartitions(ctx, partitions), p, req, p.client.Pause)
}
