package client

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// A firingKey is what all deliveries of one firing have in common.
type firingKey struct {
	id         string
	generation uint64
}

// A receipt names one delivery.
type receipt struct {
	firingKey
	delivery uint64
}

func (r receipt) proto() *pb.Receipt {
	return &pb.Receipt{Id: r.id, Generation: r.generation, Delivery: r.delivery}
}

// A delivery is a firing in this process's hands. It is guarded by consumer.mu.
type delivery struct {
	receipt
	payload    []byte
	headers    map[string]string
	deadlineMs int64
	tickMs     int64
	missed     uint64
	cancel     context.CancelCauseFunc // its handler's context, while that runs
	nextHeld   *delivery               // in its heldSet
	attempt    uint32
	overdue    bool
	stage      stage
}

type stage uint8

const (
	waiting stage = iota
	running
	acking
	stale // it was waiting, and the server has taken it back
)

func (d *delivery) firing(queue string) Firing {
	return Firing{
		Queue: queue, ID: d.id, Generation: d.generation, Payload: d.payload, Headers: d.headers, Tick: fromUnixMilli(d.tickMs),
		Deadline: fromUnixMilli(d.deadlineMs), Attempt: d.attempt, Missed: d.missed, Overdue: d.overdue,
	}
}

// dropContent lets go of what only the handler needs. Deliveries are allocated together,
// and a slow one must not pin its neighbours' payloads.
func (d *delivery) dropContent() { d.payload, d.headers = nil, nil }

// decodeFirings reads a WatchResponse.
func decodeFirings(wire frame) ([]delivery, error) {
	// Counting first costs less than growing the slice. The second pass reports any error.
	count := 0
	_ = batch.EachFiring(wire, func([]byte) error { count++; return nil })
	deliveries := make([]delivery, 0, count)
	err := batch.EachFiring(wire, func(item []byte) error {
		var m pb.Firing
		err := m.UnmarshalVT(item)
		deliveries = append(deliveries, delivery{
			receipt: receipt{firingKey{m.Id, m.Generation}, m.Delivery}, payload: m.Payload, deadlineMs: m.DeadlineMs,
			headers: m.Headers, tickMs: m.TickMs, missed: m.Missed, attempt: m.Attempt, overdue: m.Overdue,
		})
		return err
	})
	return deliveries, err
}

// A receiptCall is an ack, release or extend that has been submitted.
type receiptCall struct {
	*call
	receipts []receipt
}

// submitReceipts sends receipts in as many calls as it takes. The three kinds of request are
// alike on the wire, so each item is rest, the other fields already encoded, and then receipts.
func (c *Client) submitReceipts(list batch.List, rest message, receipts []receipt) []receiptCall {
	const receiptsField = 2
	var sent []receiptCall
	item, limit := newFrame(), c.pipe.chunkWeight()
	defer frames.Put((*[]byte)(item))
	for len(receipts) > 0 {
		*item = append((*item)[:0], make([]byte, rest.SizeVT())...)
		_, _ = rest.MarshalToSizedBufferVT(*item) // encoding fails only for want of room
		n := 0
		for ; n < min(len(receipts), limit) && (n == 0 || len(*item) < mergeBytes); n++ {
			m := receipts[n].proto()
			_, _ = m.MarshalToSizedBufferVT(item.grow(receiptsField, m.SizeVT()))
		}
		k := newCall(list)
		copy(k.wire.grow(list.Number(), len(*item)), *item)
		k.replies, k.weight = append(k.replies, reply{}), n
		c.pipe.submit(k)
		sent, receipts = append(sent, receiptCall{k, receipts[:n]}), receipts[n:]
	}
	return sent
}
