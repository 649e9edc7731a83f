package queue

import (
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
)

// revocations are the latest generations that ended while a consumer may still
// have been working on them. The timer is gone, so nothing else could tell that consumer.
type revocations struct {
	mu           sync.Mutex
	newer, older map[revocation]struct{}
}

// Another owner may have used the same generation for another timer, so the id's hash is part of it.
type revocation struct {
	generation uint64
	hash       uint32
}

func (rs *revocations) add(r revocation) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.newer == nil || len(rs.newer) == pb.MaxInFlight {
		rs.older, rs.newer = rs.newer, map[revocation]struct{}{}
	}
	rs.newer[r] = struct{}{}
}

func (rs *revocations) has(r revocation) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	_, newer := rs.newer[r]
	_, older := rs.older[r]
	return newer || older
}

// revoke is called before k's generation is dropped with a delivery unanswered.
func (tx *txn) revoke(k *key) {
	if f := &k.t.Value; f.has(record.Sent) && f.state() != dead {
		tx.n.revoked.add(revocation{f.generation, k.hash})
	}
}

// isRevoked reports whether the consumer with a stale receipt should abandon its work.
func (tx *txn) isRevoked(k *key, r *pb.Receipt, consumer string) bool {
	if k.live() == nil || k.t.Value.generation != r.Generation {
		return tx.n.revoked.has(revocation{r.Generation, k.hash})
	}
	return k.t.Value.state() == inFlight && (consumer == "" || k.flightOf(k.t).holding.w.consumer != consumer)
}
