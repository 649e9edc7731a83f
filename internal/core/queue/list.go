package queue

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"runtime"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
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
	resp, bytes, full := new(pb.ListResponse), 0, false
	w := walk{tx: n.begin(), queue: req.Queue, filter: req.Filter, at: at}
	for ; w.at.partition < len(n.partitions) && !full && w.scanned < maxPageScan; runtime.Gosched() {
		err := w.step(func(k *key) bool {
			if full = len(resp.Timers) == pageSize(req) || bytes >= maxPageBytes; !full {
				t := w.tx.describe(k, !req.OmitPayloads)
				resp.Timers, bytes = append(resp.Timers, t), bytes+t.SizeVT()
			}
			return !full
		})
		if err != nil && w.at == at {
			return nil, w.tx.end(), err
		} else if err != nil {
			break
		}
	}
	if w.at.partition < len(n.partitions) {
		resp.NextPageToken = w.at.token()
	}
	return resp, w.tx.end(), nil
}
