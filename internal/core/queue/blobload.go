package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/store/journal"
)

// loggedRuns is what a journal says of its runs.
type loggedRuns struct {
	byName   map[record.RunName]*loggedRun
	last     *loggedRun // operations mostly come a run at a time
	lastName record.RunName
}

type loggedRun struct {
	queue  string
	places []byte
}

func (r *loggedRun) has(place int) bool {
	return place/8 < len(r.places) && r.places[place/8]>>(place%8)&1 != 0
}

func countBits(places []byte) (set int) {
	for _, b := range places {
		set += bits.OnesCount8(b)
	}
	return set
}

// apply takes an OpFreeze, OpThaw or OpRun. If a run's first operations were cut off, an OpRun lies ahead.
func (l *loggedRuns) apply(queue string, op *record.Operation) {
	if l.last == nil || l.lastName != op.Run {
		if l.last, l.lastName = l.byName[op.Run], op.Run; l.last == nil {
			l.last = &loggedRun{queue: strings.Clone(queue)}
			l.byName[op.Run] = l.last
		}
	}
	r := l.last
	switch {
	case op.Code == record.OpRun:
		r.places = slices.Clone(op.Places)
	case op.Code == record.OpFreeze:
		r.places = append(r.places, make([]byte, max(op.Place/8+1-len(r.places), 0))...)
		r.places[op.Place/8] |= 1 << (op.Place % 8)
	case r.has(op.Place):
		r.places[op.Place/8] &^= 1 << (op.Place % 8)
	}
}

// readDirectory returns the runs of a stored blob.
func readDirectory(number uint64, read func([]journal.BlobRange) error) ([]frozen.Listing, error) {
	header := make([]byte, frozen.HeaderSize)
	if err := read([]journal.BlobRange{{Blob: number, Into: header}}); err != nil {
		return nil, err
	}
	offset, size, err := frozen.DirectoryRange(number, header)
	if err != nil {
		return nil, err
	}
	directory := make([]byte, size)
	if err := read([]journal.BlobRange{{Blob: number, Offset: int64(offset), Into: directory}}); err != nil {
		return nil, err
	}
	return frozen.ReadDirectory(number, offset, directory)
}

// loadBlobs indexes the timers that the journal says are frozen. It reads only the blobs' directories.
func (n *Node) loadBlobs(ctx context.Context, p *partition, logged map[record.RunName]*loggedRun) error {
	byBlob, byQueue := map[uint64]map[uint32]*loggedRun{}, map[string]int{}
	for name, r := range logged {
		if live := countBits(r.places); live > 0 {
			if byBlob[name.Blob] == nil {
				byBlob[name.Blob] = map[uint32]*loggedRun{}
			}
			byBlob[name.Blob][name.Run], byQueue[r.queue] = r, byQueue[r.queue]+live
		}
	}
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(runtime.GOMAXPROCS(0) + 1) // one is likely to be waiting for the store
	for _, number := range slices.Sorted(maps.Keys(byBlob)) {
		loads.Go(func() error {
			if err := n.loadBlob(ctx, p, number, byBlob[number], byQueue); err != nil {
				return fmt.Errorf("cannot read the frozen timers in %s: %w", p.log.BlobName(number), err)
			}
			return nil
		})
	}
	return loads.Wait()
}

var errNotTheJournals = errors.New("it does not have the runs that the journal names")

func (n *Node) loadBlob(ctx context.Context, p *partition, number uint64, logged map[uint32]*loggedRun, timersByQueue map[string]int) error {
	listings, err := readDirectory(number, func(ranges []journal.BlobRange) error { return p.log.ReadBlobs(ctx, ranges) })
	if err != nil {
		return err
	}
	b := p.addBlob(number, listings, true)
	defer b.filling.Store(false)
	for i, l := range logged {
		if int(i) >= len(listings) || listings[i].Queue != l.queue {
			return errNotTheJournals
		}
		if err := n.indexRun(b.runs[i], &listings[i], l, timersByQueue[l.queue]); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// indexRun adds a run's live timers to their tables, which are to have so many frozen timers between them.
func (n *Node) indexRun(r *frozenRun, listing *frozen.Listing, logged *loggedRun, expected int) error {
	keys, size := make([]frozen.Key, 0, r.Timers), 0
	for place, t := range listing.Keys {
		if logged.has(place) {
			r.set(place)
			keys, size = append(keys, t.Key), size+t.Size
		}
	}
	if len(keys) != countBits(logged.places) {
		return errNotTheJournals
	}
	tx := n.begin()
	defer tx.end()
	var buffer [stride]frozen.Lookup
	for len(keys) > 0 {
		s := tx.lockStripe(logged.queue, keys[0].Hash())
		if r.of == nil {
			if !n.frozenRunsOf(s.q).register(r) {
				return fmt.Errorf("queue %q would have more than %d runs on this node", logged.queue, frozen.MaxRuns)
			}
			r.addLive(len(keys), size)
			_ = n.admitWithin(s.q, math.MaxInt) // whatever the limit is now
		}
		tb := n.table(s, r.blob.p)
		if tx.touch(tb); s.bits > 0 {
			tb.frozen.Reserve(expected >> s.bits)
		}
		for len(keys) > 0 && s.has(keys[0].Hash()) {
			lookups := buffer[:0]
			for _, key := range keys[:min(len(keys), stride)] {
				if s.has(key.Hash()) {
					lookups = append(lookups, frozen.Lookup{Index: &tb.frozen, Hash: key.Hash()})
				}
			}
			if tb.frozen.Len() > 0 {
				tx.prefetched += frozen.Prefetch(lookups, true)
			}
			for range lookups {
				tb.indexFrozen(r, keys[0])
				keys = keys[1:]
			}
		}
	}
	return nil
}

// lineUpRuns comes once p's clock is known, and before any of its resident timers is ready.
func (n *Node) lineUpRuns(p *partition) {
	for _, q := range n.allQueues() {
		if runs := q.matchingRuns(func(r *frozenRun) bool { return r.blob.p == p }); len(runs) > 0 {
			runs[0].of.lineUp(runs...)
		}
	}
}
