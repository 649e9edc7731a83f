package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/server"
	"github.com/timerd/timerd/bench/target"
	"github.com/timerd/timerd/internal/load"
)

// Sizes are multiples of --timers, and are named for its default.
const (
	year = 365 * 24 * time.Hour

	memoryPerTimer = 1 << 30 / 1e6 // So the cgroup has 1 GiB.
	diskPerTimer   = 12 * memoryPerTimer
	valkeyMillions = 10
	frozenMillions = 35
)

var (
	frozenRows = []string{"held", "kib", "freezing", "recovery", "thawing", "punctual", "hundred"}

	heldCount     = report.Metric{Name: "timers held", Unit: report.Count}
	heldBytes     = report.Metric{Name: "resident bytes", Unit: report.Bytes}
	diskBytes     = report.Metric{Name: "bytes on disk", Unit: report.Bytes}
	frozenShare   = report.Metric{Name: "share frozen", Unit: report.Share}
	freezingCost  = report.Metric{Name: "schedule while freezing, against in memory", Unit: report.Factor, Must: 0.5, Goal: 0.8, Absolute: true, Least: true}
	warmStopRate  = report.Metric{Name: "stop, page cache warm", Unit: report.Rate, Must: 1, Goal: 3}
	coldStopRate  = report.Metric{Name: "stop, page cache cold", Unit: report.Rate}
	frozenRestart = report.Metric{Name: "restart to ready, page cache cold", Unit: report.Seconds, Must: 5, Goal: 1, Absolute: true}
	frozenLate    = report.Metric{Name: "p99 lateness of timers that were frozen", Unit: report.Seconds, Must: 0.001, Absolute: true}
	residentLate  = report.Metric{Name: "p99 lateness of timers that never were", Unit: report.Seconds}
)

func heldAgainstValkey(must, goal float64) report.Metric {
	return report.Metric{Name: "timers held, against Valkey", Unit: report.Factor, Must: must, Goal: goal, Absolute: true, Least: true}
}

// frozen measures timerd with more timers than its memory holds.
func (r *run) frozen(ctx context.Context) (err error) {
	memory := int64(float64(r.Timers) * memoryPerTimer)
	// Counts and sizes hardly vary and take long, so they are from one round.
	if r.round == 0 && r.wants("held") {
		err = r.capacity(ctx, heldAgainstValkey(5, 10), "32-byte payloads", 32, memory)
	}
	if err == nil && r.round == 0 && r.wants("kib") {
		err = r.capacity(ctx, heldAgainstValkey(10, 50), "1 KiB payloads", 1<<10, memory)
	}
	if err == nil && r.wants("freezing", "recovery", "thawing", "punctual") {
		err = r.each([]string{valkey, stubs}, func(s system) error {
			w := r.overAYear(fmt.Sprintf("%s in %s", report.Short(frozenMillions*r.Timers), humanize.IBytes(uint64(memory))), 32)
			if s.key == stubs {
				return r.trial(ctx, r.capped(s, memory), w, (*trial).beyondMemory)
			} else if r.wants("thawing") {
				return r.trial(ctx, s, w, func(t *trial) {
					t.growTo(unmeasured, valkeyMillions*t.Timers)
					t.stopSome(warmStopRate, 0, t.Timers)
				})
			}
			return nil
		})
	}
	if err == nil && r.round == 0 && r.wants("hundred") {
		err = r.each([]string{stubs}, func(s system) error {
			w := r.overAYear(fmt.Sprintf("%s in %s", report.Short(100*r.Timers), humanize.IBytes(uint64(2*memory))), 32)
			return r.trial(ctx, r.capped(s, 2*memory), w, func(t *trial) {
				t.growTo(aimless(scheduleRate), 100*t.Timers)
				t.footprint()
				t.coldRestart(aimless(frozenRestart))
			})
		})
	}
	return err
}

// overAYear is a workload of no timers yet, to be grown.
func (r *run) overAYear(kase string, payload int) workload {
	w := r.standard("durable")
	w.kase, w.plan.Count, w.plan.Payload, w.plan.Window = kase, 0, payload, year
	return w
}

// capped returns s in a cgroup with this much memory.
func (r *run) capped(s system, memory int64) system {
	prepare := s.prepare
	s.prepare = func(durable bool) (*server.Server, error) {
		if r.Cgroup == "" {
			return nil, errors.New("give --cgroup, a cgroup's directory in which this user can make one with a memory limit")
		}
		srv, err := prepare(durable)
		if err == nil {
			if err = srv.Cap(r.Cgroup, memory); err != nil {
				err = errors.Join(err, srv.Close())
			}
		}
		return srv, err
	}
	return s
}

