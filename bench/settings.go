package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

var settingsRows = []string{"rate", "rate-cluster", "history", "header", "soonest", "cron"}

var (
	rateReached = report.Metric{Name: "share of the rate reached", Unit: report.Share, Must: 0.9, Absolute: true, Least: true}
	rateKept    = report.Metric{Name: "the fullest span, against rate × T + burst", Unit: report.Share, Must: 1, Absolute: true}
	soonestTime = report.Metric{Name: "the 100 soonest", Unit: report.Seconds, Must: 0.25, Absolute: true}
	cronAckTime = report.Metric{Name: "cron ack", Unit: report.Seconds, Must: 20e-6, Absolute: true}
)

func (r *run) settings(ctx context.Context) error {
	return r.each([]string{stubs}, func(s system) error {
		alone := func(kase string, timers int, steps func(*trial)) func() error {
			w := r.standard("durable")
			w.kase, w.plan.Count = kase, timers
			return func() error { return r.trial(ctx, s, w, steps) }
		}
		for _, part := range []struct {
			wanted  bool
			measure func() error
		}{
			{r.wants("rate"), alone("one node", 0, (*trial).rates)},
			{r.wants("rate-cluster"), func() error { return r.ratesOnCluster(ctx, s) }},
			{r.wants("history", "header"), func() error { return r.extras(ctx, s) }},
			{r.wants("soonest"), alone(report.Short(10*r.Timers)+" timers", 10*r.Timers, (*trial).soonest)},
			{r.wants("cron"), alone("every second, 20 years late", r.Timers/100, (*trial).cronAcks)},
		} {
			if part.wanted {
				if err := part.measure(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (t *trial) stub() pb.TimerServiceClient { return t.target.(*target.Stubs).Stub(0) }

func (t *trial) configure(queue string, settings *pb.QueueSettings) error {
	_, err := t.stub().Configure(t.ctx, &pb.ConfigureRequest{Queue: queue, Settings: settings})
	return err
}

func (r *run) ratesOnCluster(ctx context.Context, s system) error {
	w := r.standard("durable")
	w.kase = "three nodes"
	return r.onDatabase(ctx, s, w, databases[0], (*trial).rates)
}

// rates has a backlog delivered from several queues at once, each under its own rate.
func (t *trial) rates() {
	span := min(5*time.Second, time.Duration(t.Timers)*time.Second/4000)
	rates := []float64{0.5, 20, 1000, 50_000}
	rates = slices.DeleteFunc(rates, func(rate float64) bool { return rate*span.Seconds() < 2 })
	queueFor := func(rate float64) string { return fmt.Sprint("rate-", rate) }
	burstFor := func(rate float64) float64 { return max(rate/10, 1) }
	t.step("make a backlog", func() error {
		for _, rate := range rates {
			plan := t.plan
			plan.Queues, plan.Start, plan.Window = []string{queueFor(rate)}, time.Now(), 0
			plan.Count = int(1.2*rate*span.Seconds()+burstFor(rate)) + 10
			if err := t.configure(queueFor(rate), &pb.QueueSettings{Rate: &rate, Burst: new(uint32(burstFor(rate)))}); err != nil {
				return err
			}
			if _, err := t.driver().Apply(t.ctx, load.Schedule, plan, load.Pass{}); err != nil {
				return err
			}
		}
		return nil
	})
	t.step("consume", func() error {
		arrivals := make([][]time.Time, len(rates))
		var consumers errgroup.Group
		for i, rate := range rates {
			consumers.Go(func() (err error) {
				arrivals[i], err = t.consumeFor(span, queueFor(rate))
				return err
			})
		}
		if err := consumers.Wait(); err != nil {
			return err
		}
		for i, rate := range rates {
			kase := fmt.Sprintf("%s, %s", report.Format(rate, report.Rate), t.kase)
			// The first burst is no part of the rate, and a last timer can be due only whole.
			t.record(rateReached, kase, t.system.name, (float64(len(arrivals[i]))-burstFor(rate))/math.Floor(rate*span.Seconds()))
			t.record(rateKept, kase, t.system.name, fullestSpan(arrivals[i], rate, burstFor(rate)))
		}
		return nil
	})
}

// consumeFor returns when each firing arrived.
func (t *trial) consumeFor(span time.Duration, queue string) (arrivals []time.Time, err error) {
	ctx, cancel := context.WithCancel(t.ctx)
	defer time.AfterFunc(span, cancel).Stop()
	var mu sync.Mutex
	err = t.target.Consume(ctx, queue, func(firings []load.Firing) {
		mu.Lock()
		defer mu.Unlock()
		arrivals = append(arrivals, slices.Repeat([]time.Time{time.Now()}, len(firings))...)
	})
	if ctx.Err() != nil {
		err = t.ctx.Err()
	}
	return arrivals, err
}

// transit is allowed for one firing taking longer than another to reach the consumer.
const transit = 20 * time.Millisecond

// fullestSpan returns the most that any span of arrivals had, as a share of what the limit allows it.
func fullestSpan(arrivals []time.Time, rate, burst float64) (fullest float64) {
	var starts []int // Of each response.
	for i := range arrivals {
		if i == 0 || arrivals[i] != arrivals[i-1] {
			starts = append(starts, i)
		}
	}
	starts = append(starts, len(arrivals))
	for i, from := range starts {
		for _, end := range starts[i+1:] {
			allowed := rate*(arrivals[end-1].Sub(arrivals[from])+transit).Seconds() + burst
			fullest = max(fullest, float64(end-from)/allowed)
		}
	}
	return fullest
}

// An extra is something that a timer or queue may use, and that plain ones do without.
type extra struct {
	row, kase string
	must      float64
	use       func(*trial)
}

var extras = []extra{
	{"", "plain", 0, func(*trial) {}},
	{"history", "keep_ended", 0.7, func(t *trial) {
		t.step("configure", func() error {
			return t.configure(t.plan.Queues[0], &pb.QueueSettings{KeepEndedMs: new(time.Hour.Milliseconds())})
		})
	}},
	{"header", "one 60-byte header", 0.8, func(t *trial) {
		t.target.(*target.Stubs).Headers = map[string]string{"traceparent": strings.Repeat("0", 49)}
	}},
}

func againstPlain(must float64) report.Metric {
	return report.Metric{Name: wholeLife + ", against plain timers", Unit: report.Factor, Must: must, Absolute: true, Least: true}
}

// extras compares the whole life of timers that use an extra with that of plain ones.
func (r *run) extras(ctx context.Context, s system) error {
	wanted := slices.DeleteFunc(slices.Clone(extras), func(e extra) bool { return e.row != "" && !r.wants(e.row) })
	times := map[string]time.Duration{}
	for _, e := range inTurn(wanted, r.round) {
		fixed := shapes[0]
		fixed.kase, fixed.must, fixed.goal = e.kase, 0, 0
		if err := r.shaped(ctx, s, fixed, func(t *trial) {
			e.use(t)
			if times[e.row] = t.wholeLife(fixed); e.row == "history" {
				t.remembersAll()
			}
		}); err != nil {
			return err
		}
	}
	for _, e := range wanted[1:] {
		r.record(againstPlain(e.must), e.kase, s.name, float64(times[""])/float64(times[e.row]))
	}
	return nil
}

func (t *trial) remembersAll() {
	t.step("count the history", func() error {
		stats, err := t.stub().Stats(t.ctx, &pb.StatsRequest{})
		if err == nil && (len(stats.Queues) != 1 || stats.Queues[0].Ended != uint64(t.plan.Count)) {
			err = fmt.Errorf("%d timers ended, and the queues are %v", t.plan.Count, stats.Queues)
		}
		return err
	})
}

func (t *trial) soonest() {
	t.schedule(unmeasured)
	t.step(soonestTime.Name, func() error {
		start := time.Now()
		page, err := t.stub().List(t.ctx, &pb.ListRequest{Queue: t.plan.Queues[0], ByDeadline: true, PageSize: 100})
		if err != nil {
			return err
		}
		t.note(soonestTime, time.Since(start).Seconds())
		// The deadlines are spread evenly, so the hundredth is early in the window.
		latest := t.plan.Start.Add(t.plan.Window / time.Duration(t.plan.Count) * 200)
		if len(page.Timers) != 100 || page.Timers[99].DeadlineMs > latest.UnixMilli() {
			return errors.New("the page is not the soonest timers")
		}
		return nil
	})
}

// cronAcks times one call that acks firings which have each missed hundreds of millions of ticks.
func (t *trial) cronAcks() {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	queue, count := t.plan.Queues[0], min(t.plan.Count, pb.DefaultMaxBatch)
	ack := &pb.AckRequest{Queue: queue}
	t.step("take cron firings", func() error {
		req := new(pb.BatchRequest)
		for i := range count {
			req.Schedules = append(req.Schedules, &pb.ScheduleRequest{
				Queue: queue, Id: fmt.Sprint(i), AtMs: time.Now().AddDate(-20, 0, 0).UnixMilli(),
				Options: &pb.Options{Cron: "* * * * * *", TimeZone: "America/New_York"},
			})
		}
		if err := t.target.(*target.Stubs).Send(ctx, req); err != nil {
			return err
		}
		firings, err := t.stub().Watch(ctx, &pb.WatchRequest{Queue: queue, MaxInFlight: uint32(count)})
		for err == nil && len(ack.Receipts) < count {
			var resp *pb.WatchResponse
			resp, err = firings.Recv()
			for _, f := range resp.GetFirings() {
				ack.Receipts = append(ack.Receipts, &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery})
			}
		}
		return err
	})
	t.step(cronAckTime.Name, func() error {
		start := time.Now()
		resp, err := t.stub().Ack(ctx, ack)
		if len(resp.GetStale()) > 0 {
			return fmt.Errorf("%d receipts were stale", len(resp.Stale))
		}
		t.note(cronAckTime, time.Since(start).Seconds()/float64(count))
		return err
	})
}
