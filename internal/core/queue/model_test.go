package queue

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

var (
	modelSeed = flag.Uint64("model.seed", 1, "the first seed of the life cycle's model test")
	modelRuns = flag.Uint64("model.runs", 8, "how many seeds it tries")
)

// A modelTimer is a timer as the API describes it. Times are the API's milliseconds.
type modelTimer struct {
	id, payload      string
	options          *pb.Options
	generation, rank uint64
	deadline, tick   int64
	retryAt, burst   int64
	wall, sent, dead bool
	stopped          bool
	failed, givenUp  uint32
	losses           int
	missed           uint64
	outOfLine        bool // it has left its line by a side door, and may return to an earlier place

	holder   *modelWatcher
	delivery uint64
	expires  int64
}

type modelWatcher struct {
	*consumer
	req      *pb.WatchRequest
	draining bool
	gone     bool // its stream or its partition's owner has ended, and its firings are kept
}

// A lifeModel makes random calls, and works out what each must answer.
type lifeModel struct {
	*rig
	*rand.Rand
	logs     []*recordList
	timers   map[string]*modelTimer
	watchers []*modelWatcher
	firings  []*pb.Firing
	latest   map[string]uint64 // generation of each id, even one that has gone
	paused   bool
}

func TestTheLifeCycleMatchesAModel(t *testing.T) {
	for seed := *modelSeed; seed < *modelSeed+*modelRuns; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withRig(t, Config{Partitions: 1 + 3*int(seed%2)}, func(r *rig) {
				m := &lifeModel{rig: r, Rand: rand.New(rand.NewPCG(seed, 0)), timers: map[string]*modelTimer{}, latest: map[string]uint64{}}
				for p := range r.n.Partitions() {
					m.logs = append(m.logs, &recordList{first: 1})
					m.reload(p)
				}
				steps := []func(){
					m.doSchedule, m.doSchedule, m.doSchedule, m.doReschedule, m.doStop, m.doAck, m.doNack, m.doSnooze, m.doExtend, m.doRelease,
					m.doSleep, m.doSleep, m.doTake, m.doTake, m.doTake, m.doDrain, m.doWatch, m.doSomethingRare,
				}
				for range 1500 {
					steps[m.IntN(len(steps))]()
					m.checkInvariants()
					m.compare()
				}
			})
		})
	}
}

func (m *lifeModel) now() int64 { return m.wall().UnixMilli() }

func (m *lifeModel) anyID() string { return fmt.Sprint(m.IntN(14)) }

func (m *lifeModel) anyOf(values ...int64) int64 { return values[m.IntN(len(values))] }

// anyDeadline returns a request's two fields, and what they come to.
func (m *lifeModel) anyDeadline() (delayMs *int64, atMs, deadline int64) {
	delay := m.anyOf(-6000, -10, 0, 0, 10, 20, 100, 300)
	if m.IntN(3) == 0 {
		return nil, m.now() + delay, m.now() + delay
	}
	return &delay, 0, m.now() + delay
}

// anyFiring is usually recent, and often stale.
func (m *lifeModel) anyFiring() (f *pb.Firing, t *modelTimer, current bool) {
	if len(m.firings) == 0 {
		return &pb.Firing{Id: "none"}, nil, false
	}
	f = m.firings[len(m.firings)-1-m.IntN(min(len(m.firings), 5))]
	if t = m.timers[f.Id]; t == nil || t.generation != f.Generation {
		return f, nil, false
	}
	return f, t, t.holder != nil && t.delivery == f.Delivery
}

func (t *modelTimer) due() int64 { return max(t.deadline, t.retryAt) }

func (t *modelTimer) patienceMs() int64 {
	return [...]int64{5000, -1, 250, 5000, 10_000, 12 * 24 * 3_600_000}[t.options.Priority]
}

func (t *modelTimer) outcome() pb.Outcome {
	switch {
	case t == nil:
		return pb.Outcome_OUTCOME_NOT_FOUND
	case t.sent:
		return pb.Outcome_OUTCOME_TOO_LATE
	}
	return pb.Outcome_OUTCOME_IN_TIME
}

