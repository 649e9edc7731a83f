package faulttest

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

// A receipt is a firing that the simulation may answer, however late.
type receipt struct {
	name
	*pb.Receipt
	outlived bool // by a restart
}

func (s *simulation) step() {
	s.tally["steps"]++
	n := pick(s.rng, timerNames...)
	switch roll := s.rng.IntN(100); {
	case roll < 24:
		// A firing that overtook its timer's commit shows only if the power goes at once.
		if s.scheduleOne(n); s.latest(n).GetState() == ready && s.cutIn == serving {
			if s.consume(n.queue); s.rng.IntN(5) == 0 {
				s.disk.cut()
			}
		}
	case roll < 31:
		s.rescheduleOne(n)
	case roll < 38:
		s.stopOne(n)
	case roll < 41:
		s.restoreOne(n)
	case roll < 53:
		s.consume(n.queue)
	case roll < 71:
		s.answer()
	case roll < 77:
		s.read(n)
	case roll < 80:
		s.pause(n.queue)
	case roll < 81:
		s.purge(n.queue)
	case roll < 82:
		s.setClock()
	default:
		s.pass(time.Duration(s.rng.IntN(pick(s.rng, 5, 300, 2000))) * time.Millisecond)
	}
	s.observe()
	// Replies pile up, as they do for clients that call at once, and are heard in any order.
	for len(s.unheard) > 0 && s.rng.IntN(2) == 0 {
		i := s.rng.IntN(len(s.unheard))
		s.hear(s.unheard[i])
		s.unheard = slices.Delete(s.unheard, i, i+1)
	}
}

func (s *simulation) hear(r reply) {
	if err := r.commit.Wait(s.Context()); err != nil {
		s.Fatal(err)
	}
	s.note("heard about %v", r.versions)
	s.tally["replies"]++
	s.report(r.versions)
	s.observe()
}

func (s *simulation) await(commit queue.Commit, names ...name) {
	s.observe(names...)
	s.unheard = append(s.unheard, reply{commit, s.positions(names...)})
}

// apply makes a call about one timer, and returns it as it was and as it is.
func (s *simulation) apply(n name, req *pb.BatchRequest) (resp *pb.BatchResponse, was, now *pb.Timer) {
	resp, was = new(pb.BatchResponse), s.latest(n)
	commit := s.node.Apply(req, resp)
	s.note("%v from %v", resp, req)
	s.await(commit, n)
	return resp, was, s.latest(n)
}

func (s *simulation) checkOutcome(was *pb.Timer, outcome pb.Outcome) {
	allowed := []pb.Outcome{notFound}
	if was != nil {
		allowed = s.generations[was.Generation].outcomes
	}
	if s.tally[outcome.String()]++; !slices.Contains(allowed, outcome) {
		s.Fatalf("the outcome was %v, not %v, for %s", outcome, allowed, show(was))
	}
}

func (s *simulation) check(ok bool, what string, timers ...*pb.Timer) {
	if s.Helper(); !ok {
		s.Fatalf("%s: %s", what, show(timers...))
	}
}

// deadline returns one of a request's two fields, and the deadline that it asks for.
func (s *simulation) deadline() (delayMs *int64, atMs, deadlineMs int64) {
	ms := s.rng.Int64N(pick[int64](s.rng, 1, 200, 3000, 60_000))
	if deadlineMs = s.wall().UnixMilli() + ms; s.rng.IntN(3) == 0 {
		return nil, deadlineMs, deadlineMs
	}
	return &ms, 0, deadlineMs
}

func (s *simulation) options() *pb.Options {
	return pick(s.rng, nil, nil, nil,
		&pb.Options{Priority: pb.Priority_PRIORITY_HIGH}, &pb.Options{MaxAttempts: 1}, &pb.Options{MaxAttempts: 2, EveryMs: 700},
		&pb.Options{Cron: "*/2 * * * * *", TimeZone: "Asia/Kathmandu"}, &pb.Options{MaxDelayMs: 900}, &pb.Options{GraceMs: 1500})
}

func (s *simulation) anyPayload() []byte { return s.payload(pick(s.rng, 0, 8, 32, 200, 60_000)) }

// checkArmed checks a generation that a call asked for.
func (s *simulation) checkArmed(was, now *pb.Timer, generation uint64, deadlineMs int64) {
	s.check(now != nil && now.Generation == generation && generation != was.GetGeneration(), "not a new generation", was, now)
	capped := now.Options.GetMaxDelayMs() > 0 && now.DeadlineMs < deadlineMs
	s.check(now.DeadlineMs == deadlineMs || capped, "not the deadline asked for", now)
}

