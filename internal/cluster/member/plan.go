package member

import (
	"cmp"
	"slices"

	"github.com/timerd/timerd/internal/store/lease"
)

// nobody owns a partition that is free.
const nobody = 0

// A share is what the plan gives one node.
type share struct {
	node       int64
	room       int64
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
		shares = append(shares, &share{node: n.ID, room: max(n.Room, 0)})
	}
	var free []lease.Partition
	for _, p := range partitions {
		if i := slices.IndexFunc(shares, func(s *share) bool { return s.node == p.Owner }); i >= 0 {
			shares[i].partitions = append(shares[i].partitions, p)
		} else {
			free = append(free, p)
		}
	}

	// The largest are the hardest to place.
	slices.SortStableFunc(free, func(a, b lease.Partition) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, p := range free {
		for _, s := range fewestFirst(shares) {
			if p.Bytes <= s.room {
				s.take(p)
				break
			}
		}
	}
	for moved := true; moved; {
		moved = maybeMoveOne(fewestFirst(shares))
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

// maybeMoveOne moves a partition from a node that has at least two more than another.
func maybeMoveOne(shares []*share) bool {
	for _, from := range slices.Backward(shares) {
		for _, to := range shares {
			if len(from.partitions) < len(to.partitions)+2 {
				break
			}
			for i, p := range slices.Backward(from.partitions) {
				// A partition that is being served moves only to ample room, or it might find none on arrival.
				if p.Bytes+p.Bytes/4 < to.room {
					from.partitions = slices.Delete(from.partitions, i, i+1)
					to.take(p)
					return true
				}
			}
		}
	}
	return false
}

func (s *share) take(p lease.Partition) {
	s.partitions = append(s.partitions, p)
	s.room -= p.Bytes
}
