package queue

import (
	"cmp"
	"slices"

	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/store/journal"
)

// A runScan is the timers of one run, decoded, and the memory to do that again.
type runScan struct {
	bytes   []byte
	timers  []frozenTimer
	targets []target
}

// decode takes the timers of r that are wanted from its bytes. It goes on past a damaged block.
func (s *runScan) decode(queue string, r *frozenRun, b []byte, wanted func(*frozenTimer) bool) (damage error) {
	s.timers, s.targets = s.timers[:0], s.targets[:0]
	start, _ := r.Range()
	var t frozenTimer
	for i := range r.Blocks() {
		offset, size := r.BlockRange(i)
		block, err := r.OpenBlock(r.name.Blob, i, b[offset-start:][:size])
		for it := range block.Items {
			if err = t.decode(r, &it); err != nil {
				break
			}
			if wanted(&t) {
				s.timers, s.targets = append(s.timers, t), append(s.targets, target{queue, t.ID, r.blob.p, it.Hash})
			}
		}
		damage = cmp.Or(damage, err)
	}
	return damage
}

// scanRun reads a run, and visits those of its timers that are wanted and still frozen there, with their stripes locked.
func (tx *txn) scanRun(s *runScan, r *frozenRun, wanted func(*frozenTimer) bool, visit func(*key, *frozenTimer)) *refusal.Error {
	tx.unlock()
	offset, size := r.Range()
	s.bytes = slices.Grow(s.bytes[:0], size)[:size]
	err := r.blob.p.readBlobs([]journal.BlobRange{{Blob: r.name.Blob, Offset: int64(offset), Into: s.bytes}})
	if err == nil {
		tx.readClocks()
		err = s.decode(r.of.q.name, r, s.bytes, func(t *frozenTimer) bool { return r.has(t.place) && wanted(t) })
		tx.eachResident(s.targets, func(i int, k *key) {
			if t := &s.timers[i]; r.has(t.place) {
				visit(k, t)
			}
		})
	}
	if err == nil || r.live.Load() == 0 { // its blob may have been deleted meanwhile
		return nil
	}
	return tx.unreadable(r.blob, err)
}

func everyTimer(*frozenTimer) bool { return true }
