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
	header           string
	ticks            uint64
	lastSuccess      int64
	extra            bool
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
	history  map[string]*pb.Timer
	settings *pb.QueueSettings
}

func TestTheLifeCycleMatchesAModel(t *testing.T) { testLifeCycle(t, Config{}) }

func TestFrozenTimersHaveTheSameLifeCycle(t *testing.T) {
	testLifeCycle(t, Config{FreezeAt: 1, LogSlack: 1})
}

func testLifeCycle(t *testing.T, cfg Config) {
	for seed := *modelSeed; seed < *modelSeed+*modelRuns; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			cfg.Partitions = 1 + 3*int(seed%2)
			withRig(t, cfg, func(r *rig) {
				m := &lifeModel{rig: r, Rand: rand.New(rand.NewPCG(seed, 0)), timers: map[string]*modelTimer{}, latest: map[string]uint64{},
					history: map[string]*pb.Timer{}, settings: new(pb.QueueSettings),
				}
				m.run()
				c, _ := r.n.Counts()
				r.require(cfg.FreezeAt == 0 || c.Frozen > 100 && c.Thawed > 100 && c.Reclamations > 0, "too little was frozen, thawed or reclaimed: %+v", c)
			})
		})
	}
}

func (m *lifeModel) run() {
	for p := range m.n.Partitions() {
		m.logs = append(m.logs, &recordList{first: 1})
		m.reload(p)
	}
	steps := []func(){
		m.doSchedule, m.doSchedule, m.doSchedule, m.doReschedule, m.doStop, m.doAck, m.doNack, m.doSnooze, m.doExtend, m.doRelease,
		m.doSleep, m.doSleep, m.doTake, m.doTake, m.doTake, m.doDrain, m.doWatch, m.doSomethingRare,
	}
	for range 1500 {
		if steps[m.IntN(len(steps))](); m.IntN(3) == 0 {
			m.n.freezer.wake()
		}
		m.checkInvariants()
		m.compare()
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
	delete(m.history, t.id)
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

// end moves t to the history, if there is one.
func (m *lifeModel) end(t *modelTimer, ending pb.Ending) {
	if delete(m.timers, t.id); m.settings.GetKeepEndedMs() == 0 {
		return
	}
	if ending == pb.Ending_ENDING_ACKED && (t.options.EveryMs != 0 || t.stopped) {
		t.ticks, t.lastSuccess = t.ticksAfterThis(), m.now()
	}
	if ending == pb.Ending_ENDING_ACKED && t.stopped {
		ending = pb.Ending_ENDING_STOPPED
	}
	past := &pb.Timer{
		Queue: m.queue, Id: t.id, Generation: t.generation, State: ended, DeadlineMs: m.now() + m.settings.GetKeepEndedMs(),
		Ending: ending, EndedMs: m.now(), Sent: t.sent, Ticks: t.ticks, LastSuccessMs: t.lastSuccess,
	}
	if m.history[t.id] = past; t.deadline != past.DeadlineMs {
		past.TickMs = t.deadline
	}
}

func (t *modelTimer) ticksAfterThis() uint64 {
	if t.options.EveryMs == 0 || t.extra {
		return t.ticks
	}
	return t.ticks + 1
}

func (t *modelTimer) hasTick(ms int64) bool {
	return ms <= cmp.Or(t.options.UntilMs, ms) && (t.options.MaxTicks == 0 || t.ticks < uint64(t.options.MaxTicks))
}

// repeat reports whether t had a tick left.
func (m *lifeModel) repeat(t *modelTimer, at int64) bool {
	every := t.options.EveryMs
	next := &modelTimer{
		id: t.id, payload: t.payload, header: t.header, options: t.options, deadline: t.tick + every,
		givenUp: t.givenUp, ticks: t.ticksAfterThis(), lastSuccess: t.lastSuccess,
	}
	if t.extra {
		next.deadline = t.tick
	}
	if every == 0 || t.stopped || !next.hasTick(next.deadline) {
		return false
	}
	for ; next.deadline+every <= at && next.hasTick(next.deadline+every); next.missed++ {
		next.deadline += every
	}
	m.renew(next)
	return true
}

func (m *lifeModel) fail(t *modelTimer, at, retryAt int64, giveUp bool) {
	t.holder = nil
	t.failed++
	if attempts := cmp.Or(t.options.MaxAttempts, m.settings.GetMaxAttempts()); !giveUp && (attempts == 0 || t.failed < attempts) {
		t.retryAt = retryAt
		return
	}
	givenUp := *t
	givenUp.givenUp++
	t.dead = !m.repeat(&givenUp, at)
}

func (m *lifeModel) anySchedule() (*pb.ScheduleRequest, *modelTimer) {
	req := &pb.ScheduleRequest{
		Queue: m.queue, Id: m.anyID(), IfExists: pb.IfExists(m.IntN(5)), Payload: []byte(strings.Repeat(m.anyID(), m.IntN(40))),
		Options: &pb.Options{
			Priority: pb.Priority(m.IntN(6)), EveryMs: m.anyOf(0, 0, 0, 30, 70), MaxAttempts: m.Uint32N(3), MaxDelayMs: m.anyOf(0, 0, 0, 50),
		},
	}
	if req.Options.EveryMs != 0 {
		req.Options.MaxTicks, req.Options.UntilMs = uint32(m.anyOf(0, 0, 1, 3)), m.anyOf(0, 0, 0, m.now()-1, m.now()+100, m.now()+600)
	}
	t := &modelTimer{id: req.Id, payload: string(req.Payload), header: strings.Repeat("h", m.IntN(3)), options: req.Options}
	req.Headers = t.headers()
	req.DelayMs, req.AtMs, t.deadline = m.anyDeadline()
	t.wall = req.AtMs != 0
	return req, t
}

func (t *modelTimer) headers() map[string]string {
	if t.header == "" {
		return nil
	}
	return map[string]string{t.header: t.id}
}

// replace is arm, unless t's bounds leave it no tick from a time on.
func (m *lifeModel) replace(old, t *modelTimer, from int64) {
	if t.hasTick(from) {
		m.arm(t)
	} else if old != nil {
		m.end(old, pb.Ending_ENDING_STOPPED)
	}
}

func (m *lifeModel) doSchedule() {
	req, t := m.anySchedule()
	old, past := m.timers[t.id], m.history[t.id]
	resp, want := m.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}), &pb.ScheduleResponse{Previous: old.outcome(), State: ended}
	refused := old != nil && req.IfExists == pb.IfExists_IF_EXISTS_UNSPECIFIED
	m.require(refused == (len(resp.Errors) > 0), "%v gave %v", req, resp)
	switch {
	case refused:
		return
	case past != nil && req.IfExists == pb.IfExists_IF_EXISTS_ONCE:
		want.Previous = (&modelTimer{sent: past.Sent}).outcome()
	case old == nil || req.IfExists == pb.IfExists_IF_EXISTS_REPLACE:
		m.replace(old, t, max(t.deadline, m.now()))
	case req.IfExists == pb.IfExists_IF_EXISTS_UPDATE:
		m.update(old, t)
	}
	if want.Generation = m.history[t.id].GetGeneration(); m.timers[t.id] != nil {
		t = m.timers[t.id]
		want.Generation, want.DeadlineMs, want.State, want.Stopped = t.generation, t.deadline, m.stateOf(t), t.stopped
	}
	m.same(resp.Schedules[0], want)
}

