package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

const soakMemory = 256 << 20

// soak keeps a light, mixed load on a server whose timers do not fit its memory, and accounts for every one.
func (r *run) soak(ctx context.Context) error {
	return r.each([]string{stubs}, func(s system) error {
		w := r.overAYear(fmt.Sprint("soak of ", r.For), 32)
		w.shape = target.Shape{Conns: 1, Depth: 1, Batch: 200}
		w.plan.Start = w.plan.Start.Add(r.For)
		return r.trial(ctx, r.capped(s, soakMemory), w, func(t *trial) {
			t.growTo(unmeasured, 3*t.Timers)
			t.step("soak", t.soak)
			t.holds(t.plan.Count)
		})
	})
}

func (t *trial) soak() error {
	// Timers are scheduled a third of the soak ahead, so that many freeze before they fire.
	start, lead := time.Now(), t.For/3
	stream := func(queue string, perSecond int, after time.Duration) load.Plan {
		window := t.For - after
		return load.Plan{Queues: []string{queue}, Count: int(window.Seconds()) * perSecond, Payload: 32, Start: start.Add(after), Window: window}
	}
	fired, hooked, renewed := stream("fired", 1500, t.For/60), stream("hooked", 100, t.For/60), stream("renewed", 400, lead)
	// These share a queue with the first, so one that fires counts as a timer that was never scheduled.
	stopped := stream("fired", 400, lead)
	stopped.First = fired.Count
	// If a renewal is lost, its timer fires early.
	unrenewed := renewed
	unrenewed.Start = renewed.Start.Add(-lead / 4)

	receiver, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer receiver.Close()
	for _, queue := range []string{t.plan.Queues[0], "fired", "renewed", "hooked"} {
		req := &pb.ConfigureRequest{Queue: queue, Settings: &pb.QueueSettings{KeepEndedMs: new((lead / 2).Milliseconds())}}
		if queue == "hooked" {
			req.Settings.Webhook = &pb.Webhook{Url: "http://" + receiver.Addr().String()}
		}
		if _, err := t.target.(*target.Stubs).Stub(0).Configure(t.ctx, req); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(t.ctx)
	d := t.driver()
	apply := func(op load.Op, plan load.Plan, lead, wait time.Duration) {
		group.Go(func() error {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
			_, err := d.Apply(ctx, op, plan, load.Pass{Lead: lead})
			return err
		})
	}
	account := func(d load.Driver, plan load.Plan, feed bool) {
		group.Go(func() error {
			watch := d.Watch(ctx, plan)
			defer watch.Close()
			if feed {
				if err := watch.Feed(lead, 0.1); err != nil {
					return err
				}
			}
			got, err := watch.Wait(0)
			fmt.Fprintf(os.Stderr, "  %s: %d timers: %d received, %d stopped, %d twice, %d early, %d lost, %d revived, %d strange; lateness p50 %v, p99 %v, worst %v\n",
				plan.Queues[0], got.Timers, got.Received, got.Stopped, got.Duplicates, got.Early, got.Lost, got.Revived, got.Strange, got.Lateness(50), got.Lateness(99), got.Lateness(100))
			return err
		})
	}
	account(d, fired, true)
	account(load.Driver{Target: webhookTarget{t.target, receiver}, Lanes: 1, Batch: 50}, hooked, true)
	account(d, renewed, false)
	apply(load.Schedule, unrenewed, lead, 0)
	apply(load.Reschedule, renewed, lead/2, 0)
	apply(load.Schedule, stopped, lead, 0)
	apply(load.Stop, stopped, lead/4, 0)
	group.Go(func() error { return t.churn(ctx) })
	group.Go(func() error { return t.sample(ctx, start) })
	return group.Wait()
}

// churn replaces two thirds of the trial's timers, at random, and renews the rest.
func (t *trial) churn(ctx context.Context) error {
	steps := int(t.For.Seconds())
	each, fresh := t.plan.Count/3/steps, t.more(t.plan.Count)
	fresh.Count = 2 * each
	return every(ctx, time.Second, steps, func(step int) error {
		d := t.driver()
		_, stopErr := d.Apply(ctx, load.Stop, t.plan, load.Pass{Shuffled: true, After: 3 * each * step, Most: 2 * each})
		_, renewErr := d.Apply(ctx, load.Reschedule, t.plan, load.Pass{Shuffled: true, After: 3*each*step + 2*each, Most: each})
		_, err := d.Apply(ctx, load.Schedule, fresh, load.Pass{})
		fresh.First, fresh.Start = fresh.First+fresh.Count, fresh.Start.Add(time.Second)
		return errors.Join(stopErr, renewErr, err)
	})
}

func every(ctx context.Context, period time.Duration, steps int, f func(step int) error) error {
	ticks := time.NewTicker(period)
	defer ticks.Stop()
	for step := range steps {
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := f(step); err != nil {
			return err
		}
	}
	return nil
}

// sample prints sixty lines of what the server uses, and records the most and the last.
func (t *trial) sample(ctx context.Context, start time.Time) error {
	gauges := []struct {
		name, metric string
		unit         report.Unit
		most, last   float64
	}{
		{name: "resident", metric: "process_resident_memory_bytes", unit: report.Bytes},
		{name: "disk", metric: "timerd_disk_bytes", unit: report.Bytes},
		{name: "goroutines", metric: "go_goroutines", unit: report.Count},
		{name: "descriptors", metric: "process_open_fds", unit: report.Count},
		{name: "timers", metric: `timerd_timers\{[^}]*\}`, unit: report.Count},
		{name: "frozen", metric: `timerd_frozen_timers\{[^}]*\}`, unit: report.Count},
		{name: "frozen zombies", metric: `timerd_frozen_zombies\{[^}]*\}`, unit: report.Count},
		{name: "forgotten early", metric: `timerd_queue_forgotten_early_total\{[^}]*\}`, unit: report.Count},
		{name: "thawed", metric: "timerd_thawed_total", unit: report.Count},
		{name: "blobs rewritten", metric: "timerd_blobs_rewritten_total", unit: report.Count},
	}
	before, err := t.cpu()
	err = errors.Join(err, every(ctx, t.For/60, 60, func(int) (err error) {
		line := fmt.Sprint("  ", time.Since(start).Round(time.Second))
		for i := range gauges {
			g := &gauges[i]
			if g.last, err = t.metric(g.metric); err != nil {
				return err
			}
			g.most = max(g.most, g.last)
			line += fmt.Sprintf(", %s %s", g.name, report.Format(g.last, g.unit))
		}
		fmt.Fprintln(os.Stderr, line)
		return nil
	}))
	after, cpuErr := t.cpu()
	if err := errors.Join(err, cpuErr); err != nil {
		return err
	}
	for _, g := range gauges {
		t.record(report.Metric{Name: g.name, Unit: g.unit}, "most, in "+humanize.IBytes(soakMemory), t.system.name, g.most)
		t.record(report.Metric{Name: g.name, Unit: g.unit}, "at the end", t.system.name, g.last)
	}
	t.note(report.Metric{Name: "server CPU, of one core", Unit: report.Share}, float64(after-before)/float64(t.For))
	return nil
}

// A webhookTarget gets its firings from the queue's webhook.
type webhookTarget struct {
	load.Target
	receiver net.Listener
}

func (w webhookTarget) Consume(ctx context.Context, _ string, receive func([]load.Firing)) error {
	srv := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var f struct {
			ID, Payload string
			Binary      []byte `json:"payload_base64"`
		}
		_ = json.NewDecoder(r.Body).Decode(&f) // What does not decode counts as a timer that was never scheduled.
		receive([]load.Firing{{ID: f.ID, PayloadLen: len(f.Payload) + len(f.Binary)}})
	})}
	defer context.AfterFunc(ctx, func() { _ = srv.Close() })()
	return srv.Serve(w.receiver)
}
