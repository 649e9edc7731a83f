package client

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const (
	// Calls are merged up to these sizes, which are past the point of gain
	// and keep a small call from waiting long behind large ones.
	mergeWeight = 1000
	mergeBytes  = 256 << 10
	// maxUnanswered stays under the depth at which a server pushes back.
	maxUnanswered = 8
)

// A pipe merges calls onto one Batch stream, and opens another when that ends.
// It never sends a call twice: it reports what became of it, and the caller decides.
//
// The server applies a request list by list, not in the order of the calls. That reorders
// nobody: a caller waits for each call, and one that it gave up on is either withdrawn
// or already in an earlier request.
type pipe struct {
	open    context.Context
	nodes   *nodes
	limit   atomic.Int64 // the most weight that the server is believed to take at once
	wake    signal       // tells run that there may be something to send
	stopped chan struct{}

	mu      sync.Mutex
	waiting []*call // not yet in any request
	stream  *stream // nil between streams
	closed  bool
}

func newPipe(open context.Context, nodes *nodes) *pipe {
	p := &pipe{open: open, nodes: nodes, wake: make(signal, 1), stopped: make(chan struct{})}
	p.limit.Store(pb.DefaultMaxBatch)
	go p.run()
	return p
}

// submit takes k, and signals k.done once its replies are in.
func (p *pipe) submit(k *call) {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		k.fail(ErrClosed)
		return
	}
	p.waiting = append(p.waiting, k)
	first := len(p.waiting) == 1
	// A lone caller sends for itself and saves a hand-off. That cannot block:
	// with everything answered, nothing is held back by flow control.
	if s := p.stream; first && s != nil && s.lone && len(s.unanswered) == 0 && p.maybeSend(s) {
		first = len(p.waiting) > 0
	}
	p.mu.Unlock()
	if first {
		p.wake.send()
	}
}

// wait blocks until k is done. After an error k must not be touched again.
func (p *pipe) wait(ctx context.Context, k *call) error {
	cancelled := ctx.Done()
	if cancelled == nil {
		<-k.done // cheaper than a select
		return nil
	}
	select {
	case <-k.done:
		return nil
	case <-cancelled:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiting, k); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
		return ctx.Err()
	}
	select {
	case <-k.done:
		return nil
	default:
		return unknownOutcome(ctx.Err())
	}
}

// run opens streams and sends what callers did not send themselves.
func (p *pipe) run() {
	defer close(p.stopped)
	var receivers sync.WaitGroup
	defer receivers.Wait()
	for {
		select {
		case <-p.wake:
		case <-p.open.Done():
			p.mu.Lock()
			p.closed = true
			p.failWaiting(ErrClosed)
			p.mu.Unlock()
			return
		}
		// Callers come in crowds, woken by one response. Yielding lets the rest join the first.
		runtime.Gosched()

		p.mu.Lock()
		if p.stream == nil && len(p.waiting) > 0 {
			if s := p.connect(); s != nil {
				receivers.Go(func() { p.receive(s) })
			}
		}
		for more := true; more; {
			more = p.stream != nil && p.maybeSend(p.stream)
		}
		p.mu.Unlock()
	}
}

// connect opens a stream or fails the waiting calls. It releases p.mu meanwhile.
func (p *pipe) connect() *stream {
	p.mu.Unlock()
	s, err := openStream(p.open, p.nodes)
	p.mu.Lock()
	if p.open.Err() != nil {
		err = ErrClosed
	}
	if err != nil {
		p.failWaiting(err)
	}
	p.stream = s
	return s
}

func (p *pipe) failWaiting(err error) {
	for _, k := range p.waiting {
		k.fail(err)
	}
	p.waiting = nil
}

// maybeSend sends one request if s can take it. It releases p.mu meanwhile.
func (p *pipe) maybeSend(s *stream) bool {
	if len(p.waiting) == 0 || s.sending || s.retired || len(s.unanswered) >= maxUnanswered {
		return false
	}
	req, wire := newRequest(), newFrame()
	limit := p.chunkWeight()
	for i, k := range p.waiting {
		if i > 0 && (req.weight+k.weight > limit || len(*wire)+len(k.wire) > mergeBytes) {
			break
		}
		req.add(k)
		*wire = append(*wire, k.wire...)
	}
	p.waiting = slices.Delete(p.waiting, 0, len(req.calls))
	s.lone = len(req.calls) == 1 && len(s.unanswered) == 0
	s.unanswered = append(s.unanswered, req)
	s.sending = true
	p.mu.Unlock()
	err := s.rpc.SendMsg(wire)
	p.mu.Lock()
	s.sending = false
	if err != nil {
		s.retired = true // receive learns why, and reports it
	}
	return true
}

// chunkWeight is the most weight to put in one call or request.
func (p *pipe) chunkWeight() int { return min(mergeWeight, int(p.limit.Load())) }

// receive answers the requests of s until it ends.
func (p *pipe) receive(s *stream) {
	var wire frame
	err := s.rpc.RecvMsg(&wire)
	for ; err == nil; err = s.rpc.RecvMsg(&wire) {
		if err = p.answer(s, wire); err != nil {
			break
		}
	}
	s.cancel()
	p.nodes.leave(s.node)
	err = s.unansweredError(p.open, err)

	p.mu.Lock()
	for _, req := range s.unanswered {
		for _, k := range req.calls {
			k.fail(err)
		}
	}
	s.unanswered, p.stream = nil, nil
	p.mu.Unlock()
	p.wake.send()
}

// answer hands a response to the calls of the oldest request.
func (p *pipe) answer(s *stream, wire frame) error {
	p.mu.Lock()
	if len(s.unanswered) == 0 {
		p.mu.Unlock()
		return errors.New("the server answered a request that was not made")
	}
	req := s.unanswered[0]
	p.mu.Unlock()

	if err := req.decode(wire); err != nil {
		return err
	}
	if req.tooLarge {
		p.limit.Store(min(p.limit.Load(), int64(req.weight/2)))
	}
	stuck := s.stuck(req.refused) && len(p.nodes.all) > 1

	p.mu.Lock()
	s.unanswered = slices.Delete(s.unanswered, 0, 1)
	s.retired = s.retired || stuck
	finished := s.retired && len(s.unanswered) == 0
	backlog := len(p.waiting) > 0
	p.mu.Unlock()

	if backlog {
		p.wake.send()
	}
	req.finish()
	if finished {
		s.cancel()
	}
	return nil
}
