package queue

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/slab"
	"github.com/timerd/timerd/internal/refusal"
)

// soonestStride is how many timers are looked at in one hold of a lock. Most are passed over on their deadline alone.
const soonestStride = 32 * stride

// A place is where a timer comes in a listing by deadline.
type place struct {
	ms int64
	id string
}

func comparePlaces(a, b place) int {
	if a.ms != b.ms {
		return cmp.Compare(a.ms, b.ms)
	}
	return strings.Compare(a.id, b.id)
}

func placeOf(t *pb.Timer) place { return place{t.DeadlineMs, t.Id} }

// No token of a listing by hash starts with this.
const placeTokenPrefix = "~"

func (p place) token() string {
	return placeTokenPrefix + base64.RawURLEncoding.EncodeToString(append(binary.BigEndian.AppendUint64(nil, uint64(p.ms)), p.id...))
}

func parsePlace(token string) (place, *refusal.Error) {
	if token == "" {
		return place{ms: math.MinInt64}, nil
	}
	encoded, ok := strings.CutPrefix(token, placeTokenPrefix)
	b, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || len(b) < 8 {
		return place{}, refusal.Invalid("page_token %.40q did not come from List with by_deadline", token)
	}
	return place{int64(binary.BigEndian.Uint64(b)), string(b[8:])}, nil
}

// A shortlist keeps the first places that it is shown after a given one.
type shortlist struct {
	size   int
	after  place
	cutoff place // nothing from here on can be among them
	places []place
}

func (l *shortlist) wants(p place) bool {
	return comparePlaces(p, l.after) > 0 && comparePlaces(p, l.cutoff) < 0
}

func (l *shortlist) add(p place) {
	if l.wants(p) {
		if l.places = append(l.places, place{p.ms, strings.Clone(p.id)}); len(l.places) == 2*l.size {
			l.trim()
		}
	}
}

func (l *shortlist) trim() {
	slices.SortFunc(l.places, comparePlaces)
	if l.places = slices.Compact(l.places); len(l.places) > l.size { // one that thawed was seen twice
		l.cutoff, l.places = l.places[l.size], l.places[:l.size]
	}
}

// ListByDeadline returns a page of a queue's timers in the given partitions, soonest first.
// Resident timers are in no such order, so it looks at them all, on every P.
func (n *Node) ListByDeadline(ctx context.Context, req *pb.ListRequest, partitions []int) (*pb.ListResponse, Commit, *refusal.Error) {
	after, err := parsePlace(req.PageToken)
	served, notServed := n.served(partitions)
	if err = cmp.Or(n.checkFilter(req.Queue, req.Filter), err, notServed); err != nil {
		return nil, nil, err
	}
	// One more than the page shows whether there is another.
	all := shortlist{size: pageSize(req) + 1, after: after, cutoff: place{ms: math.MaxInt64}}
	if q := n.findQueue(req.Queue); q != nil {
		if err := n.shortlistQueue(ctx, q, served, req.Filter, &all); err != nil {
			return nil, nil, err
		}
	}
	all.trim()

	tx := n.begin()
	resp, bytes := new(pb.ListResponse), 0
	for i, p := range all.places {
		if i == pageSize(req) || bytes >= maxPageBytes {
			resp.NextPageToken = all.places[i-1].token()
			break
		}
		err := tx.withTimer(req.Queue, p.id, func(k *key) {
			if k.t != nil && tx.matches(k, req.Filter) && tx.listedDeadline(k) == p.ms {
				t := tx.describe(k, !req.OmitPayloads)
				resp.Timers, bytes = append(resp.Timers, t), bytes+t.SizeVT()
			}
		})
		if err != nil {
			return nil, tx.end(), err
		}
	}
	commit := tx.end()
	for _, p := range served {
		if commit.need(p, p.tail()); !p.serving.Load() || ctx.Err() != nil {
			return nil, nil, refusal.NotServing
		}
	}
	return resp, commit, nil
}

func (n *Node) shortlistQueue(ctx context.Context, q *queue, partitions []*partition, filter *pb.Filter, all *shortlist) *refusal.Error {
	for {
		// While none can freeze, every timer is in one of these runs or stays in memory.
		q.layout.RLock()
		q.freezing.Lock()
		runs := q.matchingRuns(func(r *frozenRun) bool { return slices.Contains(partitions, r.blob.p) && r.mayMatch(filter) })
		n.shortlistResident(ctx, q, partitions, filter, all)
		q.freezing.Unlock()
		q.layout.RUnlock()
		if again, err := n.shortlistFrozen(ctx, runs, filter, all); !again {
			return err
		}
	}
}

