package faulttest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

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
	case roll < 84:
		s.endStream(n.queue, pick(s.rng, queue.Cancelled, queue.Interrupted))
	case roll < 87:
		s.configure(n.queue)
	case roll < 89 && s.cutIn == rewriting:
		s.changeBallast()
	case roll < 90 && s.freezeAt > 0:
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
	req.Caller = fmt.Sprint("caller", s.rng.IntN(100))
	commit := s.node.Apply(req, resp)
	s.note("%v from %v", resp, req)
	s.await(commit, n)
	now = s.latest(n)
	// Whatever the call, only Schedule starts a stopped timer anew.
	s.check(!was.GetStopped() || live(now) == nil || now.Stopped || req.Schedules != nil, "Stop was undone", was, now)
	return resp, was, now
}

func (s *simulation) checkOutcome(was *pb.Timer, outcome pb.Outcome) {
	allowed := []pb.Outcome{notFound}
	if was.GetState() == ended {
		allowed = []pb.Outcome{outcomeOfEnded(was)}
	} else if was != nil {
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
	wall := s.wall().UnixMilli()
	return pick(s.rng, nil, nil, nil, nil,
		&pb.Options{EveryMs: 300, MaxTicks: pick[uint32](s.rng, 1, 2)},
		&pb.Options{EveryMs: 300, NotBeforeMs: wall + 100, UntilMs: wall + pick[int64](s.rng, 500, 3000)},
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
	const replace, update, keep, once = pb.IfExists_IF_EXISTS_REPLACE, pb.IfExists_IF_EXISTS_UPDATE, pb.IfExists_IF_EXISTS_KEEP, pb.IfExists_IF_EXISTS_ONCE
	req := &pb.ScheduleRequest{
		Queue: n.queue, Id: n.id, Payload: s.anyPayload(), Options: s.options(), IfExists: pick(s.rng, 0, keep, once, update, replace, replace),
		Headers: pick(s.rng, nil, nil, map[string]string{"trace": string(s.payload(8))}),
	}
	var deadlineMs int64
	req.DelayMs, req.AtMs, deadlineMs = s.deadline()
	batch := &pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}
	resp, found, now := s.apply(n, batch)
	was, reply := live(found), resp.Schedules[0]
	if req.IfExists == once && was != found { // every other kind takes an ended id as free
		was = found
		s.tally["ONCE found history"]++
	}
	refused := was != nil && req.IfExists == 0
	if s.check(refused == (len(resp.Errors) > 0), "wrongly refused or let in", was); !refused {
		s.checkOutcome(was, reply.Previous)
		s.check(reply.Stopped == now.GetStopped() && (reply.State == dead) == (now.GetState() == dead) && (reply.State == ended) == (live(now) == nil), "the reply is not of", now)
	}
	if refused || was != nil && (req.IfExists == keep || req.IfExists == once) {
		s.check(proto.Equal(was, now), "not kept", was, now)
		return
	}
	bothRepeat := repeats(was.GetOptions()) && repeats(req.Options)
	anew := was == nil || req.IfExists == replace || was.State == dead || was.Stopped && !bothRepeat
	first, hasTick := firstWithin(req.Options, deadlineMs)
	bounded := req.Options.GetUntilMs() > 0 || req.Options.GetMaxTicks() > 0
	if anew && !hasTick || !anew && bounded && live(now) == nil {
		if s.tally["scheduled with no tick"]++; was == nil {
			s.check(proto.Equal(found, now), "a Schedule with no tick changed", found, now)
		} else {
			s.checkEnded(was, now, ending{pb.Ending_ENDING_STOPPED, batch.Caller, s.wall()})
		}
		return
	}
	s.check(live(now) != nil && !now.Stopped && now.State != dead, "scheduled, and will never fire", was, now)
	s.check(string(now.Payload) == string(req.Payload) && proto.Equal(now.Options, req.Options) && maps.Equal(now.Headers, req.Headers), "not as scheduled", now)
	if anew {
		s.checkArmed(found, now, reply.Generation, first)
		s.check(now.Ticks == 0, "a new timer has had ticks", now)
		return
	}
	s.check(!bothRepeat || now.Ticks == was.Ticks, "UPDATE lost the count of ticks", was, now)
	s.check(was.State != inFlight || now.Generation == was.Generation && now.State == inFlight, "UPDATE ended a delivery", was, now)
}

func (s *simulation) rescheduleOne(n name) {
	req := &pb.RescheduleRequest{Queue: n.queue, Id: n.id, IfGeneration: pick(s.rng, 0, s.latest(n).GetGeneration())}
	var deadlineMs int64
	req.DelayMs, req.AtMs, deadlineMs = s.deadline()
	resp, was, now := s.apply(n, &pb.BatchRequest{Reschedules: []*pb.RescheduleRequest{req}})
	if was.GetStopped() && was.State != dead || was.GetState() == ended {
		s.tally["stopped or ended timers not rescheduled"]++
		s.check(resp.Reschedules[0].Outcome == notFound && proto.Equal(was, now), "a stopped or ended timer was rescheduled", was, now)
		return
	}
	if was.GetStopped() {
		s.tally["stopped timers redriven"]++
	}
	if s.checkOutcome(was, resp.Reschedules[0].Outcome); was != nil {
		s.checkArmed(was, now, resp.Reschedules[0].Generation, deadlineMs)
		s.check(string(now.Payload) == string(was.Payload) && proto.Equal(now.Options, was.Options), "more than the deadline moved", was, now)
	}
}

func (s *simulation) stopOne(n name) {
	req := &pb.StopRequest{Queue: n.queue, Id: n.id, Force: s.rng.IntN(3) == 0}
	batch := &pb.BatchRequest{Stops: []*pb.StopRequest{req}}
	resp, was, now := s.apply(n, batch)
	outcome := resp.Stops[0].Outcome
	s.checkOutcome(was, outcome)
	switch {
	case live(was) == nil:
		if s.check(proto.Equal(was, now), "a repeated Stop changed", was, now); was != nil {
			s.tally["stops answered from history"]++
		}
	case outcome == tooLate && !req.Force && was.State != dead:
		s.check(now.GetStopped(), "not kept as stopped", was, now)
	default:
		s.checkEnded(was, now, ending{pb.Ending_ENDING_STOPPED, batch.Caller, s.wall()})
	}
}

func (s *simulation) restoreOne(n name) {
	_, _, deadlineMs := s.deadline()
	req := &pb.Timer{
		Queue: n.queue, Id: n.id, State: pick(s.rng, pending, dead), DeadlineMs: deadlineMs,
		WallClock: s.rng.IntN(2) == 0, Payload: s.anyPayload(), Options: s.options(), Stopped: s.rng.IntN(4) == 0,
	}
	resp, was, now := s.apply(n, &pb.BatchRequest{Restores: []*pb.Timer{req}})
	if s.checkOutcome(live(was), resp.Restores[0].Previous); live(was) == nil {
		g, listed := s.generations[now.Generation], deadlineMs
		if grace := req.Options.GetGraceMs(); grace > 0 && req.State != dead {
			listed = max(listed, s.wall().UnixMilli()+grace)
			g.deadlineMs -= listed - deadlineMs
		}
		s.checkArmed(was, now, resp.Restores[0].Generation, listed)
		if s.check(now.Stopped == req.Stopped, "not restored as it was", req, now); req.State == dead || req.Stopped {
			g.outcomes = []pb.Outcome{tooLate}
		}
	}
}

func (s *simulation) read(n name) {
	s.note("read %v", n)
	switch s.rng.IntN(4) {
	case 0:
		_, commit, _ := s.node.Describe(&pb.GetRequest{Queue: n.queue, Id: n.id})
		s.await(commit, n)
	case 1:
		_, commit, _ := s.node.List(&pb.ListRequest{Queue: n.queue, Filter: &pb.Filter{IdPrefix: "t"}})
		s.await(commit, namesIn(n.queue, "t")...)
	case 2:
		s.listHistory(n.queue)
	default:
		_, commit := s.node.Queues()
		s.await(commit, name{queue: n.queue})
	}
}

func namesIn(q, prefix string) []name {
	return slices.DeleteFunc(slices.Clone(timerNames), func(n name) bool { return n.queue != q || !strings.HasPrefix(n.id, prefix) })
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
	s.tallyClockStep()
	s.stepped.Add(step)
	s.pass(time.Second)
	s.observe()
	_, commit := s.node.Queues()
	s.hear(reply{commit, s.positions(allNames...)})
	s.disk.cutAfter(s.rng.IntN(200))
}