func (s *simulation) scheduleOne(n name) {
	req := &pb.ScheduleRequest{Queue: n.queue, Id: n.id, Payload: s.anyPayload(), Options: s.options()}
	req.IfExists = pick(s.rng, pb.IfExists_IF_EXISTS_UNSPECIFIED, pb.IfExists_IF_EXISTS_KEEP, pb.IfExists_IF_EXISTS_UPDATE,
		pb.IfExists_IF_EXISTS_REPLACE, pb.IfExists_IF_EXISTS_REPLACE)
	var deadlineMs int64
	req.DelayMs, req.AtMs, deadlineMs = s.deadline()
	resp, was, now := s.apply(n, &pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}})
	refused := was != nil && req.IfExists == pb.IfExists_IF_EXISTS_UNSPECIFIED
	if s.check(refused == (len(resp.Errors) > 0), "wrongly refused or let in", was); !refused {
		s.checkOutcome(was, resp.Schedules[0].Previous)
	}
	if refused || was != nil && req.IfExists == pb.IfExists_IF_EXISTS_KEEP {
		s.check(proto.Equal(was, now), "not kept", was, now)
		return
	}
	s.check(string(now.GetPayload()) == string(req.Payload) && proto.Equal(now.GetOptions(), req.Options), "not as scheduled", now)
	if was == nil || req.IfExists == pb.IfExists_IF_EXISTS_REPLACE {
		s.checkArmed(was, now, resp.Schedules[0].Generation, deadlineMs)
	}
}

func (s *simulation) rescheduleOne(n name) {
	req := &pb.RescheduleRequest{Queue: n.queue, Id: n.id, IfGeneration: pick(s.rng, 0, s.latest(n).GetGeneration())}
	var deadlineMs int64
	req.DelayMs, req.AtMs, deadlineMs = s.deadline()
	resp, was, now := s.apply(n, &pb.BatchRequest{Reschedules: []*pb.RescheduleRequest{req}})
	if s.checkOutcome(was, resp.Reschedules[0].Outcome); was != nil {
		s.checkArmed(was, now, resp.Reschedules[0].Generation, deadlineMs)
		s.check(string(now.Payload) == string(was.Payload) && proto.Equal(now.Options, was.Options), "more than the deadline moved", was, now)
	}
}

func (s *simulation) stopOne(n name) {
	req := &pb.StopRequest{Queue: n.queue, Id: n.id, Force: s.rng.IntN(3) == 0}
	resp, was, now := s.apply(n, &pb.BatchRequest{Stops: []*pb.StopRequest{req}})
	outcome := resp.Stops[0].Outcome
	s.checkOutcome(was, outcome)
	s.check((now != nil) == (outcome == tooLate && !req.Force && was.State != dead), "wrongly kept or removed", was, now)
}

func (s *simulation) restoreOne(n name) {
	_, _, deadlineMs := s.deadline()
	req := &pb.Timer{
		Queue: n.queue, Id: n.id, State: pick(s.rng, pending, dead), DeadlineMs: deadlineMs,
		WallClock: s.rng.IntN(2) == 0, Payload: s.anyPayload(), Options: s.options(),
	}
	resp, was, now := s.apply(n, &pb.BatchRequest{Restores: []*pb.Timer{req}})
	if s.checkOutcome(was, resp.Restores[0].Previous); was == nil {
		s.checkArmed(was, now, resp.Restores[0].Generation, deadlineMs)
		if req.State == dead {
			s.generations[now.Generation].outcomes = []pb.Outcome{tooLate}
		}
	}
}

func (s *simulation) consume(q string) {
	paused := s.latest(name{queue: q}) != nil
	before, positions := map[string]*pb.Timer{}, s.positions(timerNames...)
	for _, n := range timerNames {
		if n.queue == q {
			before[n.id] = s.latest(n)
		}
	}
	firings := s.take(q)
	for _, f := range firings {
		n, timer := name{q, f.Id}, before[f.Id]
		s.note("%v fired: generation %d, delivery %d", n, f.Generation, f.Delivery)
		s.check(!paused && timer.GetState() == ready, "fired while paused or not ready", timer)
		s.check(f.Generation == timer.Generation && f.DeadlineMs == timer.DeadlineMs && f.Attempt == timer.FailedAttempts+1 &&
			string(f.Payload) == string(timer.Payload), "the firing is not of", timer)
		s.check(f.Delivery > s.lastDelivery, "the delivery number is not new", timer)
		s.lastDelivery = f.Delivery
		s.generations[f.Generation].outcomes = []pb.Outcome{tooLate}
		s.report(map[name]int{n: positions[n]})
		s.receipts = append(s.receipts[max(len(s.receipts)-12, 0):], receipt{name: n, Receipt: receiptOf(f)})
		s.tally["firings"]++
	}
	if len(firings) == 0 && !paused {
		for id := range before {
			s.check(s.peek(q, id).GetState() != ready, "ready and not sent", before[id])
		}
	}
}

