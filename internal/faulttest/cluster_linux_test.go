package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/pgtest"
)

const clusterNodes, clusterPartitions = 3, 16

// A trio is three real nodes of one cluster.
type trio struct {
	*testing.T
	url    string
	nodes  []*daemon
	owners [clusterPartitions]*daemon // when it last settled
}

// newTrio gives each node the URL that via makes of the database's.
func newTrio(t *testing.T, server *pgtest.Server, via func(url string) string, flags ...string) *trio {
	c := &trio{T: t, url: server.Database(t) + "&connect_timeout=20"} // a node that starts tries only once
	for range clusterNodes {
		c.nodes = append(c.nodes, newDaemon(t, append([]string{"--postgres", via(c.url)}, flags...)...))
	}
	c.settle()
	return c
}

func newPlainTrio(t *testing.T, flags ...string) *trio {
	t.Parallel()
	return newTrio(t, pgtest.Shared(t), func(url string) string { return url }, flags...)
}

// settle waits until every node sees all three serving an even share.
func (c *trio) settle() {
	c.Helper()
	eventually(c.T, func(ctx context.Context) error {
		for _, asked := range c.nodes {
			stats, err := asked.Stats(ctx, new(pb.StatsRequest))
			if err != nil {
				return err
			}
			short := func(n *pb.NodeStats) bool { return len(n.Partitions) < clusterPartitions/clusterNodes }
			if len(stats.Nodes) != clusterNodes || len(stats.MissingPartitions) > 0 || slices.ContainsFunc(stats.Nodes, short) {
				return fmt.Errorf("the cluster has not settled: %v", stats.Nodes)
			}
			for _, n := range stats.Nodes {
				for _, p := range n.Partitions {
					c.owners[p] = c.nodes[slices.IndexFunc(c.nodes, func(d *daemon) bool { return d.addr == n.Address })]
				}
			}
		}
		return nil
	})
}

func (c *trio) ownerOf(q, id string) *daemon {
	return c.owners[queue.PartitionOf(q, id, clusterPartitions)]
}

func (c *trio) other(than *daemon) *daemon {
	return c.nodes[(slices.Index(c.nodes, than)+1)%clusterNodes]
}

// client is the Go client, with every node's address.
func (c *trio) client() *client.Client {
	var addrs []string
	for _, d := range c.nodes {
		addrs = append(addrs, d.addr)
	}
	cl, err := client.New(strings.Join(addrs, ","))
	must(c.T, err)
	c.Cleanup(func() { _ = cl.Close() })
	return cl
}
