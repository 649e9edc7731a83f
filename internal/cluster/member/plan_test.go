package member

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/timerd/timerd/internal/store/lease"
)

// A model is a cluster whose nodes follow the plan one step at a time, in any order.
type model struct {
	nodes      []lease.Node
	partitions []lease.Partition
	joined     int64
}

func newModel(partitions int) *model {
	m := &model{partitions: make([]lease.Partition, partitions)}
	for i := range m.partitions {
		m.partitions[i].Number = i
	}
	return m
}

func (m *model) join(capacity int64) int64 {
	m.joined++
	m.nodes = append(m.nodes, lease.Node{ID: m.joined, Address: fmt.Sprint(m.joined), Capacity: capacity, Willing: true})
	return m.joined
}

func (m *model) leave(i int) (freed int) {
	for j, p := range m.partitions {
		if p.Owner == m.nodes[i].ID {
			m.partitions[j].Owner = nobody
			freed++
		}
	}
	m.nodes = slices.Delete(m.nodes, i, i+1)
	return freed
}

func (m *model) node(id int64) *lease.Node {
	return &m.nodes[slices.IndexFunc(m.nodes, func(n lease.Node) bool { return n.ID == id })]
}

func (m *model) used(id int64) (bytes int64) {
	for _, p := range m.partitions {
		if p.Owner == id {
			bytes += p.Bytes
		}
	}
	return bytes
}

// settle returns how many times a partition was acquired.
func (m *model) settle(t *rapid.T) (moves int) {
	for range 20 * len(m.partitions) {
		owners := plan(m.nodes, m.partitions)
		misplaced := slices.DeleteFunc(slices.Clone(m.partitions), func(p lease.Partition) bool { return p.Owner == owners[p.Number] })
		if len(misplaced) == 0 {
			return moves
		}
		p := &m.partitions[rapid.SampledFrom(misplaced).Draw(t, "next").Number]
		if p.Owner != nobody {
			p.Owner = nobody
			continue
		}
		p.Owner = owners[p.Number]
		moves++
		n := m.node(p.Owner)
		if m.used(n.ID) > max(n.Capacity, 1) {
			t.Fatalf("node %d took partition %d without room for it", n.ID, p.Number)
		}
	}
	t.Fatal("the plan never settles")
	return moves
}

func (m *model) counts() map[int64]int {
	counts := map[int64]int{}
	for _, n := range m.nodes {
		counts[n.ID] = 0
	}
	for _, p := range m.partitions {
		counts[p.Owner]++
	}
	return counts
}

func TestSharesAreEvenAfterTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(rapid.IntRange(1, 40).Draw(t, "partitions"))
		for i := range m.partitions {
			m.partitions[i].Bytes = rapid.Int64Range(0, 1000).Draw(t, "bytes")
		}
		for range 12 {
			var fewest int
			if len(m.nodes) > 1 && rapid.Bool().Draw(t, "leave") {
				fewest = m.leave(rapid.IntRange(0, len(m.nodes)-1).Draw(t, "leaver"))
			} else {
				m.join(1 << 30)
				fewest = len(m.partitions) / len(m.nodes)
			}
			moves, counts := m.settle(t), m.counts()
			shares := slices.Collect(maps.Values(counts))
			if moves != fewest || counts[nobody] > 0 || slices.Max(shares) > slices.Min(shares)+1 {
				t.Fatalf("%d moves, where %d would do, led to %v", moves, fewest, counts)
			}
		}
	})
}

func TestPartitionIsLeftUnownedOnlyIfItFitsNowhere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(rapid.IntRange(1, 20).Draw(t, "partitions"))
		for i := range m.partitions {
			m.partitions[i].Bytes = rapid.Int64Range(0, 100).Draw(t, "bytes")
		}
		for range 6 {
			m.join(rapid.Int64Range(0, 600).Draw(t, "room"))
			if len(m.nodes) > 1 && rapid.Bool().Draw(t, "leave") {
				m.leave(0)
			}
			m.settle(t)
			for _, p := range m.partitions {
				if p.Owner == nobody && slices.ContainsFunc(m.nodes, func(n lease.Node) bool { return n.Capacity-m.used(n.ID) >= p.Bytes }) {
					t.Fatalf("%+v is unowned among %+v", p, m.nodes)
				}
			}
		}
	})
}

// grow adds to every partition, and fails if that overfills a node.
func (m *model) grow(t *rapid.T, bytes int64) {
	for i := range m.partitions {
		m.partitions[i].Bytes += bytes
	}
	for _, n := range m.nodes {
		if used := m.used(n.ID); used > n.Capacity*4/5 { // where one queue is refused
			t.Fatalf("node %d has %d of %d bytes, with the shares %v", n.ID, used, n.Capacity, m.counts())
		}
	}
}

func TestPartitionsLeaveASmallNodeBeforeItIsFull(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(16)
		for _, capacity := range rapid.Permutation([]int64{1024, 1024, 32}).Draw(t, "nodes") {
			m.join(capacity)
			m.settle(t)
		}
		moves := 0
		for range 80 { // until the large nodes are over half full too
			m.grow(t, 1)
			moves += m.settle(t)
		}
		if moves > 7 {
			t.Fatalf("%d moves took at most 6 partitions off the small node, and led to %v", moves, m.counts())
		}
	})
}

func TestSizesThatWaverMoveNothingBackAndForth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(16)
		for range rapid.IntRange(2, 5).Draw(t, "nodes") {
			m.join(rapid.Int64Range(20_000, 400_000).Draw(t, "capacity"))
		}
		size := rapid.Int64Range(100, 12_000).Draw(t, "size")
		waver := func() (moves int) {
			for _, percent := range []int64{103, 97} {
				for i := range m.partitions {
					m.partitions[i].Bytes = size * percent / 100
				}
				moves += m.settle(t)
			}
			return moves
		}
		waver()
		waver()
		if moves := waver(); moves > 0 {
			t.Fatalf("%d partitions are still moving among %+v", moves, m.nodes)
		}
	})
}

func TestUnwillingNodesAndNamesakesOwnNothing(t *testing.T) {
	m := newModel(4)
	m.node(m.join(100)).Willing = false
	first := m.join(100)
	m.node(m.join(100)).Address = fmt.Sprint(first)
	m.partitions[0].Owner = 1
	if got := plan(m.nodes, m.partitions); !slices.Equal(got, []int64{first, first, first, first}) {
		t.Errorf("the plan is %v", got)
	}
}

func TestNodesThatFreezeAtDifferentTimesMoveNothing(t *testing.T) {
	nodes := []lease.Node{{ID: 1, Address: "a", Capacity: 1000, Willing: true}, {ID: 2, Address: "b", Capacity: 1000, Willing: true}}
	var partitions []lease.Partition
	for p := range 16 { // the second node has just frozen most of its timers
		partitions = append(partitions, lease.Partition{Number: p, Owner: int64(1 + p%2), Bytes: []int64{85, 10}[p%2], Weight: 500})
	}
	for p, owner := range plan(nodes, partitions) {
		if owner != partitions[p].Owner {
			t.Errorf("partition %d is to move", p)
		}
	}
}
