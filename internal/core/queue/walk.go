package queue

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/index"
	"github.com/timerd/timerd/internal/refusal"
)

// A cursor is where a walk goes on from. Timers are walked by partition, hash and id, none of
// which changes with growth, freezing, a restart or a new owner. So each is met once.
type cursor struct {
	partition int
	hash      uint64
	id        string
}

// A walk goes through the timers of a queue that match a filter, a span of hashes at a time.
type walk struct {
	tx      *txn
	queue   string
	filter  *pb.Filter
	at      cursor
	scanned int // timers that it has passed, matching or not

	// Buffers for one span.
	keys    []key
	entries []frozen.Entry
	frozen  []frozenTimer
	steps   []walkStep
}

// A walkStep is a resident timer, or else the place of a frozen one in the walk's list.
type walkStep struct {
	key
	generation uint64
	frozen     int
}

// step visits the next span, and leaves no lock held. If visit returns false, it stops with that timer next.
func (w *walk) step(visit func(*key) bool) *refusal.Error {
	tx := w.tx
	defer tx.news.flush()
	defer tx.unlock()
	tb, err := tx.lockTable(w.queue, w.at.partition, uint32(w.at.hash))
	if err != nil {
		return err
	}
	end := w.frozenSpan(tb)
	if end == w.at.hash {
		tx.unlock()
		tx.fetchBlocks(&tx.n.recentBlocks)
		return nil
	}
	var residentEnd uint64
	w.keys, residentEnd = tx.span(tb, w.keys, w.at.hash)
	end = min(end, residentEnd)
	if err := w.gather(tb, end); err != nil {
		return err
	}
	for i := range w.steps {
		s, goOn := &w.steps[i], true
		visitIfMatching := func() { goOn = s.t == nil || !tx.matches(&s.key, w.filter) || visit(&s.key) }
		if s.t == nil {
			tx.withLoan(&s.key, &w.frozen[s.frozen], visitIfMatching)
		} else if s.t.Value.generation == s.generation { // or else a visit has made room by forgetting it
			visitIfMatching()
		}
		if !goOn {
			w.at = cursor{w.at.partition, uint64(s.hash), strings.Clone(s.id)}
			return nil
		}
	}
	if w.at = (cursor{partition: w.at.partition, hash: end}); end == index.End {
		w.at = cursor{partition: w.at.partition + 1}
	}
	return nil
}

// frozenSpan lists the next entries of tb's frozen index, and returns the hash up to which tx has
// read their blocks. If that is no further than the cursor, it has noted the blocks to read.
func (w *walk) frozenSpan(tb *table) (end uint64) {
	w.entries, end = tb.frozen.Span(w.entries[:0], uint32(w.at.hash))
	all := len(w.entries)
	w.entries = slices.DeleteFunc(w.entries, func(e frozen.Entry) bool { return !tb.runOf(e).mayMatch(w.filter) })
	w.scanned += (all - len(w.entries)) / 8 // passing over them is quick, but a page must still end
	slices.Sort(w.entries)
	blocks := &w.tx.blocks
	for _, e := range w.entries {
		r, hash := tb.runOf(e), e.Key().Hash()
		if _, read := blocks.read[blockWith(r, hash)]; read {
			continue
		}
		if hash != w.entries[0].Key().Hash() {
			return uint64(hash)
		}
		for _, e := range w.entries {
			if blocks.hasRoom() || e.Key().Hash() == hash { // those with one hash are needed together
				blocks.want(blockWith(tb.runOf(e), e.Key().Hash()))
			}
		}
		return w.at.hash
	}
	return end
}

// mayMatch reports whether any of r's timers can be in the state that a filter asks for.
func (r *frozenRun) mayMatch(f *pb.Filter) bool {
	switch f.GetState() {
	case absent:
		return !r.ended()
	case ready:
		return r.state() == pending
	}
	return r.state() == f.State
}

// gather puts in order the timers from the cursor up to a hash, but for some that cannot match.
func (w *walk) gather(tb *table, end uint64) *refusal.Error {
	w.steps, w.frozen = w.steps[:0], w.frozen[:0]
	passed := func(hash uint32, id string) bool { return uint64(hash) == w.at.hash && id < w.at.id }
	for _, k := range w.keys {
		if uint64(k.hash) < end && !passed(k.hash, k.id) && w.tx.matches(&k, w.filter) {
			w.steps = append(w.steps, walkStep{key: k, generation: k.t.Value.generation})
		}
	}
	w.scanned += len(w.keys)
	var t frozenTimer
	for _, e := range slices.Compact(w.entries) {
		r, hash := tb.runOf(e), e.Key().Hash()
		if uint64(hash) >= end {
			break
		}
		w.scanned++
		block := w.tx.blocks.read[blockWith(r, hash)]
		for it := range block.Items {
			if it.Hash != hash || !r.has(it.Place) {
				continue
			}
			if block.err = t.decode(r, &it); block.err != nil {
				break
			}
			if t.key == e.Key() && !passed(hash, t.ID) && strings.HasPrefix(t.ID, w.filter.GetIdPrefix()) {
				w.steps = append(w.steps, walkStep{key: key{table: tb, id: t.ID, hash: hash}, frozen: len(w.frozen)})
				w.frozen = append(w.frozen, t)
			}
		}
		if block.err != nil {
			return w.tx.unreadable(r.blob, block.err)
		}
	}
	slices.SortFunc(w.steps, func(a, b walkStep) int {
		if a.hash != b.hash {
			return cmp.Compare(a.hash, b.hash)
		}
		return strings.Compare(a.id, b.id)
	})
	return nil
}

// lockStripe moves tx to the stripe that a hash belongs in.
func (tx *txn) lockStripe(queue string, hash uint32) *stripe {
	for {
		stripes := tx.n.queueNamed(queue).allStripes()
		if s := stripes[stripeOf(hash, len(stripes))]; tx.lock(s) {
			return s
		}
	}
}

// lockTable returns the table that a hash belongs in, for a call to report on.
func (tx *txn) lockTable(queue string, partition int, hash uint32) (*table, *refusal.Error) {
	s := tx.lockStripe(queue, hash)
	p := tx.n.partitions[partition].Load()
	if p == nil || !p.serving.Load() {
		return nil, refusal.NotServing
	}
	tx.draftFor(p).reported = true
	return tx.n.table(s, p), nil
}

// span returns the resident timers of the next stretch of a table, and where the one after begins.
// The keys' ids are the table's own bytes.
func (tx *txn) span(tb *table, keys []key, from uint64) ([]key, uint64) {
	var buffer [stride]index.Entry
	// The index has each hash without the bits that chose the stripe.
	bits, start := tb.s.bits, tb.s.firstHash()
	entries, next := tb.index.Span(buffer[:0], (from-start)<<bits)
	next = start + (next+1<<bits-1)>>bits
	keys = keys[:0]
	for _, e := range entries {
		keys = append(keys, key{table: tb, hash: uint32(start) | e.Hash()>>bits, ref: e.Ref(), t: tb.timer(e.Ref())})
	}
	// Passes of their own let the cache misses overlap.
	for i := range keys {
		tx.prefetched += loadTimer(keys[i].t)
	}
	for i := range keys {
		keys[i].id = tb.idOf(keys[i].t)
		tx.prefetched += tb.loadData(keys[i].t)
	}
	return keys, next
}
