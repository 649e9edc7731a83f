package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/server"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

// A workload is the timers of a trial, and how they are sent.
type workload struct {
	kase    string // Its name in the results.
	durable bool
	shape   target.Shape
	plan    load.Plan
}

// standard is the workload that every other is a variation of.
func (r *run) standard(store string) workload {
	return workload{
		kase: store, durable: store == "durable",
		shape: target.Shape{Conns: 4, Depth: r.Depth, Batch: 500},
		plan: load.Plan{
			Queues: queueNames(1), Count: r.Timers, Payload: 32,
			Start: time.Now().Add(time.Hour), Window: time.Hour, Random: true,
		},
	}
}

func queueNames(n int) []string {
	names := []string{"bench"}
	for i := 1; i < n; i++ {
		names = append(names, fmt.Sprint("bench-", i))
	}
	return names
}

// A trial is one system on one workload, from an empty server on.
//
// Its steps do nothing once one has failed, so a trial reads as a list of
// them and is checked once, at the end.
type trial struct {
	*run
	workload
	ctx    context.Context
	system system
	server *server.Server
	others []*server.Server // The rest of a cluster.
	target target.Target
	empty  int64 // The resident bytes of the server with no timers.
	err    error
}

func (r *run) trial(ctx context.Context, s system, w workload, steps func(*trial)) (err error) {
	t := &trial{run: r, workload: w, ctx: ctx, system: s}
	if t.server, err = s.prepare(w.durable); err != nil {
		return err
	}
	defer func() {
		err = errors.Join(t.server.Explain(t.err), t.hangUp())
		for _, s := range t.servers() {
			err = errors.Join(err, s.Close())
		}
	}()
	t.step("start", func() error { return t.server.Start(ctx) })
	t.dial(w.shape)
	t.step("start", func() (err error) {
		t.empty, err = t.server.Resident()
		return err
	})
	if t.err == nil {
		steps(t)
	}
	return nil
}

func (t *trial) step(name string, f func() error) {
	if t.err == nil {
		if err := f(); err != nil {
			t.err = fmt.Errorf("%s, %s: %w", name, t.kase, err)
		}
	}
}

func (t *trial) note(m report.Metric, value float64) *report.Series {
	return t.record(m, t.kase, t.system.name, value)
}

func (t *trial) servers() []*server.Server { return append([]*server.Server{t.server}, t.others...) }

func (t *trial) addrs() string {
	var addrs []string
	for _, s := range t.servers() {
		addrs = append(addrs, s.Addr)
	}
	return strings.Join(addrs, ",")
}

func (t *trial) cpu() (sum time.Duration, _ error) {
	for _, s := range t.servers() {
		used, err := s.CPU()
		if err != nil {
			return 0, err
		}
		sum += used
	}
	return sum, nil
}

// dial replaces the trial's connections.
func (t *trial) dial(shape target.Shape) {
	t.step("connect", t.hangUp)
	t.step("connect", func() error {
		dialed, err := t.system.dial(t.addrs(), shape, t.plan.Count)
		if err == nil {
			t.target, t.shape = dialed, shape
		}
		return err
	})
}

func (t *trial) hangUp() (err error) {
	if t.target != nil {
		err, t.target = t.target.Close(), nil
	}
	return err
}

func (t *trial) driver() load.Driver { return t.shape.Driver(t.target) }

// holds checks the server's own count of its timers.
func (t *trial) holds(want int) {
	if t.system.key == nothing {
		return
	}
	t.step("count", func() error {
		got, err := t.target.Live(t.ctx, t.plan.Queues)
		if err == nil && got != want {
			err = fmt.Errorf("the server holds %d timers, not %d", got, want)
		}
		return err
	})
}

// unmeasured is the metric of a step that only prepares for the next.
var unmeasured = report.Metric{}

// measure records the work of f: its rate or, if the metric is in seconds, its
// time. F calls begin when its clock starts.
func (t *trial) measure(m report.Metric, f func(begin func()) (load.Work, error)) (work load.Work) {
	t.step(m.Name, func() (err error) {
		if m == unmeasured {
			work, err = f(func() {})
			return err
		}
		var before time.Duration
		var beginErr error
		endProfile := func() error { return nil }
		work, err = f(func() {
			endProfile = t.profile(m)
			before, beginErr = t.cpu()
		})
		after, endErr := t.cpu()
		if err := errors.Join(err, beginErr, endErr, endProfile()); err != nil {
			return err
		}
		value := work.Rate()
		if m.Unit == report.Seconds {
			value = work.Elapsed.Seconds()
		}
		s := t.note(m, value)
		s.CPU = append(s.CPU, (after-before).Seconds()/float64(work.Timers))
		return nil
	})
	return work
}

