package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const smallDisk = 16 << 20

// onSmallDisk runs a test with a real tmpfs of its own. To mount one with no
// privilege, the test runs again in a process with its own user and mount namespaces.
func onSmallDisk(t *testing.T, test func(*tenant), flags ...string) {
	t.Parallel()
	const refused = "cannot mount a tmpfs"
	if os.Getenv(builtEnv) != "" {
		mount := t.TempDir()
		if err := syscall.Mount("tmpfs", mount, "tmpfs", 0, fmt.Sprint("size=", smallDisk)); err != nil {
			t.Fatalf("%s: %v", refused, err)
		}
		t.Cleanup(func() { must(t, syscall.Unmount(mount, syscall.MNT_DETACH)) })
		test(&tenant{newDaemon(t, append(flags, "--data", filepath.Join(mount, "data"))...).awaitReady(), mount})
		return
	}
	must(t, build())
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$", fmt.Sprint("-seed=", *seed))
	cmd.Env = append(os.Environ(), builtEnv+"="+buildDir)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if err != nil && os.Getenv("CI") != "true" && (cmd.ProcessState == nil || strings.Contains(string(out), refused)) {
		t.Skipf("this machine does not allow user namespaces: %v\n%s", err, out)
	}
	if t.Logf("%s", out); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatal(err)
	}
}

// A tenant is a daemon on a small disk.
type tenant struct {
	*daemon
	mount string
}

func isDiskFull(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), pb.ReasonDiskFull)
}

const tenantPayload = 4 << 10

// put schedules or replaces count timers, numbered from first.
func (d *tenant) put(ctx context.Context, first, count int) (*pb.BatchResponse, error) {
	req := new(pb.BatchRequest)
	for i := range count {
		req.Schedules = append(req.Schedules, with(in("q", fmt.Sprint(first+i), parked), make([]byte, tenantPayload), nil))
	}
	return d.batch(ctx, req)
}

// fill adds to some timers, in batches of this size, until it is refused. It
// returns how many there are, which are those numbered from 0.
func (d *tenant) fill(timers, batch int) int {
	for timers < smallDisk/tenantPayload {
		resp, err := d.put(d.t.Context(), timers, batch)
		if isDiskFull(err) {
			d.t.Logf("at %d timers: %v", timers, err)
			return timers + d.closeGaps(timers, batch, len(resp.Errors))
		}
		must(d.t, err)
		timers += batch
	}
	d.t.Fatal("growth was never refused")
	return 0
}

// closeGaps stops the timers of a batch that follow its first refusal, as a large
// queue does not apply items in order. It returns how many are left.
func (d *tenant) closeGaps(first, batch, refused int) (left int) {
	found, err := d.list(d.t.Context(), "q")
	if err != nil || len(found) != first+batch-refused {
		d.t.Fatalf("%d timers were accepted, and there are %d: %v", first+batch-refused, len(found), err)
	}
	if held := len(found) * tenantPayload; held < smallDisk/4 || held > smallDisk*3/10 {
		d.t.Errorf("%d bytes of payload were let in", held)
	}
	for found[fmt.Sprint(first+left)] != nil {
		left++
	}
	stops := new(pb.BatchRequest)
	for i := left; i < batch; i++ {
		stops.Stops = append(stops.Stops, &pb.StopRequest{Queue: "q", Id: fmt.Sprint(first + i)})
	}
	_, err = d.batch(d.t.Context(), stops)
	must(d.t, err)
	return left
}

func (d *tenant) wantTimers(want int) {
	d.t.Helper()
	if found, err := d.awaitReady().list(d.t.Context(), "q"); err != nil || len(found) != want {
		d.t.Fatalf("%d timers are left, want %d: %v", len(found), want, err)
	}
}