func (m *lifeModel) stateOf(t *modelTimer) pb.State {
	switch {
	case t.dead:
		return dead
	case t.holder != nil:
		return inFlight
	case t.due() <= m.now():
		return ready
	}
	return pending
}

// renew puts t in its id's place, under the generation that the node gave it.
func (m *lifeModel) renew(t *modelTimer) {
	t.generation = m.get(t.id).GetGeneration()
	m.require(t.generation > m.latest[t.id], "%s has generation %d after %d", t.id, t.generation, m.latest[t.id])
	t.rank, t.tick = cmp.Or(t.rank, t.generation), cmp.Or(t.tick, t.deadline)
	m.timers[t.id], m.latest[t.id] = t, t.generation
}

// arm is renew for a deadline that a caller chose.
func (m *lifeModel) arm(t *modelTimer) {
	if limit := t.options.MaxDelayMs; limit != 0 {
		old := m.timers[t.id]
		inBurst := old != nil && !old.sent
		if t.burst = m.now(); inBurst && old.burst != 0 {
			t.burst = old.burst
		}
		if t.deadline >= t.burst+limit {
			t.deadline, t.wall = t.burst+limit, false
			if inBurst && old.deadline == t.deadline {
				t.rank, t.outOfLine = old.rank, old.outOfLine || old.options.Priority != t.options.Priority
			}
		}
	}
	m.renew(t)
}

func (m *lifeModel) repeat(t *modelTimer, at int64) {
	next := &modelTimer{id: t.id, payload: t.payload, options: t.options, deadline: t.tick + t.options.EveryMs, givenUp: t.givenUp}
	for ; next.deadline+t.options.EveryMs <= at; next.missed++ {
		next.deadline += t.options.EveryMs
	}
	m.renew(next)
}

func (m *lifeModel) fail(t *modelTimer, at, retryAt int64, giveUp bool) {
	t.holder = nil
	switch t.failed++; {
	case !giveUp && (t.options.MaxAttempts == 0 || t.failed < t.options.MaxAttempts):
		t.retryAt = retryAt
	case t.options.EveryMs != 0 && !t.stopped:
		t.givenUp++
		m.repeat(t, at)
	default:
		t.dead = true
	}
}

func (m *lifeModel) doSchedule() {
	req := &pb.ScheduleRequest{
		Queue: m.queue, Id: m.anyID(), IfExists: pb.IfExists(m.IntN(4)), Payload: []byte(strings.Repeat(m.anyID(), m.IntN(40))),
		Options: &pb.Options{
			Priority: pb.Priority(m.IntN(6)), EveryMs: m.anyOf(0, 0, 0, 30, 70), MaxAttempts: m.Uint32N(3), MaxDelayMs: m.anyOf(0, 0, 0, 50),
		},
	}
	old, t := m.timers[req.Id], &modelTimer{id: req.Id, payload: string(req.Payload), options: req.Options}
	req.DelayMs, req.AtMs, t.deadline = m.anyDeadline()
	t.wall = req.AtMs != 0
	resp, previous := m.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}), old.outcome()
	refused := old != nil && req.IfExists == pb.IfExists_IF_EXISTS_UNSPECIFIED
	m.require(refused == (len(resp.Errors) > 0), "%v gave %v", req, resp)
	switch {
	case refused:
		return
	case old == nil || req.IfExists == pb.IfExists_IF_EXISTS_REPLACE:
		m.arm(t)
	case req.IfExists != pb.IfExists_IF_EXISTS_UPDATE:
	case old.dead || old.stopped && (old.options.EveryMs == 0 || t.options.EveryMs == 0):
		m.arm(t)
	default:
		if old.options.EveryMs != t.options.EveryMs {
			if outstanding := m.stateOf(old) == ready || old.sent; !outstanding {
				m.arm(t)
				break
			}
			old.tick = old.deadline
		}
		old.outOfLine = old.outOfLine || old.options.Priority != t.options.Priority
		old.payload, old.options, old.stopped = t.payload, t.options, false
	}
	t = m.timers[req.Id]
	m.same(resp.Schedules[0], &pb.ScheduleResponse{Previous: previous, Generation: t.generation, DeadlineMs: t.deadline, State: m.stateOf(t), Stopped: t.stopped})
}

