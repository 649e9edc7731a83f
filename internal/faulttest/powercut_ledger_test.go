package faulttest

import (
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

var queues = []string{"a", "b"}

// A name without an id stands for its queue's pause and settings.
type name struct{ queue, id string }

var timerNames, allNames = func() (timers, all []name) {
	for _, q := range queues {
		for i := range 12 {
			timers = append(timers, name{q, fmt.Sprint("t", i)})
		}
		all = append(all, name{queue: q})
	}
	return timers, append(all, timers...)
}()

// A ledger says what a node may hold after a power cut, and what it may do next.
type ledger struct {
	tracks         map[name]*track
	generations    map[uint64]*generation
	unheard        []reply
	lastGeneration uint64
	lastDelivery   uint64
	// The generations that were in flight at a planned stop: true if they must be so again, false if they may.
	handedOver map[uint64]bool
	sendings   map[string][]sending // of each queue, under its present settings
}

// A track is the versions that one timer has been through, nil while it did not
// exist. Recovery must find the last one that was reported, or a later one.
type track struct {
	versions []*pb.Timer
	reported int
}

// A generation is what holds across restarts for one deadline.
type generation struct {
	deadlineMs   int64 // by the wall clock, or else by one that is never set
	wall         bool
	hadGrace     bool
	outcomes     []pb.Outcome  // that a change to it may report
	presumedSent bool          // only because a recovery found it due
	retryAt      time.Duration // elapsed
	forgetAt     time.Duration // elapsed, once it has ended
	delivery     delivery
}

// A reply reports some versions, once its commit is durable.
type reply struct {
	commit   queue.Commit
	versions map[name]int
}

const (
	inTime   = pb.Outcome_OUTCOME_IN_TIME
	tooLate  = pb.Outcome_OUTCOME_TOO_LATE
	notFound = pb.Outcome_OUTCOME_NOT_FOUND

	pending  = pb.State_STATE_PENDING
	ready    = pb.State_STATE_READY
	inFlight = pb.State_STATE_IN_FLIGHT
	dead     = pb.State_STATE_DEAD
	ended    = pb.State_STATE_ENDED
)

func newLedger() *ledger {
	l := &ledger{tracks: map[name]*track{}, generations: map[uint64]*generation{}, handedOver: map[uint64]bool{}, sendings: map[string][]sending{}}
	for _, n := range allNames {
		l.tracks[n] = &track{versions: []*pb.Timer{nil}}
	}
	return l
}

func (l *ledger) latest(n name) *pb.Timer {
	versions := l.tracks[n].versions
	return versions[len(versions)-1]
}

func (l *ledger) positions(names ...name) map[name]int {
	positions := map[name]int{}
	for _, n := range names {
		positions[n] = len(l.tracks[n].versions) - 1
	}
	return positions
}

// report holds the node to what it has said, unless the power went first.
func (s *simulation) report(versions map[name]int) {
	if s.disk.powered() {
		for n, version := range versions {
			s.tracks[n].reported = max(s.tracks[n].reported, version)
		}
	}
}

func (s *simulation) current(n name) *pb.Timer {
	if n.id != "" {
		return s.peek(n.queue, n.id)
	}
	return s.queueVersion(n.queue)
}

// deadlineOf is by the wall clock as it now stands.
func (s *simulation) deadlineOf(timer *pb.Timer) int64 {
	g := s.generations[timer.Generation]
	if g.wall {
		return g.deadlineMs
	}
	return g.deadlineMs + s.stepped.Load().Milliseconds()
}

// observe adds new versions to the tracks. Only those that a call has just touched may come or go.
func (s *simulation) observe(touched ...name) {
	synctest.Wait()
	newest := s.lastGeneration
	for _, n := range allNames {
		was, now := s.latest(n), s.current(n)
		if !slices.Contains(touched, n) {
			s.checkUntouched(was, now)
		}
		if n.id == "" && !proto.Equal(was, now) {
			delete(s.sendings, n.queue)
		}
		if generation := now.GetGeneration(); generation != 0 && generation != was.GetGeneration() {
			if generation <= s.lastGeneration || s.generations[generation] != nil {
				s.Fatalf("the generation of %s is not new: the last was %d", show(now), s.lastGeneration)
			}
			newest = max(newest, generation)
			s.noteGeneration(now)
		}
		if now.GetState() == ended {
			s.noteEnded(now)
		} else if now.GetGeneration() != 0 {
			s.checkTiming(now)
		}
		if !proto.Equal(was, now) {
			s.tracks[n].versions = append(s.tracks[n].versions, now)
		}
	}
	s.lastGeneration = newest
}

// checkUntouched allows only what time can do to a timer.
func (s *simulation) checkUntouched(was, now *pb.Timer) {
	if was.GetState() == ended {
		s.checkRemembered(was, now)
		return
	}
	s.check((was == nil) == (now == nil) && now.GetState() != ended && string(was.GetPayload()) == string(now.GetPayload()), "changed by itself", was, now)
	s.check(was.GetStopped() == now.GetStopped() && (!was.GetStopped() || was.Generation == now.Generation), "a stopped timer went on by itself, or the reverse", was, now)
	if was.GetState() == inFlight {
		s.checkDelivery(was, now)
	}
}

func (s *simulation) noteEnded(timer *pb.Timer) {
	s.generations[timer.Generation].forgetAt = s.elapsed() + time.UnixMilli(timer.DeadlineMs).Sub(s.wall())
}

func (s *simulation) noteGeneration(timer *pb.Timer) {
	g := &generation{deadlineMs: timer.DeadlineMs, wall: timer.WallClock, outcomes: []pb.Outcome{inTime}}
	if !g.wall {
		g.deadlineMs -= s.stepped.Load().Milliseconds()
	}
	s.generations[timer.Generation] = g
}

func (s *simulation) checkTiming(timer *pb.Timer) {
	now, deadline := s.wall().UnixMilli(), s.deadlineOf(timer)
	g := s.generations[timer.Generation]
	g.hadGrace = g.hadGrace || timer.Options.GetGraceMs() > 0
	mayBeHeld := timer.State == pending && (timer.FailedAttempts > 0 || g.hadGrace)
	switch {
	case timer.DeadlineMs < deadline || timer.DeadlineMs > deadline && !mayBeHeld:
		s.Fatalf("the deadline of %s has moved from %d", show(timer), deadline)
	case timer.State == pending && timer.DeadlineMs < now:
		s.Fatalf("%s is still pending at %d", show(timer), now)
	case timer.State == ready && (deadline > now || g.retryAt > s.elapsed()):
		s.Fatalf("%s is ready early, at %d", show(timer), now)
	}
}

// checkRecovery compares a node that has just booted with the ledger, and begins the tracks again.
func (s *simulation) checkRecovery(booted time.Duration) {
	synctest.Wait()
	bootedMs := s.wall().Add(booted - s.elapsed()).UnixMilli()
	for _, n := range allNames {
		track, found := s.tracks[n], s.current(n)
		allowed := track.versions[track.reported:]
		stored := slices.IndexFunc(allowed, func(version *pb.Timer) bool { return s.recoversAs(version, found) })
		if stored < 0 {
			s.Fatalf("%v was recovered at %d as %s; it should be one of %s", n, s.wall().UnixMilli(), show(found), show(allowed...))
		}
		s.checkHandOver(s.latest(n), found)
		if !s.recoversAs(s.latest(n), found) {
			s.tally["unreported changes undone"]++
			delete(s.sendings, n.queue)
		}
		if found.GetState() == ended {
			s.tally["history recovered"]++
			s.noteEnded(found)
		}
		// A grace that this recovery has granted is a change like any other, and not yet reported.
		track.versions, track.reported = []*pb.Timer{allowed[stored], found}, 0
		if g := s.generations[found.GetGeneration()]; g != nil {
			g.retryAt = 0 // the nack may be lost; if not, recoversAs has seen to it
			if deadline := s.deadlineOf(found); deadline < bootedMs {
				g.presumedSent = g.presumedSent || slices.Contains(g.outcomes, inTime)
				g.outcomes = []pb.Outcome{tooLate}
			} else if deadline == bootedMs { // somewhere in that millisecond
				g.outcomes = append(g.outcomes, tooLate)
			} else if s.freezeAt > 0 && g.presumedSent && g.delivery.number == 0 {
				// The clock has been set back. An earlier recovery's caution is not stored with a frozen timer, and the truth will do.
				g.outcomes = append(g.outcomes, inTime)
			}
		}
	}
	s.checkBallast()
	s.unheard = nil
	clear(s.handedOver)
}

// listBallast gives deadlines by a clock that is never set.
func (s *simulation) listBallast() map[string]*pb.Timer {
	found := s.list(queues[0])
	for _, timer := range found {
		timer.DeadlineMs -= s.stepped.Load().Milliseconds()
	}
	return found
}

func (s *simulation) checkBallast() {
	found := s.listBallast()
	for id, want := range s.ballast {
		if other, unsure := s.unsure[id]; unsure && proto.Equal(other, found[id]) {
			s.ballast[id] = other
		} else if !proto.Equal(want, found[id]) {
			s.Fatalf("%s was recovered as %s", show(want), show(found[id]))
		}
	}
	s.unsure = nil
}

func (s *simulation) recoversAs(version, found *pb.Timer) bool {
	if found == nil && version.GetState() == ended {
		return version.DeadlineMs <= s.wall().UnixMilli()
	}
	if version == nil || found == nil {
		return version == found
	}
	want, now := proto.CloneOf(version), s.wall().UnixMilli()
	switch grace := want.Options.GetGraceMs(); {
	case want.Id == "" || want.State == dead || want.State == ended || found.State == inFlight:
	case found.State == pending && grace > 0 && want.DeadlineMs <= now:
		want.State, want.DeadlineMs = pending, now+grace
	case found.State == pending || want.DeadlineMs > now:
		want.State = pending
	default:
		want.State, want.DeadlineMs = ready, s.deadlineOf(want)
	}
	if tick := tickOf(version); repeats(want.Options) {
		if want.TickMs = tick; tick == want.DeadlineMs {
			want.TickMs = 0
		}
	}
	return proto.Equal(want, found)
}

func show(timers ...*pb.Timer) (text string) {
	for _, timer := range timers {
		if timer = proto.CloneOf(timer); timer != nil {
			timer.Payload = timer.Payload[:min(len(timer.Payload), 8)]
		}
		text += fmt.Sprintf("\n\t{%v}", timer)
	}
	return text
}
