package client

import (
	"bytes"
	"context"
	"errors"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// An outbox is the answers that the server has yet to be sent.
type outbox struct {
	acks, releases []receipt
	verdicts       []*verdict
}

func (o *outbox) empty() bool { return len(o.acks)+len(o.releases)+len(o.verdicts) == 0 }

// A verdict is what a handler's error asks for: a nack or a snooze.
type verdict struct {
	receipt   receipt
	nack      *pb.NackRequest
	snooze    *pb.SnoozeRequest
	cancelled bool // the error is that of a cancelled context
}

// verdictOf returns nil for no error.
func verdictOf(err error) *verdict {
	const maxReason = 1 << 10 // the server keeps no more
	if err == nil {
		return nil
	}
	if s, ok := errors.AsType[*snooze](err); ok {
		// The next handler may reuse the payload's buffer before this is sent.
		return &verdict{snooze: &pb.SnoozeRequest{DelayMs: millis(s.delay), AtMs: unixMilli(s.at), Payload: bytes.Clone(s.payload)}}
	}
	reason := err.Error()
	nack := &pb.NackRequest{Reason: strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "?")}
	if f, ok := errors.AsType[*failure](err); ok {
		nack.RetryAfterMs, nack.GiveUp = millis(f.retryAfter), f.giveUp
	}
	return &verdict{nack: nack, cancelled: errors.Is(err, context.Canceled) || errors.Is(err, ErrRevoked)}
}

// encode returns the call that carries v.
func (v *verdict) encode(queue string) *call {
	if v.snooze != nil {
		v.snooze.Queue, v.snooze.Receipt = queue, v.receipt.proto()
		k := newCall(batch.Snoozes)
		err := k.addMessage(v.snooze)
		if err == nil {
			return k
		}
		v.refuseSnooze(err)
	}
	v.nack.Queue, v.nack.Receipt = queue, v.receipt.proto()
	k := newCall(batch.Nacks)
	_ = k.addMessage(v.nack) // it is far below the limit
	return k
}

// refuseSnooze makes v a failed attempt, with the refusal as its reason.
func (v *verdict) refuseSnooze(err error) { v.snooze, v.nack = nil, verdictOf(err).nack }

// ack keeps d held until the server confirms, so that a redelivery meanwhile is not run. w.mu is held.
func (w *consumer) ack(d *delivery) {
	d.stage = acking
	if w.outbox.acks = append(w.outbox.acks, d.receipt); len(w.outbox.acks) == 1 {
		w.answerNow.send()
	}
}

// handBack forgets d at once, since its retry may arrive before the server's reply. w.mu is held.
func (w *consumer) handBack(d *delivery, v *verdict) {
	w.held.remove(d.firingKey)
	v.receipt = d.receipt
	w.outbox.verdicts = append(w.outbox.verdicts, v)
	w.answerNow.send()
}

// release hands d back with no attempt spent. w.mu is held.
func (w *consumer) release(d *delivery) {
	w.held.remove(d.firingKey)
	d.dropContent()
	w.outbox.releases = append(w.outbox.releases, d.receipt)
	w.answerNow.send()
}

// releaseLast releases the last n firings in line. w.mu is held.
func (w *consumer) releaseLast(n int) {
	kept := len(w.line) - n
	for _, d := range w.line[kept:] {
		w.release(d)
	}
	clear(w.line[kept:])
	w.line = w.line[:kept]
}

// keepAnswering sends whatever has gathered while the last answers were under way.
// It returns once the handlers are done and nothing is left.
func (w *consumer) keepAnswering(handlersDone <-chan struct{}) {
	trouble := outage{consumer: w, what: "answer firings"}
	var out outbox
	for last := false; ; {
		w.mu.Lock()
		w.maybeReplaceStream()
		out, w.outbox = w.outbox, outbox{acks: out.acks[:0]}
		w.mu.Unlock()
		switch {
		case !out.empty():
			if err := w.answer(out); err != nil {
				_ = trouble.wait(w.inTime, err) // if that is cut short, the next try is the last
			} else if w.inTime.Err() == nil {
				trouble.end()
			}
		case last:
			return
		default:
			select {
			case <-w.answerNow:
			case <-handlersDone:
				last = true
			}
		}
	}
}

// answer sends out once. If it puts any back for another try, it returns why.
func (w *consumer) answer(out outbox) (retrying error) {
	c := w.client
	// Releases go first. In a drain they stop the stream, which the others would give new credit.
	released := c.submitReceipts(batch.Releases, &pb.ReleaseRequest{Queue: w.queue, Draining: w.accepting.Err() != nil}, out.releases)
	acked := c.submitReceipts(batch.Acks, &pb.AckRequest{Queue: w.queue}, out.acks)
	handedBack := make([]*call, len(out.verdicts))
	for i, v := range out.verdicts {
		handedBack[i] = v.encode(w.queue)
		c.pipe.submit(handedBack[i])
	}

	var lost error
	again := func(err error) bool {
		switch {
		case err == nil:
		case temporary(err) && w.inTime.Err() == nil || errors.Is(err, errSplit):
			retrying = err
			return true
		default:
			lost = err
		}
		return false
	}
	var left outbox
	for _, sent := range released {
		if again(c.await(w.connected, sent.call).err) {
			left.releases = append(left.releases, sent.receipts...)
		}
	}
	for _, sent := range acked {
		if again(c.await(w.connected, sent.call).err) {
			left.acks = append(left.acks, sent.receipts...)
		} else {
			w.forget(sent.receipts)
		}
	}
	for i, v := range out.verdicts {
		err := c.await(w.connected, handedBack[i]).err
		if v.snooze != nil && (noRoom(err) || errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge)) {
			v.refuseSnooze(err)
		} else if !again(err) {
			continue
		}
		left.verdicts = append(left.verdicts, v)
	}

	w.mu.Lock()
	w.outbox.acks = append(w.outbox.acks, left.acks...)
	w.outbox.releases = append(w.outbox.releases, left.releases...)
	w.outbox.verdicts = append(w.outbox.verdicts, left.verdicts...)
	w.mu.Unlock()
	if lost != nil {
		w.giveUpAnswers(lost)
	}
	return retrying
}

// forget ends the hold on firings that have been acked.
func (w *consumer) forget(acked []receipt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range acked {
		w.held.remove(r.firingKey)
	}
}

func (w *consumer) giveUpAnswers(err error) {
	w.client.log.Warn("timerd: gave up answering; firings may be delivered again", "queue", w.queue, "error", err)
	w.lostAnswer = err
	if w.inTime.Err() == nil {
		w.fail(err)
	}
}
