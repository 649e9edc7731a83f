package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/pgtest"
)

const largePayload = 32 << 10

// sized is a cluster whose nodes each have their own memory limit.
type sized struct {
	*trio
	partitions int
}

func newSized(t *testing.T, partitions int, memories ...string) *sized {
	t.Parallel()
	c := &sized{&trio{T: t, url: pgtest.Shared(t).Database(t) + "&connect_timeout=20"}, partitions}
	for _, memory := range memories {
		c.add(memory)
	}
	c.awaitShares(func(shares []int) bool { return slices.Min(shares) == partitions/len(memories) })
	return c
}

func (c *sized) add(memory string) *daemon {
	d := newDaemon(c.T, "--postgres", c.url, "--partitions", fmt.Sprint(c.partitions), "--max-memory", memory)
	c.nodes = append(c.nodes, d)
	return d
}

// awaitShares waits until every partition is served, and the number that each node has is as wanted.
func (c *sized) awaitShares(wanted func(shares []int) bool) (stats *pb.StatsResponse) {
	c.Helper()
	eventually(c.T, func(ctx context.Context) (err error) {
		if stats, err = c.nodes[0].Stats(ctx, new(pb.StatsRequest)); err != nil {
			return err
		}
		shares := make([]int, len(c.nodes))
		for _, n := range stats.Nodes {
			shares[slices.IndexFunc(c.nodes, func(d *daemon) bool { return d.addr == n.Address })] = len(n.Partitions)
		}
		if len(stats.MissingPartitions) > 0 || !wanted(shares) {
			return fmt.Errorf("the shares are %v, and %v are missing", shares, stats.MissingPartitions)
		}
		return nil
	})
	return stats
}

// fill schedules so many bytes, and then more until the nodes publish sizes that add up to atLeast. It returns how many timers are numbered.
func (c *sized) fill(bytes, atLeast int) (timers int) {
	cl := c.client()
	add := func(count int) {
		_, err := cl.ScheduleMany(c.Context(), batchOf(timers, count, largePayload))
		must(c.T, err)
		timers += count
	}
	for timers*largePayload < bytes {
		add(16)
	}
	// One partition at a time: filled together, one may always have just frozen its timers when the other is full.
	extra := 0
	for partition := range c.partitions {
		eventually(c.T, func(ctx context.Context) error {
			var published int
			sql := fmt.Sprint(`SELECT coalesce(sum(bytes), 0) FROM timerd_sizes WHERE partition = `, partition)
			if err := pgtest.Query(c.url, sql, &published); err != nil || published >= atLeast/c.partitions {
				return err
			}
			var more []client.Schedule
			for ; len(more) < 2; extra++ {
				s := batchOf(0, 1, largePayload)[0]
				if s.ID = fmt.Sprint("extra-", extra); queue.PartitionOf(s.Queue, s.ID, c.partitions) == partition {
					more = append(more, s)
				}
			}
			_, err := cl.ScheduleMany(ctx, more)
			must(c.T, err)
			return fmt.Errorf("the size of partition %d is only %d", partition, published)
		})
	}
	return timers
}

func (c *sized) expectTimers(d *daemon, want int) {
	c.Helper()
	found := d.listEventually("q")
	for i := range want {
		if len(found[fmt.Sprint(i)].GetPayload()) != largePayload {
			c.Fatalf("timer %d is missing; %d of %d are there", i, len(found), want)
		}
	}
}

func TestASmallNodeRefusesNothingAndGivesPartitionsToALargeOne(t *testing.T) {
	c := newSized(t, 8, "1GiB", "16MiB")
	c.fill(24<<20, 0)
	c.awaitShares(func(shares []int) bool { return shares[1] < 4 })
}

func TestAPartitionThatFitsNowhereIsRefusedByNameUntilANodeHasRoom(t *testing.T) {
	c := newSized(t, 1, "1GiB")
	timers := c.fill(20<<20, 20<<20)
	large, small := c.nodes[0], c.add("16MiB")
	large.kill()
	eventually(t, func(ctx context.Context) error {
		resp, err := small.batch(ctx, &pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: "q", Id: "0"}}})
		if !strings.Contains(fmt.Sprint(err), member.ErrNoRoom.Error()) || codes.Code(resp.Errors[0].Code) != codes.Aborted {
			return fmt.Errorf("the stop got %v, %w", resp, err)
		}
		if !small.logged("no node has the memory for it") {
			return errors.New("the log does not say why")
		}
		return nil
	})
	stats, err := small.Stats(t.Context(), new(pb.StatsRequest))
	if must(t, err); len(stats.MissingPartitions) != 1 {
		t.Errorf("Stats says %v", stats)
	}
	large.start()
	c.expectTimers(small, timers)
}

// Each node is over half full, so the other's partition fits only once it has frozen more of its own.
func TestAFullNodeFreezesTimersToTakeOverAndMovesNoFrozenOnes(t *testing.T) {
	c := newSized(t, 2, "16MiB", "16MiB")
	timers := c.fill(24<<20, 17<<20)
	const blobsSQL = `SELECT coalesce(array_agg((partition, number, piece, xmin)::text), '{}') FROM timerd_blobs`
	var before, after []string
	must(t, pgtest.Query(c.url, blobsSQL, &before))

	c.nodes[1].terminate()
	stats := c.awaitShares(func(shares []int) bool { return shares[0] == 2 })
	must(t, pgtest.Query(c.url, blobsSQL, &after))
	if len(before) == 0 || slices.ContainsFunc(before, func(piece string) bool { return !slices.Contains(after, piece) }) {
		t.Errorf("the blobs' pieces were %v, and are %v", before, after)
	}
	if q := stats.Queues[0]; q.FrozenZombies > 0 || q.FrozenBytes > q.Frozen*largePayload*101/100 {
		t.Errorf("timers were thawed or copied: %v", q)
	}
	c.expectTimers(c.nodes[0], timers)
}
