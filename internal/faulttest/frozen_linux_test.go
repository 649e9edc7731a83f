package faulttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (d *daemon) stats(q string) *pb.QueueStats {
	d.t.Helper()
	resp, err := d.Stats(d.t.Context(), new(pb.StatsRequest))
	must(d.t, err)
	for _, stats := range resp.Queues {
		if stats.Queue == q {
			return stats
		}
	}
	return nil
}

func (d *daemon) awaitFrozen(q string, timers int) {
	d.t.Helper()
	eventually(d.t, func(context.Context) error {
		if stats := d.stats(q); stats.GetFrozen() < uint64(timers) {
			return fmt.Errorf("too few are frozen: %v", stats)
		}
		return nil
	})
}

// drain acks so many firings, and returns their ids as they came.
func (d *daemon) drain(q string, timers int) (ids []string) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	watch, err := d.Watch(ctx, &pb.WatchRequest{Queue: q, MaxInFlight: 50, AckTimeoutMs: time.Hour.Milliseconds()})
	must(d.t, err)
	for len(ids) < timers {
		sent, err := watch.Recv()
		if err != nil {
			d.t.Fatalf("after %d of %d firings: %v", len(ids), timers, err)
		}
		ack := &pb.AckRequest{Queue: q}
		for _, f := range sent.Firings {
			ids, ack.Receipts = append(ids, f.Id), append(ack.Receipts, receiptOf(f))
		}
		if _, err = d.Ack(ctx, ack); err != nil {
			d.t.Fatalf("acking, after %d of %d firings: %v", len(ids), timers, err)
		}
	}
	return ids
}

func wantInOrder(t *testing.T, ids []string) {
	t.Helper()
	for i, id := range ids {
		if id != fmt.Sprint(i) {
			t.Fatalf("firing %d is of timer %s", i, id)
		}
	}
}

func TestABacklogThatFillsTheDiskIsDeliveredInOrderAndGivesItBack(t *testing.T) {
	onSmallDisk(t, func(d *tenant) {
		t, due := d.t, time.Now()
		var timers int
		for ; ; timers++ {
			_, err := d.batch(t.Context(), &pb.BatchRequest{Schedules: []*pb.ScheduleRequest{with(at("q", fmt.Sprint(timers), due), make([]byte, 4*tenantPayload), nil)}})
			if isDiskFull(err) {
				t.Logf("at %d timers: %v", timers, err)
				break
			}
			must(t, err)
		}
		if held := timers * 4 * tenantPayload; held < smallDisk/2 {
			t.Errorf("frozen timers need no room for a copy, and only %d bytes were let in", held)
		}
		d.kill()
		d.start()
		d.wantTimers(timers)
		wantInOrder(t, d.drain("q", timers))
		eventually(t, func(context.Context) error {
			if blobs := blobsIn(t, filepath.Join(d.mount, "data")); len(blobs) > 0 {
				return fmt.Errorf("%q are left", blobs)
			}
			return nil
		})
		if _, err := d.put(t.Context(), 0, 100); err != nil || d.logged("the disk is full") {
			t.Errorf("a write met a full disk, or new timers got %v", err)
		}
	}, "--max-memory=2MiB")
}

func TestFrozenTimersThatFillTheDiskCanBeStoppedAtRandom(t *testing.T) {
	onSmallDisk(t, func(d *tenant) {
		t, timers := d.t, 0
		for ; ; timers += 10 {
			_, err := d.put(t.Context(), timers, 10)
			if isDiskFull(err) {
				break
			}
			must(t, err)
		}
		// No blob is emptied, so only rewriting them makes room.
		for i := 0; i < timers; i += 10 {
			req := new(pb.BatchRequest)
			for j := range 9 {
				req.Stops = append(req.Stops, &pb.StopRequest{Queue: "q", Id: fmt.Sprint(i + j)})
			}
			_, err := d.batch(t.Context(), req)
			must(t, err)
		}
		for i := 0; i < timers/2; i += 10 {
			eventually(t, func(ctx context.Context) error {
				_, err := d.put(ctx, 2*timers+i, 10)
				return err
			})
		}
	}, "--max-memory=2MiB")
}

func blobsIn(t *testing.T, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*.blob"))
	must(t, err)
	return paths
}

// frozenStore returns a daemon whose timers are all frozen, and its largest blob with that blob's bytes.
func frozenStore(t *testing.T, timers int, delay time.Duration) (d *daemon, dir, blob string, whole []byte) {
	t.Parallel()
	dir = t.TempDir()
	d = newDaemon(t, "--data", dir, "--freeze-at=1").awaitReady()
	req := new(pb.BatchRequest)
	for i := range timers {
		req.Schedules = append(req.Schedules, with(in("q", fmt.Sprint(i), delay), fmt.Appendf(nil, "payload %d.", i), nil))
	}
	_, err := d.batch(t.Context(), req)
	must(t, err)
	d.awaitFrozen("q", timers*9/10)
	d.terminate()
	for _, path := range blobsIn(t, dir) {
		b, err := os.ReadFile(path)
		if must(t, err); len(b) > len(whole) {
			blob, whole = path, b
		}
	}
	return d, dir, blob, whole
}

