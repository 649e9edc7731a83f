package client

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Firing is a timer that has come due. It may be delivered more than once;
// (Queue, ID, Generation) is the key to deduplicate on.
type Firing struct {
	Queue, ID  string
	Generation uint64
	Payload    []byte
	Deadline   time.Time
	Attempt    uint32 // one more than the failed attempts
	Missed     uint64 // ticks of a repeating timer that were skipped before this one
	Overdue    bool   // it waited past its priority's patience
}

// A Handler does the work of one firing. Returning nil finishes the firing. An error or a panic
// is a failed attempt, retried after a backoff. See also [RetryAfter], [GiveUp] and [Snooze].
type Handler func(ctx context.Context, f Firing) error

// RetryAfter is a handler's error for a failed attempt that should be retried after d.
func RetryAfter(d time.Duration, err error) error {
	return &failure{cause: err, retryAfter: max(d, time.Millisecond)} // zero would ask for the backoff
}

// GiveUp is a handler's error for a failure that no retry will mend.
// A one-shot timer becomes Dead, and a repeating one moves to its next tick.
func GiveUp(err error) error { return &failure{cause: err, giveUp: true} }

// Snooze is returned by a handler to be called again after d, as a new generation, without
// spending an attempt. Zero yields to more urgent firings and keeps this one's place in line.
// A payload that is not nil replaces the timer's, to carry progress forward.
func Snooze(d time.Duration, payload []byte) error {
	return &snooze{delay: max(d, 0), payload: payload}
}

type failure struct {
	cause      error
	retryAfter time.Duration
	giveUp     bool
}

func (f *failure) Unwrap() error { return f.cause }

func (f *failure) Error() string {
	if f.cause == nil {
		return "failed"
	}
	return f.cause.Error()
}

type snooze struct {
	delay   time.Duration
	payload []byte
}

func (s *snooze) Error() string { return "snoozed for " + s.delay.String() }

// A receipt names one delivery.
type receipt struct {
	id                   string
	generation, delivery uint64
}

// handBack nacks or snoozes a firing, as its handler's error asks.
func (c *Client) handBack(ctx context.Context, queue string, r receipt, verdict error) error {
	const maxReason = 1 << 10 // the server keeps no more
	proof := &pb.Receipt{Id: r.id, Generation: r.generation, Delivery: r.delivery}
	if s, ok := errors.AsType[*snooze](verdict); ok {
		err := c.send(ctx, snoozes, &pb.SnoozeRequest{Queue: queue, Receipt: proof, DelayMs: millis(s.delay), Payload: s.payload})
		if err == nil || errors.Is(err, ErrUnknownOutcome) || resendable(err) {
			return err
		}
		verdict = err // a snooze that is refused is a failed attempt, with the refusal as its reason
	}
	reason := verdict.Error()
	m := &pb.NackRequest{Queue: queue, Receipt: proof, Reason: strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "?")}
	if f, ok := errors.AsType[*failure](verdict); ok {
		m.RetryAfterMs, m.GiveUp = millis(f.retryAfter), f.giveUp
	}
	return c.send(ctx, nacks, m)
}

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

func (c *Client) send(ctx context.Context, list protowire.Number, m message) error {
	k := newCall(list)
	buf, err := k.add(m.SizeVT())
	if err != nil {
		return err
	}
	if _, err := m.MarshalToSizedBufferVT(buf); err != nil {
		return err
	}
	_, err = c.do(ctx, k)
	return err
}

// sendReceipts acks or extends firings. Both are harmless to repeat,
// so here an unknown outcome is sent again too.
func (c *Client) sendReceipts(ctx context.Context, list protowire.Number, queue string, receipts []receipt) error {
	var r retry
	for len(receipts) > 0 {
		k := newCall(list)
		if err := encodeReceipts(k, queue, receipts[:min(len(receipts), int(c.pipe.limit.Load()))]); err != nil {
			return err
		}
		got, err := c.roundTrip(ctx, k)
		if err != nil {
			return err
		}
		sent := k.weight
		calls.Put(k)
		if got.err == nil {
			receipts, r = receipts[sent:], retry{}
			continue
		}
		if errors.Is(got.err, ErrUnknownOutcome) {
			got.err = &Error{Reason: reasonUnreachable, Message: got.err.Error()}
		}
		if err := c.again(ctx, &r, got.err); err != nil {
			return err
		}
	}
	return nil
}

// encodeReceipts adds an AckRequest or ExtendRequest, which are alike on the wire,
// with as many of the receipts as fit. k.weight says how many that is.
func encodeReceipts(k *call, queue string, receipts []receipt) error {
	const queueField, receiptsField = 1, 2
	item := newFrame()
	defer frames.Put((*[]byte)(item))
	copy(item.grow(queueField, len(queue)), queue)
	n := 0
	for ; n < len(receipts) && len(*item) < mergeBytes; n++ {
		m := pb.Receipt{Id: receipts[n].id, Generation: receipts[n].generation, Delivery: receipts[n].delivery}
		if _, err := m.MarshalToSizedBufferVT(item.grow(receiptsField, m.SizeVT())); err != nil {
			return err
		}
	}
	buf, err := k.add(len(*item))
	copy(buf, *item)
	k.weight = n
	return err
}
