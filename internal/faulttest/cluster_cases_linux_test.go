package faulttest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
)

var (
	longTimer = flag.Duration("long-timer", 12*time.Second, "the delay of the timer that outlives three failovers")
	churnMiB  = flag.Int("churn", 160, "MiB to write through a cluster's journal")
)

// watch returns once the stream is attached. The function waits for its next firings.
func (d *daemon) watch(q string) func() []*pb.Firing {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), *longTimer+patience)
	d.t.Cleanup(cancel)
	stream, err := d.Watch(ctx, &pb.WatchRequest{Queue: q, MaxInFlight: 10}, grpc.WaitForReady(true))
	must(d.t, err)
	_, err = stream.Recv()
	must(d.t, err)
	return func() []*pb.Firing {
		for {
			resp, err := stream.Recv()
			if must(d.t, err); len(resp.Firings) > 0 {
				return resp.Firings
			}
		}
	}
}

func (d *daemon) scheduleEventually(req *pb.ScheduleRequest) (resp *pb.ScheduleResponse) {
	d.t.Helper()
	eventually(d.t, func(ctx context.Context) (err error) {
		resp, err = d.Schedule(ctx, req)
		return err
	})
	return resp
}

// awaitSuccessor returns once another node answers for a timer whose owner is frozen or dead.
func (c *trio) awaitSuccessor(owner *daemon, q, id string) *daemon {
	c.Helper()
	other := c.other(owner)
	eventually(c.T, func(ctx context.Context) error {
		if _, err := other.Get(ctx, &pb.GetRequest{Queue: q, Id: id}); status.Code(err) != codes.NotFound {
			return err
		}
		return nil
	})
	return other
}

func TestFailoversDoNotRestartATimer(t *testing.T) {
	c := newPlainTrio(t)
	start := time.Now()
	scheduled := c.nodes[0].scheduleEventually(in("q", "t", *longTimer))
	for i := range time.Duration(3) {
		time.Sleep(time.Until(start.Add(i * *longTimer / 3)))
		owner := c.ownerOf("q", "t")
		owner.kill()
		c.awaitSuccessor(owner, "q", "t")
		owner.start()
		c.settle()
	}
	attached := time.Now()
	firing := c.nodes[0].watch("q")()[0]
	late := time.Since(start) - *longTimer
	t.Logf("fired %v late", late)
	// Had the last failover restarted it, it would be two thirds of its delay late.
	if moved := firing.DeadlineMs - scheduled.DeadlineMs; late < 0 || moved < -1 || moved > 1 || min(late, time.Since(attached)) > *longTimer/3 {
		t.Errorf("%v was scheduled as %v", firing, scheduled)
	}
}

func TestAThawedOwnerNeverFiresADeadlineThatItsSuccessorMoved(t *testing.T) {
	c := newPlainTrio(t)
	var (
		q     string
		owner *daemon
		next  func() []*pb.Firing
		old   *pb.ScheduleResponse
	)
	// On a machine too slow to freeze the owner before the deadline, start again with a longer delay.
	for delay := 2 * time.Second; ; delay *= 2 {
		q = delay.String()
		owner = c.ownerOf(q, "t")
		next = owner.watch(q)
		old = owner.scheduleEventually(in(q, "t", delay))
		if owner.freeze(); time.Now().UnixMilli() < old.DeadlineMs {
			break
		}
		owner.thaw()
		c.settle()
	}
	successor := c.awaitSuccessor(owner, q, "t")
	_, err := successor.Reschedule(t.Context(), &pb.RescheduleRequest{Queue: q, Id: "t", DelayMs: new(parked.Milliseconds())})
	must(t, err)
	time.Sleep(time.Until(time.UnixMilli(old.DeadlineMs + 1)))
	owner.thaw()
	c.settle()
	owner.scheduleEventually(in(q, "later", 0))
	if firings := next(); len(firings) != 1 || firings[0].Id != "later" {
		t.Errorf("fired %v", firings)
	}
}

func TestAThawedOwnerNeverDeniesATimerThatItsSuccessorHas(t *testing.T) {
	c := newPlainTrio(t)
	owner := c.ownerOf("q", "t")
	owner.freeze()
	successor := c.awaitSuccessor(owner, "q", "t")
	successor.scheduleEventually(in("q", "t", parked))

	// The call is waiting in the socket, so that it races the owner's discovery of its loss.
	stream, err := owner.Batch(t.Context())
	must(t, err)
	stop := &pb.StopRequest{Queue: "q", Id: "t"}
	must(t, stream.Send(&pb.BatchRequest{Stops: []*pb.StopRequest{stop}}))
	owner.thaw()
	resp, err := stream.Recv()
	must(t, err)
	if len(resp.Errors) > 0 {
		t.Log(resp.Errors)
		c.settle()
		resp.Stops[0], err = owner.Stop(t.Context(), stop)
		must(t, err)
	}
	if _, err := successor.Get(t.Context(), &pb.GetRequest{Queue: "q", Id: "t"}); resp.Stops[0].Outcome != inTime || status.Code(err) != codes.NotFound {
		t.Errorf("Stop said %v, and then Get said %v", resp.Stops[0].Outcome, err)
	}
}

