package queue

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/store/journal"
)

// A blob is what memory keeps of one in a partition's store.
type blob struct {
	p         *partition
	number    uint64
	inherited bool // an earlier owner wrote it
	runs      []*frozenRun
	size      int64 // of all its timers, zombies included

	live    atomic.Int64 // the size of those that are still frozen in it
	filling atomic.Bool  // it may yet get timers
	// suspectUntil is a while after damage was found in it. Until then that is not logged again, and it is not rewritten.
	suspectUntil atomic.Int64
}

// blobSet is a partition's blobs.
type blobSet struct {
	// inUse is read-locked around each use of the store, so that halt can wait for them to end.
	inUse sync.RWMutex

	mu       sync.Mutex
	byNumber map[uint64]*blob
}

// withStore calls f unless p has halted.
func (p *partition) withStore(f func() error) error {
	if !p.blobs.inUse.TryRLock() {
		return journal.ErrClosed
	}
	defer p.blobs.inUse.RUnlock()
	return f()
}

func (p *partition) readBlobs(ranges []journal.BlobRange) error {
	return p.withStore(func() error { return p.log.ReadBlobs(p.ctx, ranges) })
}

// addBlob makes one that is being filled, with runs that are not yet registered.
func (p *partition) addBlob(number uint64, listings []frozen.Listing, inherited bool) *blob {
	b := &blob{p: p, number: number, inherited: inherited}
	b.filling.Store(true)
	for i := range listings {
		b.runs = append(b.runs, newFrozenRun(b, i, listings[i].Run))
		b.size += int64(listings[i].Size)
	}
	p.blobs.mu.Lock()
	defer p.blobs.mu.Unlock()
	if p.blobs.byNumber == nil {
		p.blobs.byNumber = map[uint64]*blob{}
	}
	p.blobs.byNumber[number] = b
	return b
}

func (p *partition) removeBlob(b *blob) {
	for _, r := range b.runs {
		r.unstore()
	}
	p.blobs.mu.Lock()
	defer p.blobs.mu.Unlock()
	delete(p.blobs.byNumber, b.number)
}

func (p *partition) allBlobs() []*blob {
	p.blobs.mu.Lock()
	defer p.blobs.mu.Unlock()
	return slices.Collect(maps.Values(p.blobs.byNumber))
}

// keepBlobs keeps a partition's blobs in step with its frozen timers, until ctx ends. What fails is tried again.
func (n *Node) keepBlobs(ctx context.Context, p *partition) {
	tidy := false
	n.every(ctx, func() {
		tidy = tidy || p.deleteStrayBlobs(ctx) == nil
		for p.deleteEmptyBlobs(ctx) == nil && n.rewriteBlob(p) {
			n.count(Counts{BlobsRewritten: 1})
		}
	})
}

// deleteStrayBlobs removes those that a crash left behind.
func (p *partition) deleteStrayBlobs(ctx context.Context) error {
	stored, err := p.log.ListBlobs(ctx)
	for _, b := range p.allBlobs() { // after the listing, as a blob is added before it is written
		stored = slices.DeleteFunc(stored, func(number uint64) bool { return number == b.number })
	}
	for ; err == nil && len(stored) > 0; stored = stored[1:] {
		err = p.log.DeleteBlob(ctx, stored[0])
	}
	return err
}

func (p *partition) deleteEmptyBlobs(ctx context.Context) error {
	for _, b := range p.allBlobs() {
		if b.filling.Load() || b.live.Load() > 0 {
			continue
		}
		// Until its last timer's thaw is durable, recovery would need it.
		if err := p.writer.Wait(ctx, p.tail()); err != nil {
			return err
		}
		if err := p.log.DeleteBlob(ctx, b.number); err != nil {
			return err
		}
		p.removeBlob(b)
	}
	return nil
}

// rewriteBlob empties the blob with the most zombies, if a partition's blobs are mostly zombies, and reports
// whether it did. It only thaws the survivors: if memory is still short, the freezer puts them in a new blob.
func (n *Node) rewriteBlob(p *partition) bool {
	var emptiest *blob
	var size, live int64
	for _, b := range p.allBlobs() {
		if b.filling.Load() || b.suspectUntil.Load() > n.set.Now() {
			continue
		}
		size, live = size+b.size, live+b.live.Load()
		if emptiest == nil || b.live.Load()*emptiest.size < emptiest.live.Load()*b.size {
			emptiest = b
		}
	}
	if slack := min(n.logSlack/int64(len(n.partitions)), p.diskSpace().total()/16); size <= 2*live+slack {
		return false
	}
	// The journal needs three times what it holds, which a full disk has only if the blob gives that much back.
	if survivors := emptiest.live.Load(); 3*survivors > emptiest.size && p.checkDisk(int(survivors), 0) != nil {
		return false
	}
	for _, r := range emptiest.runs {
		if r.of != nil && r.live.Load() > 0 && (!n.awaitRoomToThaw() || n.thawRun(r) != nil) {
			return false
		}
	}
	return emptiest.live.Load() == 0
}

// copyRuns logs again which places are live in q's runs in p. That is all that a reclamation copies of frozen timers.
func (p *partition) copyRuns(q *queue) {
	for runs := range slices.Chunk(q.matchingRuns(func(r *frozenRun) bool { return r.blob.p == p }), stride) {
		// With every stripe locked, the journal has each change that the bits show.
		q.withAllStripes(func([]*stripe) {
			ops := record.AppendQueue(nil, q.name)
			for _, r := range runs {
				ops = record.AppendRun(ops, r.name, r.places())
			}
			p.append(ops)
		})
	}
}
