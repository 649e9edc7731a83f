package load

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A toy is a server in a map, which looks for due timers every millisecond.
// Its fields are the faults that it can be given.
type toy struct {
	early       time.Duration
	stall       time.Duration // Once, at the first firing.
	lose        bool
	ignoreStops bool
	garble      bool
	dropAcks    bool
	slow        time.Duration // To answer each batch.

	mu      sync.Mutex
	timers  map[string]Timer
	unacked int
}

func (s *toy) driver() Driver {
	s.timers = map[string]Timer{}
	return Driver{Target: s, Lanes: 3, Batch: 7}
}

func (s *toy) Open(context.Context, int) (Lane, error) {
	return func(op Op, batch []Timer) error {
		time.Sleep(s.slow)
		s.mu.Lock()
		defer s.mu.Unlock()
		for i, t := range batch {
			_, exists := s.timers[t.ID]
			batch[i].Won = exists != (op == Schedule)
			switch {
			case op == Stop && !s.ignoreStops:
				delete(s.timers, t.ID)
			case op != Stop && (!s.lose || t.Number != 5):
				s.timers[t.ID] = t
			}
		}
		return nil
	}, nil
}

func (s *toy) Consume(ctx context.Context, _ string, receive func([]Firing)) error {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if due := s.takeDue(); len(due) > 0 {
			time.Sleep(s.stall)
			s.stall = 0
			receive(due)
		}
	}
	return ctx.Err()
}

func (s *toy) takeDue() (due []Firing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, t := range s.timers {
		if t.DeadlineMs <= time.Now().Add(s.early).UnixMilli() {
			if s.garble {
				t.Payload = nil
			}
			if s.dropAcks {
				s.unacked++
			}
			due = append(due, Firing{ID: id, PayloadLen: len(t.Payload)})
			delete(s.timers, id)
		}
	}
	return due
}

func (s *toy) Live(context.Context, []string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.timers) + s.unacked, nil
}

func thousand() Plan {
	return Plan{Queues: []string{"q"}, Count: 1000, Payload: 8, Start: time.Now().Add(time.Second), Window: time.Second}
}

func steady(t *testing.T, s *toy) (report Report, err error) {
	synctest.Test(t, func(t *testing.T) {
		w := s.driver().Watch(t.Context(), thousand())
		defer w.Close()
		if err := w.Feed(100*time.Millisecond, 0.5); err != nil {
			t.Fatal(err)
		}
		report, err = w.Wait(0)
	})
	return report, err
}

func TestEveryTimerOfAFaithfulServerIsAccountedFor(t *testing.T) {
	got, err := steady(t, &toy{})
	if err != nil || got.Stopped+got.Received != 1000 || got.Stopped < 450 || got.Stopped > 550 || got.Lateness(100) > time.Millisecond {
		t.Errorf("got %+v, lateness %v, error %v", got, got.Lateness(100), err)
	}
}

func TestEachBrokenPromiseIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		server *toy
		count  func(Report) int
	}{
		"early":   {&toy{early: time.Millisecond}, func(r Report) int { return r.Early }},
		"revived": {&toy{ignoreStops: true}, func(r Report) int { return r.Revived }},
		"strange": {&toy{garble: true}, func(r Report) int { return r.Strange }},
	} {
		if got, err := steady(t, c.server); err == nil || c.count(got) == 0 {
			t.Errorf("%s: got %+v, error %v", name, got, err)
		}
	}
	if _, err := steady(t, &toy{dropAcks: true}); err == nil || !strings.Contains(err.Error(), "after the last ack") {
		t.Errorf("dropped acks: got %v", err)
	}
	synctest.Test(t, func(t *testing.T) {
		_, err := (&toy{lose: true}).driver().Burst(t.Context(), thousand(), 0, 0, func() {})
		if err == nil || !strings.Contains(err.Error(), " 1 lost") {
			t.Errorf("a lost timer: got %v", err)
		}
	})
}

func TestAStallCountsAgainstEveryTimerDueDuringIt(t *testing.T) {
	// It covers 60% of the deadlines, so the median timer waits out its last sixth.
	got, err := steady(t, &toy{stall: 600 * time.Millisecond})
	if p50 := got.Lateness(50); err != nil || p50 < 50*time.Millisecond || p50 > 150*time.Millisecond {
		t.Errorf("p50 is %v, error %v", p50, err)
	}
}

func TestAShuffledPassVisitsEachTimerOnce(t *testing.T) {
	for count := 1; count < 60; count++ {
		s, plan := &toy{}, thousand()
		d := s.driver()
		plan.Count = count
		for _, op := range []Op{Schedule, Reschedule, Stop} {
			if work, err := d.Apply(t.Context(), op, plan, Pass{Shuffled: op != Schedule}); err != nil || work.Timers != count {
				t.Fatalf("%v of %d: did %d, error %v", op, count, work.Timers, err)
			}
		}
		if _, err := d.Apply(t.Context(), Stop, plan, Pass{}); err == nil {
			t.Fatal("stopping timers that are gone counted as work")
		}
	}
}

func TestABurstIsNotTimedUntilItsSetupIsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work, err := (&toy{slow: 50 * time.Millisecond}).driver().Burst(t.Context(), thousand(), 0.9, 0, func() {})
		if err != nil || work.Timers != 100 || work.Elapsed > 2*BurstWindow {
			t.Errorf("got %+v, error %v", work, err)
		}
	})
}
