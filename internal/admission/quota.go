package admission

import (
	"container/list"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// A Controller admits one server's connections and calls.
//
// They have a share of memory to themselves. Past it they borrow what timers have
// not used, which timers then cannot have, so the sum stays inside the whole.
type Controller struct {
	limits   Limits
	node     *queue.Node
	log      *slog.Logger
	connCost int64
	budget   *budget

	open      tally        // every connection and call
	anonymous atomic.Int64 // health checks without a token
	tokens    sync.Map     // the *tallies of each *access.Grant
	lastWarn  atomic.Int64 // in Unix seconds

	borrowMu sync.Mutex // so that the node is told the latest total last

	mu              sync.Mutex
	conns           map[*Conn]struct{}
	unauthenticated [2]list.List   // by Port, oldest first
	byHost          map[string]int // admitted connections
}

// New returns a Controller that shares the memory limit with node's timers.
func New(limits Limits, node *queue.Node, overTLS bool, log *slog.Logger) *Controller {
	c := &Controller{
		limits: limits, node: node, log: log, connCost: connectionCost, budget: newBudget(limits.MessageBudget()),
		conns: map[*Conn]struct{}{}, byHost: map[string]int{},
	}
	if overTLS {
		c.connCost += tlsCost
	}
	return c
}

// Limits returns the resolved limits.
func (c *Controller) Limits() Limits { return c.limits }

// Usage is what clients hold at one moment.
type Usage struct {
	MessageBytes int64 // of requests and replies
	OpenBytes    int64 // that connections and calls take by being open
	Streams      int64
	Anonymous    int64
}

// Usage returns what clients hold now.
func (c *Controller) Usage() Usage {
	return Usage{c.budget.used.Load(), c.open.bytes.Load(), c.open.streams.Load(), c.anonymous.Load()}
}

// Warn logs something that clients bring about, at most once a second.
func (c *Controller) Warn(message string, attrs ...any) {
	if now := time.Now().Unix(); c.lastWarn.Swap(now) != now {
		c.log.Warn(message, attrs...)
	}
}

// A tally is some open streams and their memory.
type tally struct{ streams, bytes atomic.Int64 }

func (t *tally) add(streams, bytes int64) {
	t.streams.Add(streams)
	t.bytes.Add(bytes)
}

// tallies counts a connection's or a token's watches apart from its other calls,
// so that its watches never count against the calls that answer them.
type tallies struct{ watches, calls tally }

func (t *tallies) of(isWatch bool) *tally {
	if isWatch {
		return &t.watches
	}
	return &t.calls
}

func (c *Controller) talliesOf(grant *access.Grant) *tallies {
	t, found := c.tokens.Load(grant)
	if !found {
		if t, found = c.tokens.LoadOrStore(grant, new(tallies)); !found {
			context.AfterFunc(grant.Life(), func() { c.tokens.Delete(grant) })
		}
	}
	return t.(*tallies)
}

// add changes the server's total, and tells the node how much of it is borrowed from timers.
func (c *Controller) add(streams, bytes int64) {
	c.open.streams.Add(streams)
	if now, share := c.open.bytes.Add(bytes), c.limits.OpenShare(); max(now, now-bytes) > share {
		c.borrowMu.Lock()
		defer c.borrowMu.Unlock()
		c.node.SetAside(max(c.open.bytes.Load()-share, 0))
	}
}

// hasFree reports whether this many more bytes would fit.
func (c *Controller) hasFree(bytes int64) bool {
	short := c.open.bytes.Load() + bytes - c.limits.OpenShare()
	if short <= 0 {
		return true
	}
	timers := c.node.Usage()
	return short <= timers.MemoryLimit-timers.Memory
}

// A slot is a counted part of the quota.
type slot struct {
	c              *Controller
	conn, token    *tally // nil where they do not apply
	streams, bytes int64
}

func (s slot) count(sign int64) {
	s.c.add(sign*s.streams, sign*s.bytes)
	for _, t := range [...]*tally{s.conn, s.token} {
		if t != nil {
			t.add(sign*s.streams, sign*s.bytes)
		}
	}
}

func (s *slot) release() {
	if s.c != nil {
		s.count(-1)
		*s = slot{}
	}
}

// take counts a client's slot, unless that leaves too little for others. A connection must leave as
// much as it has, a token a quarter of what it has, and a watch an eighth of everything.
func (s slot) take(isWatch bool) (slot, *refusal.Error) {
	s.count(1)
	limit, mine, whose := int64(s.c.limits.Streams), s.conn.streams.Load(), "connection"
	leave, leaveBytes := mine-1, s.conn.bytes.Load()
	if s.token != nil {
		if streams := s.token.streams.Load(); streams/4 > leave {
			whose, mine, leave = "token", streams, streams/4
		}
		leaveBytes = max(leaveBytes, s.token.bytes.Load()/4)
	}
	keptFor := "other clients"
	if isWatch {
		keptFor = "other clients, and for answering firings; watch fewer queues, or raise the limit"
		leave, leaveBytes = max(leave, limit/8), max(leaveBytes, s.c.limits.OpenShare()/8)
	}
	var refused *refusal.Error
	if open := s.c.open.streams.Load(); open+leave > limit {
		refused = refusal.Errorf(pb.ReasonTooManyStreams, "%d streams and calls are open, %d of them this %s's; the limit is %d (--max-streams), and part of it is kept for %s",
			open-1, mine-1, whose, limit, keptFor)
	} else if !s.c.hasFree(leaveBytes) {
		refused = s.c.errMemory("stream or call")
	}
	if refused != nil {
		s.release()
	}
	return s, refused
}

func (c *Controller) errMemory(what string) *refusal.Error {
	timers := c.node.Usage()
	return refusal.Errorf(pb.ReasonTooManyStreams, "there is no memory for another %s: connections and streams take %s, and timers %s of their %s (--max-memory)",
		what, humanize.IBytes(uint64(c.open.bytes.Load())), humanize.IBytes(uint64(timers.Memory)), humanize.IBytes(uint64(timers.MemoryLimit)))
}