// more returns a plan for the next timers, up to this many in all.
func (t *trial) more(total int) load.Plan {
	plan := t.plan
	plan.First, plan.Count = t.plan.Count, total-t.plan.Count
	plan.Start = plan.Start.Add(time.Duration(plan.First) * time.Microsecond) // Which gives them other deadlines.
	return plan
}

func (t *trial) growTo(m report.Metric, total int) load.Work {
	work := t.apply(m, load.Schedule, t.more(total), load.Pass{})
	t.plan.Count = total
	t.holds(total)
	return work
}

// capacity fills timerd until it refuses a timer or has had its share of the disk.
// Valkey has no cgroup, and is counted when its resident bytes have passed the same memory.
func (r *run) capacity(ctx context.Context, ratio report.Metric, payloads string, payload int, memory int64) error {
	w := r.overAYear(payloads+" in "+humanize.IBytes(uint64(memory)), payload)
	held := map[string]int{}
	err := r.each([]string{valkey, stubs}, func(s system) error {
		used, most, step := (*server.Server).Resident, memory, r.Timers/(4+payload/16)
		if s.key == stubs {
			s, used, most, step = r.capped(s, memory), (*server.Server).Disk, int64(float64(r.Timers)*diskPerTimer), 4*step
		}
		return r.trial(ctx, s, w, func(t *trial) {
			t.step("fill", func() error { return t.fill(step, used, most) })
			t.step("count", func() (err error) {
				if held[s.key], err = t.target.Live(ctx, t.plan.Queues); err == nil {
					t.plan.Count = held[s.key]
					t.note(heldCount, float64(t.plan.Count))
				}
				return err
			})
			if s.key == stubs {
				t.footprint()
			}
		})
	})
	if err == nil && len(held) == 2 {
		r.record(ratio, w.kase, report.Stubs, float64(held[stubs])/float64(held[valkey]))
	}
	return err
}

// fill schedules a step of timers at a time, until the server uses the most that it may, or refuses one for want of memory.
func (t *trial) fill(step int, used func(*server.Server) (int64, error), most int64) error {
	for {
		if now, err := used(t.server); err != nil || now >= most {
			return err
		}
		if _, err := t.driver().Apply(t.ctx, load.Schedule, t.more(t.plan.Count+step), load.Pass{}); err != nil {
			if refused, _ := t.metric(`timerd_refusals_total\{reason="(?:QUEUE|MEMORY)_FULL"\}`); refused > 0 {
				return nil
			}
			return err
		}
		t.plan.Count += step
	}
}

func (t *trial) queueStats(queue string) (stats *pb.QueueStats) {
	t.step("stats", func() error {
		all, err := t.target.(*target.Stubs).Stub(0).Stats(t.ctx, &pb.StatsRequest{})
		if i := slices.IndexFunc(all.GetQueues(), func(q *pb.QueueStats) bool { return q.Queue == queue }); i >= 0 {
			stats = all.Queues[i]
		}
		return err
	})
	return stats
}

func (t *trial) frozenIn(queue string) int { return int(t.queueStats(queue).GetFrozen()) }

func (t *trial) footprint() {
	frozen := t.frozenIn(t.plan.Queues[0])
	t.step("footprint", func() error {
		resident, residentErr := t.server.Resident()
		disk, diskErr := t.server.Disk()
		t.note(frozenShare, float64(frozen)/float64(t.plan.Count))
		t.note(heldBytes, float64(resident))
		t.note(diskBytes, float64(disk))
		return errors.Join(residentErr, diskErr)
	})
}

func (t *trial) coldRestart(m report.Metric) {
	t.step(m.Name, t.server.DropCache)
	t.restart(m)
}

// stopSome stops timers from all over the plan.
func (t *trial) stopSome(m report.Metric, after, count int) {
	t.apply(m, load.Stop, t.plan, load.Pass{Shuffled: true, After: after, Most: count})
	t.holds(t.plan.Count - after - count)
}

