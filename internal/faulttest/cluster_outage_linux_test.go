package faulttest

import (
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/pgtest"
)

// newLinkedNode is a cluster of one, and its link to the database.
func newLinkedNode(t *testing.T) (*daemon, *pgtest.Proxy) {
	t.Parallel()
	server := pgtest.Shared(t)
	link := server.Proxy(t)
	return newDaemon(t, "--postgres", pgtest.Via(server.Database(t), link.Addr())+"&connect_timeout=20", "--partitions", "1").awaitReady(), link
}

func TestALapsedLeaseCostsARunningJobNoAttempt(t *testing.T) {
	d, link := newLinkedNode(t)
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

func TestANodeThatStopsDuringALapseStartsNoJobTwice(t *testing.T) {
	d, link := newLinkedNode(t)
	running := startJobs(t, d)
	link.Blackhole()
	time.Sleep(member.DefaultLease)
	time.AfterFunc(member.DefaultLease, link.Restore)
	d.terminate()
	d.start()
	d.awaitReady()
	running.finish()
}
