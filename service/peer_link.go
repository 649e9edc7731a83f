package service

import (
	"bytes"
	"context"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// A link is the Batch stream on which every client's items go to one peer.
type link struct {
	stream pb.TimerService_BatchClient
	cancel context.CancelFunc

	mu      sync.Mutex
	waiting []*forward // in the order sent
	broken  bool
}

// A forward is a batch that awaits a peer's answer.
type forward struct {
	answered chan struct{}
	response encoded
	err      *refusal.Error
	inTime   func() bool // stops the timeout
}

// encoded leaves decoding to the goroutine that wants the message.
type encoded []byte

func (e *encoded) UnmarshalVT(b []byte) error {
	*e = bytes.Clone(b)
	return nil
}

func (p *peer) apply(_ context.Context, req *pb.BatchRequest) reply {
	f := p.forward(req)
	if f == nil {
		p.c.member.Refresh()
		return refuse(req, errUnreachable)
	}
	r := newReply()
	queue.Blank(r.BatchResponse, req)
	resp := r.BatchResponse
	r.gather = func(ctx context.Context) {
		select {
		case <-f.answered:
		case <-ctx.Done():
			failAll(resp, errNoAnswer)
			return
		}
		if f.err != nil {
			failAll(resp, f.err)
		} else if decodeAnswers(resp, f.response) != nil {
			failAll(resp, errNoAnswer)
		}
		if len(resp.Errors) > 0 && resp.Errors[0].Reason == pb.ReasonNotServing {
			p.c.member.Refresh()
		}
	}
	return r
}

// forward returns nil if nothing was sent.
func (p *peer) forward(req *pb.BatchRequest) *forward {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.maybeOpenLink() {
		return nil
	}
	l := p.link
	f := &forward{answered: make(chan struct{}), inTime: p.c.s.set.AfterFunc(peerTimeout, l.cancel).Stop}
	l.mu.Lock()
	broken := l.broken
	if !broken {
		l.waiting = append(l.waiting, f)
	}
	l.mu.Unlock()
	if broken {
		f.inTime()
		return nil
	}
	_ = l.stream.Send(req) // a failure ends the stream, which receive sees
	return f
}

// maybeOpenLink reports whether there is a working link. The caller holds p.mu.
func (p *peer) maybeOpenLink() bool {
	if l := p.link; l != nil {
		l.mu.Lock()
		broken := l.broken
		l.mu.Unlock()
		if !broken {
			return true
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer p.c.s.set.AfterFunc(peerTimeout, cancel).Stop()
	stream, err := p.client.Batch(ctx)
	// A node that is closing may drop a new stream unanswered. Let it be one that changes nothing.
	if err != nil || stream.Send(new(pb.BatchRequest)) != nil || stream.RecvMsg(new(encoded)) != nil {
		cancel()
		return false
	}
	p.link = &link{stream: stream, cancel: cancel}
	go p.link.receive()
	return true
}

func (l *link) receive() {
	defer l.cancel()
	for {
		var response encoded
		err := l.stream.RecvMsg(&response)
		l.mu.Lock()
		if err != nil || len(l.waiting) == 0 {
			l.broken = true
			l.mu.Unlock()
			// A node that ends the stream with a refusal has answered all that it applied.
			refused := errNoAnswer
			if err != nil {
				refused = refusalOf(err, errNoAnswer)
			}
			for _, f := range l.waiting {
				f.finish(nil, refused)
			}
			return
		}
		f := l.waiting[0]
		l.waiting[0], l.waiting = nil, l.waiting[1:]
		l.mu.Unlock()
		f.finish(response, nil)
	}
}

func (f *forward) finish(response encoded, err *refusal.Error) {
	f.inTime()
	f.response, f.err = response, err
	close(f.answered)
}

// decodeAnswers fills in a blank response, whose lists already have their lengths.
func decodeAnswers(resp *pb.BatchResponse, b []byte) error {
	var decoded [listCount]int
	for number, item := range fields(b) {
		if number > listCount { // the errors
			e := new(pb.Error)
			if err := e.UnmarshalVT(item); err != nil {
				return err
			}
			resp.Errors = append(resp.Errors, e)
			continue
		}
		if err := lists[number-1].decode(resp, decoded[number-1], item); err != nil {
			return err
		}
		decoded[number-1]++
	}
	return nil
}
