package client

import (
	"context"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// connectTimeout is how long a silent address may hold up the move to the next.
const connectTimeout = 5 * time.Second

// A node is one of the addresses given to New.
type node struct {
	addr string
	// Watches have a connection of their own. A proxy limits the streams of each
	// connection, and watchers that took them all would shut out their own acks.
	calls, watches *grpc.ClientConn
	next           *node
}

// nodes is a ring with one node in use. gRPC's own balancers leave a node only when its
// connection fails, but a draining or recovering node is connected and refuses calls.
type nodes struct {
	all     []*node
	current atomic.Pointer[node]
}

func newNodes(addrs string, cfg *config) (*nodes, error) {
	ns := new(nodes)
	for addr := range strings.SplitSeq(addrs, ",") {
		n, err := newNode(strings.TrimSpace(addr), cfg)
		if err != nil {
			ns.close()
			return nil, err
		}
		ns.all = append(ns.all, n)
	}
	for i, n := range ns.all {
		n.next = ns.all[(i+1)%len(ns.all)]
	}
	ns.current.Store(ns.all[rand.N(len(ns.all))]) // spreads clients over a cluster
	return ns, nil
}

// leave moves on from n, unless another caller already has.
func (ns *nodes) leave(n *node) { ns.current.CompareAndSwap(n, n.next) }

func (ns *nodes) close() {
	for _, n := range ns.all {
		_, _ = n.calls.Close(), n.watches.Close() // they fail only if closed already
	}
}

func newNode(addr string, cfg *config) (*node, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || port == "" || strings.Contains(addr, "/") {
		return nil, invalid("address %q is not host:port, such as 127.0.0.1:7070", addr)
	}
	transport := insecure.NewCredentials()
	if cfg.tls != nil {
		transport = credentials.NewTLS(cfg.tls)
	}
	opts := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		// Fixed windows spare the pings with which gRPC would size them.
		grpc.WithStaticStreamWindowSize(8 << 20),
		grpc.WithStaticConnWindowSize(32 << 20),
		grpc.WithReadBufferSize(128 << 10),
		grpc.WithWriteBufferSize(128 << 10),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: connectTimeout,
		}),
		grpc.WithDisableServiceConfig(), // no retry policy but ours
	}
	if cfg.token != "" {
		if strings.ContainsFunc(cfg.token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, invalid("the token has a space, a line break or a character outside ASCII")
		}
		if cfg.tls == nil && !cfg.plaintextToken && !isLoopback(host) {
			return nil, invalid("the token would travel to %s unencrypted; turn on TLS, or allow a plaintext token", addr)
		}
		opts = append(opts, grpc.WithPerRPCCredentials(bearer{"authorization": "Bearer " + cfg.token}))
	}
	// With passthrough, a name is looked up at every dial. gRPC's resolver would keep an address for 30 s.
	target, opts := "passthrough:///"+addr, append(opts, cfg.dial...)
	n := &node{addr: addr}
	if n.calls, err = grpc.NewClient(target, opts...); err == nil {
		n.watches, err = grpc.NewClient(target, opts...)
	}
	if err != nil {
		return nil, invalid("address %q: %v", addr, err)
	}
	return n, nil
}

func isLoopback(host string) bool {
	return host == "" || host == "localhost" || net.ParseIP(host).IsLoopback()
}

// bearer is the metadata that carries a token.
type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

func (bearer) RequireTransportSecurity() bool { return false } // newNode has decided
