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

func (m *model) join(room int64) int64 {
	m.joined++
	m.nodes = append(m.nodes, lease.Node{ID: m.joined, Address: fmt.Sprint(m.joined), Room: room, Willing: true})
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
			m.node(p.Owner).Room += p.Bytes
			p.Owner = nobody
			continue
		}
		p.Owner = owners[p.Number]
		moves++
		n := m.node(p.Owner)
		if n.Room -= p.Bytes; n.Room < 0 {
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
				if p.Owner == nobody && slices.ContainsFunc(m.nodes, func(n lease.Node) bool { return n.Room >= p.Bytes }) {
					t.Fatalf("%+v is unowned among %+v", p, m.nodes)
				}
			}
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
