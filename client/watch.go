package client

import (
	"context"
	"errors"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// A delivery is a firing in this process's hands.
type delivery struct {
	receipt
	payload    []byte
	deadlineMs int64
	missed     uint64
	attempt    uint32
	overdue    bool
	settled    bool // guarded by consumer.mu
	parcel     *parcel
}

// A parcel is the deliveries of one WatchResponse. They are allocated and tracked together.
type parcel struct {
	deliveries []delivery
	unsettled  int          // guarded by consumer.mu
	lost       *atomic.Bool // the stream has ended, so the server has taken them back
}

func (d *delivery) firing(queue string) Firing {
	return Firing{
		Queue: queue, ID: d.id, Generation: d.generation, Payload: d.payload,
		Deadline: fromUnixMilli(d.deadlineMs), Attempt: d.attempt, Missed: d.missed, Overdue: d.overdue,
	}
}

func decodeParcel(wire frame, lost *atomic.Bool) (*parcel, error) {
	const firingsField = 1
	p := &parcel{lost: lost}
	// Counting first costs less than growing the slice. The second pass reports any error.
	_ = wire.each(func(protowire.Number, []byte) error { p.unsettled++; return nil })
	p.deliveries = make([]delivery, 0, p.unsettled)
	err := wire.each(func(field protowire.Number, item []byte) error {
		if field != firingsField {
			return nil
		}
		var m pb.Firing
		err := m.UnmarshalVT(item)
		p.deliveries = append(p.deliveries, delivery{
			receipt: receipt{m.Id, m.Generation, m.Delivery}, payload: m.Payload, deadlineMs: m.DeadlineMs,
			missed: m.Missed, attempt: m.Attempt, overdue: m.Overdue, parcel: p,
		})
		return err
	})
	p.unsettled = len(p.deliveries)
	return p, err
}

// watch passes a queue's firings to take, through any number of streams,
// until ctx ends or the server refuses for a reason that waiting will not mend.
func (c *Client) watch(ctx context.Context, req *pb.WatchRequest, take func(*parcel)) error {
	const quietFor = time.Second // a planned stop is over sooner, and is not worth a warning
	var r retry
	warned := false
	for {
		n := c.nodes.current.Load()
		attached, err := watchNode(ctx, n, req, take)
		if c.open.Err() != nil {
			return ErrClosed
		}
		passing := resendable(err) || errors.Is(err, ErrUnknownOutcome) ||
			errors.Is(err, ErrTooManyStreams) || errors.Is(err, ErrMemoryFull)
		if !passing {
			return err
		}
		c.nodes.leave(n)
		if attached || r.since.IsZero() {
			r, warned = retry{since: time.Now()}, false
		}
		if !warned && time.Since(r.since) > quietFor {
			c.log.Warn("timerd: not receiving firings; still trying", "queue", req.Queue, "error", err)
			warned = true
		}
		if err := c.sleep(ctx, &r); err != nil {
			return err
		}
	}
}

func watchNode(ctx context.Context, n *node, req *pb.WatchRequest, take func(*parcel)) (attached bool, err error) {
	streamCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	lost := new(atomic.Bool)
	defer lost.Store(true)

	rpc, err := n.api.Watch(streamCtx, req)
	var wire frame
	for err == nil {
		if err = rpc.RecvMsg(&wire); err != nil {
			break
		}
		attached = true
		var p *parcel
		if p, err = decodeParcel(wire, lost); err == nil && p.unsettled > 0 {
			take(p)
		}
	}
	return attached, fromStatus(ctx, n, err)
}

// Wait blocks until one timer fires, acks it and returns it. The timer need not exist yet.
// Wait is served ahead of the queue's consumers, but a timer that fires before Wait has
// attached goes to them. A firing that Wait returns is finished, even if this process then
// dies; for work that must not be lost, use [Client.Consume] with [OnlyID].
func (c *Client) Wait(ctx context.Context, queue, id string) (Firing, error) {
	if id == "" {
		return Firing{}, invalid("id is required")
	}
	waiting, done := context.WithCancel(ctx)
	defer done()
	var fired *Firing
	err := c.Consume(waiting, queue, func(_ context.Context, f Firing) error {
		fired = &f
		done()
		return nil
	}, OnlyID(id), Concurrency(1))
	switch {
	case fired != nil:
		return *fired, nil
	case err != nil:
		return Firing{}, err
	}
	return Firing{}, ctx.Err()
}
