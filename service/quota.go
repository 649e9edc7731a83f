package service

import (
	"sync"

	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// What things take in memory, stacks included, as measured and rounded up.
const (
	processCost    = 56 << 20 // the program, the journal's buffers and the least garbage
	connectionCost = 56 << 10
	tlsCost        = 40 << 10
	streamCost     = 20 << 10
)

// minRemainder is what a server needs besides its timers, however few they are.
const minRemainder = 128 << 20

// remainder is the memory that goes with the timers' limit, which is seven tenths of the whole.
func (l Limits) remainder() int64 { return max(l.Memory/7*3, minRemainder) }

// messageBudget is for the requests and replies that are under way.
func (l Limits) messageBudget() int64 { return min(l.remainder()/6, 512<<20) }

// window is how far a client may send ahead of what the server has asked for, on each stream.
func (l Limits) window() int64 { return min(max(l.remainder()/4096, 64<<10), streamWindow) }

// A tally is the streams of a server, a token or a connection.
type tally struct{ streams, bytes atomic.Int64 }

func (t *tally) add(streams, bytes int64) {
	t.streams.Add(streams)
	t.bytes.Add(bytes)
}

// A quota admits connections and streams, by number and by the memory that they take merely by being open.
//
// They have a share of the remainder. Past it they borrow what the timers have not
// used, which the timers then cannot, so the sum stays inside the whole.
type quota struct {
	node       *queue.Node
	maxStreams int64
	share      int64
	all        tally
	anonymous  atomic.Int64 // health checks without a token

	settingAside sync.Mutex // so that the latest total is the last one stored
}

func newQuota(node *queue.Node, l Limits) *quota {
	return &quota{node: node, maxStreams: int64(l.Streams), share: l.remainder() - l.messageBudget() - processCost}
}

func (q *quota) add(streams, bytes int64) {
	q.all.streams.Add(streams)
	if now := q.all.bytes.Add(bytes); max(now, now-bytes) > q.share {
		q.settingAside.Lock()
		defer q.settingAside.Unlock()
		q.node.SetAside(max(q.all.bytes.Load()-q.share, 0))
	}
}

// hasFree reports whether this many more bytes would fit.
func (q *quota) hasFree(bytes int64) bool {
	short := q.all.bytes.Load() + bytes - q.share
	if short <= 0 {
		return true
	}
	timers := q.node.Usage()
	return short <= timers.MemoryLimit-timers.Memory
}

// check refuses what has just been added, unless the connection leaves others as
// much as it has itself, and the token a quarter as much. token may be nil.
func (q *quota) check(connection, token *tally) *refusal.Error {
	mine, spared, sparedBytes := connection.streams.Load(), connection.streams.Load()-1, connection.bytes.Load()
	whose := "connection"
	if token != nil {
		if streams := token.streams.Load(); streams/4 > spared {
			whose, mine, spared = "token", streams, streams/4
		}
		sparedBytes = max(sparedBytes, token.bytes.Load()/4)
	}
	if open := q.all.streams.Load(); open+spared > q.maxStreams {
		return refusal.Errorf(pb.ReasonTooManyStreams, "%d streams and calls are open, %d of them this %s's; the limit is %d (--max-streams), and part of it is kept for other clients",
			open-1, mine-1, whose, q.maxStreams)
	}
	if !q.hasFree(sparedBytes) {
		return q.errMemory("stream or call")
	}
	return nil
}

func (q *quota) errMemory(what string) *refusal.Error {
	timers := q.node.Usage()
	return refusal.Errorf(pb.ReasonTooManyStreams, "there is no memory for another %s: connections and streams take %s, and timers %s of their %s (--max-memory)",
		what, humanize.IBytes(uint64(q.all.bytes.Load())), humanize.IBytes(uint64(timers.Memory)), humanize.IBytes(uint64(timers.MemoryLimit)))
}
