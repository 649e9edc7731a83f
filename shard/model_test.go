package shard_test

import (
	"testing"
	"time"

	"go.uber.org/atomic"
	"pgregory.net/rapid"

	"github.com/timerd/timerd/shard"
)

// modelTimer is a Timer, or a Slot that wanders between two groups, beside what
// should be true of it.
type modelTimer struct {
	timer  shard.Timer
	slot   shard.Slot[*modelTimer]
	isSlot bool

	armed    bool
	deadline int64
	group    int64        // 1 or 2 for a Slot, and 1 for a Timer
	calls    atomic.Int64 // the sum of the groups that have fired it
}

type model struct {
	set    *shard.Set
	clock  *fakeClock
	groups [3]*shard.Group[*modelTimer]
	timers []modelTimer
}

func newModel(t *rapid.T) *model {
	m := &model{clock: new(fakeClock), timers: make([]modelTimer, rapid.SampledFrom([]int{2, 10, 100}).Draw(t, "timers"))}
	shards := rapid.SampledFrom([]int{1, 2, 8}).Draw(t, "shards")
	m.set = shard.New(shard.WithClock(m.clock), shard.WithShards(shards), shard.WithSlice(time.Hour))
	for _, g := range []int64{1, 2} {
		m.groups[g] = shard.NewGroup(m.set, func(due []*shard.Slot[*modelTimer]) {
			for _, slot := range due {
				slot.Value.calls.Add(g)
			}
		})
	}
	for i := range m.timers {
		mt := &m.timers[i]
		mt.isSlot, mt.slot.Value, mt.group = i%2 == 1, mt, 1
		mt.timer.Init(m.set, func() { mt.calls.Inc() })
	}
	return m
}

// some applies op to a few timers.
func (m *model) some(op func(*rapid.T, *modelTimer)) func(*rapid.T) {
	return func(t *rapid.T) {
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(m.timers)-1), 1, 30).Draw(t, "which") {
			op(t, &m.timers[i])
		}
	}
}

func (m *model) start(t *rapid.T, mt *modelTimer) {
	delay := time.Duration(rapid.IntRange(-1, 15).Draw(t, "delay")) * time.Second
	mt.deadline = m.set.Now() + int64(delay)
	if mt.isSlot {
		mt.group = rapid.Int64Range(1, 2).Draw(t, "group")
		m.groups[mt.group].Start(&mt.slot, mt.deadline)
	} else if mt.timer.Reset(delay) != mt.armed {
		t.Fatalf("Reset reported %v", !mt.armed)
	}
	mt.armed = true
}

func (m *model) stop(t *rapid.T, mt *modelTimer) {
	if stopped := mt.timer.Stop() || m.groups[mt.group].Stop(&mt.slot); stopped != mt.armed {
		t.Fatalf("Stop reported %v", stopped)
	}
	mt.armed = false
}

func (m *model) wait(t *rapid.T, d time.Duration) {
	m.clock.advance(d)
	for i := range m.timers {
		mt, want := &m.timers[i], int64(0)
		if mt.armed && mt.deadline <= m.set.Now() {
			mt.armed, want = false, mt.group
		}
		if got := mt.calls.Swap(0); got != want {
			t.Fatalf("at %d, timer %d with deadline %d has calls %d, want %d", m.set.Now(), i, mt.deadline, got, want)
		}
	}
}

func (m *model) check(t *rapid.T) {
	var armed uint64
	for i := range m.timers {
		if m.timers[i].armed {
			armed++
		}
	}
	if s := total(t, m.set); s.Live != armed {
		t.Fatalf("%+v, with %d armed", s, armed)
	}
}

func TestSetAgreesWithAListOfDeadlines(t *testing.T) {
	waits := rapid.SampledFrom([]time.Duration{0, 1, time.Second - 1, time.Second, 6 * time.Second})
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		defer m.set.Close()
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "start": m.some(m.start), "stop": m.some(m.stop),
			"wait": func(t *rapid.T) { m.wait(t, waits.Draw(t, "wait")) },
		})
		m.wait(t, time.Minute)
		m.wait(t, time.Minute)
		if s := total(t, m.set); s.Entries != 0 || !m.clock.idle() {
			t.Fatalf("at the end: %+v, idle %v", s, m.clock.idle())
		}
	})
}