func (n *Node) shortlistResident(ctx context.Context, q *queue, partitions []*partition, filter *pb.Filter, all *shortlist) {
	stripes := q.allStripes()
	lists := slices.Repeat([]shortlist{{size: all.size, after: all.after, cutoff: all.cutoff}}, len(stripes))
	var scans errgroup.Group
	scans.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range stripes {
		scans.Go(func() error {
			for _, p := range partitions {
				for next := slab.Ref(1); next != 0 && ctx.Err() == nil; runtime.Gosched() {
					from := next
					next = 0
					n.withTable(s, p, func(tx *txn, tb *table) { next = tx.shortlistFrom(tb, from, filter, &lists[i]) })
				}
			}
			return nil
		})
	}
	_ = scans.Wait()
	for _, l := range lists {
		all.places = append(all.places, l.places...)
	}
}

// shortlistFrozen reads runs, the soonest first, until no other can have a timer for the list. It looks up
// their zombies too, which may have thawed just now. If a run has gone altogether, the search must begin again.
func (n *Node) shortlistFrozen(ctx context.Context, runs []*frozenRun, filter *pb.Filter, l *shortlist) (again bool, _ *refusal.Error) {
	tx := n.begin()
	defer tx.end()
	offset, now := tx.offset, tx.now
	ms := func(r *frozenRun, due int64) int64 { return (r.engineTime(due, offset) + offset) / millisecond }
	earliestMs := func(r *frozenRun) int64 {
		if r.Lane&frozen.Held != 0 && r.engineTime(r.First, offset) <= now+thawLead { // once ready, they are listed by their deadlines
			return math.MinInt64
		}
		return ms(r, r.First)
	}
	runs = slices.DeleteFunc(runs, func(r *frozenRun) bool {
		return ms(r, r.Last) < l.after.ms || filter.GetDueBeforeMs() != 0 && earliestMs(r) >= filter.DueBeforeMs
	})
	slices.SortFunc(runs, func(a, b *frozenRun) int { return cmp.Compare(earliestMs(a), earliestMs(b)) })
	var scan runScan
	for _, r := range runs {
		if l.trim(); earliestMs(r) > l.cutoff.ms || ctx.Err() != nil {
			break
		}
		err := scan.read(r, func(t *frozenTimer) bool {
			return strings.HasPrefix(t.ID, filter.GetIdPrefix()) && (r.Lane&frozen.Held != 0 || l.wants(place{ms(r, t.Status.Deadline), t.ID}))
		})
		if err != nil && r.live.Load() == 0 {
			return true, nil
		} else if err != nil {
			return false, tx.unreadable(r.blob, err)
		}
		unread := tx.eachTarget(scan.targets, func(_ int, k *key) {
			if k.t != nil && tx.matches(k, filter) {
				l.add(place{tx.listedDeadline(k), k.id})
			}
		})
		for _, err := range unread {
			return false, err
		}
	}
	return false, nil
}

// shortlistFrom looks at a stride of a table, and returns where to go on, or zero at the end.
func (tx *txn) shortlistFrom(tb *table, from slab.Ref, filter *pb.Filter, l *shortlist) slab.Ref {
	ref, end := tb.timers.Next(from), tb.timers.End()
	for left := soonestStride; left > 0 && ref < end; left, ref = left-1, tb.timers.Next(ref+1) {
		// A timer is never listed before its own deadline.
		if t := tb.timer(ref); tx.wallMs(tx.deadlineOf(tb, t)) <= l.cutoff.ms {
			if k := (key{table: tb, id: tb.idOf(t), t: t}); tx.matches(&k, filter) {
				l.add(place{tx.listedDeadline(&k), k.id})
			}
		}
	}
	if ref == end {
		return 0
	}
	return ref
}

// MergeByDeadline makes one page of those that several nodes gave for a request.
func MergeByDeadline(req *pb.ListRequest, pages []*pb.ListResponse) *pb.ListResponse {
	merged, last := new(pb.ListResponse), place{ms: math.MaxInt64}
	for _, page := range pages {
		merged.Timers = append(merged.Timers, page.Timers...)
		// Past the end of one node's page, that node may have timers that are not here.
		if end, err := parsePlace(page.NextPageToken); page.NextPageToken != "" && err == nil && comparePlaces(end, last) < 0 {
			last, merged.NextPageToken = end, page.NextPageToken
		}
	}
	slices.SortFunc(merged.Timers, func(a, b *pb.Timer) int { return comparePlaces(placeOf(a), placeOf(b)) })
	bytes := 0
	for i, t := range merged.Timers {
		if comparePlaces(placeOf(t), last) > 0 {
			merged.Timers = merged.Timers[:i]
			break
		}
		if i == pageSize(req) || bytes >= maxPageBytes {
			merged.Timers, merged.NextPageToken = merged.Timers[:i], placeOf(merged.Timers[i-1]).token()
			break
		}
		bytes += t.SizeVT()
	}
	return merged
}