func (m *lifeModel) same(got, want proto.Message) {
	if !proto.Equal(got, want) {
		m.Helper()
		m.Fatalf("at %d\ngot  %v\nwant %v", m.now(), got, want)
	}
}

func (m *lifeModel) doReschedule() {
	req := &pb.RescheduleRequest{Queue: m.queue, Id: m.anyID()}
	old, t := m.timers[req.Id], &modelTimer{id: req.Id}
	req.DelayMs, req.AtMs, t.deadline = m.anyDeadline()
	resp := m.apply(&pb.BatchRequest{Reschedules: []*pb.RescheduleRequest{req}}).Reschedules[0]
	if old != nil && old.stopped && !old.dead {
		old = nil
	}
	want := &pb.RescheduleResponse{Outcome: old.outcome()}
	if old != nil {
		t.payload, t.options, t.wall, t.stopped = old.payload, old.options, req.AtMs != 0, old.stopped
		m.arm(t)
		want.Generation, want.DeadlineMs = t.generation, t.deadline
	}
	m.same(resp, want)
}

func (m *lifeModel) doStop() {
	req := &pb.StopRequest{Queue: m.queue, Id: m.anyID(), Force: m.IntN(3) == 0}
	t := m.timers[req.Id]
	m.same(m.apply(&pb.BatchRequest{Stops: []*pb.StopRequest{req}}).Stops[0], &pb.StopResponse{Outcome: t.outcome()})
	if t == nil || !t.sent || t.dead || req.Force {
		delete(m.timers, req.Id)
	} else {
		t.stopped = true
	}
}

func (m *lifeModel) doAck() {
	f, t, _ := m.anyFiring()
	m.require(m.ack(f) == (t != nil), "Ack of %v for %+v", f, t)
	if t != nil && t.options.EveryMs != 0 && !t.stopped {
		t.givenUp = 0
		m.repeat(t, m.now())
	} else if t != nil {
		delete(m.timers, t.id)
	}
}

func (m *lifeModel) doNack() {
	f, t, current := m.anyFiring()
	req := &pb.NackRequest{RetryAfterMs: m.anyOf(10, 50), GiveUp: m.IntN(5) == 0, Reason: "no"}
	m.require(m.nack(f, req) == current, "Nack of %v for %+v", f, t)
	if current {
		t.losses = 0
		m.fail(t, m.now(), m.now()+req.RetryAfterMs, req.GiveUp)
	}
}

func (m *lifeModel) doSnooze() {
	f, t, current := m.anyFiring()
	delay := m.anyOf(0, 20)
	m.require(m.snooze(f, time.Duration(delay)*time.Millisecond) == current, "Snooze of %v for %+v", f, t)
	if !current {
		return
	}
	if t.stopped {
		delete(m.timers, t.id)
		return
	}
	t.holder, t.sent, t.burst, t.losses = nil, false, 0, 0
	if delay != 0 {
		t.deadline, t.wall, t.retryAt, t.rank = m.now()+delay, false, 0, 0
		if t.options.EveryMs == 0 {
			t.tick = 0
		}
	}
	m.renew(t)
}

func (m *lifeModel) doExtend() {
	f, t, current := m.anyFiring()
	m.require(m.extend(f) == current, "Extend of %v for %+v", f, t)
	if current {
		t.expires = m.now() + t.holder.req.AckTimeoutMs
	}
}

func (m *lifeModel) doRelease() {
	f, t, current := m.anyFiring()
	draining := m.IntN(10) == 0
	m.require(m.release(f, draining) == current, "Release of %v for %+v", f, t)
	if current {
		t.holder.draining = t.holder.draining || draining
		t.holder = nil
	}
}