func (m *lifeModel) update(old, t *modelTimer) {
	if old.dead || old.stopped && (old.options.EveryMs == 0 || t.options.EveryMs == 0) {
		m.replace(old, t, max(t.deadline, m.now()))
		return
	}
	t.ticks, t.lastSuccess = old.ticks, old.lastSuccess
	switch outstanding := m.stateOf(old) == ready || old.sent; {
	case old.options.EveryMs != t.options.EveryMs && outstanding:
		old.tick, old.extra = old.deadline, false
	case old.options.EveryMs != t.options.EveryMs:
		m.replace(old, t, max(t.deadline, m.now()))
		return
	case !outstanding && !old.extra && old.tick > m.now() && !t.hasTick(old.tick) &&
		(old.options.UntilMs != t.options.UntilMs || old.options.MaxTicks != t.options.MaxTicks):
		m.end(old, pb.Ending_ENDING_STOPPED)
		return
	}
	old.outOfLine = old.outOfLine || old.options.Priority != t.options.Priority
	old.payload, old.header, old.options, old.stopped = t.payload, t.header, t.options, false
}

func (m *lifeModel) same(got, want proto.Message) {
	if !proto.Equal(got, want) {
		m.Helper()
		m.Fatalf("at %d\ngot  %v\nwant %v", m.now(), got, want)
	}
}

