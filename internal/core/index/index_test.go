package index

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/timerd/timerd/internal/core/slab"
)

// A model is an index, and a list of what it should hold.
type model struct {
	*testing.T
	*rand.Rand
	index   Index
	entries []Entry
	lastRef slab.Ref
}

func (m *model) insert() {
	hash := m.Uint32()
	switch kind := m.IntN(200); {
	case kind == 0: // at either end, where probes wrap around
		hash = m.Uint32N(4) - 2
	case kind < 10 && len(m.entries) > 0:
		hash = m.entries[m.IntN(len(m.entries))].Hash()
	case kind < 80: // so that segments differ in depth
		hash >>= 2
	}
	m.lastRef++
	m.index.Insert(hash, m.lastRef)
	m.entries = append(m.entries, entry(hash, m.lastRef))
}

func (m *model) has(e Entry) bool {
	return slices.Contains(slices.Collect(m.index.Find(e.Hash())), e.Ref())
}

// resize keeps the first entries.
func (m *model) resize(n, kept int) {
	for len(m.entries) < n {
		m.insert()
	}
	for last := len(m.entries) - 1; last >= n; last-- {
		i := kept + m.IntN(len(m.entries)-kept)
		e := m.entries[i]
		if m.index.Delete(e.Hash(), e.Ref()); m.has(e) {
			m.Fatalf("%x outlived its deletion", e)
		}
		m.entries[i], m.entries = m.entries[last], m.entries[:last]
	}
}

// list reads all spans from a hash on, and calls between after each.
func (m *model) list(from uint64, between func()) (listed []Entry) {
	for from < End {
		span, next := m.index.Span(nil, from)
		if next <= from || len(span) > 400 {
			m.Fatalf("the span from %x to %x has %d entries", from, next, len(span))
		}
		listed, from = append(listed, span...), next
		between()
	}
	slices.Sort(listed)
	return listed
}

func TestEntriesMatchAModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := &model{T: t, Rand: rand.New(rand.NewPCG(seed, 0))}
			for _, n := range []int{0, 1, 6, 7, 0, 100, 3072, 3073, 25_000, 9000, 40, 12_000, 0, 5} {
				m.resize(n, 0)
				for _, e := range m.entries {
					if !m.has(e) {
						t.Fatalf("%x is missing among %d", e, n)
					}
				}
				for _, from := range []uint32{0, m.Uint32(), End - 1} {
					want := slices.DeleteFunc(slices.Sorted(slices.Values(m.entries)), func(e Entry) bool { return e.Hash() < from })
					if got := m.list(uint64(from), func() {}); m.index.Len() != n || !slices.Equal(got, want) {
						t.Fatalf("from %x, %d entries are listed, want %d; Len is %d, want %d", from, len(got), len(want), m.index.Len(), n)
					}
				}
			}
		})
	}
}

func TestACursorOutlastsGrowthAndShrinking(t *testing.T) {
	const lasting = 500
	m := &model{T: t, Rand: rand.New(rand.NewPCG(1, 0))}
	m.resize(lasting, 0)
	spans := 0
	listed := m.list(0, func() {
		if spans++; spans%8 == 1 {
			m.resize(lasting+m.IntN(2)*m.IntN(15_000), lasting)
		}
	})
	listed = slices.DeleteFunc(listed, func(e Entry) bool { return e.Ref() > lasting })
	if !slices.Equal(listed, slices.Sorted(slices.Values(m.entries[:lasting]))) {
		t.Errorf("%d lasting entries were listed as %d", lasting, len(listed))
	}
}

func TestSpaceFollowsTheEntries(t *testing.T) {
	m := &model{T: t, Rand: rand.New(rand.NewPCG(1, 0))}
	for _, step := range []struct{ entries, mostPlaces int }{{30_000, 90_000}, {100, 2000}} {
		m.resize(step.entries, 0)
		places := 0
		for _, s := range slices.Compact(slices.Clone(m.index.directory)) {
			places += len(s.places)
		}
		if places > step.mostPlaces {
			t.Errorf("%d entries have %d places", step.entries, places)
		}
	}
}
