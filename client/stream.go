package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// stuckAfter is how long a node may keep refusing calls before another is tried.
// It may be the one that has lost its database.
const stuckAfter = time.Second

// greetTimeout is how long a new stream may wait for its first response.
const greetTimeout = 2 * connectTimeout

// A stream is one Batch call on one node.
type stream struct {
	node   *node
	rpc    grpc.ClientStream
	cancel context.CancelFunc

	firstRefusal, lastRefusal time.Time // of the current run of refusals; the receiver's

	// Guarded by pipe.mu.
	unanswered []*request // oldest first
	sending    bool       // a goroutine is in SendMsg
	retired    bool       // takes no more requests
	lone       bool       // the last request had one call, and the stream to itself
}

// openStream returns a stream to the first node that answers. It lasts as long as ctx.
func openStream(ctx context.Context, ns *nodes) (*stream, error) {
	var err error
	for n, left := ns.current.Load(), len(ns.all); left > 0; n, left = n.next, left-1 {
		s, failure := greet(ctx, n, n.calls)
		if failure != nil && n.watches.GetState() == connectivity.Ready {
			// However full a server is, it takes one more stream on a connection that has a watch.
			s, failure = greet(ctx, n, n.watches)
		}
		if failure == nil {
			ns.current.Store(n)
			return s, nil
		}
		// What a server said tells more than another's silence.
		if err == nil || errors.Is(err, ErrUnreachable) {
			err = failure
		}
	}
	return nil, err
}

// greet exchanges an empty request before the stream carries calls. Otherwise a stream that
// a closing server never accepted would look like one that broke with its calls applied.
func greet(ctx context.Context, n *node, conn *grpc.ClientConn) (*stream, error) {
	streamCtx, cancel := context.WithCancel(ctx)
	timeout := time.AfterFunc(greetTimeout, cancel)
	rpc, err := pb.NewTimerServiceClient(conn).Batch(streamCtx)
	if err == nil {
		_ = rpc.Send(&pb.BatchRequest{}) // Recv reports why
		_, err = rpc.Recv()
	}
	if !timeout.Stop() {
		err = status.Errorf(codes.Unavailable, "no answer in %v", greetTimeout)
	}
	if err != nil {
		cancel()
		return nil, fromStatus(ctx, n, err)
	}
	return &stream{node: n, rpc: rpc, cancel: cancel}, nil
}

// unansweredError says what became of the requests left unanswered when s ended with err.
func (s *stream) unansweredError(open context.Context, err error) error {
	switch {
	case open.Err() != nil:
		return unknownOutcome(ErrClosed)
	case status.Code(err) == codes.Aborted: // a draining server has answered all that it accepted
		return fromStatus(open, s.node, err)
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return unknownOutcome(fmt.Errorf("the stream to %s ended: %s", s.node.addr, status.Convert(err).Message()))
}

// stuck notes whether a response held a refusal, and reports whether they have gone on too long.
func (s *stream) stuck(refused bool) bool {
	if !refused {
		return false
	}
	now := time.Now()
	if now.Sub(s.lastRefusal) > stuckAfter {
		s.firstRefusal = now
	}
	s.lastRefusal = now
	return now.Sub(s.firstRefusal) > stuckAfter
}
