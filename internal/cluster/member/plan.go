package member

import (
	"cmp"
	"slices"

	"github.com/timerd/timerd/internal/store/lease"
)

// nobody owns a partition that is free.
const nobody = 0

// A node's fill is the weight of its partitions, as a part of its capacity. It counts frozen timers too,
// and so can be far above 1: the memory in use rises and falls with each freeze, and would never settle.
// The gaps between these keep a partition from moving back as soon as it has moved.
const (
	roomy      = 0.35 // up to here, only the number of partitions counts
	crowded    = 0.5  // past here, a node gives partitions away
	worthwhile = 0.1  // but only to a node that stays emptier by this much
)

// A share is what the plan gives one node.
type share struct {
	node       int64
	capacity   int64
	used       int64 // bytes
	weight     int64
	leaving    int64 // bytes that it gives away, and still holds meanwhile
	partitions []lease.Partition
}

// eligible returns the nodes that may own partitions. Calls are routed by
// address, so of several nodes that advertise the same one, only the oldest may.
func eligible(nodes []lease.Node) []lease.Node {
	var chosen []lease.Node
	advertised := map[string]bool{}
	for _, n := range nodes {
		if n.Willing && !advertised[n.Address] {
			chosen = append(chosen, n)
		}
		advertised[n.Address] = true
	}
	return chosen
}

// plan returns the node that should own each partition, or nobody if none has room.
//
// There is no coordinator: every node works out the same plan and does its own
// part. Ties always favour the older node, so a plan that is half done leads to
// the same shares. Safety never rests on that: it comes from leases and epochs.
func plan(nodes []lease.Node, partitions []lease.Partition) []int64 {
	var shares []*share
	for _, n := range eligible(nodes) {
		shares = append(shares, &share{node: n.ID, capacity: max(n.Capacity, 1)})
	}
	var free []lease.Partition
	for _, p := range partitions {
		if i := slices.IndexFunc(shares, func(s *share) bool { return s.node == p.Owner }); i >= 0 {
			shares[i].take(p)
		} else {
			free = append(free, p)
		}
	}

	// The largest are the hardest to place.
	slices.SortStableFunc(free, func(a, b lease.Partition) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, p := range free {
		if s := bestFor(p, shares); s != nil {
			s.take(p)
		}
	}
	for moved := true; moved; {
		moved = maybeRelieve(shares) || maybeEvenOut(fewestFirst(shares))
	}

	owners := make([]int64, len(partitions))
	for _, s := range shares {
		for _, p := range s.partitions {
			owners[p.Number] = s.node
		}
	}
	return owners
}

func fewestFirst(shares []*share) []*share {
	return slices.SortedStableFunc(slices.Values(shares), func(a, b *share) int { return len(a.partitions) - len(b.partitions) })
}

// bestFor returns the roomy node with the fewest partitions, or else the one that p would leave emptiest. It is nil if p fits nowhere.
func bestFor(p lease.Partition, shares []*share) *share {
	fitting := slices.DeleteFunc(fewestFirst(shares), func(s *share) bool { return s.used+p.Bytes > s.capacity })
	if len(fitting) == 0 {
		return nil
	}
	return slices.MinFunc(fitting, func(a, b *share) int {
		return cmp.Compare(max(a.fillWith(p), roomy), max(b.fillWith(p), roomy))
	})
}

// maybeRelieve moves a partition from a crowded node to a much emptier one.
func maybeRelieve(shares []*share) bool {
	for _, from := range shares {
		if from.fill() <= crowded {
			continue
		}
		for i, p := range slices.Backward(from.partitions) {
			to := bestFor(p, shares)
			if p.Bytes > 0 && to != nil && to.fillWith(p)+worthwhile < from.fill() && to.hasAmpleRoom(p) {
				from.give(i, to)
				return true
			}
		}
	}
	return false
}

// maybeEvenOut moves a partition from a node that has at least two more than
// another, unless that would make memory less even where it matters.
func maybeEvenOut(shares []*share) bool {
	for _, from := range slices.Backward(shares) {
		for _, to := range shares {
			if len(from.partitions) < len(to.partitions)+2 {
				break
			}
			for i, p := range slices.Backward(from.partitions) {
				if to.fillWith(p) < max(from.fill(), roomy) && to.hasAmpleRoom(p) {
					from.give(i, to)
					return true
				}
			}
		}
	}
	return false
}

func weightOf(p lease.Partition) int64 { return max(p.Weight, p.Bytes) }

func (s *share) fill() float64 { return float64(s.weight) / float64(s.capacity) }

func (s *share) fillWith(p lease.Partition) float64 {
	return float64(s.weight+weightOf(p)) / float64(s.capacity)
}

// A partition that is being served moves only to ample room, or it might find none on arrival.
func (s *share) hasAmpleRoom(p lease.Partition) bool {
	return s.used+s.leaving+p.Bytes+p.Bytes/4 < s.capacity
}

func (s *share) take(p lease.Partition) {
	s.partitions = append(s.partitions, p)
	s.used += p.Bytes
	s.weight += weightOf(p)
}

func (s *share) give(i int, to *share) {
	to.take(s.partitions[i])
	s.used -= s.partitions[i].Bytes
	s.weight -= weightOf(s.partitions[i])
	s.leaving += s.partitions[i].Bytes
	s.partitions = slices.Delete(s.partitions, i, i+1)
}
