package quadheap_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/timerd/timerd/quadheap"
)

// The entries here carry a serial number, which also breaks ties.
type (
	entry = quadheap.Entry[int]
	heap  = quadheap.Heap[int]
)

func byDeadline(a, b entry) int { return cmp.Or(cmp.Compare(a.When, b.When), a.Ptr-b.Ptr) }

// model pairs a heap with a sorted slice.
type model struct {
	heap   heap
	sorted []entry
	serial int
}

func (m *model) add(when int64) entry {
	m.serial++
	e := entry{Ptr: m.serial, When: when}
	i, _ := slices.BinarySearchFunc(m.sorted, e, byDeadline)
	m.sorted = slices.Insert(m.sorted, i, e)
	return e
}

func (m *model) drop(t *rapid.T, e entry) {
	i, found := slices.BinarySearchFunc(m.sorted, e, byDeadline)
	if !found {
		t.Fatalf("the heap gave %v, which it should not have", e)
	}
	m.sorted = slices.Delete(m.sorted, i, i+1)
}

func (m *model) dropFirst(t *rapid.T, e entry) {
	if want := m.sorted[0]; e.When != want.When || m.heap.Tie != nil && e != want {
		t.Fatalf("popped %v, want %v", e, want)
	}
	m.drop(t, e)
}

func (m *model) index(t *rapid.T) int {
	if m.heap.Len() == 0 {
		t.Skip("empty")
	}
	return rapid.IntRange(0, m.heap.Len()-1).Draw(t, "index")
}

func (m *model) check(t *rapid.T) {
	all := make([]entry, m.heap.Len())
	for i := range all {
		all[i] = m.heap.At(i)
		if above := all[max(i-1, 0)/4]; all[i].When < above.When || m.heap.Tie != nil && byDeadline(all[i], above) < 0 {
			t.Fatalf("entry %d, %v, goes before its parent %v", i, all[i], above)
		}
	}
	slices.SortFunc(all, byDeadline)
	if !slices.Equal(all, m.sorted) {
		t.Fatalf("the heap has %v, want %v", all, m.sorted)
	}
}

func TestHeapAgreesWithASortedSlice(t *testing.T) {
	when := rapid.OneOf(rapid.Int64Range(0, 9), rapid.Int64())
	rapid.Check(t, func(t *rapid.T) {
		var m model
		if rapid.Bool().Draw(t, "ties") {
			m.heap.Tie = func(a, b int) bool { return a < b }
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check,
			"Insert": func(t *rapid.T) {
				for _, w := range rapid.SliceOfN(when, 1, 40).Draw(t, "whens") {
					if e := m.add(w); m.heap.At(m.heap.Insert(e)) != e {
						t.Fatal("Insert returned the wrong index")
					}
				}
			},
			"Pop": func(t *rapid.T) {
				m.index(t)
				m.dropFirst(t, m.heap.Pop())
			},
			"PopDue": func(t *rapid.T) {
				now, out := when.Draw(t, "now"), make([]entry, rapid.IntRange(0, 30).Draw(t, "room"))
				n := m.heap.PopDue(now, out)
				for _, e := range out[:n] {
					m.dropFirst(t, e)
				}
				if n > 0 && out[n-1].When > now || n < len(out) && len(m.sorted) > 0 && m.sorted[0].When <= now {
					t.Fatalf("PopDue(%d) stopped in the wrong place, after %v", now, out[:n])
				}
			},
			"Delete": func(t *rapid.T) {
				i := m.index(t)
				run, above := slices.Clone(m.heap.Run(i, 8)), m.heap.At(max(i-1, 0)/4)
				m.drop(t, run[len(run)-1])
				if fell := m.heap.Delete(i); fell != (i < m.heap.Len() && m.heap.At(i) == above) {
					t.Fatalf("Delete reported %v", fell)
				}
				for j, e := range run[:len(run)-1] {
					if m.heap.At(i-len(run)+1+j) != e {
						t.Fatal("Delete moved an earlier entry of the same run")
					}
				}
			},
			"Replace": func(t *rapid.T) {
				i := m.index(t)
				m.drop(t, m.heap.At(i))
				if e := m.add(when.Draw(t, "when")); m.heap.At(m.heap.Replace(i, e)) != e {
					t.Fatal("Replace returned the wrong index")
				}
			},
		})
	})
}