func (s *simulation) answer() {
	if len(s.receipts) == 0 {
		return
	}
	i := s.rng.IntN(len(s.receipts))
	r, ms := s.receipts[i], pick[int64](s.rng, 0, 400, 5000)
	if s.rng.IntN(4) > 0 {
		s.receipts = slices.Delete(s.receipts, i, i+1)
	}
	req := pick(s.rng,
		&pb.BatchRequest{Acks: []*pb.AckRequest{{Queue: r.queue, Receipts: []*pb.Receipt{r.Receipt}}}},
		&pb.BatchRequest{Nacks: []*pb.NackRequest{{Queue: r.queue, Receipt: r.Receipt, Reason: "busy", RetryAfterMs: ms + 1, GiveUp: ms == 0}}},
		&pb.BatchRequest{Snoozes: []*pb.SnoozeRequest{{Queue: r.queue, Receipt: r.Receipt, DelayMs: ms, Payload: pick(s.rng, nil, s.payload(16))}}},
		&pb.BatchRequest{Extends: []*pb.ExtendRequest{{Queue: r.queue, Receipts: []*pb.Receipt{r.Receipt}}}})
	resp, was, now := s.apply(r.name, req)
	same := was.GetGeneration() == r.Generation
	var stale bool
	switch {
	case req.Acks != nil:
		stale = len(resp.Acks[0].Stale) > 0
		s.check(stale != same && now.GetGeneration() != r.Generation, "wrongly acked, or not", was, now)
	case req.Nacks != nil:
		if stale = resp.Nacks[0].Stale; !stale && now.Generation == r.Generation && now.State != dead {
			s.generations[r.Generation].retryAt = s.elapsed() + time.Duration(ms+1)*time.Millisecond
		}
	case req.Snoozes != nil:
		if stale = resp.Snoozes[0].Stale; !stale && ms > 0 {
			s.checkArmed(was, now, now.Generation, s.wall().UnixMilli()+ms)
		}
	default:
		stale = len(resp.Extends[0].Stale) > 0
	}
	if stale {
		s.tally["stale receipts"]++
		s.check(proto.Equal(was, now), "a stale receipt changed", was, now)
	} else if req.Acks == nil {
		s.check(same && was.State == inFlight && !r.outlived, "a stale receipt was accepted for", was)
	}
}

func (s *simulation) read(n name) {
	s.note("read %v", n)
	switch s.rng.IntN(3) {
	case 0:
		_, commit, _ := s.node.Get(&pb.GetRequest{Queue: n.queue, Id: n.id})
		s.await(commit, n)
	case 1:
		_, commit, _ := s.node.List(&pb.ListRequest{Queue: n.queue, Filter: &pb.Filter{IdPrefix: "t"}})
		s.await(commit, namesIn(n.queue, "t")...)
	default:
		_, commit := s.node.Queues()
		s.await(commit, name{queue: n.queue})
	}
}

func namesIn(q, prefix string) []name {
	return slices.DeleteFunc(slices.Clone(timerNames), func(n name) bool { return n.queue != q || !strings.HasPrefix(n.id, prefix) })
}

func (s *simulation) pause(q string) {
	req := &pb.PauseRequest{Queue: q, Paused: s.rng.IntN(3) == 0}
	s.note("pause %v", req)
	commit, err := s.node.Pause(req, []int{0})
	s.await(commit, name{queue: q})
	s.check(err == nil && req.Paused == (s.latest(name{queue: q}) != nil), "the pause was not set")
}

func (s *simulation) purge(q string) {
	s.note("purge %s", q)
	names := namesIn(q, "t1")
	_, err := s.node.Purge(s.Context(), &pb.PurgeRequest{Queue: q, Filter: &pb.Filter{IdPrefix: "t1"}}, []int{0})
	s.observe(names...)
	for _, n := range names {
		s.check(err == nil && s.latest(n) == nil, "not purged", s.latest(n))
	}
	s.report(s.positions(names...))
}

// setClock keeps the power on for a moment: a step that has not been journaled counts as downtime.
func (s *simulation) setClock() {
	s.setBrisk(true)
	defer s.setBrisk(false)
	if s.disk.cutAfter(-1); !s.disk.powered() {
		return
	}
	s.pass(time.Second)
	s.observe()
	step := pick(s.rng, time.Hour, 5*time.Second, 20*time.Millisecond) * pick[time.Duration](s.rng, 1, -1)
	s.note("set the clock by %v", step)
	s.tally["clock steps"]++
	s.stepped.Add(step)
	s.pass(time.Second)
	s.observe()
	_, commit := s.node.Queues()
	s.hear(reply{commit, s.positions(allNames...)})
	s.disk.cutAfter(s.rng.IntN(200))
}
