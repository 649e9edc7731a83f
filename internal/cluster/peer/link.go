package peer

import (
	"bytes"
	"context"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/wire"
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

// Apply implements route.Target.
func (p *peer) Apply(ctx context.Context, req *pb.BatchRequest) route.Reply {
	f := p.forward(req)
	if f == nil {
		p.pool.cfg.Refresh()
		return route.Refuser{Err: errUnreachable}.Apply(ctx, req)
	}
	sent := batch.LengthsOf(req)
	return route.Later(req, func(ctx context.Context, resp *pb.BatchResponse) {
		if err := f.await(ctx, sent, resp); err != nil {
			resp.Errors = nil
			batch.FailAll(resp, err)
		}
		if len(resp.Errors) > 0 && resp.Errors[0].Reason == pb.ReasonNotServing {
			p.pool.cfg.Refresh()
		}
	})
}

// await decodes the peer's answer into a blank response.
func (f *forward) await(ctx context.Context, sent batch.Lengths, resp *pb.BatchResponse) *refusal.Error {
	select {
	case <-f.answered:
	case <-ctx.Done():
		return errNoAnswer
	}
	if f.err != nil {
		return f.err
	}
	if batch.ReadResponse(f.response, sent,
		func(list batch.List, i int, answer []byte) error { return list.DecodeAnswer(resp, i, answer) },
		func(_ batch.List, e *pb.Error) { resp.Errors = append(resp.Errors, e) },
	) != nil {
		return errNoAnswer
	}
	return nil
}

// forward returns nil if nothing was sent.
func (p *peer) forward(req *pb.BatchRequest) *forward {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.maybeOpenLink() {
		return nil
	}
	l := p.link
	f := &forward{answered: make(chan struct{}), inTime: p.pool.cfg.Set.AfterFunc(peerTimeout, l.cancel).Stop}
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
	defer p.pool.cfg.Set.AfterFunc(peerTimeout, cancel).Stop()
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
				refused = wire.Refusal(err, errNoAnswer)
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