func TestHeapOfManyPagesSorts(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	var h heap
	for _, n := range []int{4092, 4093, 4094, 30_000, 100, 8190} {
		want := map[int]int64{}
		for i := range n {
			want[i] = random.Int64N(int64(n))
			h.Push(entry{Ptr: i, When: want[i]})
		}
		for range n / 10 {
			i := random.IntN(h.Len())
			run := h.Run(i, 256)
			delete(want, run[len(run)-1].Ptr)
			h.Remove(i)
		}
		var out [100]entry
		for last := int64(0); h.Len() > 0; {
			out[0] = h.Pop()
			for _, e := range out[:1+h.PopDue(math.MaxInt64, out[1:])] {
				if when, ok := want[e.Ptr]; !ok || when != e.When || when < last {
					t.Fatalf("popped %v after %d", e, last)
				}
				last = e.When
				delete(want, e.Ptr)
			}
		}
		if len(want) > 0 {
			t.Fatalf("%d of %d entries were lost", len(want), n)
		}
	}
}

func fillAndDrain(h *heap, n, leave int) {
	for i := range n {
		h.Push(entry{When: int64(i)})
	}
	for h.Len() > leave {
		h.Remove(h.Len() - 1)
	}
}

func TestMemoryFollowsLength(t *testing.T) {
	if size := unsafe.Sizeof(quadheap.Entry[*int]{}); size > 16 {
		t.Errorf("an entry takes %d bytes", size)
	}
	inUse := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	for _, c := range []struct{ peak, limit int }{{4, 300}, {10_000, 1000}} {
		before := inUse()
		heaps := make([]heap, 200)
		for i := range heaps {
			fillAndDrain(&heaps[i], c.peak, 4)
		}
		if each := (inUse() - before) / int64(len(heaps)); each > int64(c.limit) {
			t.Errorf("a heap of 4 that once held %d takes %d bytes", c.peak, each)
		}
		runtime.KeepAlive(heaps)
	}
}

func TestRefillingSoonStopsAllocating(t *testing.T) {
	var h heap
	for range 10 {
		fillAndDrain(&h, 1000, 0)
	}
	if n := testing.AllocsPerRun(10, func() { fillAndDrain(&h, 1000, 0) }); n > 0 {
		t.Errorf("%v allocations for each refill", n)
	}
}

func TestIndexOutOfRangePanics(t *testing.T) {
	var h heap
	h.Push(entry{})
	for name, f := range map[string]func(){
		"At":     func() { h.At(-1) },
		"Remove": func() { h.Remove(1) },
		"Pop":    func() { new(heap).Pop() },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			f()
		})
	}
}

func Example() {
	h := quadheap.Heap[string]{Tie: func(a, b string) bool { return a < b }}
	h.Push(quadheap.Entry[string]{Ptr: "lunch", When: 12})
	h.Push(quadheap.Entry[string]{Ptr: "toast", When: 8})
	h.Push(quadheap.Entry[string]{Ptr: "coffee", When: 8})
	for h.Len() > 0 {
		fmt.Println(h.Pop())
	}
	// Output:
	// {coffee 8}
	// {toast 8}
	// {lunch 12}
}

func TestChildrenReachEveryEntryOnceAndNeverAnEarlierOne(t *testing.T) {
	var h quadheap.Heap[int]
	for n := range 100 {
		h.Push(quadheap.Entry[int]{When: int64(n * 37 % 101)})
		next := 1
		for i := range h.Len() {
			for child, end := h.Children(i); child < end; child, next = child+1, next+1 {
				if child != next || h.At(child).When < h.At(i).When {
					t.Fatalf("of %d entries, %d is not a child of %d", h.Len(), child, i)
				}
			}
		}
		if next != h.Len() {
			t.Fatalf("reached %d of %d entries", next, h.Len())
		}
	}
}
