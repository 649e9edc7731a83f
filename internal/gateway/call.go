package gateway

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/refusal"
)

// A Kind is the shape of a call, on which its cost depends.
type Kind int

// The kinds.
const (
	Single Kind = iota // one item, and a small reply
	Many               // one request with many items or receipts
	Get                // the reply holds a timer
	Page               // the reply holds a page of timers or of queues
	Stream             // any number of requests, each with many items
	Watch              // Watch or Receive
)

const (
	// What one item of a list takes: as an answer, and with its decoded request or its error.
	answerCost = 96
	itemCost   = 320
	// A page of List or the queues of Stats, as messages and encoded.
	pageCost = 4 << 20

	maxAnonymousRequest = 1 << 10
)

// A Call is a stream or a single call: who made it, and what it holds.
type Call struct {
	g          *Gateway
	conn       *admission.Conn
	grant      *access.Grant // nil for a health check without a token
	isPeer     bool
	timers     route.Timers
	partitions []int

	kind   Kind
	lane   route.Lane
	ticket admission.Ticket
}

// Open admits the call. Unless it is refused, the caller must Close it.
func (c *Call) Open(kind Kind) *refusal.Error {
	if c.kind = kind; kind == Stream {
		c.lane = route.Lane(c.g.lanes.Inc())
	}
	return c.ticket.Open(c.conn, admission.Claim{Grant: c.grant, IsPeer: c.isPeer, Duplex: kind == Stream, Watch: kind == Watch, Feeds: c.timers.Nodes() - 1})
}

// Close ends the call.
func (c *Call) Close() { c.ticket.Close() }

// Ticket is for a protocol that queues replies, to say when they have been written.
func (c *Call) Ticket() *admission.Ticket { return &c.ticket }

// MaxRequest is the most bytes that a request may have, once decompressed.
func (c *Call) MaxRequest() int64 {
	if c.grant == nil {
		return maxAnonymousRequest
	}
	return pb.MaxMessage
}

// CheckSize refuses a request of too many items.
func (c *Call) CheckSize(size int) *refusal.Error {
	if size > c.g.cfg.MaxBatch {
		return refusal.Errorf(pb.ReasonRequestTooLarge, "the request has %d operations or receipts; the limit is %d (--max-batch)", size, c.g.cfg.MaxBatch)
	}
	return nil
}

// ReserveRequest waits for the Cost of a request. Call it before reading the request.
func (c *Call) ReserveRequest(ctx context.Context, length int64) (admission.Reservation, error) {
	if length > c.MaxRequest() {
		return admission.Reservation{}, refusal.Errorf(pb.ReasonRequestTooLarge, "the request is %d bytes; the limit is %d", length, c.MaxRequest())
	}
	return c.ticket.ReserveRequest(ctx, c.Cost(length), length)
}

// Cost is the most memory that a request of this length, and its reply, can take.
func (c *Call) Cost(length int64) int64 {
	cost := 3 * length // its frames, and a copy in a buffer up to twice as large
	switch timer := 2 * int64(c.g.cfg.MaxPayload); c.kind {
	case Many, Stream:
		cost += min(length/2, pb.DefaultMaxBatch) * itemCost
	case Get:
		cost += timer
	case Page:
		cost += pageCost + timer
	}
	return cost
}

// UntilDrainOrRevoke returns a context that also ends when the server drains or the
// caller's token is withdrawn. Its cause is then the refusal to end the stream with.
func (c *Call) UntilDrainOrRevoke(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	life := context.Background()
	if c.grant != nil {
		life = c.grant.Life()
	}
	if c.g.serving.Err() != nil {
		cancel(refusal.NotServing) // at once, where AfterFunc would let a little through
	}
	stopDrain := context.AfterFunc(c.g.serving, func() { cancel(refusal.NotServing) })
	stopLife := context.AfterFunc(life, func() { cancel(tokenRefusal(context.Cause(life))) })
	return ctx, func(cause error) {
		stopDrain()
		stopLife()
		cancel(cause)
	}
}

// AsPeer returns this node's own timers, which only the cluster's other nodes may use directly, and the partitions that the call must cover.
func (c *Call) AsPeer() (*route.Local, []int, *refusal.Error) {
	if !c.isPeer {
		return nil, nil, refusal.Errorf(pb.ReasonPermissionDenied, "PeerService is for the nodes of the cluster; clients call TimerService")
	}
	return c.g.cfg.Local, c.partitions, nil
}
