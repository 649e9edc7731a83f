package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/server"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/load"
	"github.com/timerd/timerd/internal/pgtest"
)

const clusterSize = 3

var clusterRows = []string{"schedule", "handover", "failover", "standby", "1ms", "5ms"}

// A database is how PostgreSQL is deployed for one row.
type database struct {
	row       string
	rate      report.Metric
	standby   bool
	roundTrip time.Duration // added between the nodes and the primary
}

var databases = []database{
	{"schedule", clusterRate, false, 0},
	{"standby", standbyRate(""), true, 0},
	{"1ms", standbyRate(", 1 ms away"), true, time.Millisecond},
	{"5ms", standbyRate(", 5 ms away"), true, 5 * time.Millisecond},
}

func standbyRate(distance string) report.Metric {
	return report.Metric{Name: "schedule, synchronous standby" + distance, Unit: report.Rate, Must: 1.5, Goal: 4}
}

var (
	clusterRate  = report.Metric{Name: "schedule", Unit: report.Rate, Must: 2.6, Goal: 4}
	handoverTime = report.Metric{Name: "planned stop, until firing again", Unit: report.Seconds, Must: 0.2, Goal: 0.05, Absolute: true}
	failedCalls  = report.Metric{Name: "planned stop, most failed calls in a round", Unit: report.Count, Absolute: true}
	failoverTime = report.Metric{Name: "kill -9, until firing again", Unit: report.Seconds, Must: 1.25, Goal: 0.5, Absolute: true}
	callsResume  = report.Metric{Name: "kill -9, until taking calls again", Unit: report.Seconds, Must: 1.25, Goal: 0.5, Absolute: true}
)

// cluster takes one Valkey, with no replica and no delay, as the yardstick for every rate.
func (r *run) cluster(ctx context.Context) error {
	rated := slices.DeleteFunc(slices.Clone(databases), func(db database) bool { return !r.wants(db.row) })
	return r.each([]string{valkey, stubs, goClient}, func(s system) error {
		w := r.standard("durable")
		w.kase = report.Short(r.Timers) + " timers"
		switch {
		case s.key == valkey && len(rated) > 0:
			return r.trial(ctx, s, w, func(t *trial) {
				work := t.schedule(rated[0].rate)
				for _, db := range rated[1:] {
					if t.err == nil {
						t.note(db.rate, work.Rate())
					}
				}
			})
		case s.key == stubs:
			for _, db := range rated {
				if err := r.onDatabase(ctx, s, w, db, func(t *trial) { t.clustered(db) }); err != nil {
					return err
				}
			}
		case s.key == goClient && r.wants("schedule", "handover", "failover"):
			return r.onDatabase(ctx, s, w, databases[0], func(t *trial) { t.clustered(databases[0]) })
		}
		return nil
	})
}

func (r *run) onDatabase(ctx context.Context, s system, w workload, db database, steps func(*trial)) (err error) {
	program, err := r.timerd()
	if err != nil {
		return err
	}
	primary, err := pgtest.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, primary.Close()) }()
	url, err := primary.NewDatabase()
	if err != nil {
		return err
	}
	if db.standby {
		standby, err := primary.NewStandby()
		if err != nil {
			return err
		}
		defer standby.Close()
	}
	if db.roundTrip > 0 {
		link, err := pgtest.NewProxy(primary.Addr())
		if err != nil {
			return err
		}
		defer link.Close()
		link.Delay(db.roundTrip)
		url = pgtest.Via(url, link.Addr())
	}
	s.prepare = func(bool) (*server.Server, error) { return server.Node(program, r.scratch, url) }
	return r.trial(ctx, s, w, func(t *trial) {
		t.formCluster()
		steps(t)
	})
}

func (t *trial) formCluster() {
	for range clusterSize - 1 {
		t.step("join", func() error {
			node, err := t.system.prepare(true)
			if err != nil {
				return err
			}
			t.others = append(t.others, node)
			return node.Start(t.ctx)
		})
	}
	t.settle()
	t.dial(t.shape)
}

func (t *trial) clustered(db database) {
	t.schedule(t.ifWanted(db.row, db.rate))
	if t.system.key != goClient || t.err != nil {
		return
	}

	node := t.others[0]
	if t.wants("handover") {
		t.step(handoverTime.Name, func() error {
			failures, err := t.keepCalling()
			if err != nil {
				return err
			}
			err = t.outage(handoverTime, node, syscall.SIGTERM)
			t.note(failedCalls, float64(failures()))
			return errors.Join(err, node.Start(t.ctx))
		})
		t.settle()
	}
	if t.wants("failover") {
		t.step(failoverTime.Name, func() error { return t.outage(failoverTime, node, syscall.SIGKILL) })
	}
	t.holds(t.plan.Count)
}

