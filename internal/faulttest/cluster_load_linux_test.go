package faulttest

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
)

var saturate = flag.Duration("saturate", 0, "how long to load a cluster as hard as this machine can")

func batchOf(first, count, payload int) []client.Schedule {
	batch := make([]client.Schedule, count)
	for i := range batch {
		batch[i] = client.Schedule{Queue: "q", ID: fmt.Sprint(first + i), In: parked, Payload: make([]byte, payload), IfExists: client.Replace}
	}
	return batch
}

// Every ten seconds, either a node pauses for 400 ms or the database for 2 s.
func TestSaturatingLoadAndShortPausesLoseNoPartition(t *testing.T) {
	if *saturate == 0 {
		t.Skip("-saturate is not set")
	}
	server := pgtest.NewSyncing(t)
	link := server.Proxy(t)
	c := newTrio(t, server, func(url string) string { return pgtest.Via(url, link.Addr()) })
	loading, stop := context.WithTimeout(t.Context(), *saturate)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	var scheduled, failed atomic.Int64
	const perBatch, timers = 500, 1_000_000
	for range 16 {
		cl := c.client()
		callers.Go(func() {
			for loading.Err() == nil {
				if _, err := cl.ScheduleMany(t.Context(), batchOf(int(scheduled.Add(perBatch)%timers), perBatch, 32)); err != nil && failed.Inc() == 1 {
					t.Error(err)
				}
			}
		})
	}
	pauses := 0
	for ; ; pauses++ {
		select {
		case <-time.After(10 * time.Second):
		case <-loading.Done():
		}
		if loading.Err() != nil {
			break
		}
		if node := c.nodes[pauses%clusterNodes]; pauses%2 == 0 {
			node.freeze()
			time.Sleep(400 * time.Millisecond)
			node.thaw()
		} else {
			link.Blackhole()
			time.Sleep(2 * time.Second)
			link.Restore()
		}
	}
	callers.Wait()
	c.settle()
	stats, err := c.nodes[0].Stats(t.Context(), new(pb.StatsRequest))
	must(t, err)
	t.Logf("%d schedules, %d failed batches and %d pauses in %v: %v", scheduled.Load(), failed.Load(), pauses, *saturate, stats.Nodes)
	if slices.ContainsFunc(stats.Nodes, func(n *pb.NodeStats) bool { return n.Lost > 0 }) {
		t.Error("a node lost partitions")
	}
}