// useUp makes every call that does not grow on the timers that fill left, and ends three of them.
func (d *tenant) useUp(timers int) {
	t := d.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := d.Reschedule(ctx, &pb.RescheduleRequest{Queue: "q", Id: "0", DelayMs: new(int64)})
	must(t, err)
	watch, err := d.Watch(ctx, &pb.WatchRequest{Queue: "q"})
	must(t, err)
	var sent *pb.WatchResponse
	for len(sent.GetFirings()) == 0 {
		sent, err = watch.Recv()
		must(t, err)
	}
	_, ackErr := d.Ack(ctx, &pb.AckRequest{Queue: "q", Receipts: []*pb.Receipt{receiptOf(sent.Firings[0])}})
	_, stopErr := d.Stop(ctx, &pb.StopRequest{Queue: "q", Id: "1"})
	_, purgeErr := d.Purge(ctx, &pb.PurgeRequest{Queue: "q", Filter: &pb.Filter{IdPrefix: fmt.Sprint(timers - 1)}})
	export := timerd(ctx, t, "export", "--queue", "q")
	export.Env = append(export.Env, "TIMERD_ADDR="+d.addr)
	exported, err := export.Output()
	must(t, errors.Join(ackErr, stopErr, purgeErr, err))
	if got := strings.Count(string(exported), `"id":`); got != timers-3 {
		t.Errorf("%d timers were exported, want %d", got, timers-3)
	}
}

func TestAFullDiskRefusesGrowthAndNothingElse(t *testing.T) {
	onSmallDisk(t, func(d *tenant) {
		timers := d.fill(0, 900) // each batch is nearly as much as the disk can hold
		timers = d.fill(timers, 1)
		d.terminate()
		d.start()
		d.wantTimers(timers)
		d.useUp(timers)
		_, err := d.Purge(d.t.Context(), &pb.PurgeRequest{Queue: "q", All: true})
		must(d.t, err)
		d.fill(0, 10)
	})
}

func TestChurnAndKillsOnAFullDiskAreRefusedNothing(t *testing.T) {
	onSmallDisk(t, func(d *tenant) {
		seed, timers := firstSeed(d.t), d.fill(0, 10)
		var written atomic.Int64
		var churning sync.WaitGroup
		ctx, cancel := context.WithCancel(d.t.Context())
		defer churning.Wait()
		defer cancel()
		for i, batch := range []int{1, 10, 100, 100, 500, 500} {
			churning.Go(func() {
				for rng := rand.New(rand.NewPCG(seed, uint64(i))); ctx.Err() == nil; {
					switch _, err := d.put(ctx, rng.IntN(timers-batch), batch); {
					case err == nil:
						written.Add(int64(batch * tenantPayload))
					case isDiskFull(err):
						d.t.Error(err)
						return
					default: // it is down
						time.Sleep(10 * time.Millisecond)
					}
				}
			})
		}
		for range 2 * *kills {
			goal := written.Load() + smallDisk
			eventually(d.t, func(context.Context) error {
				if written.Load() < goal {
					return errors.New("the churn has stalled")
				}
				return nil
			})
			d.kill()
			d.start()
		}
		cancel()
		d.wantTimers(timers)
		if d.logged("the disk is full") {
			d.t.Error("a write met a full disk")
		}
	})
}

// crowd has another program take all that is free, and returns the file that does.
func (d *tenant) crowd() string {
	path := filepath.Join(d.mount, "other")
	if err := os.WriteFile(path, make([]byte, smallDisk), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("the disk did not fill: %v", err)
	}
	return path
}

func TestADiskThatSomethingElseFillsLetsTimersEnd(t *testing.T) {
	onSmallDisk(t, func(d *tenant) {
		const timers = 500
		t := d.t
		_, err := d.put(t.Context(), 0, timers)
		must(t, err)
		other := d.crowd()
		d.kill()
		d.start()
		d.wantTimers(timers)
		if _, err := d.put(t.Context(), timers, 1); !isDiskFull(err) {
			t.Errorf("a new timer got %v", err)
		}
		d.useUp(timers)

		// Replacements use up what timerd had set aside, but for what Stop and a start need.
		for i := 0; i < smallDisk/tenantPayload && err == nil; i++ {
			_, err = d.put(t.Context(), 2, 1)
		}
		if t.Log(err); !isDiskFull(err) {
			t.FailNow()
		}
		d.terminate()
		d.start()
		_, err = d.awaitReady().Stop(t.Context(), &pb.StopRequest{Queue: "q", Id: "2"})
		must(t, errors.Join(err, os.Remove(other)))
		eventually(t, func(ctx context.Context) error {
			_, err := d.put(ctx, timers, 4)
			return err
		})
		if d.wantTimers(timers); d.logged("the disk is full") {
			t.Error("a write met a full disk")
		}
	})
}
