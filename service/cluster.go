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

	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/cluster/peer"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/postgres"
)

// A clusterStore is this node's share of the partitions in PostgreSQL.
type clusterStore struct {
	s       *Server
	member  *member.Member
	address string // as other nodes know this one
	peers   *peer.Pool
	routed  *route.Cluster

	leave, stop        context.CancelFunc
	leaving, following sync.WaitGroup
}

func (s *Server) joinCluster(ctx context.Context) (store, error) {
	address := cmp.Or(s.cfg.Advertise, s.Addr())
	host, _, err := net.SplitHostPort(address)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, fmt.Errorf("other nodes cannot reach this one at %q; give --advertise HOST:PORT", address)
	}
	database, err := postgres.Open(ctx, s.cfg.Postgres, postgres.Options{Partitions: s.cfg.Partitions, Insecure: s.cfg.Insecure, Logger: s.log})
	if err != nil {
		return nil, err
	}
	m, err := member.New(ctx, database, member.Config{Advertise: address, Lease: s.cfg.Lease, Logger: s.log})
	if err != nil {
		return nil, err
	}
	s.metrics.AddCluster(m)
	return &clusterStore{s: s, member: m, address: address}, nil
}

func (c *clusterStore) configure(cfg *queue.Config) {
	cfg.Partitions, cfg.Failed = c.member.Partitions(), c.member.Lost
	// One node's clock may be as far ahead of the database's as another's is behind.
	cfg.ClockError = 2 * member.MaxClockOffset
	cfg.Borrow = func(ctx context.Context, name string, req limit.Request) (limit.Loan, error) {
		return c.routed.Borrow(ctx, name, req) // route has set it before any queue is loaded
	}
}

func (c *clusterStore) route(cfg *gateway.Config) {
	id := peer.Identity{Secret: hex.EncodeToString(c.member.Secret()), TLSName: c.s.cfg.TLSPeerName}
	if cfg.Guard.HasTLS() {
		id.TLS = cfg.Guard.PeerTLS
	}
	c.peers = peer.NewPool(peer.Config{Identity: id, Set: c.s.set, Refresh: c.member.Refresh})
	c.routed = route.NewCluster(cfg.Local, c.member, c.address, c.peers.At)
	cfg.Timers, cfg.Secret = c.routed, id.Secret
}

func (c *clusterStore) start() {
	var membership, following context.Context
	membership, c.leave = context.WithCancel(context.Background())
	following, c.stop = context.WithCancel(context.Background())
	c.leaving.Go(func() {
		if err := c.member.Run(membership, c); err != nil {
			c.s.log.Warn("other nodes must wait for this one's lease to run out", "error", err)
		}
	})
	c.following.Go(func() { c.follow(following) })
}

// follow keeps the health and the connections to other nodes in step with the cluster.
func (c *clusterStore) follow(ctx context.Context) {
	for {
		view, status := c.member.Owners(), c.member.Status()
		c.peers.KeepOnly(view.Nodes)
		c.s.setReady(status.Err == nil && slices.Contains(view.Nodes, c.address))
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
	c.leaving.Wait()
}

func (c *clusterStore) close() error {
	c.stop()
	c.following.Wait()
	c.peers.Close()
	return nil
}

// Load implements member.Host.
func (c *clusterStore) Load(ctx context.Context, partition int, log journal.Log) error {
	return c.s.node.Load(ctx, partition, c.s.metrics.Timed(log))
}

// Drop implements member.Host.
func (c *clusterStore) Drop(partition int) { c.s.node.Drop(partition) }

// Paused implements member.Host.
func (c *clusterStore) Paused(partition int) { c.s.node.NoteLapse(partition) }

// Bytes implements member.Host.
func (c *clusterStore) Bytes(partition int) int64 { return c.s.node.PartitionMemory(partition) }

// Weight implements member.Host.
func (c *clusterStore) Weight(partition int) int64 { return c.s.node.PartitionWeight(partition) }

// Room implements member.Host.
func (c *clusterStore) Room() int64 {
	usage := c.s.node.Usage()
	return usage.MemoryLimit - usage.Memory
}

// MakeRoom implements member.Host.
func (c *clusterStore) MakeRoom(bytes int64) { c.s.node.MakeRoom(bytes) }