func (m *lifeModel) doSleep() {
	m.sleep(time.Duration(m.anyOf(1, 9, 10, 10, 40, 300)) * time.Millisecond)
	for _, t := range m.timers {
		switch {
		case t.holder == nil || t.expires > m.now():
		case t.holder.gone:
			t.holder = nil
		default:
			m.fail(t, t.expires, 0, false)
		}
	}
}

func (m *lifeModel) doWatch() {
	if len(m.watchers) > m.IntN(5) {
		i := m.IntN(len(m.watchers))
		m.part(m.watchers[i], Parting(m.anyOf(int64(Cancelled), int64(Broken), int64(Broken), int64(Interrupted))))
		m.watchers = slices.Delete(m.watchers, i, i+1)
		return
	}
	req := &pb.WatchRequest{MaxInFlight: 1 + m.Uint32N(4), AckTimeoutMs: m.anyOf(20, 100, 1000)}
	if m.IntN(4) == 0 {
		req.Id = m.anyID()
	}
	m.watchers = append(m.watchers, &modelWatcher{consumer: m.watch(req), req: req})
}

func (m *lifeModel) part(w *modelWatcher, why Parting) {
	w.Part(why)
	w.gone = true
	for _, t := range m.timers {
		switch {
		case t.holder != w:
		case why == Interrupted:
			t.expires = m.now() + w.req.AckTimeoutMs
		case why == Cancelled:
			t.holder = nil
		case t.losses < 2:
			t.holder, t.losses = nil, t.losses+1
		default:
			// The backoff is random, and need not be a whole number of the model's steps.
			m.fail(t, m.now(), m.get(t.id).DeadlineMs, false)
			m.require(m.timers[t.id] != t || t.dead || t.retryAt >= m.now()+firstBackoffMs, "%+v has no backoff", t)
		}
	}
}

// line returns the timers that w could be sent, most urgent first.
func (m *lifeModel) line(w *modelWatcher, suspects bool) []*modelTimer {
	held, alone := uint32(0), false
	line := slices.DeleteFunc(slices.Collect(maps.Values(m.timers)), func(t *modelTimer) bool {
		if t.holder == w {
			held, alone = held+1, alone || t.losses == 2
		}
		claimed := slices.ContainsFunc(m.watchers, func(w *modelWatcher) bool { return w.req.Id == t.id })
		return m.stateOf(t) != ready || w.req.Id != t.id && (claimed || w.req.Id != "" || suspects != (t.losses == 2))
	})
	if m.paused || held == w.req.MaxInFlight || w.draining || alone || suspects && (held > 0 || w.req.Id != "") {
		return nil
	}
	slices.SortFunc(line, func(a, b *modelTimer) int {
		return cmp.Or(cmp.Compare(a.due()+a.patienceMs(), b.due()+b.patienceMs()), cmp.Compare(a.rank, b.rank))
	})
	return line
}

// take reports whether w was sent anything.
func (m *lifeModel) take(w *modelWatcher) bool {
	firings := w.suspect()
	suspects := len(firings) > 0
	if !suspects {
		firings = w.wait(0)
	}
	for _, f := range firings {
		t, line := m.timers[f.Id], m.line(w, suspects)
		place := slices.Index(line, t)
		m.require(place >= 0, "%v was sent for %+v", f, t)
		for _, ahead := range line[:place] {
			m.require(t.outOfLine || ahead.outOfLine, "%+v was sent before %+v", t, ahead)
		}
		m.same(f, &pb.Firing{
			Id: t.id, Generation: t.generation, Payload: []byte(t.payload), DeadlineMs: t.deadline, Attempt: t.failed + 1,
			Missed: t.missed, Overdue: m.now()-t.due() > t.patienceMs(), Delivery: f.Delivery,
		})
		m.require(f.Delivery > t.delivery, "%v follows delivery %d", f, t.delivery)
		t.holder, t.sent, t.delivery, t.expires = w, true, f.Delivery, m.now()+w.req.AckTimeoutMs
		t.outOfLine = t.outOfLine || w.req.Id != ""
	}
	m.firings = append(m.firings, firings...)
	return len(firings) > 0
}

