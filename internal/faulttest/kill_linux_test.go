package faulttest

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

var kills = flag.Int("kills", 4, "times to kill the real daemon under load")

func TestKillsUnderLoadLoseAndReviveNothing(t *testing.T) {
	t.Parallel()
	killUnderLoad(t)
}

func TestKillsUnderLoadLoseAndReviveNothingThatIsFrozen(t *testing.T) {
	t.Parallel()
	d := killUnderLoad(t, "--freeze-at=1")
	if !d.loggedMatch(`"msg":"recovered".*"frozen":[1-9]\d{3}`) {
		t.Error("no restart found the ballast frozen")
	}
}

func killUnderLoad(t *testing.T, flags ...string) *daemon {
	seed := firstSeed(t)
	rng := rand.New(rand.NewPCG(seed, 0))
	d := newDaemon(t, append(flags, "--data", t.TempDir())...).awaitReady()
	addBallast(t, d)
	l := startLoad(t, seed, 2*time.Millisecond, d)
	stopChurn := churn(t, d)
	for range *kills {
		if rng.IntN(5) == 0 { // during recovery, or just after
			time.Sleep(time.Duration(rng.IntN(30)) * time.Millisecond)
		} else {
			l.awaitProgress()
			time.Sleep(time.Duration(rng.IntN(500)) * time.Millisecond)
		}
		d.kill()
		d.start()
	}
	l.awaitProgress()
	stopChurn()
	t.Logf("%d kills", *kills)
	if kept, err := d.Purge(t.Context(), &pb.PurgeRequest{Queue: loadQueue, Filter: &pb.Filter{IdPrefix: "ballast"}}); kept.GetRemoved() != nearlyLarge {
		t.Errorf("%v of the ballast was left: %v", kept, err)
	}
	l.finish(0)
	return d
}

// addBallast brings the load's queue so near to being large that it splits under the load.
func addBallast(t *testing.T, d *daemon) {
	req := new(pb.BatchRequest)
	for i := range nearlyLarge {
		req.Schedules = append(req.Schedules, in(loadQueue, fmt.Sprint("ballast", i), parked))
	}
	_, err := d.batch(t.Context(), req)
	must(t, err)
}

// churn writes enough for kills to meet new segments and reclamation.
func churn(t *testing.T, d *daemon) (stop func()) {
	req := with(in("churn", "t", parked), make([]byte, 256<<10), nil)
	return repeat(t, 10*time.Millisecond, func(ctx context.Context) {
		_, _ = d.Schedule(ctx, req) // it fails with each kill
	})
}

func TestStoppedTimersStayStoppedAfterAKill(t *testing.T) {
	t.Parallel()
	const timers = 5000
	d := newDaemon(t, "--data", t.TempDir()).awaitReady()
	stream, err := d.Batch(t.Context())
	must(t, err)
	schedules, stops := new(pb.BatchRequest), new(pb.BatchRequest)
	for i := range timers {
		schedules.Schedules = append(schedules.Schedules, in("q", fmt.Sprint(i), parked))
		if i > 0 {
			stops.Stops = append(stops.Stops, &pb.StopRequest{Queue: "q", Id: fmt.Sprint(i)})
		}
	}
	for _, req := range []*pb.BatchRequest{schedules, stops} {
		must(t, stream.Send(req))
		_, err := stream.Recv()
		must(t, err)
	}
	d.kill()
	d.start()
	found, err := d.awaitReady().list(t.Context(), "q")
	if err != nil || len(found) != 1 || found["0"] == nil {
		t.Errorf("recovered %d timers, want the one that was not stopped: %v", len(found), err)
	}
}
