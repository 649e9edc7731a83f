package queue

import (
	"slices"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/store/journal"
)

// A runScan is the timers of one run, decoded, and the memory to do that again.
type runScan struct {
	bytes   []byte
	timers  []frozenTimer
	targets []target
}

// decode takes the timers of r that are wanted from its bytes. It goes on past a damaged block, and fails if any live timer is in one.
func (s *runScan) decode(queue string, r *frozenRun, b []byte, wanted func(*frozenTimer) bool) error {
	var damage error
	next := 0 // the place after the last that could be read
	passOver := func(end int) {
		for ; next < end; next++ {
			if r.has(next) {
				damage = frozen.ErrDamaged
			}
		}
	}
	s.timers, s.targets = s.timers[:0], s.targets[:0]
	start, _ := r.Range()
	for i := range r.Blocks() {
		offset, size := r.BlockRange(i)
		block, _ := r.OpenBlock(r.name.Blob, i, b[offset-start:][:size]) // a damaged one is empty
		for it := range block.Items {
			s.timers = slices.Grow(s.timers, 1)
			t := &s.timers[:len(s.timers)+1][len(s.timers)] // in place, as it is large
			if t.decode(r, &it) != nil {
				continue
			}
			passOver(it.Place)
			if next++; wanted(t) {
				s.timers, s.targets = s.timers[:len(s.timers)+1], append(s.targets, target{queue, t.ID, r.blob.p, it.Hash})
			}
		}
	}
	passOver(r.Timers)
	return damage
}

// read is decode for a run in the store. It must hold no lock.
func (s *runScan) read(r *frozenRun, wanted func(*frozenTimer) bool) error {
	offset, size := r.Range()
	s.bytes, s.timers, s.targets = slices.Grow(s.bytes[:0], size)[:size], s.timers[:0], s.targets[:0]
	if err := r.blob.p.readBlobs([]journal.BlobRange{{Blob: r.name.Blob, Offset: int64(offset), Into: s.bytes}}); err != nil {
		return err
	}
	return s.decode(r.of.q.name, r, s.bytes, wanted)
}

func everyTimer(*frozenTimer) bool { return true }
