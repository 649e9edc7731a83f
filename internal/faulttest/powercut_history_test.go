package faulttest

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// live returns nil for a timer that is only history.
func live(timer *pb.Timer) *pb.Timer {
	if timer.GetState() == ended {
		return nil
	}
	return timer
}

// An ending is how a call should have ended a timer.
type ending struct {
	how   pb.Ending
	by    string
	since time.Time // when the call began, by the wall clock
}

// checkEnded holds a timer that has just ended to its queue's keep_ended_ms.
func (s *simulation) checkEnded(was, now *pb.Timer, want ending) {
	s.Helper()
	keep, wall := s.settingsOf(was.Queue).GetKeepEndedMs(), s.wall().UnixMilli()
	if now == nil {
		s.check(want.since.UnixMilli()+keep <= wall, "ended, and is not in the history", was)
		return
	}
	s.tally[want.how.String()]++
	s.check(keep > 0 && now.State == ended && now.Generation == was.Generation && now.Ending == want.how && now.EndedBy == want.by,
		"not ended as "+want.how.String()+" by "+want.by, was, now)
	s.check(now.EndedMs >= want.since.UnixMilli() && now.EndedMs <= wall && now.DeadlineMs == now.EndedMs+keep, "ended at the wrong time", now)
	s.check(len(now.Payload)+len(now.Headers) == 0 && now.Options == nil, "the history keeps too much", now)
	s.check(slices.Contains(s.generations[was.Generation].outcomes, outcomeOfEnded(now)), "the history is wrong about whether it was sent", was, now)
}

// outcomeOfEnded is what Stop must say of it, however often it is asked and whatever restarts come between.
func outcomeOfEnded(timer *pb.Timer) pb.Outcome {
	if timer.Sent {
		return tooLate
	}
	return inTime
}

// checkRemembered is given a timer that was in the history when it was last seen, and that no call has touched since.
func (s *simulation) checkRemembered(was, now *pb.Timer) {
	forgetAt := s.generations[was.Generation].forgetAt
	if now == nil {
		s.tally["forgotten"]++
		s.check(s.elapsed() >= forgetAt, "forgotten early", was)
		return
	}
	want := proto.CloneOf(was)
	want.DeadlineMs = s.wall().Add(forgetAt - s.elapsed()).UnixMilli() // the clock may have been set
	want.TickMs, now = 0, proto.CloneOf(now)
	now.TickMs = 0 // it is left out when it equals the deadline
	s.check(s.elapsed() <= forgetAt && proto.Equal(want, now), "the history changed, or was kept too long", was, now)
}

func (s *simulation) listHistory(q string) {
	page, commit, err := s.node.List(&pb.ListRequest{Queue: q, Filter: &pb.Filter{State: ended, IdPrefix: "t"}})
	s.check(err == nil, "the history cannot be listed")
	listed, want := map[string]*pb.Timer{}, map[string]*pb.Timer{}
	for _, timer := range page.Timers {
		listed[timer.Id] = timer
	}
	for _, n := range namesIn(q, "") {
		if timer := s.latest(n); timer.GetState() == ended {
			want[n.id] = timer
		}
	}
	s.check(maps.EqualFunc(listed, want, func(a, b *pb.Timer) bool { return proto.Equal(a, b) }), "not the history", page.Timers...)
	s.await(commit, namesIn(q, "")...)
}

func (s *simulation) purge(q string) {
	req := &pb.PurgeRequest{Queue: q, Filter: &pb.Filter{IdPrefix: "t1", State: pick(s.rng, 0, 0, ended)}, Caller: "purger"}
	s.note("purge %v", req)
	names, since := namesIn(q, "t1"), s.wall()
	var matched []name
	before := map[name]*pb.Timer{}
	for _, n := range names {
		if before[n] = s.latest(n); before[n] != nil && (before[n].State == ended) == (req.Filter.State == ended) {
			matched = append(matched, n)
		}
	}
	_, err := s.node.Purge(s.Context(), req, []int{0})
	s.check(err == nil, "the purge failed")
	s.observe(matched...)
	for _, n := range matched {
		if was := before[n]; was.State == ended {
			s.check(s.latest(n) == nil, "not purged", s.latest(n))
		} else {
			s.checkEnded(was, s.latest(n), ending{pb.Ending_ENDING_PURGED, req.Caller, since})
		}
	}
	s.report(s.positions(matched...))
}

func repeats(o *pb.Options) bool { return o.GetEveryMs() > 0 || o.GetCron() != "" }

func tickOf(timer *pb.Timer) int64 { return cmp.Or(timer.TickMs, timer.DeadlineMs) }

// firstWithin returns the first of a period's ticks, counting from one, that is not before the bounds, and whether it is within them.
func firstWithin(o *pb.Options, tick int64) (int64, bool) {
	if early := o.GetNotBeforeMs() - tick; early > 0 {
		tick += (early + o.EveryMs - 1) / o.EveryMs * o.EveryMs
	}
	return tick, o.GetUntilMs() == 0 || tick <= o.UntilMs
}

// checkAcked is given a timer whose firing has just been acked, or snoozed after a Stop.
func (s *simulation) checkAcked(was, now *pb.Timer, caller string) {
	o, wall := was.Options, s.wall().UnixMilli()
	next, within := firstWithin(o, tickOf(was)+o.GetEveryMs())
	switch {
	case was.Stopped:
		s.tally["stopped timers ended"]++
		s.checkEnded(was, now, ending{pb.Ending_ENDING_STOPPED, was.EndedBy, s.wall()})
	case !repeats(o):
		s.checkEnded(was, now, ending{pb.Ending_ENDING_ACKED, caller, s.wall()})
	case !within || o.MaxTicks > 0 && was.Ticks+1 >= uint64(o.MaxTicks):
		s.tally["last ticks"]++
		s.checkEnded(was, now, ending{pb.Ending_ENDING_ACKED, caller, s.wall()})
	default:
		s.check(live(now) != nil && now.Generation != was.Generation, "ended with a tick still to come", was, now)
		if _, within = firstWithin(o, tickOf(now)); o.EveryMs > 0 {
			s.check(within && tickOf(now) >= next && (tickOf(now)-next)%o.EveryMs == 0, "not one of its ticks", was, now)
		}
	}
	if now != nil && repeats(o) {
		s.check(now.Ticks == was.Ticks+1 && now.LastSuccessMs == wall, "the tick was not counted", was, now)
	}
}
