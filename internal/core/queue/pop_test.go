package queue

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPoppingInBulkGivesTheOrderOfASort(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var heaps readyHeaps
		var want []popped
		const size = 10
		span, longest, rank := 1+random.Int64N(1<<random.IntN(36)), 1+random.IntN(maxRun), uint64(0)
		for range 1 + random.IntN(40) {
			from := &run{entries: make([]waiting, 1+random.IntN(longest)), s: &stripe{bits: uint8(seed % 7)}, largest: size}
			priority, start := random.IntN(1+int(seed)%priorities), random.Int64N(span)
			for i := range from.entries {
				rank++
				from.entries[i] = waiting{due: start + random.Int64N(span), rank: rank * 0x9e3779b97f4a7c15}
				want = append(want, popped{from.entries[i], from.s, priority})
			}
			slices.SortFunc(from.entries, compareWaiting)
			heaps.push(priority, from)
		}
		slices.SortFunc(want, func(a, b popped) int { return compareWaiting(a.urgency(a.priority), b.urgency(b.priority)) })

		for tx := new(txn); len(want) > 0; want = want[len(tx.popped):] {
			limit, bytes := 1+random.IntN(maxTake), random.IntN(2*maxTake*size)
			var n int
			tx.pieces, n = heaps.popMany(tx.pieces[:0], leastUrgent, limit, bytes, true)
			tx.mergePieces()
			most := min(len(want), limit, max(bytes/size, 1))
			least := most
			if limit >= 256 && len(want) > limit {
				least = min(most, limit-limit/4)
			}
			if n < least || n > most || !slices.Equal(tx.popped, want[:n]) {
				t.Fatalf("seed %d: popped %d entries, which are not the %d to %d most urgent", seed, n, least, most)
			}
		}
	}
}
