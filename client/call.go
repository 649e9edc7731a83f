package client

import (
	"context"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// The lists of BatchRequest and BatchResponse, by field number.
const (
	schedules protowire.Number = iota + 1
	reschedules
	stops
	acks
	nacks
	snoozes
	extends
	restores
	lists

	batchErrors protowire.Number = 15
)

// maxItemBytes leaves room in a request for the item's tag and length.
const maxItemBytes = pb.MaxMessage - 8

// A call is one caller's share of a Batch request: some items of one list.
// Between submit and done it belongs to the pipe.
type call struct {
	list    protowire.Number
	wire    frame   // the items; requests are calls laid end to end
	replies []reply // one per item
	weight  int     // operations or receipts, as the server counts them
	done    chan struct{}
}

type reply struct {
	outcome    pb.Outcome
	generation uint64
	deadlineMs int64
	err        error
}

var calls = sync.Pool{New: func() any { return &call{done: make(chan struct{}, 1)} }}

func newCall(list protowire.Number) *call {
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
	return k.wire.grow(k.list, size), nil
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
	return Result{Outcome: Outcome(r.outcome), Generation: r.generation, Deadline: fromUnixMilli(r.deadlineMs)}
}