// settle waits until every node has an even share of the partitions, and can reach the rest.
func (t *trial) settle() {
	t.step("share the partitions", func() error {
		conn, err := target.DialStubs(t.ctx, t.addrs(), target.Shape{Conns: clusterSize})
		if err != nil {
			return err
		}
		defer conn.Close()
		for giveUp := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			var errs []error
			for n := range clusterSize {
				errs = append(errs, settled(t.ctx, conn.Stub(n)))
			}
			if err := errors.Join(errs...); err == nil || t.ctx.Err() != nil || time.Now().After(giveUp) {
				return err
			}
		}
	})
}

func settled(ctx context.Context, node pb.TimerServiceClient) error {
	stats, err := node.Stats(ctx, &pb.StatsRequest{})
	if err != nil {
		return err
	}
	var shares []int
	for _, node := range stats.Nodes {
		shares = append(shares, len(node.Partitions))
	}
	if len(shares) != clusterSize || len(stats.MissingPartitions) > 0 || slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Errorf("the shares are %v, and %v are missing", shares, stats.MissingPartitions)
	}
	// A single call waits out a handover, where a batch would be refused. These reach every partition.
	for id := range 200 {
		if _, err := node.Stop(ctx, &pb.StopRequest{Queue: "absent", Id: fmt.Sprint(id)}); err != nil {
			return err
		}
	}
	return nil
}

// outage ends a node while timers come due in every partition. The first of its
// own to come due wait longest, so the worst lateness is the length of the outage.
func (t *trial) outage(m report.Metric, node *server.Server, sig syscall.Signal) error {
	const rate, window = 5000, 3 * time.Second // Long enough to hold every step of a handover.
	plan := load.Plan{
		Queues: []string{"probe"}, Count: rate * int(window.Seconds()), Payload: t.plan.Payload,
		Start: time.Now().Add(500 * time.Millisecond), Window: window,
	}
	watch := t.driver().Watch(t.ctx, plan)
	defer watch.Close()
	if err := watch.Feed(0, 0); err != nil {
		return err
	}
	time.Sleep(time.Until(plan.Start.Add(100 * time.Millisecond)))
	start := time.Now()
	node.Signal(sig)
	if took := time.Since(start); took > window-100*time.Millisecond {
		return fmt.Errorf("the node took %v to exit, which is longer than it was watched for", took)
	}
	if sig == syscall.SIGKILL {
		if err := t.awaitEveryPartition(); err != nil {
			return err
		}
		t.note(callsResume, time.Since(start).Seconds())
	}
	got, err := watch.Wait(0)
	if err == nil {
		t.note(m, got.Lateness(100).Seconds())
	}
	return err
}

// awaitEveryPartition sends the first node a batch that reaches them all, until no item fails.
func (t *trial) awaitEveryPartition() error {
	conn, err := target.DialStubs(t.ctx, t.server.Addr, target.Shape{Conns: 1})
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.ctx, time.Minute)
	defer cancel()
	req := new(pb.BatchRequest)
	for id := range 200 {
		req.Stops = append(req.Stops, &pb.StopRequest{Queue: "absent", Id: fmt.Sprint(id)})
	}
	stream, err := conn.Stub(0).Batch(ctx)
	for ; err == nil; time.Sleep(10 * time.Millisecond) {
		_ = stream.Send(req) // Recv reports the failure
		var resp *pb.BatchResponse
		if resp, err = stream.Recv(); err == nil && len(resp.Errors) == 0 {
			return nil
		}
	}
	return err
}

// keepCalling makes single calls until its result is called for the number that failed.
func (t *trial) keepCalling() (failures func() int64, err error) {
	// Each client picks a node at random, so it takes many to be sure of them all.
	conn, err := target.DialClient(t.ctx, t.addrs(), target.Shape{Conns: 16})
	if err != nil {
		return nil, err
	}
	var failed atomic.Int64
	var done atomic.Bool
	var callers sync.WaitGroup
	for i, c := range conn.Conns {
		callers.Go(func() {
			for n := 0; !done.Load(); n++ {
				call := client.Schedule{Queue: "calls", ID: fmt.Sprint(i, "-", n), In: time.Hour}
				if _, err := c.Schedule(t.ctx, call); err != nil && failed.Inc() == 1 {
					fmt.Fprintln(os.Stderr, "  first failed call:", err)
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	return func() int64 {
		defer conn.Close()
		done.Store(true)
		callers.Wait()
		return failed.Load()
	}, nil
}
