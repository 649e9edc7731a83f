package slab

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
)

func TestWidthWastesAnEighthAtMost(t *testing.T) {
	for n := 1; n < 1<<22; n += 1 + n/500 {
		if w := Width(n); w < n || w > n+max(n/8, 7) || Width(w) != w {
			t.Fatalf("Width(%d) is %d", n, w)
		}
	}
}

// A model is a slab, and a copy of what each of its cells should hold.
type model struct {
	*testing.T
	*rand.Rand
	slab Slab[byte]
	refs []Ref
	want map[Ref][]byte
}

func newModel(t *testing.T, seed uint64) *model {
	return &model{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), want: map[Ref][]byte{}}
}

func (m *model) store(content []byte) {
	hadRoom, reserved := m.slab.HasRoom(len(content)), m.slab.Reserved()
	ref := m.slab.Alloc(len(content))
	if hadRoom != (m.slab.Reserved() == reserved) {
		m.Fatalf("HasRoom was %v, and the slab grew from %d to %d", hadRoom, reserved, m.slab.Reserved())
	}
	cell := m.slab.Get(ref)
	if ref == 0 || m.want[ref] != nil || m.slab.Draining(ref) || len(cell) != Width(len(content)) || cap(cell) != len(cell) {
		m.Fatalf("Alloc(%d) gave cell %d, of %d bytes", len(content), ref, len(cell))
	}
	copy(cell, content)
	m.refs, m.want[ref] = append(m.refs, ref), content
}

func (m *model) alloc(n int) { m.store(bytes.Repeat([]byte{byte(m.Uint32())}, n)) }

func (m *model) free(i int) {
	ref, last := m.refs[i], len(m.refs)-1
	m.slab.Free(ref)
	delete(m.want, ref)
	m.refs[i], m.refs = m.refs[last], m.refs[:last]
}

// compact moves this share of the cells that it should.
func (m *model) compact(share float64) {
	m.slab.Drain()
	for i := len(m.refs) - 1; i >= 0; i-- {
		if ref := m.refs[i]; m.slab.Draining(ref) && m.Float64() < share {
			m.store(m.want[ref])
			m.free(i)
		}
	}
	m.slab.EndDrain()
}

func (m *model) check() {
	used := 0
	for ref, want := range m.want {
		if !bytes.HasPrefix(m.slab.Get(ref), want) || m.slab.Draining(ref) {
			m.Fatalf("cell %d was overwritten, or is still draining", ref)
		}
		used += Width(len(want))
	}
	if m.slab.used != used || m.slab.Reserved() < used {
		m.Fatalf("%d bytes are counted as %d, of %d", used, m.slab.used, m.slab.Reserved())
	}
	var walked []Ref
	for ref := m.slab.Next(0); ref < m.slab.End(); ref = m.slab.Next(ref + 1) {
		walked = append(walked, ref)
	}
	if !slices.Equal(walked, slices.Sorted(slices.Values(m.refs))) {
		m.Fatalf("Next finds %d cells of %d, or the wrong ones", len(walked), len(m.refs))
	}
}

func TestCellsMatchAModel(t *testing.T) {
	sizes := []int{1, 2, 8, 9, 48, 48, 48, 48, 65, 500, 5000}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := newModel(t, seed)
			for range 30 {
				for target := m.IntN(3000) >> m.IntN(6); len(m.refs) != target; {
					if grow := len(m.refs) < target == (m.IntN(4) > 0); !grow && len(m.refs) > 0 {
						m.free(m.IntN(len(m.refs)))
					} else {
						m.alloc(sizes[m.IntN(len(sizes))])
					}
				}
				m.alloc(chunkBytes << m.IntN(3))
				if m.IntN(3) == 0 {
					m.compact(m.Float64() * 2)
				}
				m.check()
			}
		})
	}
}

func TestAFewSurvivorsDoNotPinAPeak(t *testing.T) {
	m := newModel(t, 1)
	for range 50_000 {
		m.alloc(64)
	}
	if m.slab.Sparse() || m.slab.Reserved() > 51_000*64 {
		t.Fatalf("a full slab is sparse, or takes %d bytes", m.slab.Reserved())
	}
	for len(m.refs) > 1000 {
		m.free(m.IntN(len(m.refs)))
	}
	if !m.slab.Sparse() {
		t.Fatal("a slab that is 2% full is not sparse")
	}
	m.compact(1)
	m.check()
	if m.slab.Sparse() || m.slab.Reserved() > 2*1000*64 {
		t.Errorf("1,000 cells take %d bytes", m.slab.Reserved())
	}
}

func TestALargeCellIsLetGoAtOnce(t *testing.T) {
	var s Slab[byte]
	if s.Free(s.Alloc(256 << 10)); s.Reserved() != 0 {
		t.Errorf("%d bytes remain", s.Reserved())
	}
}

func TestChurnAllocatesNothing(t *testing.T) {
	var s Slab[byte]
	for cells := range 600 {
		if n := testing.AllocsPerRun(3, func() { s.Free(s.Alloc(48)) }); n != 0 {
			t.Fatalf("%v allocations beside %d cells", n, cells)
		}
		s.Alloc(48)
	}
}

func BenchmarkGrow(b *testing.B) {
	payload := make([]byte, 4<<10)
	for b.Loop() {
		b.StopTimer()
		debug.FreeOSMemory()
		b.StartTimer()
		var s Slab[byte]
		for range 10_000 {
			copy(s.Get(s.Alloc(len(payload))), payload)
		}
	}
}
