package zombie_test

import (
	"fmt"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/timerd/timerd/zombie"
)

// arm is what an owner does to start or move a timer.
func arm(h *zombie.Heap, t *zombie.State, when int64) (wasArmed bool) {
	if wasArmed, ok := h.Postpone(t, when); ok {
		return wasArmed
	}
	return h.Start(t, when)
}

func newHeap(timers int) (*zombie.Heap, []zombie.State) {
	h, states := new(zombie.Heap), make([]zombie.State, timers)
	for i := range states {
		h.Start(&states[i], int64(i))
	}
	return h, states
}

func sweepOnce(h *zombie.Heap) {
	for h.BeginSweep(); h.Sweeping(); {
		h.Sweep()
	}
}

// model pairs a heap with a map of deadlines. The deadlines are few, so timers
// keep returning to ones that they have had.
type model struct {
	heap   zombie.Heap
	timers []zombie.State
	armed  map[*zombie.State]int64
	now    int64
	fired  uint64
}

func (m *model) pick(t *rapid.T) (timer *zombie.State, armed bool) {
	timer = &m.timers[rapid.IntRange(0, len(m.timers)-1).Draw(t, "timer")]
	_, armed = m.armed[timer]
	return timer, armed
}

func (m *model) start(t *rapid.T) {
	for range rapid.IntRange(1, 30).Draw(t, "times") {
		timer, armed := m.pick(t)
		m.armed[timer] = m.now + rapid.Int64Range(-1, 12).Draw(t, "delay")
		if arm(&m.heap, timer, m.armed[timer]) != armed {
			t.Fatalf("arming reported %v", !armed)
		}
	}
}

func (m *model) stop(t *rapid.T) {
	for range rapid.IntRange(1, 10).Draw(t, "times") {
		timer, armed := m.pick(t)
		delete(m.armed, timer)
		if m.heap.Stop(timer) != armed {
			t.Fatalf("Stop reported %v", !armed)
		}
	}
}

func (m *model) fire(t *rapid.T) {
	m.now += rapid.Int64Range(0, 3).Draw(t, "wait")
	for m.heap.Next() <= m.now {
		for _, d := range m.heap.Fire(m.now, nil) {
			if when, armed := m.armed[d.Timer]; !armed || when > m.now {
				t.Fatalf("at %d a timer fired with armed %v and deadline %d", m.now, armed, when)
			}
			delete(m.armed, d.Timer)
			m.fired++
		}
	}
}

func (m *model) check(t *rapid.T) {
	for _, when := range m.armed {
		if next := m.heap.Next(); next > max(when, 0) {
			t.Fatalf("Next is %d, after the deadline %d", next, when)
		}
	}
	c := m.heap.Counts()
	if c.Live != uint64(len(m.armed)) || c.Fired != m.fired ||
		c.Marked != c.Zombies+c.Revived+c.ReclaimedTail+c.ReclaimedHead+c.ReclaimedSweep {
		t.Fatalf("%+v, with %d armed and %d fired", c, len(m.armed), m.fired)
	}
}

func TestHeapAgreesWithAMapOfDeadlines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{
			timers: make([]zombie.State, rapid.SampledFrom([]int{1, 4, 20, 200}).Draw(t, "timers")),
			armed:  map[*zombie.State]int64{},
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "start": m.start, "stop": m.stop, "fire": m.fire,
			"clean": func(*rapid.T) { m.heap.CleanHead() },
			"sweep": func(*rapid.T) { sweepOnce(&m.heap) },
		})
		m.heap.Clear(1)
		for i := range m.timers {
			if !m.timers[i].Free() {
				t.Fatalf("timer %d is not free after Clear", i)
			}
		}
	})
}

func TestStateIsSixteenBytes(t *testing.T) {
	if size := unsafe.Sizeof(zombie.State{}); size != 16 {
		t.Errorf("a State takes %d bytes", size)
	}
}

func TestCleanHeadTakesTheTailFirst(t *testing.T) {
	h, timers := newHeap(10)
	for _, i := range []int{0, 5, 8, 9} {
		h.Stop(&timers[i])
	}
	h.CleanHead()
	if c := h.Counts(); c.ReclaimedTail != 2 || c.ReclaimedHead != 1 || c.Zombies != 1 || h.Next() != 1 {
		t.Errorf("%+v, next %d", c, h.Next())
	}
}

func TestSweepStartsPastAQuarterAndTakesBoundedSteps(t *testing.T) {
	const n = 10_000
	h, timers := newHeap(n)
	alerts := 0
	h.Alert = func() { alerts++ }
	h.Watch(false)
	for i := 0; i < n; i += 4 {
		h.Stop(&timers[i])
	}
	if h.Sweep(); h.Sweeping() || alerts != 0 {
		t.Fatal("a quarter was enough")
	}
	h.Stop(&timers[1])
	h.Stop(&timers[2])
	if alerts != 1 {
		t.Errorf("%d alerts", alerts)
	}
	steps := 1
	for h.Sweep(); h.Sweeping(); steps++ {
		h.Sweep()
	}
	if c := h.Counts(); c.Zombies != 0 || c.Sweeps != 1 || steps < n/zombie.Step {
		t.Errorf("%+v after %d steps", c, steps)
	}
}

func TestMovingATimerTouchesNoOtherEntry(t *testing.T) {
	h, timers := newHeap(1000)
	arm(h, &timers[500], 5000)
	if c := h.Counts(); c.Entries != 1000 || c.Marked != 0 {
		t.Errorf("later: %+v", c)
	}
	arm(h, &timers[600], 3)
	if c := h.Counts(); c.Entries != 1001 || c.Zombies != 1 || c.Sweeps != 0 {
		t.Errorf("earlier: %+v", c)
	}
}

func TestSweepPartsEntriesWithOneDeadline(t *testing.T) {
	h, timers := newHeap(1000)
	twin := &timers[500]
	h.Start(twin, 500)
	sweepOnce(h)
	sweepOnce(h)
	if c := h.Counts(); c.Zombies != 0 || c.Live != 1000 {
		t.Errorf("%+v", c)
	}
	for _, now := range []int64{499, 500} {
		for h.Next() <= now {
			h.Fire(now, nil)
		}
		if twin.Armed() != (now < 500) {
			t.Errorf("armed is %v at %d", twin.Armed(), now)
		}
	}
}

func TestStartAloneKeepsZombiesBounded(t *testing.T) {
	h, timers := newHeap(1000)
	live := make([]*zombie.State, len(timers))
	for i := range live {
		live[i] = &timers[i]
	}
	for i := range 20_000 {
		timer := &live[i*7%len(live)]
		h.Stop(*timer)
		*timer = new(zombie.State)
		h.Start(*timer, int64(i*7919%10_000))
		if c := h.Counts(); c.Entries > 1600 {
			t.Fatalf("%+v", c)
		}
	}
}

func Example() {
	var (
		heap        zombie.Heap
		kept, quits zombie.State
	)
	heap.Start(&kept, 20)
	heap.Start(&quits, 10)
	heap.Stop(&quits) // needs no lock
	fmt.Println(heap.Zombies(), "zombie; next at", heap.Next())
	heap.CleanHead()
	fmt.Println(heap.Zombies(), "zombies; next at", heap.Next())
	fmt.Println(len(heap.Fire(20, nil)), "fired")
	// Output:
	// 1 zombie; next at 10
	// 0 zombies; next at 20
	// 1 fired
}
