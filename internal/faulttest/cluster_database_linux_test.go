package faulttest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
)

func (d *daemon) listEventually(q string) (timers map[string]*pb.Timer) {
	d.t.Helper()
	eventually(d.t, func(ctx context.Context) (err error) {
		timers, err = d.list(ctx, q)
		return err
	})
	return timers
}

// TestFormat1InPostgreSQLOpensWhole must pass in every later version, with the fixture as it is.
func TestFormat1InPostgreSQLOpensWhole(t *testing.T) {
	t.Parallel()
	const fixture = "../store/postgres/testdata/format1"
	dump, err := os.ReadFile(fixture + ".sql")
	must(t, err)
	listed, err := os.ReadFile(fixture + ".json")
	must(t, err)
	stored, url := new(pb.ListResponse), pgtest.Shared(t).Database(t)
	must(t, protojson.Unmarshal(listed, stored))
	must(t, pgtest.Query(url, string(dump)))

	d := newDaemon(t, "--postgres", url)
	for range 2 { // as migrated, and then with records of format 2 after the old ones
		d.awaitReady()
		found := map[string]map[string]*pb.Timer{}
		for _, want := range stored.Timers {
			if found[want.Queue] == nil {
				found[want.Queue] = d.listEventually(want.Queue)
			}
			got := found[want.Queue][want.Id]
			delete(found[want.Queue], want.Id)
			if want.State == pb.State_STATE_IN_FLIGHT { // its stream ended with the node
				want.State = pb.State_STATE_READY
			}
			if moved := got.GetDeadlineMs() - want.DeadlineMs; got != nil && moved >= -1 && moved <= 1 { // by rounding
				got.DeadlineMs = want.DeadlineMs
			}
			if want.Queue == "snoozed" { // format 1 stored this, but did not list it
				want.TickMs = 1799069127430
			}
			if !proto.Equal(got, want) {
				t.Errorf("%s opened as %s", show(want), show(got))
			}
		}
		found["garbage"] = d.listEventually("garbage") // which was purged
		for q, extra := range found {
			if len(extra) > 0 {
				t.Errorf("%s also has %v", q, extra)
			}
		}
		stats, err := d.Stats(t.Context(), new(pb.StatsRequest))
		must(t, err)
		for _, q := range stats.Queues {
			if q.Paused != (q.Queue == "paused") {
				t.Errorf("paused is wrong in %v", q)
			}
		}
		d.scheduleEventually(in(fmt.Sprint("new", time.Now().UnixNano()), "t", parked))
		d.terminate()
		d.start()
	}
	if firings := d.awaitReady().watch("sent")(); len(firings) != 1 {
		t.Errorf("the timer that was in flight fired as %v", firings)
	}
}

func TestADumpTakenUnderLoadRestoresAllThatWasAcknowledgedBeforeIt(t *testing.T) {
	c := newPlainTrio(t, "--freeze-at", "64KiB") // so that some timers are in the journal, and some in blobs
	server, cl := pgtest.Shared(t), c.client()
	leases := func() (ids string) {
		must(t, pgtest.Query(c.url, `SELECT array_agg(id ORDER BY id)::text FROM timerd_nodes`, &ids))
		return ids
	}

	// Step n schedules timer n and then stops timer n-window, so each moment has its own set of timers.
	const window = 50
	var steps atomic.Int64
	loading, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for n := 0; loading.Err() == nil; n++ {
			_, err := cl.Schedule(t.Context(), client.Schedule{Queue: "q", ID: fmt.Sprint(n), In: parked, Payload: make([]byte, 16<<10)})
			if err == nil {
				_, err = cl.Stop(t.Context(), client.Stop{Queue: "q", ID: fmt.Sprint(n - window)})
			}
			if err != nil {
				t.Errorf("step %d: %v", n, err)
				return
			}
			steps.Inc()
		}
	})
	awaitStep := func(n int64) {
		eventually(t, func(context.Context) error {
			if done := steps.Load(); done < n {
				return fmt.Errorf("only %d of %d steps are done", done, n)
			}
			return nil
		})
	}
	run := func(program string, args ...string) {
		if out, err := exec.Command(server.Program(program), args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
	}

	awaitStep(2 * window)
	file, before, original := filepath.Join(t.TempDir(), "timerd.dump"), steps.Load(), leases()
	run("pg_dump", "--format=custom", "--file", file, c.url)
	after, restored := steps.Load(), server.Database(t)
	run("pg_restore", "--single-transaction", "--dbname", restored, file)

	timers := newDaemon(t, "--postgres", restored).awaitReady().listEventually("q")
	next := after + 1
	for next > 0 && timers[fmt.Sprint(next-1)] == nil {
		next--
	}
	for n := next - window; n < next; n++ {
		if len(timers[fmt.Sprint(n)].GetPayload()) != 16<<10 {
			t.Errorf("timer %d is missing, though %d is there", n, next-1)
		}
	}
	delete(timers, fmt.Sprint(next-window-1)) // its Stop may have been under way
	if next < before || len(timers) != window {
		t.Errorf("a dump taken between steps %d and %d has %d timers, and ends before %d", before, after, len(timers), next)
	}
	// The copy has evicted the dump's leases. The cluster that holds the real ones must not notice.
	awaitStep(steps.Load() + 10)
	if now := leases(); now != original {
		t.Errorf("the leases were %s, and are %s", original, now)
	}
}