// profile starts a CPU profile, if one was asked for.
func (t *trial) profile(m report.Metric) (end func() error) {
	if !t.profiled() {
		return func() error { return nil }
	}
	stop, err := t.server.Profile()
	return func() error {
		if err != nil {
			return err
		}
		return t.saveProfile(m, stop)
	}
}

func (t *trial) profiled() bool { return t.Profile != "" && report.Ours(t.system.name) }

var notInFileNames = regexp.MustCompile(`[^a-z0-9]+`)

func (t *trial) saveProfile(m report.Metric, get func() ([]byte, error)) error {
	profile, err := get()
	if err != nil {
		return err
	}
	name := notInFileNames.ReplaceAllString(strings.ToLower(m.Name+" "+t.kase+" "+t.system.key), "-")
	path := filepath.Join(t.Profile, name+".pprof")
	fmt.Fprintln(os.Stderr, "  writing", path)
	return errors.Join(os.MkdirAll(t.Profile, 0o755), os.WriteFile(path, profile, 0o644))
}

func (t *trial) apply(m report.Metric, op load.Op, plan load.Plan, pass load.Pass) load.Work {
	return t.measure(m, func(begin func()) (load.Work, error) {
		begin()
		return t.driver().Apply(t.ctx, op, plan, pass)
	})
}

// beanstalkdBudget cuts its passes short: durable, it needs minutes for a million.
const beanstalkdBudget = 500 * time.Millisecond

// schedule fills the empty server with the trial's timers.
func (t *trial) schedule(m report.Metric) load.Work {
	var pass load.Pass
	if t.system.key == beanstalkd {
		pass.Budget = beanstalkdBudget
	}
	work := t.apply(m, load.Schedule, t.plan, pass)
	t.plan.Count = work.Timers
	t.holds(work.Timers)
	return work
}

// reschedule moves every timer to a later deadline, as a renewal does.
func (t *trial) reschedule(m report.Metric) {
	t.plan.Start = t.plan.Start.Add(t.plan.Window + time.Second)
	t.apply(m, load.Reschedule, t.plan, load.Pass{Shuffled: true})
	t.holds(t.plan.Count)
}

// stop empties the server.
func (t *trial) stop(m report.Metric) load.Work {
	work := t.apply(m, load.Stop, t.plan, load.Pass{Shuffled: true})
	t.holds(0)
	return work
}

// fire has the trial's timers come due together on the empty server, which
// needs about setup to schedule them.
func (t *trial) fire(m report.Metric, setup time.Duration) {
	t.measure(m, func(begin func()) (load.Work, error) {
		return t.driver().Burst(t.ctx, t.plan, 0, setup, begin)
	})
}

// memory records the growth over the empty server, per timer, and the total.
func (t *trial) memory(perTimer, total report.Metric) (bytesPerTimer float64) {
	t.step(perTimer.Name, func() error {
		resident, err := t.server.Resident()
		if err != nil {
			return err
		}
		bytesPerTimer = float64(resident-t.empty) / float64(t.plan.Count)
		t.note(perTimer, bytesPerTimer)
		if total != unmeasured {
			t.note(total, float64(resident))
		}
		if t.profiled() {
			return t.saveProfile(perTimer, t.collectGarbage)
		}
		return nil
	})
	return bytesPerTimer
}

// collectGarbage has timerd run its collector, and returns the heap profile.
func (t *trial) collectGarbage() ([]byte, error) {
	return t.server.Get(t.ctx, "/debug/pprof/heap?gc=1")
}

// restart kills the server, and times it from its next start until it is ready.
func (t *trial) restart(m report.Metric) {
	if v, ok := t.target.(*target.Valkey); ok {
		t.step(m.Name, func() error { return v.Compact(t.ctx) })
	}
	t.step(m.Name, t.hangUp)
	t.step(m.Name, func() error {
		t.server.Signal(syscall.SIGKILL)
		start := time.Now()
		if err := t.server.Start(t.ctx); err != nil {
			return err
		}
		s := t.note(m, time.Since(start).Seconds())
		cpu, err := t.cpu()
		s.CPU = append(s.CPU, cpu.Seconds()/float64(t.plan.Count))
		return err
	})
	t.dial(t.shape)
	t.holds(t.plan.Count)
}
