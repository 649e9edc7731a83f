package peer

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/wire"
)

// maxLinks is how many clients can have batches under way to one peer without sharing a link.
const maxLinks = 64

// A link is a Batch stream to a peer. The peer applies and answers its batches in order, so a slow one
// holds up the rest. Each client therefore gets an idle link, and stays on it while it has batches under way.
type link struct {
	peer   *peer
	cancel context.CancelFunc

	sendMu sync.Mutex // keeps waiting in the order sent
	stream pb.TimerService_BatchClient

	// Guarded by peer.mu.
	waiting []*forward
	load    int // the items and bytes of its batches under way, weighed together
	broken  bool
}

// A forward is a batch that awaits a peer's answer.
type forward struct {
	lane   route.Lane
	load   int
	link   *link
	inTime func() bool // stops the timeout

	answered chan struct{}
	response encoded
	err      *refusal.Error
}

// encoded leaves decoding to the goroutine that wants the message.
type encoded []byte

func (e *encoded) UnmarshalVT(b []byte) error {
	*e = bytes.Clone(b)
	return nil
}

// Apply implements route.Target.
func (p *peer) Apply(ctx context.Context, lane route.Lane, req *pb.BatchRequest) route.Reply {
	f := p.forward(lane, req)
	if f == nil {
		p.pool.cfg.Refresh()
		return route.Refuser{Err: errUnreachable}.Apply(ctx, lane, req)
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
func (p *peer) forward(lane route.Lane, req *pb.BatchRequest) *forward {
	message, err := wire.Encode(req, wire.Buffers)
	if err != nil {
		return nil
	}
	f := &forward{lane: lane, load: 1 + batch.Size(req) + message.Len()/1024, answered: make(chan struct{})}
	l := p.assign(f)
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	if !l.maybeOpen() || !l.expect(f) {
		message.Free()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.unassign(f)
		return nil
	}
	_ = l.stream.SendMsg(message) // a failure ends the stream, which receive sees
	return f
}

// assign chooses f's link: the one that its lane is on, or else an idle one, or else the least busy.
func (p *peer) assign(f *forward) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.lastOnLane[f.lane]; last != nil && !last.link.broken {
		f.link = last.link
	} else if len(p.links) > 0 {
		f.link = slices.MinFunc(p.links, func(a, b *link) int { return cmp.Compare(a.load, b.load) })
		if f.link.load > 0 && len(p.links) < maxLinks {
			f.link = nil
		}
	}
	if f.link == nil {
		f.link = &link{peer: p}
		p.links = append(p.links, f.link)
	}
	if f.link.load += f.load; f.lane != route.NoLane {
		p.lastOnLane[f.lane] = f
	}
	return f.link
}

// unassign undoes assign. The caller holds p.mu.
func (p *peer) unassign(f *forward) {
	if f.link.load -= f.load; p.lastOnLane[f.lane] == f {
		delete(p.lastOnLane, f.lane)
	}
}

// maybeOpen reports whether l has had a stream. The caller holds l.sendMu.
func (l *link) maybeOpen() bool {
	if l.cancel != nil {
		return l.stream != nil
	}
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	defer l.peer.pool.cfg.Set.AfterFunc(peerTimeout, l.cancel).Stop()
	stream, err := l.peer.client.Batch(ctx)
	// A node that is closing may drop a new stream unanswered. Let it be one that changes nothing.
	if err != nil || stream.Send(new(pb.BatchRequest)) != nil || stream.RecvMsg(new(encoded)) != nil {
		l.close(errUnreachable)
		return false
	}
	l.stream = stream
	go l.receive()
	return true
}

// expect puts f in line for an answer, unless the link has broken.
func (l *link) expect(f *forward) bool {
	l.peer.mu.Lock()
	defer l.peer.mu.Unlock()
	if !l.broken {
		f.inTime = l.peer.pool.cfg.Set.AfterFunc(peerTimeout, l.cancel).Stop
		l.waiting = append(l.waiting, f)
	}
	return !l.broken
}

func (l *link) receive() {
	for {
		var response encoded
		if err := l.stream.RecvMsg(&response); err != nil {
			l.close(wire.Refusal(err, errNoAnswer)) // a node that ends the stream with a refusal has answered all that it applied
			return
		}
		l.peer.mu.Lock()
		expected := len(l.waiting) > 0
		if expected {
			l.finishFirst(response, nil)
		}
		if l.peer.mu.Unlock(); !expected {
			l.close(errNoAnswer)
			return
		}
	}
}

// finishFirst answers the oldest batch under way. The caller holds peer.mu.
func (l *link) finishFirst(response encoded, err *refusal.Error) {
	f := l.waiting[0]
	l.waiting[0], l.waiting = nil, l.waiting[1:]
	l.peer.unassign(f)
	f.inTime()
	f.response, f.err = response, err
	close(f.answered)
}

// close fails the batches under way.
func (l *link) close(why *refusal.Error) {
	l.cancel()
	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	l.broken = true
	p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
	for len(l.waiting) > 0 {
		l.finishFirst(nil, why)
	}
}

// reachable reports whether the peer has a working link, and opens one if need be.
func (p *peer) reachable() bool {
	probe := new(forward)
	l := p.assign(probe)
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	return l.maybeOpen()
}
