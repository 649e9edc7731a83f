package frozen

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTheIndexMatchesAList(t *testing.T) {
	for _, bits := range []uint8{0, 2, 6} {
		random, value := rand.New(rand.NewPCG(uint64(bits), 1)), uint32(1<<bits-1)
		x := NewIndex(value, bits)
		var want []Entry
		add := func(n int) {
			for range n {
				hash := x.prefix | random.Uint32()>>bits
				if len(want) > 0 && random.IntN(20) == 0 {
					hash = want[random.IntN(len(want))].Key().Hash()
				}
				e := NewEntry(KeyOf(random.Uint64()<<32|uint64(hash)), random.Uint32N(MaxRuns))
				x.Insert(e)
				want = append(want, e)
			}
		}
		remove := func(n int) {
			random.Shuffle(len(want), func(i, j int) { want[i], want[j] = want[j], want[i] })
			for _, e := range want[:n] {
				x.Delete(e)
			}
			want = want[n:]
		}
		for _, step := range []func(){
			func() { add(10) }, func() { add(3000) }, func() { remove(2500) }, func() { x.Reserve(90_000) },
			func() { add(100_000) }, func() { remove(len(want) - 1) }, func() { remove(1) },
		} {
			step()
			checkIndex(t, &x, want)
		}
		if x.Bytes() != 0 {
			t.Errorf("an empty index takes %d bytes", x.Bytes())
		}
	}
}

func checkIndex(t *testing.T, x *Index, want []Entry) {
	t.Helper()
	for _, e := range want {
		if found := slices.Collect(x.Find(e.Key().Hash())); !slices.Contains(found, e) || found[0].Key().Hash() != e.Key().Hash() {
			t.Fatalf("looking for %x found %x", e, found)
		}
	}
	var spans []Entry
	for from := uint64(x.prefix); from < x.end(); {
		before := len(spans)
		spans, from = x.Span(spans, uint32(from))
		slices.Sort(spans[before:])
	}
	sorted := slices.Sorted(slices.Values(want))
	if x.Len() != len(want) || !slices.Equal(spans, sorted) || !slices.Equal(slices.Sorted(x.All), sorted) {
		t.Fatalf("%d entries were added; Len is %d, and the spans have %d", len(want), x.Len(), len(spans))
	}
	if x.Used() > x.Bytes() || x.Used() < 5*len(want) {
		t.Fatalf("%d entries use %d bytes of %d", len(want), x.Used(), x.Bytes())
	}
}

func TestALargeIndexTakesAboutSixBytesAnEntry(t *testing.T) {
	const bits, entries = 8, 200_000 // a 256th of 51 million
	x, random := NewIndex(0, bits), rand.New(rand.NewPCG(1, 2))
	for range entries {
		x.Insert(NewEntry(KeyOf(uint64(random.Uint32()>>bits)), 1))
	}
	if each := float64(x.Bytes()) / entries; each > 6 {
		t.Errorf("it takes %.1f", each)
	}
}
