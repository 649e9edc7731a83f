package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/server"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

// tools measures the calls and commands that go over a whole queue.
func (t *trial) tools() {
	t.schedule(unmeasured)
	stub, queue := t.target.(*target.Stubs).Stub(0), t.plan.Queues[0]
	file := filepath.Join(t.scratch, "export.jsonl")
	defer os.Remove(file)

	t.whole("List", func() (listed int, _ error) {
		for req := (&pb.ListRequest{Queue: queue, PageSize: 1000}); ; {
			page, err := stub.List(t.ctx, req)
			listed += len(page.GetTimers())
			if req.PageToken = page.GetNextPageToken(); req.PageToken == "" {
				return listed, err
			}
		}
	})
	// The import proves that the export was whole, and the server's count proves the import.
	t.whole("timerd export", func() (int, error) { return t.plan.Count, t.command("export", file) })
	t.whole("Purge", func() (int, error) {
		resp, err := stub.Purge(t.ctx, &pb.PurgeRequest{Queue: queue, All: true})
		return int(resp.GetRemoved()), err
	})
	t.holds(0)
	t.whole("timerd import", func() (int, error) { return t.plan.Count, t.command("import", file) })
	t.holds(t.plan.Count)
}

// whole measures something that must go over every timer.
func (t *trial) whole(name string, f func() (timers int, err error)) {
	t.measure(report.Metric{Name: name, Unit: report.Rate}, func(begin func()) (load.Work, error) {
		begin()
		start := time.Now()
		n, err := f()
		if err == nil && n != t.plan.Count {
			err = fmt.Errorf("it found %d timers, not %d", n, t.plan.Count)
		}
		return load.Work{Timers: n, Elapsed: time.Since(start)}, err
	})
}

// command runs timerd's command line against the trial's server.
func (t *trial) command(args ...string) error {
	program, err := t.timerd()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(t.ctx, program, append(args, "--addr", t.server.Addr)...)
	cmd.Env = server.Environ()
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("timerd %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return nil
}