func TestNodesAgreeOnAnIDThatIsRecreatedDuringAHandover(t *testing.T) {
	c := newPlainTrio(t)
	cl, ctx := c.client(), t.Context()
	last, err := cl.Schedule(ctx, client.Schedule{Queue: "q", ID: "t", In: parked})
	must(t, err)
	for range 3 {
		owner := c.ownerOf("q", "t")
		recreating, stop := context.WithCancel(ctx)
		failed := make(chan error, 1)
		go func() {
			defer close(failed)
			for recreating.Err() == nil {
				outcome, stopErr := cl.Stop(ctx, client.Stop{Queue: "q", ID: "t", IfGeneration: last.Generation})
				next, err := cl.Schedule(ctx, client.Schedule{Queue: "q", ID: "t", In: parked})
				if outcome != client.InTime || err != nil || next.Generation <= last.Generation {
					failed <- errors.Join(fmt.Errorf("after %+v, Stop said %v and Schedule said %+v", last, outcome, next), stopErr, err)
					return
				}
				last = next
			}
		}()
		owner.terminate()
		owner.start()
		c.settle()
		stop()
		must(t, <-failed)
		for _, node := range c.nodes {
			if resp, err := node.Get(ctx, &pb.GetRequest{Queue: "q", Id: "t"}); resp.GetTimer().GetGeneration() != last.Generation {
				t.Fatalf("%s has %v, %v; want generation %d", node.addr, resp, err, last.Generation)
			}
		}
	}
}

func TestTheJournalTableStaysBoundedUnderChurn(t *testing.T) {
	c := newPlainTrio(t)
	const timers, size = 64, 32 << 10
	cl := c.client()
	churn := make([]client.Schedule, timers)
	for i := range churn {
		churn[i] = client.Schedule{Queue: "q", ID: fmt.Sprint(i), In: parked, Payload: make([]byte, size), IfExists: client.Replace}
	}
	c.nodes[0].scheduleEventually(in("q", "old", parked))
	for range *churnMiB << 20 / (timers * size) {
		_, err := cl.ScheduleMany(t.Context(), churn)
		must(t, err)
		time.Sleep(40 * time.Millisecond)
	}
	// The files never shrink, so their size is that of the peak.
	var used int64
	must(t, pgtest.Query(c.url, `SELECT pg_total_relation_size('timerd_journal')`, &used))
	if t.Logf("%d MiB after %d MiB of churn", used>>20, *churnMiB); used > 3*timers*size+128<<20 {
		t.Error("that is more than three times the live data and 128 MiB")
	}
	owner := c.ownerOf("q", "old")
	owner.terminate()
	if found, err := c.other(owner).list(t.Context(), "q"); err != nil || len(found) != timers+1 {
		t.Errorf("%d timers are left after a replay: %v", len(found), err)
	}
}

func TestExportAndImportMoveASingleNodeIntoACluster(t *testing.T) {
	c := newPlainTrio(t)
	single, ctx := newDaemon(t, "--data", t.TempDir()).awaitReady(), t.Context()
	req, queues := new(pb.BatchRequest), []string{"orders", "jobs"}
	for i := range 1000 {
		timer := &pb.Timer{
			Queue: queues[i%2], Id: fmt.Sprint("t", i), State: pending, WallClock: i%3 == 0,
			DeadlineMs: time.Now().Add(parked).UnixMilli() + int64(i), Payload: []byte{byte(i), 0xff, '\n'},
		}
		switch i % 5 {
		case 1:
			timer.Options = &pb.Options{Cron: "@daily", TimeZone: "Europe/Berlin", Priority: pb.Priority_PRIORITY_LOW}
		case 2:
			timer.Options = &pb.Options{EveryMs: 60_000, GraceMs: 5000, MaxAttempts: 3}
		case 3:
			timer.State, timer.FailedAttempts, timer.LastError, timer.LastFailedMs = dead, 3, "HTTP 503", time.Now().UnixMilli()
		}
		req.Restores = append(req.Restores, timer)
	}
	stream, err := single.Batch(ctx)
	must(t, err)
	must(t, stream.Send(req))
	_, err = stream.Recv()
	must(t, err)

	exported, err := timerd(ctx, t, "export", "--addr", single.addr).Output()
	must(t, err)
	importer := timerd(ctx, t, "import", "--addr", c.nodes[0].addr)
	importer.Stdin = bytes.NewReader(exported)
	if out, err := importer.CombinedOutput(); err != nil {
		t.Fatalf("import: %v\n%s", err, out)
	}
	found := map[string]map[string]*pb.Timer{}
	for _, q := range queues {
		found[q], err = c.nodes[1].list(ctx, q)
		must(t, err)
	}
	for _, want := range req.Restores {
		got := found[want.Queue][want.Id]
		if want.Generation = got.GetGeneration(); !proto.Equal(got, want) {
			t.Fatalf("%s arrived as %s", show(want), show(got))
		}
	}
}
