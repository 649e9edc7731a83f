package client

import (
	"context"
	"fmt"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// maxItemBytes leaves room in a request for the item's tag and length.
const maxItemBytes = pb.MaxMessage - 8

// A call is one caller's share of a Batch request: some items of one list.
// Between submit and done it belongs to the pipe.
type call struct {
	list    batch.List
	wire    frame   // the items; requests are calls laid end to end
	replies []reply // one per item
	weight  int     // operations or receipts, as the server counts them
	done    chan struct{}
}

type reply struct {
	outcome    pb.Outcome
	state      pb.State
	stopped    bool
	generation uint64
	deadlineMs int64
	extended   *pb.ExtendResponse // nil unless some receipt was stale
	err        error
}

var calls = sync.Pool{New: func() any { return &call{done: make(chan struct{}, 1)} }}

func newCall(list batch.List) *call {
	k := calls.Get().(*call)
	k.list, k.wire, k.replies, k.weight = list, k.wire[:0], k.replies[:0], 0
	return k
}

// add makes room for an item of size bytes, and returns it to be filled in.
func (k *call) add(size int) ([]byte, error) {
	if size > maxItemBytes {
		return nil, &Error{
			Reason:  pb.ReasonRequestTooLarge,
			Message: fmt.Sprintf("the request is %d bytes; the limit is %d", size, maxItemBytes),
		}
	}
	k.replies = append(k.replies, reply{})
	k.weight++
	return k.wire.grow(k.list.Number(), size), nil
}

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

// addMessage adds m as an item. It moves m to the heap, so the hot paths call add themselves.
func (k *call) addMessage(m message) error {
	buf, err := k.add(m.SizeVT())
	if err == nil {
		_, err = m.MarshalToSizedBufferVT(buf)
	}
	return err
}

// fail ends k with the same error for every item.
func (k *call) fail(err error) {
	for i := range k.replies {
		k.replies[i] = reply{err: err}
	}
	k.done <- struct{}{}
}

// roundTrip sends a call of one item once. Unless it returns an error, k is the caller's again.
func (c *Client) roundTrip(ctx context.Context, k *call) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	c.pipe.submit(k)
	if err := c.pipe.wait(ctx, k); err != nil {
		return reply{}, err
	}
	return k.replies[0], nil
}

// await returns the reply to a submitted call of one item, and consumes the call.
func (c *Client) await(ctx context.Context, k *call) reply {
	if err := c.pipe.wait(ctx, k); err != nil {
		return reply{err: err}
	}
	defer calls.Put(k)
	return k.replies[0]
}

// do sends a call of one item until it is answered, and consumes it.
func (c *Client) do(ctx context.Context, k *call) (Result, error) {
	var r retry
	for {
		got, err := c.roundTrip(ctx, k)
		if err != nil {
			return Result{}, err
		}
		if got.err == nil {
			calls.Put(k)
			return got.result(), nil
		}
		if err := c.again(ctx, &r, got.err); err != nil {
			calls.Put(k)
			return Result{}, err
		}
	}
}

func (r *reply) result() Result {
	return Result{Outcome: Outcome(r.outcome), Generation: r.generation, Deadline: fromUnixMilli(r.deadlineMs), State: State(r.state), Stopped: r.stopped}
}
