package faulttest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/pgtest"
)

func TestALapsedLeaseCostsARunningJobNoAttempt(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	link := server.Proxy(t)
	d := newDaemon(t, "--postgres", pgtest.Via(server.Database(t), link.Addr())+"&connect_timeout=20", "--partitions", "1").awaitReady()
	// One timeout runs out during the lapse, and the other just after it.
	const stall = 3 * member.DefaultLease
	timeouts := []time.Duration{stall - member.DefaultLease/2, stall + member.DefaultLease/4}
	for _, timeout := range timeouts {
		d.scheduleEventually(in(timeout.String(), "t", 0))
	}
	for _, timeout := range timeouts {
		stream, err := d.Watch(t.Context(), &pb.WatchRequest{Queue: timeout.String(), MaxInFlight: 1, AckTimeoutMs: timeout.Milliseconds()})
		for resp := new(pb.WatchResponse); err == nil && len(resp.Firings) == 0; {
			resp, err = stream.Recv()
		}
		must(t, err)
	}
	link.Blackhole()
	stalled := time.Now()
	time.Sleep(stall)
	link.Restore()
	time.Sleep(member.DefaultLease / 2)
	for _, timeout := range timeouts {
		// A slow machine may get here after the new timeout has run out too.
		timer := d.listEventually(timeout.String())["t"]
		if timer == nil || timer.FailedAttempts > 0 && time.UnixMilli(timer.LastFailedMs).Sub(stalled) < timeout+member.DefaultLease {
			t.Errorf("with a timeout of %v, the timer is %v", timeout, timer)
		}
	}
}

func TestAPartitionThatFitsNowhereIsRefusedByNameUntilANodeHasRoom(t *testing.T) {
	t.Parallel()
	c := &trio{T: t, url: pgtest.Shared(t).Database(t)}
	node := func(memory string) *daemon {
		return newDaemon(t, "--postgres", c.url, "--partitions", "1", "--max-memory", memory)
	}
	large := node("1GiB").awaitReady()
	c.nodes = []*daemon{large}
	const timers, payload = 200, 200 << 10
	cl := c.client()
	for i := 0; i < timers; i += 10 {
		_, err := cl.ScheduleMany(t.Context(), batchOf(i, 10, payload))
		must(t, err)
	}
	eventually(t, func(context.Context) error {
		var published int
		if err := pgtest.Query(c.url, `SELECT bytes FROM timerd_sizes`, &published); err != nil || published >= timers*payload {
			return err
		}
		return fmt.Errorf("the partition's size is still %d", published)
	})

	small := node("32MiB")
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
	if found := small.listEventually("q"); len(found) != timers {
		t.Errorf("%d of %d timers are back", len(found), timers)
	}
}
