package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cheggaaa/pb/v3"
	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"
	"golang.org/x/term"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/cli"
	"github.com/timerd/timerd/internal/load"
	"github.com/timerd/timerd/internal/timetext"
)

type benchCmd struct {
	Timers      int               `default:"200000" help:"Timers for each throughput step; 0 skips them (default ${default})."`
	Rate        int               `default:"10000" help:"Timers a second for the lateness step; 0 skips it (default ${default})."`
	Duration    timetext.Duration `default:"5s" help:"How long the lateness step lasts (default ${default})."`
	Stopped     int               `default:"50" placeholder:"PERCENT" help:"How many of the lateness step's timers are stopped (default ${default})."`
	PayloadSize int               `default:"32" placeholder:"BYTES" help:"The size of each payload (default ${default})."`
	BatchSize   int               `default:"500" help:"Timers in each call; 1 makes single calls (default ${default})."`
	Concurrency int               `default:"8" help:"Calls in flight (default ${default})."`
	Queue       string            `short:"q" default:"default" help:"What the name of its own queue starts with, to suit a token's prefix."`
	cli.Common
}

// Help adds examples to --help.
func (*benchCmd) Help() string {
	return `It loads the server as hard as it can, which other users will feel. It works in a new queue,
which it empties when it ends or is interrupted, and fails if a timer is early or lost.

Lateness runs from each deadline to this process, so it includes any gap between the two clocks.

Examples:

	timerd bench
	timerd bench --timers 0 --rate 50000 --duration 1m --stopped 90
	timerd bench --batch-size 1 --concurrency 64 --rate 0 --json`
}

// Validate is called by the flag parser.
func (cmd *benchCmd) Validate() error {
	for _, flag := range []struct {
		name            string
		value, from, to int
	}{
		{"timers", cmd.Timers, 0, load.MaxTimers}, {"rate", cmd.Rate, 0, load.MaxTimers}, {"stopped", cmd.Stopped, 0, 99},
		{"payload-size", cmd.PayloadSize, 0, 4 << 20}, {"batch-size", cmd.BatchSize, 1, 10_000}, {"concurrency", cmd.Concurrency, 1, 10_000},
	} {
		if flag.value < flag.from || flag.value > flag.to {
			return fmt.Errorf("--%s is %d; it must be from %d to %d", flag.name, flag.value, flag.from, flag.to)
		}
	}
	if cmd.Timers == 0 && cmd.Rate == 0 {
		return errors.New("--timers and --rate are both 0, which leaves nothing to measure")
	}
	if n := cmd.steadyTimers(); cmd.Rate > 0 && (n < 1 || n > load.MaxTimers) {
		return fmt.Errorf("--rate times --duration is %.0f timers; it must be from 1 to %d", n, load.MaxTimers)
	}
	return nil
}

func (cmd *benchCmd) steadyTimers() float64 {
	return float64(cmd.Rate) * time.Duration(cmd.Duration).Seconds()
}

func (cmd *benchCmd) Run(ctx context.Context) (err error) {
	c, err := cmd.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	queue := cmd.Queue + "-bench-" + strings.ToLower(rand.Text()[:8])
	// A trial run: without the right to clean up, it must not start.
	purge := client.Purge{Queue: queue, All: true, DryRun: true}
	if _, err := c.Purge(ctx, purge); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Using queue %q\n", queue)
	defer func() {
		purge.DryRun = false
		if _, purgeErr := c.Purge(context.WithoutCancel(ctx), purge); purgeErr != nil {
			err = errors.Join(err, fmt.Errorf("queue %q is left to purge: %w", queue, purgeErr))
		}
	}()

	driver := load.Driver{
		Target: load.Client{Conns: []*client.Client{c}, Prefetch: 10_000},
		Lanes:  cmd.Concurrency, Batch: cmd.BatchSize, Progress: new(atomic.Int64),
	}
	plan := load.Plan{Queues: []string{queue}, Payload: cmd.PayloadSize}
	if cmd.Timers > 0 {
		err = cmd.throughput(ctx, driver, plan)
	}
	if cmd.Rate > 0 && err == nil {
		err = cmd.lateness(ctx, driver, plan)
	}
	return err
}