func (m *lifeModel) doReschedule() {
	req := &pb.RescheduleRequest{Queue: m.queue, Id: m.anyID(), KeepPhase: m.IntN(3) == 0}
	old, t := m.timers[req.Id], &modelTimer{id: req.Id}
	req.DelayMs, req.AtMs, t.deadline = m.anyDeadline()
	resp := m.apply(&pb.BatchRequest{Reschedules: []*pb.RescheduleRequest{req}}).Reschedules[0]
	if old != nil && old.stopped && !old.dead {
		old = nil
	}
	want := &pb.RescheduleResponse{Outcome: old.outcome()}
	if old != nil && req.KeepPhase && old.holder != nil {
		want.Generation, want.DeadlineMs = old.generation, old.deadline
	} else if old != nil {
		if req.KeepPhase && old.options.EveryMs != 0 {
			t.tick, t.missed, t.extra = old.tick, old.missed, old.extra || old.tick > m.now() && !old.sent
		}
		t.header, t.ticks, t.lastSuccess = old.header, old.ticks, old.lastSuccess
		t.payload, t.options, t.wall, t.stopped = old.payload, old.options, req.AtMs != 0, old.stopped
		m.arm(t)
		want.Generation, want.DeadlineMs = t.generation, t.deadline
	}
	m.same(resp, want)
}

func (m *lifeModel) doStop() {
	req := &pb.StopRequest{Queue: m.queue, Id: m.anyID(), Force: m.IntN(3) == 0}
	t := m.timers[req.Id]
	want := t.outcome()
	if past := m.history[req.Id]; past != nil {
		want = (&modelTimer{sent: past.Sent}).outcome()
	}
	m.same(m.apply(&pb.BatchRequest{Stops: []*pb.StopRequest{req}}).Stops[0], &pb.StopResponse{Outcome: want})
	switch {
	case t == nil:
	case !t.sent || t.dead || req.Force:
		m.end(t, pb.Ending_ENDING_STOPPED)
	default:
		t.stopped = true
	}
}

func (m *lifeModel) doAck() {
	f, t, _ := m.anyFiring()
	if m.require(m.ack(f) == (t != nil), "Ack of %v for %+v", f, t); t == nil {
		return
	}
	acked := *t
	if acked.givenUp, acked.lastSuccess = 0, m.now(); !m.repeat(&acked, m.now()) {
		m.end(t, pb.Ending_ENDING_ACKED)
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
		m.end(t, pb.Ending_ENDING_ACKED)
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
	maps.DeleteFunc(m.history, func(_ string, past *pb.Timer) bool { return past.DeadlineMs <= m.now() })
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
			m.require(m.timers[t.id] != t || t.dead || t.retryAt >= m.now()+1000, "%+v has no backoff", t)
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
		want := &pb.Firing{
			Id: t.id, Generation: t.generation, Payload: []byte(t.payload), DeadlineMs: t.deadline, Attempt: t.failed + 1,
			Missed: t.missed, Overdue: m.now()-t.due() > t.patienceMs(), Delivery: f.Delivery, Headers: t.headers(),
		}
		if t.options.EveryMs != 0 && !t.extra {
			want.TickMs = t.tick
		}
		m.same(f, want)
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
	switch m.IntN(7) {
	case 6:
		m.settings = &pb.QueueSettings{KeepEndedMs: new(m.anyOf(0, 200, 2000)), MaxAttempts: new(m.Uint32N(3))}
		m.configure(m.settings)
	case 5:
		if q := m.n.findQueue(m.queue); q != nil && len(q.allStripes()) == 1 && m.IntN(4) == 0 {
			m.n.split(q.allStripes()[0])
		}
	case 0:
		m.reload(m.IntN(len(m.logs)))
	case 1:
		state, before := pb.State(1+m.IntN(4)), len(m.timers)
		for _, t := range m.timers {
			if m.stateOf(t) == state {
				m.end(t, pb.Ending_ENDING_PURGED)
			}
		}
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
	var counts [ended + 1]int
	for id, t := range m.timers {
		got := m.get(id)
		want := &pb.Timer{
			Queue: m.queue, Id: id, Generation: t.generation, State: m.stateOf(t), DeadlineMs: t.deadline, WallClock: t.wall,
			Payload: []byte(t.payload), FailedAttempts: t.failed, LastError: got.GetLastError(), LastFailedMs: got.GetLastFailedMs(),
			Stopped: t.stopped, TicksGivenUp: t.givenUp, Headers: t.headers(), Ticks: t.ticks, LastSuccessMs: t.lastSuccess, ExtraRun: t.extra,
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
	for id, past := range m.history {
		m.same(m.get(id), past)
		counts[ended]++
	}
	// Not through Stats, whose tidying of the ready heaps would hide stale entries from the test.
	var counted [ended + 1]int
	if q := m.n.findQueue(m.queue); q != nil {
		tx := m.n.begin()
		counted, _ = tx.countsOf(q, new(pb.QueueStats))
		tx.end()
	}
	q := m.n.lockQueue(m.queue)
	defer m.n.unlockQueue(q)
	m.require(counted == counts, "the counts are %v, want %v", counted, counts)
	promised := 0
	for _, w := range m.watchers {
		promised += w.share
	}
	m.require(q.promised == promised, "%d timers are promised, and watchers have %d", q.promised, promised)
}
