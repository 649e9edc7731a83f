package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

// The counters that show that the background work in question took place.
const (
	sweptCounter     = `timerd_zombies_reclaimed_total\{[^}]*path="sweep"[^}]*\}`
	reclaimedCounter = `timerd_journal_reclamations_total`
)

// spikes measures the lateness of one queue while a full server does its chores.
func (t *trial) spikes() {
	// The chores are driven with one batch in flight, so that what shows is
	// their own pause and not a queue for the machine's cores.
	gentle := load.Driver{Target: t.target, Lanes: 1, Batch: t.shape.Batch}
	span := min(2*time.Second, time.Duration(t.Timers)*10*time.Microsecond)
	every := func(period time.Duration, f func() error) func() error {
		return func() (err error) {
			for end := time.Now().Add(span); err == nil && time.Now().Before(end); time.Sleep(period) {
				err = f()
			}
			return err
		}
	}

	t.probe("index growth, from empty", func() error {
		_, err := gentle.Apply(t.ctx, load.Schedule, t.plan, load.Pass{})
		return err
	})
	t.holds(t.plan.Count)
	t.probe("nothing else", every(span, t.ctx.Err))
	t.probe("scrapes", every(span/20, func() error {
		_, err := t.server.Get(t.ctx, "/metrics")
		return err
	}))
	t.probe("garbage collection", every(span/5, func() error {
		_, err := t.collectGarbage()
		return err
	}))
	if t.durable {
		churn := load.Plan{Queues: []string{"churn"}, Count: 10 * gentle.Batch, Payload: 4 << 10, Start: t.plan.Start}
		t.probe("journal reclamation, under churn", func() error {
			return t.untilRisen(reclaimedCounter, 1, func() error {
				_, scheduleErr := load.Driver{Target: t.target, Lanes: 1, Batch: 16}.Apply(t.ctx, load.Schedule, churn, load.Pass{})
				_, stopErr := gentle.Apply(t.ctx, load.Stop, churn, load.Pass{})
				return errors.Join(scheduleErr, stopErr)
			})
		})
	}
	t.probe("a sweep, as 30% are stopped", func() error {
		stop := sync.OnceValue(func() error {
			_, err := gentle.Apply(t.ctx, load.Stop, t.plan, load.Pass{Skip: 0.7, Shuffled: true})
			return err
		})
		return t.untilRisen(sweptCounter, float64(t.plan.Count)/5, stop)
	})
}

const (
	probeLimit    = 3 * time.Minute
	worstLateness = "worst lateness at "
)

// probe records the lateness of 5,000 firings a second for as long as chore runs.
func (t *trial) probe(during string, chore func() error) {
	const rate = 5000
	queue := "probe during " + during
	t.step(during, func() error {
		// A connection of its own, as another user would have.
		shape := target.Shape{Conns: 1, Depth: 4, Batch: 100}
		conn, err := target.DialStubs(t.ctx, t.server.Addr, shape)
		if err != nil {
			return err
		}
		defer conn.Close()
		plan := load.Plan{
			Queues: []string{queue}, Count: rate * int(probeLimit.Seconds()), Payload: t.plan.Payload,
			Start: time.Now().Add(100 * time.Millisecond), Window: probeLimit,
		}
		watch := shape.Driver(conn).Watch(t.ctx, plan)
		fed := make(chan error, 1)
		go func() { fed <- watch.Feed(time.Second, 0) }()
		time.Sleep(time.Until(plan.Start))

		m := report.Metric{Name: worstLateness + t.kase, Unit: report.Seconds, Must: 0.010, Goal: 0.002, Absolute: true}
		endProfile := t.profile(report.Metric{Name: "lateness during " + during})
		err = errors.Join(chore(), endProfile())
		// A stall at the very end counts too: wait for all that were due by now.
		due := int(time.Since(plan.Start).Seconds() * rate)
		for giveUp := time.Now().Add(10 * time.Second); err == nil && watch.Report().Received < due; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(giveUp) {
				err = errors.New("the probe's timers stopped firing")
			}
		}
		got := watch.Report()
		got.Lost = 0 // The rest are not due yet.
		watch.Close()
		if feedErr := <-fed; !errors.Is(feedErr, context.Canceled) {
			err = errors.Join(err, feedErr)
		}
		if err := errors.Join(err, got.Err()); err != nil {
			return err
		}
		t.record(m, during, t.system.name, got.Lateness(100).Seconds())
		t.record(report.Metric{Name: "p99 lateness at " + t.kase, Unit: report.Seconds}, during, t.system.name, got.Lateness(99).Seconds())
		_, err = conn.Stub(0).Purge(t.ctx, &pb.PurgeRequest{Queue: queue, All: true})
		return err
	})
}

// untilRisen repeats f until the sum of the matching counters has risen by at least this much.
func (t *trial) untilRisen(counter string, by float64, f func() error) error {
	before, err := t.metric(counter)
	for now, giveUp := before, time.Now().Add(probeLimit/2); err == nil && now < before+by; {
		if time.Now().After(giveUp) {
			return fmt.Errorf("%s rose by only %g", counter, now-before)
		}
		if err := f(); err != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
		now, err = t.metric(counter)
	}
	return err
}

// metric sums the samples whose name and labels match a pattern.
func (t *trial) metric(pattern string) (sum float64, err error) {
	page, err := t.server.Get(t.ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	samples := regexp.MustCompile(`(?m)^`+pattern+` (\S+)$`).FindAllSubmatch(page, -1)
	if len(samples) == 0 {
		return 0, fmt.Errorf("no metric matches %s", pattern)
	}
	for _, sample := range samples {
		value, err := strconv.ParseFloat(string(sample[1]), 64)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}