func (cmd *benchCmd) throughput(ctx context.Context, driver load.Driver, plan load.Plan) error {
	plan.Count, plan.Start, plan.Window, plan.Random = cmd.Timers, time.Now(), time.Hour, true
	step := func(name string, run func() (load.Work, error)) (load.Work, error) {
		driver.Progress.Store(0)
		done := showProgress(plan.Count, func() (int64, string) { return driver.Progress.Load(), name })
		work, err := run()
		if done(); err != nil {
			return work, err
		}
		return work, cmd.show(struct {
			Step      string  `json:"step"`
			Timers    int     `json:"timers"`
			PerSecond float64 `json:"per_second"`
		}{name, work.Timers, work.Rate()}, "%-11s %11s/s", name, humanize.Comma(int64(work.Rate())))
	}
	var setup time.Duration
	for _, op := range []load.Op{load.Schedule, load.Reschedule, load.Stop} {
		plan.Start = plan.Start.Add(24 * time.Hour)
		work, err := step(op.String(), func() (load.Work, error) {
			return driver.Apply(ctx, op, plan, load.Pass{Shuffled: op != load.Schedule})
		})
		if err != nil {
			return err
		}
		setup = max(setup, work.Elapsed)
	}
	_, err := step("fire", func() (load.Work, error) {
		return driver.Burst(ctx, plan, 0, setup, func() { driver.Progress.Store(0) })
	})
	return err
}

func (cmd *benchCmd) lateness(ctx context.Context, driver load.Driver, plan load.Plan) error {
	const lead = time.Second
	plan.Count, plan.Start, plan.Window = int(cmd.steadyTimers()), time.Now().Add(lead), time.Duration(cmd.Duration)
	driver.Batch = min(driver.Batch, cmd.Rate/100+1) // Steady, not in lumps.
	watch := driver.Watch(ctx, plan)
	defer watch.Close()
	done := showProgress(plan.Count, func() (int64, string) {
		r := watch.Report()
		return int64(r.Received + r.Stopped), fmt.Sprintf("lateness p50 %v, p99 %v", r.Lateness(50), r.Lateness(99))
	})
	var r load.Report
	err := watch.Feed(lead, float64(cmd.Stopped)/100)
	if err == nil {
		r, err = watch.Wait(0)
	}
	if done(); r.Early > 0 {
		return fmt.Errorf("%w; is the server's clock ahead of this one?", err)
	} else if err != nil {
		return err
	}
	p50, p90, p99, p999, worst := r.Lateness(50), r.Lateness(90), r.Lateness(99), r.Lateness(99.9), r.Lateness(100)
	return cmd.show(struct {
		Step     string `json:"step"`
		Received int    `json:"received"`
		Stopped  int    `json:"stopped"`
		P50      int64  `json:"p50_us"`
		P90      int64  `json:"p90_us"`
		P99      int64  `json:"p99_us"`
		P999     int64  `json:"p999_us"`
		Max      int64  `json:"max_us"`
	}{"lateness", r.Received, r.Stopped, p50.Microseconds(), p90.Microseconds(), p99.Microseconds(), p999.Microseconds(), worst.Microseconds()},
		"lateness    p50 %v, p90 %v, p99 %v, p99.9 %v, max %v\n%s received, %s stopped, none early or lost",
		p50, p90, p99, p999, worst, humanize.Comma(int64(r.Received)), humanize.Comma(int64(r.Stopped)))
}

// show writes a result: value with --json, or else the text.
func (cmd *benchCmd) show(value any, format string, args ...any) error {
	if cmd.JSON {
		return json.NewEncoder(os.Stdout).Encode(value)
	}
	_, err := fmt.Printf(format+"\n", args...)
	return err
}

// showProgress keeps a bar on a terminal up to date with status, until done is called.
func showProgress(total int, status func() (count int64, label string)) (done func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	bar := pb.New(total).SetTemplate(pb.Simple).Set(pb.CleanOnFinish, true).SetMaxWidth(100).Start()
	ticker, stop := time.NewTicker(200*time.Millisecond), make(chan struct{})
	go func() {
		for {
			count, label := status()
			bar.SetCurrent(count).Set("prefix", label)
			select {
			case <-ticker.C:
			case <-stop:
				return
			}
		}
	}()
	return func() {
		close(stop)
		bar.Finish()
	}
}
