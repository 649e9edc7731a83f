package admission

import (
	"context"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/refusal"
)

// Health checks without a token have these few places, apart from those of clients.
const (
	maxAnonymous              = 512
	MaxAnonymousPerConnection = 8
)

var errAnonymous = refusal.Errorf(pb.ReasonTooManyStreams, "too many health checks are open; without a token the limit is %d, and %d on a connection",
	maxAnonymous, MaxAnonymousPerConnection)

// A Claim is what a call asks to be admitted as.
type Claim struct {
	Grant  *access.Grant // nil for a health check without a token
	IsPeer bool          // another node, which has admitted its own client already
	Duplex bool          // the client sends many requests, and may fill a window at any time
	Watch  bool          // the server sends firings, which the client answers in other calls
	Feeds  int           // that a watch has from other nodes
}

// A Ticket is an admitted call, and the memory that it holds. Do not copy it.
type Ticket struct {
	Hold
	claim   Claim
	conn    *Conn
	slot    slot
	onSpare bool

	unsent  atomic.Int64  // bytes of replies that are queued for the client
	written atomic.Int64  // bytes that have gone to the network
	drained chan struct{} // receives when unsent falls
}

// Open admits a call on conn. Unless it is refused, the caller must Close the Ticket.
func (t *Ticket) Open(conn *Conn, claim Claim) (refused *refusal.Error) {
	t.conn, t.claim, t.account = conn, claim, conn.callAccount
	t.drained = make(chan struct{}, 1)
	switch c := conn.c; {
	case claim.IsPeer || claim.Grant == nil:
		t.slot = slot{c: c, bytes: feedCost}
		t.slot.count(1)
		if claim.Grant != nil {
			return nil
		}
		if all, mine := c.anonymous.Inc(), conn.anonymous.Inc(); all > maxAnonymous || mine > MaxAnonymousPerConnection {
			t.Close()
			return errAnonymous
		}
	case claim.Watch:
		t.account = conn.watchAccount
		return t.openWatch()
	case claim.Duplex:
		t.slot, refused = t.take(1, streamCost+c.limits.Window(), false)
	default:
		t.slot, refused = t.take(1, streamCost, false)
	}
	if refused != nil && t.borrowSpare() {
		return nil
	}
	return refused
}

func (t *Ticket) take(streams, bytes int64, isWatch bool) (slot, *refusal.Error) {
	s := slot{c: t.conn.c, conn: t.conn.tallies.of(isWatch), streams: streams, bytes: bytes}
	if t.claim.Grant != access.Everything {
		s.token = s.c.talliesOf(t.claim.Grant).of(isWatch)
	}
	return s.take(isWatch)
}

// openWatch admits a watch only together with room to answer it, however full the server becomes later.
func (t *Ticket) openWatch() (refused *refusal.Error) {
	conn := t.conn
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.spare.c == nil {
		conn.spare = slot{c: conn.c, streams: 1, bytes: streamCost + conn.c.limits.Window()}
		conn.spare.count(1)
		conn.watches = map[*Ticket]context.CancelCauseFunc{}
	}
	if t.slot, refused = t.take(1, streamCost+int64(t.claim.Feeds)*feedCost, true); refused == nil {
		conn.watches[t] = func(error) {}
	}
	conn.maybeReleaseSpare()
	return refused
}

// CheckFeed refuses another node's feed if a watch would find no memory here. It is the only call between
// nodes that can be refused: the others are brief, but feeds pile up from every node for as long as they last.
func (t *Ticket) CheckFeed() *refusal.Error {
	if c := t.conn.c; !c.hasFree(c.limits.OpenShare() / 16) {
		return c.errMemory("watch")
	}
	return nil
}

// OnDisconnect has a watch ended with ErrBroken or ErrHungUp if its connection ends.
func (t *Ticket) OnDisconnect(end context.CancelCauseFunc) {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	t.conn.watches[t] = end
}

func (t *Ticket) borrowSpare() bool {
	conn := t.conn
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.spare.c != nil && !conn.spareInUse {
		conn.spareInUse, t.onSpare = true, true
	}
	return t.onSpare
}

func (conn *Conn) maybeReleaseSpare() {
	if len(conn.watches) == 0 && !conn.spareInUse {
		conn.spare.release()
	}
}

// Close ends the call. Its Reservations are released separately, as replies can outlast it.
func (t *Ticket) Close() {
	conn := t.conn
	t.slot.release()
	if t.claim.Grant == nil {
		conn.c.anonymous.Dec()
		conn.anonymous.Dec()
	}
	if t.onSpare || t.claim.Watch {
		conn.mu.Lock()
		defer conn.mu.Unlock()
		delete(conn.watches, t)
		conn.spareInUse = conn.spareInUse && !t.onSpare
		conn.maybeReleaseSpare()
	}
}

// ReserveRequest reserves cost bytes for a request that the client has begun to send, once there is room.
func (t *Ticket) ReserveRequest(ctx context.Context, cost, length int64) (Reservation, error) {
	// Two nodes that waited for memory would each hold what the other was waiting
	// for. The first node's budget bounds what it forwards.
	if t.claim.IsPeer || t.claim.Grant == nil {
		return t.Charge(cost), nil
	}
	if r, ok := t.TryReserve(cost); ok {
		return r, nil
	}
	if !t.claim.Duplex && !t.onSpare { // the transport buffers the request meanwhile, which those have paid for
		buffered, refused := t.take(0, min(length, t.conn.c.limits.Window())+1, false)
		if refused != nil {
			return Reservation{}, refused
		}
		defer buffered.release()
	}
	return t.Reserve(ctx, cost)
}

const (
	// MinReply is the least that a queued reply counts as.
	MinReply = 2 << 10
	// MaxUnsent is the bytes queued at which gRPC blocks a sender. Waiting short of that can be interrupted.
	MaxUnsent = 64 << 10
)

// A QueuedReply is an encoded reply that has not yet gone to the network.
type QueuedReply struct {
	ticket  *Ticket
	memory  Reservation
	length  int64
	written atomic.Bool
}

// Queue charges a reply of this length, in a buffer of this capacity, until r.Written is called.
func (t *Ticket) Queue(r *QueuedReply, length, capacity int) {
	r.ticket, r.length, r.memory = t, int64(length), t.Charge(int64(capacity))
	r.memory.mark(true, true)
	t.unsent.Add(max(r.length, MinReply))
}

// Written says that the reply has left, or has been dropped. Only the first call counts.
func (r *QueuedReply) Written() {
	if r.written.Swap(true) {
		return
	}
	r.memory.Release()
	r.ticket.written.Add(r.length)
	r.ticket.unsent.Sub(max(r.length, MinReply))
	select {
	case r.ticket.drained <- struct{}{}:
	default:
	}
}

// Unsent is the bytes of replies that are queued for the client.
func (t *Ticket) Unsent() int64 { return t.unsent.Load() }

// Written is the bytes of replies that have gone to the network.
func (t *Ticket) Written() int64 { return t.written.Load() }

// AwaitReader waits until fewer than this many bytes are queued. Only one goroutine may wait at a time.
func (t *Ticket) AwaitReader(ctx context.Context, queued int64) error {
	for t.Unsent() >= queued {
		select {
		case <-t.drained:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
