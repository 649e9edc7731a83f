package quadheap_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/timerd/timerd/quadheap"
)

// BenchmarkTurnOver takes 256 entries from a heap and puts them back later, and
// reports the time for each.
func BenchmarkTurnOver(b *testing.B) {
	type heap = quadheap.Heap[*int]
	var batch [256]quadheap.Entry[*int]
	for _, n := range []int{1000, 1_000_000, 10_000_000} {
		run := func(name string, take func(*heap)) {
			b.Run(fmt.Sprintf("%d/%s", n, name), func(b *testing.B) {
				var h heap
				for range n {
					h.Push(quadheap.Entry[*int]{When: rand.Int64N(1 << 32)})
				}
				for b.Loop() {
					take(&h)
					for _, e := range batch {
						e.When += rand.Int64N(1 << 32)
						h.Push(e)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(batch)), "ns/op")
			})
		}
		run("Pop", func(h *heap) {
			for i := range batch {
				batch[i] = h.Pop()
			}
		})
		run("PopDue", func(h *heap) { h.PopDue(math.MaxInt64, batch[:]) })
	}
}
