package queue

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/index"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	defaultPageSize = 100
	// With the largest payload after it, a page still fits a stock client's message.
	maxPageBytes = 768 << 10
	// A page gives up after this many timers, however few of them matched.
	maxPageScan = 1 << 16
)

func pageSize(req *pb.ListRequest) int {
	return int(min(cmp.Or(req.PageSize, defaultPageSize), pb.MaxPageSize))
}

func (n *Node) checkFilter(queue string, f *pb.Filter) *refusal.Error {
	if state := f.GetState(); state < 0 || state > ended {
		return refusal.Invalid("filter.state %d is not one of the five states", state)
	}
	if ms := f.GetDueBeforeMs(); ms != 0 && ms < earliestMs {
		return refusal.Invalid("filter.due_before_ms is %d, which is before 2001; give milliseconds since the Unix epoch, not seconds", ms)
	}
	return n.limits.checkQueue(queue)
}

func (tx *txn) matches(k *key, f *pb.Filter) bool {
	return (f.GetState() == k.t.Value.state() || f.GetState() == absent && !k.t.Value.ended()) &&
		strings.HasPrefix(k.id, f.GetIdPrefix()) && (f.GetDueBeforeMs() == 0 || tx.listedDeadline(k) < f.DueBeforeMs)
}

// A cursor is where a listing goes on from. Timers are listed by partition, hash
// and id, none of which changes with growth, a restart or a new owner.
type cursor struct {
	partition int
	hash      uint64
	id        string
}

func (c cursor) token() string {
	b := binary.BigEndian.AppendUint32([]byte{byte(c.partition)}, uint32(c.hash))
	return base64.RawURLEncoding.EncodeToString(protowire.AppendString(b, c.id))
}

func (n *Node) parseToken(token string) (cursor, *refusal.Error) {
	if token == "" {
		return cursor{}, nil
	}
	b, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil && len(b) > 5 && int(b[0]) < len(n.partitions) {
		if id, size := protowire.ConsumeString(b[5:]); size == len(b[5:]) {
			return cursor{int(b[0]), uint64(binary.BigEndian.Uint32(b[1:])), id}, nil
		}
	}
	return cursor{}, refusal.Invalid("page_token %.40q did not come from List", token)
}

// PageStart returns the partition in which a page begins.
func (n *Node) PageStart(token string) (int, *refusal.Error) {
	c, err := n.parseToken(token)
	return c.partition, err
}

// List returns a page of a queue. The page ends early at a partition that another node has.
func (n *Node) List(req *pb.ListRequest) (*pb.ListResponse, Commit, *refusal.Error) {
	at, err := n.parseToken(req.PageToken)
	if err = cmp.Or(n.checkFilter(req.Queue, req.Filter), err); err != nil {
		return nil, nil, err
	}
	pg := page{filter: req.Filter, room: pageSize(req), payloads: !req.OmitPayloads}
	tx := n.begin()
	for first := true; at.partition < len(n.partitions) && !pg.full; first = false {
		tb, err := tx.lockTable(req.Queue, at.partition, uint32(at.hash))
		if err != nil && first {
			return nil, tx.end(), err
		} else if err != nil {
			break
		}
		at = pg.fill(tx, tb, at)
		tx.unlock()
		runtime.Gosched()
	}
	resp := &pb.ListResponse{Timers: pg.timers}
	if at.partition < len(n.partitions) {
		resp.NextPageToken = at.token()
	}
	return resp, tx.end(), nil
}

// lockTable returns the table that a hash belongs in, for a call to report on.
func (tx *txn) lockTable(queue string, partition int, hash uint32) (*table, *refusal.Error) {
	for {
		stripes := tx.n.queueNamed(queue).allStripes()
		s := stripes[stripeOf(hash, len(stripes))]
		if !tx.lock(s) {
			continue
		}
		p := tx.n.partitions[partition].Load()
		if p == nil || !p.serving.Load() {
			return nil, refusal.NotServing
		}
		tx.draftFor(p).reported = true
		return tx.n.table(s, p), nil
	}
}

type page struct {
	filter         *pb.Filter
	room           int
	timers         []*pb.Timer
	bytes, scanned int
	full, payloads bool
	keys           []key
}

// fill lists one span of a table, and returns where to go on.
func (pg *page) fill(tx *txn, tb *table, at cursor) cursor {
	var next uint64
	pg.keys, next = tx.span(tb, pg.keys, at.hash)
	pg.scanned += len(pg.keys)
	keys := slices.DeleteFunc(pg.keys, func(k key) bool {
		return uint64(k.hash) == at.hash && k.id < at.id || !tx.matches(&k, pg.filter)
	})
	slices.SortFunc(keys, func(a, b key) int {
		if a.hash != b.hash {
			return cmp.Compare(a.hash, b.hash)
		}
		return strings.Compare(a.id, b.id)
	})
	for i := range keys {
		if pg.full = len(pg.timers) == pg.room || pg.bytes >= maxPageBytes; pg.full {
			return cursor{at.partition, uint64(keys[i].hash), strings.Clone(keys[i].id)}
		}
		t := tx.describe(&keys[i], pg.payloads)
		pg.timers = append(pg.timers, t)
		pg.bytes += t.SizeVT()
	}
	pg.full = pg.scanned >= maxPageScan
	if next == index.End {
		return cursor{partition: at.partition + 1}
	}
	return cursor{partition: at.partition, hash: next}
}

// span returns the timers of the next stretch of a table, and where the one after begins.
// The keys' ids are the table's own bytes.
func (tx *txn) span(tb *table, keys []key, from uint64) ([]key, uint64) {
	var buffer [stride]index.Entry
	// The index has each hash without the bits that chose the stripe.
	bits := tb.s.bits
	start := uint64(tb.s.prefix) << 32 >> bits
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
