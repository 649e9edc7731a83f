package queue

import (
	"context"
	"errors"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/store/journal"
)

// unreadable explains why the timers of a blob that is still in use could not be read.
func (tx *txn) unreadable(b *blob, err error) *refusal.Error {
	if b.p.ctx.Err() != nil || b.p.log.Held() != nil {
		return refusal.NotServing
	}
	name := b.p.log.BlobName(b.number)
	if !errors.Is(err, journal.ErrBlobMissing) && !errors.Is(err, frozen.ErrDamaged) {
		return refusal.Errorf(pb.ReasonNotServing, "frozen timers could not be read from %s: %v; nothing was changed, so try again", name, err)
	}
	tx.counts.DamagedReads++
	if tx.now >= b.suspectUntil.Load() {
		b.suspectUntil.Store(tx.now + int64(time.Minute))
		tx.n.log.Error("frozen timers cannot be read; they are kept, and tried again", "blob", name, "error", err)
	}
	return refusal.Errorf(pb.ReasonDamaged, "frozen timers cannot be read from %s: %v; restore it from a backup, or give them up with timerd purge --damaged", name, err)
}

// purgeDamaged reads all of a queue's runs in p, and removes the timers of the blocks that fail their checks.
func (w *walk) purgeDamaged(ctx context.Context, p *partition, dryRun bool, removed *uint64) *refusal.Error {
	q := w.tx.n.findQueue(w.queue)
	if q == nil {
		return nil
	}
	var scan runScan
	for _, r := range q.matchingRuns(func(r *frozenRun) bool { return r.blob.p == p && !r.filling }) {
		sound := make([]bool, r.Timers)
		err := scan.read(r, func(t *frozenTimer) bool {
			sound[t.place] = true
			return false
		})
		if errors.Is(err, frozen.ErrDamaged) {
			err = w.tx.removeUnsound(r, sound, dryRun, removed)
		}
		if err != nil && r.live.Load() > 0 {
			return w.tx.unreadable(r.blob, err)
		} else if ctx.Err() != nil {
			return refusal.OutcomeUnknown
		}
	}
	return nil
}

// removeUnsound finds the timers by the blob's directory, as their ids cannot be read.
func (tx *txn) removeUnsound(r *frozenRun, sound []bool, dryRun bool, removed *uint64) error {
	p := r.blob.p
	listings, err := readDirectory(r.name.Blob, p.readBlobs)
	if err != nil {
		return err
	}
	defer tx.unlock()
	for place, t := range listings[r.name.Run].Keys {
		if sound[place] {
			continue
		}
		tb, refused := tx.lockTable(r.of.q.name, p.number, t.Key.Hash())
		if refused != nil || tb.p != p {
			return journal.ErrClosed
		}
		if !r.has(place) {
			continue
		}
		if *removed++; !dryRun {
			tx.removeFrozen(tb, &frozenTimer{run: r, place: place, size: t.Size, key: t.Key})
		}
	}
	return nil
}