func (t *trial) beyondMemory() {
	queue := t.plan.Queues[0]
	inMemory := t.growTo(t.ifWanted("freezing", report.Metric{Name: "schedule, in memory", Unit: report.Rate}), 2*t.Timers)
	t.expect(t.frozenIn(queue) == 0, "timers froze while memory was ample")
	t.growTo(unmeasured, 5*t.Timers)
	t.expect(t.frozenIn(queue) > 0, "nothing has frozen")
	freezing := t.growTo(t.ifWanted("freezing", report.Metric{Name: "schedule, while freezing", Unit: report.Rate}), frozenMillions*t.Timers)
	if t.err == nil && t.wants("freezing") {
		t.note(freezingCost, freezing.Rate()/inMemory.Rate())
		t.footprint()
	}
	if t.wants("recovery") {
		t.coldRestart(frozenRestart)
	}
	if t.wants("thawing") {
		t.step(coldStopRate.Name, t.server.DropCache)
		t.stopSome(coldStopRate, 0, t.Timers/5)
		t.step(warmStopRate.Name, t.server.WarmCache)
		t.stopSome(warmStopRate, t.Timers/5, t.Timers)
	}
	if t.wants("punctual") {
		t.punctuality(residentLate, time.Second, func(load.Plan) {})
		t.punctuality(frozenLate, 25*time.Second, t.freezeEarly)
	}
}

func (t *trial) expect(ok bool, otherwise string) {
	if t.err == nil && !ok {
		t.err = errors.New(otherwise)
	}
}

// punctuality has a queue of its own fire 50,000 timers a second for five seconds, once prepare is done with them.
func (t *trial) punctuality(m report.Metric, lead time.Duration, prepare func(load.Plan)) {
	plan := load.Plan{Queues: []string{m.Name}, Count: 5 * latenessRate, Payload: t.plan.Payload, Start: time.Now().Add(lead), Window: 5 * time.Second}
	t.apply(unmeasured, load.Schedule, plan, load.Pass{})
	prepare(plan)
	t.step(m.Name, func() error {
		watch := t.driver().Watch(t.ctx, plan)
		defer watch.Close()
		time.Sleep(time.Until(plan.Start) - 100*time.Millisecond)
		endProfile := t.profile(m)
		account, err := watch.Wait(0)
		if err == nil {
			t.note(m, account.Lateness(99).Seconds())
			t.note(report.Metric{Name: strings.Replace(m.Name, "p99", "worst", 1), Unit: m.Unit}, account.Lateness(100).Seconds())
		}
		return errors.Join(err, endProfile())
	})
}

// freezeEarly makes timers that are due soon the farthest in memory, by adding sooner ones until they have
// all frozen. Otherwise they would have to be scheduled hours ahead. The sooner ones are then purged.
func (t *trial) freezeEarly(plan load.Plan) {
	sooner := load.Plan{Queues: []string{"sooner"}, Count: t.Timers / 8, Payload: 256, Start: plan.Start.Add(-time.Second)}
	for ; t.err == nil && t.frozenIn(plan.Queues[0]) < plan.Count && time.Until(sooner.Start) > 0; sooner.First += sooner.Count {
		t.apply(unmeasured, load.Schedule, sooner, load.Pass{})
	}
	t.step("purge", func() error {
		_, err := t.target.(*target.Stubs).Stub(0).Purge(t.ctx, &pb.PurgeRequest{Queue: sooner.Queues[0], All: true})
		return err
	})
	t.step("drop the cache", t.server.DropCache)
	t.expect(t.frozenIn(plan.Queues[0]) == plan.Count, "the timers did not all freeze before they were due")
}

func frozenTable(results *report.Results) *excerpt {
	e := newExcerpt("Case", "Measure", "timerd", "Valkey", "Ratio")
	var cases []string
	for _, row := range results.Rows {
		if !slices.Contains(cases, row.Case) {
			cases = append(cases, row.Case)
		}
	}
	for _, kase := range cases {
		title := kase
		for _, row := range results.Rows {
			if row.Case != kase || row.Unit == report.Factor {
				continue
			}
			lead := row.Lead(report.Stubs)
			if ratio, ok := map[string]string{heldCount.Name: heldAgainstValkey(0, 0).Name, "schedule, while freezing": freezingCost.Name}[row.Name]; ok {
				lead = results.Find(ratio, kase).Figure(report.Stubs)
			}
			e.add(row, title, row.Name, row.Figure(report.Stubs), row.Figure("Valkey")+row.Figure("Redis"), lead)
			title = ""
		}
	}
	return e
}
