package service

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/store/journal"
)

// A clusterStore is this node's share of the partitions in PostgreSQL.
type clusterStore struct {
	s       *Server
	member  *member.Member
	address string // as other nodes know this one
	secret  string
	peers   peers

	leave   context.CancelFunc
	left    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

func (s *Server) joinCluster(ctx context.Context) (store, error) {
	address := cmp.Or(s.cfg.Advertise, s.Addr())
	host, _, err := net.SplitHostPort(address)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, fmt.Errorf("other nodes cannot reach this one at %q; give --advertise HOST:PORT", address)
	}
	joined, err := member.Join(ctx, member.Config{URL: s.cfg.Postgres, Advertise: address, Partitions: s.cfg.Partitions, Logger: s.log})
	if err != nil {
		return nil, err
	}
	s.metrics.AddCluster(joined)
	s.cluster = &clusterStore{s: s, member: joined, address: address, secret: hex.EncodeToString(joined.Secret()), left: make(chan struct{})}
	return s.cluster, nil
}

func (c *clusterStore) configure(cfg *queue.Config) {
	cfg.Partitions, cfg.Failed = c.member.Partitions(), c.member.Lost
	// One node's clock may be as far ahead of the database's as another's is behind.
	cfg.ClockError = 2 * member.MaxClockOffset
}

func (c *clusterStore) start() timers {
	peerpb.RegisterPeerServiceServer(c.s.services, feedServer{Server: c.s})
	c.peers.c = c
	var membership, following context.Context
	membership, c.leave = context.WithCancel(context.Background())
	following, c.stop = context.WithCancel(context.Background())
	go func() {
		defer close(c.left)
		if err := c.member.Run(membership, c); err != nil {
			c.s.log.Warn("other nodes must wait for this one's lease to run out", "error", err)
		}
	}()
	c.running.Go(func() { c.follow(following) })
	return &routed{c}
}

// follow keeps the health and the connections to other nodes in step with the cluster.
func (c *clusterStore) follow(ctx context.Context) {
	for wasReady := false; ; {
		view, status := c.member.Owners(), c.member.Status()
		c.peers.keepOnly(view.Nodes, parting)
		switch member := status.Err == nil && slices.Contains(view.Nodes, c.address); {
		case !member:
			c.s.setHealth(healthpb.HealthCheckResponse_NOT_SERVING)
		case wasReady:
			c.s.setHealth(healthpb.HealthCheckResponse_SERVING)
		default:
			wasReady = true
			c.s.becomeReady()
		}
		select {
		case <-view.Changed:
		case <-time.After(250 * time.Millisecond): // the status can change alone
		case <-ctx.Done():
			return
		}
	}
}

// handOver goes on routing calls, so that clients barely notice.
func (c *clusterStore) handOver() {
	c.leave()
	<-c.left
}

func (c *clusterStore) close() error {
	c.stop()
	c.running.Wait()
	c.peers.keepOnly(nil, 0)
	return nil
}

// Load implements member.Host.
func (c *clusterStore) Load(ctx context.Context, partition int, log journal.Log) error {
	return c.s.node.Load(ctx, partition, c.s.metrics.Timed(log))
}

// Drop implements member.Host.
func (c *clusterStore) Drop(partition int) { c.s.node.Drop(partition) }

// Bytes implements member.Host.
func (c *clusterStore) Bytes(partition int) int64 { return c.s.node.PartitionMemory(partition) }

// Room implements member.Host.
func (c *clusterStore) Room() int64 {
	usage := c.s.node.Usage()
	return usage.MemoryLimit - usage.Memory
}

func (c *clusterStore) describe() *pb.NodeStats {
	status := c.member.Status()
	stats := &pb.NodeStats{Address: c.address, Acquired: status.Acquired, Released: status.Released, Lost: status.Lost}
	for p := range c.member.Partitions() {
		if c.s.node.Serves(p) {
			stats.Partitions = append(stats.Partitions, uint32(p))
		}
	}
	return stats
}

// own returns this node's timers, with the partitions that a Purge or Pause must cover.
func (c *clusterStore) own(partitions []int) *local {
	return &local{node: c.s.node, set: c.s.set, partitions: partitions, describe: c.describe}
}