func (m *lifeModel) doTake() {
	if len(m.watchers) > 0 {
		m.take(m.watchers[m.IntN(len(m.watchers))])
	}
}

// doDrain would catch a lost wake-up: once no watcher is called, none has both credit and work.
func (m *lifeModel) doDrain() {
	for busy := true; busy; {
		busy = slices.ContainsFunc(m.watchers, m.take) || slices.ContainsFunc(m.watchers, func(w *modelWatcher) bool { return len(w.called)+len(w.Suspects()) > 0 })
	}
	for _, w := range m.watchers {
		line := append(m.line(w, false), m.line(w, true)...)
		m.require(len(line) == 0, "the watcher {%v} was not called for %+v", w.req, line)
	}
}

func (m *lifeModel) doSomethingRare() {
	switch m.IntN(6) {
	case 5:
		if q := m.n.findQueue(m.queue); q != nil && len(q.allStripes()) == 1 && m.IntN(4) == 0 {
			m.n.split(q.allStripes()[0])
		}
	case 0:
		m.reload(m.IntN(len(m.logs)))
	case 1:
		state, before := pb.State(1+m.IntN(4)), len(m.timers)
		maps.DeleteFunc(m.timers, func(_ string, t *modelTimer) bool { return m.stateOf(t) == state })
		m.require(m.purge(&pb.Filter{State: state}) == before-len(m.timers), "Purge miscounted %v", state)
	default:
		m.paused = !m.paused && m.IntN(3) == 0
		m.pause(m.paused)
	}
}

func (m *lifeModel) reload(partition int) {
	m.n.Drop(partition)
	m.checkInvariants()
	err := m.n.Load(m.Context(), partition, m.logs[partition])
	m.require(err == nil, "%v", err)
	for _, t := range m.timers {
		if PartitionOf(m.queue, t.id, len(m.logs)) == partition {
			t.sent, t.losses = t.sent || t.deadline <= m.now(), 0
			if t.holder != nil {
				t.holder = &modelWatcher{req: t.holder.req, gone: true}
				t.expires = m.now() + t.holder.req.AckTimeoutMs
			}
		}
	}
}

func (m *lifeModel) compare() {
	var counts [dead + 1]int
	for id, t := range m.timers {
		got := m.get(id)
		want := &pb.Timer{
			Queue: m.queue, Id: id, Generation: t.generation, State: m.stateOf(t), DeadlineMs: t.deadline, WallClock: t.wall,
			Payload: []byte(t.payload), FailedAttempts: t.failed, LastError: got.GetLastError(), LastFailedMs: got.GetLastFailedMs(),
			Stopped: t.stopped, TicksGivenUp: t.givenUp,
		}
		if want.State == pending {
			want.DeadlineMs = t.due()
		}
		if t.options.EveryMs != 0 && t.tick != want.DeadlineMs {
			want.TickMs = t.tick
		}
		if t.options.SizeVT() > 0 {
			want.Options = t.options
		}
		m.same(got, want)
		counts[want.State]++
	}
	// Not through Stats, whose tidying of the ready heaps would hide stale entries from the test.
	var counted [dead + 1]int
	q := m.n.lockQueue(m.queue)
	defer m.n.unlockQueue(q)
	for _, s := range q.allStripes() { // nothing else is running
		for state, count := range s.counts {
			counted[state] += count
		}
	}
	counts[absent] = -len(m.timers)
	m.require(counted == counts, "the counts are %v, want %v", counted, counts)
	promised := 0
	for _, w := range m.watchers {
		promised += w.share
	}
	m.require(q.promised == promised, "%d timers are promised, and watchers have %d", q.promised, promised)
}
