package faulttest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
)

func TestPowerCutsLoseAndReviveNothingThatIsFrozen(t *testing.T) {
	t.Parallel()
	cutPower(t, 1, "timers frozen", "timers thawed", "blobs rewritten", "clock steps during a freeze",
		"cuts while freezing", "cuts while thawing", "cuts while rewriting")
}

// followFreezing tells the phases apart by what is written, and lets calls and clock steps overtake a blob.
func (s *simulation) followFreezing() {
	s.cutPhases = append(s.cutPhases, freezing, freezing, thawing, thawing, rewriting, rewriting, rewriting)
	var ending phase // with the record that is being written
	s.beforeAppend(func(b []byte) {
		switch ending = phaseOf(b); ending {
		case rewriting:
			s.begin(rewriting, 12)
			ending = serving
		case copying:
			s.begin(copying, 4)
		case thawing:
			s.beginOften(thawing, 3)
		}
		s.dawdle()
	})
	s.afterAppend = func() {
		s.disk.leave(ending)
		s.dawdle()
	}
	s.aroundBlobWrite = func(ctx context.Context, write func()) {
		s.setInBlobWrite(true)
		defer s.setInBlobWrite(false)
		s.dawdleLong(ctx)
		s.beginOften(freezing, 8)
		write()
	}
	s.aroundBlobDelete = func(ctx context.Context, remove func()) {
		remove()
		s.dawdleLong(ctx)
		s.disk.leave(rewriting)
	}
}

// phaseOf knows a rewrite by its puts of ballast that follow a thaw: nothing else thaws those.
func phaseOf(b []byte) phase {
	p := serving
	for op := new(record.Operation); len(b) > 0; {
		var err error
		last := op.Code == record.OpPut && strings.HasPrefix(op.Name, "ballast") && op.Status.Flags&record.Priority != record.Ended
		if b, err = op.Decode(b); err != nil {
			panic(err)
		}
		switch {
		case op.Code == record.OpThaw && last:
			return rewriting
		case op.Code == record.OpThaw:
			p = thawing
		case op.Code == record.OpFreeze && p == serving:
			p = freezing
		case op.Code == record.OpRun:
			return copying
		}
	}
	return p
}

// beginOften is begin for a phase that comes every few steps. Most are let pass, or every life would be short.
func (s *simulation) beginOften(p phase, changes int) {
	s.mu.Lock()
	aimed := s.latency.IntN(8) == 0
	s.mu.Unlock()
	if aimed {
		s.begin(p, changes)
	} else {
		s.disk.enter(p)
	}
}

func (s *simulation) dawdleLong(ctx context.Context) {
	s.mu.Lock()
	ms := pick(s.latency, 0, 0, 0, 0, 0, 1, 20, 300, 2500)
	s.mu.Unlock()
	select {
	case <-time.After(time.Duration(ms) * time.Millisecond):
	case <-ctx.Done():
	}
}

func (s *simulation) setInBlobWrite(in bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inBlobWrite = in
}

func (s *simulation) tallyClockStep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inBlobWrite {
		s.tally["clock steps during a freeze"]++
	}
}

func (s *simulation) tallyFreezing() {
	if counts, _ := s.node.Counts(); s.freezeAt > 0 {
		s.tally["timers frozen"] += int(counts.Frozen)
		s.tally["timers thawed"] += int(counts.Thawed)
		s.tally["blobs rewritten"] += int(counts.BlobsRewritten)
		s.check(counts.DamagedReads == 0, "a read found damage")
	}
}

// takeOnceThawed gives the watcher the turn that it is owed if its next firing was frozen. No time passes before that.
func (s *simulation) takeOnceThawed(q string) (firings []*pb.Firing) {
	for range 10 {
		turn := s.watcher(q).Turn()
		if synctest.Wait(); len(turn) == 0 {
			break
		}
		<-turn
		if firings = s.take(q); len(firings) > 0 {
			break
		}
	}
	return firings
}

// changeBallast stops most of the ballast, which has its blobs rewritten, or else brings back what was stopped.
func (s *simulation) changeBallast() {
	req, ids, before := new(pb.BatchRequest), slices.Sorted(maps.Keys(s.ballast)), maps.Clone(s.ballast)
	for _, id := range ids {
		if s.ballast[id] == nil {
			req.Schedules = append(req.Schedules, with(in(queues[0], id, 1000*time.Hour), s.payload(ballastBytes/len(ids)), nil))
		}
	}
	for _, id := range ids {
		if req.Schedules == nil && s.rng.IntN(5) > 0 {
			req.Stops, s.ballast[id] = append(req.Stops, &pb.StopRequest{Queue: queues[0], Id: id}), nil
		}
	}
	s.note("ballast: %d scheduled, %d stopped", len(req.Schedules), len(req.Stops))
	s.call(req)
	heard, now := s.disk.powered(), s.listBallast()
	for _, scheduled := range req.Schedules {
		s.ballast[scheduled.Id] = now[scheduled.Id]
		s.check(string(now[scheduled.Id].GetPayload()) == string(scheduled.Payload), "ballast is not as scheduled", now[scheduled.Id])
	}
	if !heard {
		s.unsure = before
	}
}

// Nothing else happens here. In the simulation, some call would soon have the runs looked at again.
func TestAFrozenTimerFollowsTheWallClockWhenItIsSet(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.freezeAt = 1
		m.boot()
		m.schedule(at("q", "wall", m.wall().Add(time.Hour)), in("q", "delay", time.Hour))
		turn := m.watcher("q").Turn()
		if m.pass(time.Minute); m.stats("q").Frozen != 2 {
			m.Fatalf("they have not both frozen: %v", m.stats("q"))
		}
		m.stepped.Add(2 * time.Hour)
		if m.pass(time.Second); len(turn) == 0 {
			m.Fatal("the watcher has not been called")
		}
		if firings := m.take("q"); len(firings) != 1 || firings[0].Id != "wall" {
			m.Errorf("these fired: %v", firings)
		}
	})
}

func (m *machine) stats(q string) *pb.QueueStats {
	all, _ := m.node.Queues()
	return all[slices.IndexFunc(all, func(stats *pb.QueueStats) bool { return stats.Queue == q })]
}