func TestADamagedFrozenTimerIsRefusedByNameAndKeptUntilItIsMended(t *testing.T) {
	const timers = 300
	d, _, blob, whole := frozenStore(t, timers, 0)
	at := strings.LastIndex(string(whole), "payload ")
	id, _, _ := strings.Cut(string(whole[at+len("payload "):]), ".")
	must(t, os.WriteFile(blob, []byte(string(whole[:at])+"P"+string(whole[at+1:])), 0o600))
	d.start()
	ctx := t.Context()
	_, getErr := d.awaitReady().Get(ctx, &pb.GetRequest{Queue: "q", Id: id})
	_, stopErr := d.Stop(ctx, &pb.StopRequest{Queue: "q", Id: id})
	_, scheduleErr := d.Schedule(ctx, in("q", id, 0))
	_, listErr := d.list(ctx, "q")
	_, purgeErr := d.Purge(ctx, &pb.PurgeRequest{Queue: "q", All: true, DryRun: true})
	for _, err := range []error{getErr, stopErr, scheduleErr, listErr, purgeErr} {
		if status.Code(err) != codes.DataLoss || !strings.Contains(err.Error(), filepath.Base(blob)) {
			t.Errorf("a call that needs timer %s got %v", id, err)
		}
	}
	if out, err := timerd(ctx, t, "export", "--addr", d.addr).CombinedOutput(); err == nil || !strings.Contains(string(out), filepath.Base(blob)) {
		t.Errorf("export ended with %v: %.200s", err, out[max(len(out)-200, 0):])
	}

	// Only its block is held back.
	fired := len(d.drain("q", timers-20))
	must(t, os.WriteFile(blob, whole, 0o600))
	d.drain("q", timers-fired)
	if left := d.stats("q"); left.GetPending()+left.GetReady()+left.GetInFlight() > 0 || !d.logged(filepath.Base(blob)) {
		t.Errorf("the damage was not logged, or these are left: %v", left)
	}
}

func TestPurgingDamageGivesUpOneBlockAndNoMore(t *testing.T) {
	const timers = 300
	d, _, blob, whole := frozenStore(t, timers, parked)
	whole[strings.LastIndex(string(whole), "payload ")]++
	must(t, os.WriteFile(blob, whole, 0o600))
	d.start()
	out, err := timerd(t.Context(), t, "purge", "--addr", d.awaitReady().addr, "-q", "q", "--damaged").CombinedOutput()
	must(t, err)
	d.kill()
	d.start()
	left, err := d.awaitReady().list(t.Context(), "q")
	if lost := timers - len(left); err != nil || lost < 1 || lost > 60 || !strings.Contains(string(out), fmt.Sprint(" ", lost, " ")) {
		t.Errorf("%d timers are left, %v, after: %s", len(left), err, out)
	}
}

func TestAStoreThatLacksABlobIsRefusedByNameAndLeftAsItWas(t *testing.T) {
	const timers = 300
	d, dir, blob, whole := frozenStore(t, timers, parked)
	for name, damage := range map[string]func() error{
		"missing":   func() error { return os.Remove(blob) },
		"cut short": func() error { return os.WriteFile(blob, whole[:len(whole)-1], 0o600) },
		"overwritten": func() error {
			return os.WriteFile(blob, append(whole[:len(whole)-1:len(whole)-1], ^whole[len(whole)-1]), 0o600)
		},
	} {
		must(t, os.WriteFile(blob, whole, 0o600))
		must(t, damage())
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		out, err := timerd(ctx, t, "serve", "--listen", d.addr, "--http=", "--data", dir).CombinedOutput()
		if cancel(); err == nil || !strings.Contains(string(out), "cannot read the frozen timers in "+blob) {
			t.Errorf("with a blob %s, serve ended with %v:\n%s", name, err, out)
		}
	}
	must(t, os.WriteFile(blob, whole, 0o600))
	d.start()
	if found, err := d.awaitReady().list(t.Context(), "q"); err != nil || len(found) != timers {
		t.Errorf("%d timers are left: %v", len(found), err)
	}
}

func TestTheCommandLineCountsExportsAndPurgesFrozenTimers(t *testing.T) {
	const timers = 300
	d, _, _, _ := frozenStore(t, timers, parked)
	d.start()
	run := func(want string, args ...string) {
		t.Helper()
		out, err := timerd(t.Context(), t, append(args, "--addr", d.addr)...).CombinedOutput()
		if err != nil || !regexp.MustCompile(want).Match(out) {
			t.Fatalf("timerd %s ended with %v, and should match %q:\n%s", args, err, want, out)
		}
	}
	d.awaitReady().awaitFrozen("q", timers)
	run(`FROZEN +FROZEN SIZE.*\nq +300 +0 +0 +0 +300 +\d+ KiB`, "stats")
	file := filepath.Join(t.TempDir(), "timers.jsonl")
	run("Exported 300 timers", "export", file)
	run("111 timers", "purge", "-q", "q", "--prefix", "1")
	run("Imported 111 timers", "import", file)
	run("payload 123", "get", "-q", "q", "123")
}
