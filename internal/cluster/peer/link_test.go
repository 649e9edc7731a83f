package peer

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/shard"
)

// A slowNode notes each Stop that it applies. One for the id "slow" takes until resume is closed.
type slowNode struct {
	pb.UnimplementedTimerServiceServer
	resume chan struct{}

	mu      sync.Mutex
	applied []string
	streams int
}

func (n *slowNode) Batch(stream pb.TimerService_BatchServer) error {
	n.mu.Lock()
	n.streams++
	n.mu.Unlock()
	for {
		req, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, stop := range req.Stops {
			if stop.Id == "slow" {
				<-n.resume
			}
			n.mu.Lock()
			n.applied = append(n.applied, stop.Id)
			n.mu.Unlock()
		}
		resp := new(pb.BatchResponse)
		batch.Blank(resp, req)
		if err := stream.Send(resp); err != nil {
			return err
		}
	}
}

// startSlowNode returns the node, and a function that forwards a Stop to it and returns how to wait for the answer.
func startSlowNode(t *testing.T) (*slowNode, func(route.Lane, string) (wait func())) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	node, server, set := &slowNode{resume: make(chan struct{})}, grpc.NewServer(), shard.New()
	pb.RegisterTimerServiceServer(server, node)
	go func() { _ = server.Serve(listener) }()
	pool := NewPool(Config{Set: set, Refresh: func() {}})
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
	t.Cleanup(func() {
		cancel()
		pool.Close()
		server.Stop()
		set.Close()
	})
	p, refused := pool.At(listener.Addr().String())
	if refused != nil {
		t.Fatal(refused)
	}
	return node, func(lane route.Lane, id string) func() {
		reply := p.Apply(ctx, lane, batch.Stops.Of(&pb.StopRequest{Id: id}))
		return func() {
			if reply.Wait(ctx); len(reply.Errors) > 0 {
				t.Fatalf("%s: %v", id, reply.Errors)
			}
		}
	}
}

func TestASlowBatchHoldsUpOnlyItsOwnClient(t *testing.T) {
	node, stop := startSlowNode(t)
	slow, next := stop(1, "slow"), stop(1, "next")
	stop(2, "another stream")()
	stop(route.NoLane, "a single call")()
	close(node.resume)
	slow()
	next()
	if want := []string{"another stream", "a single call", "slow", "next"}; !slices.Equal(node.applied, want) || node.streams != 2 {
		t.Errorf("%q were applied, over %d links", node.applied, node.streams)
	}
}

func TestACrowdSharesABoundedNumberOfLinks(t *testing.T) {
	node, stop := startSlowNode(t)
	var waits []func()
	for lane := range route.Lane(3 * maxLinks) {
		waits = append(waits, stop(lane, "slow"))
	}
	close(node.resume)
	for _, wait := range waits {
		wait()
	}
	if node.streams != maxLinks {
		t.Errorf("there were %d links", node.streams)
	}
}
