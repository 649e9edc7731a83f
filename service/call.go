package service

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.uber.org/atomic"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/memory"
	"github.com/timerd/timerd/internal/refusal"
)

// Health checks without a token have these few places, apart from those of clients.
const (
	maxAnonymous              = 512
	maxAnonymousPerConnection = 8
)

var errAnonymous = refusal.Errorf(pb.ReasonTooManyStreams, "too many health checks are open; without a token the limit is %d, and %d on a connection",
	maxAnonymous, maxAnonymousPerConnection)

// A call is a stream or a single call: who made it, and the memory that it holds.
// Its handler sees it as the grpc.ServerStream.
type call struct {
	grpc.ServerStream
	s      *Server
	method *method
	conn   *connection
	grant  *access.Grant // nil for a health check without a token
	token  *tally        // nil where there are no tokens
	isPeer bool

	header  [5]byte // of the request being read
	hold    memory.Hold
	kept    int64         // of the hold, until the handler returns
	unsent  atomic.Int64  // bytes that gRPC has queued
	written atomic.Int64  // bytes that it has passed to the network
	drained chan struct{} // receives when unsent falls; nil unless replies are streamed
}

// A method is what a call's cost depends on.
type method struct {
	grpc.StreamDesc
	manyItems bool  // its request is a list
	reply     int64 // the most memory that its reply takes, unless that follows the request
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// identify runs as a call's headers arrive. What it refuses gets no goroutine and no buffer.
func (s *Server) identify(ctx context.Context, info *tap.Info) (context.Context, error) {
	from, _ := grpcpeer.FromContext(ctx)
	c := &call{s: s, conn: from.AuthInfo.(*connection), isPeer: s.fromPeer(ctx), grant: access.Everything}
	c.hold.Account = c.conn.account
	isHealth := strings.HasPrefix(info.FullMethodName, "/"+healthpb.Health_ServiceDesc.ServiceName+"/")
	var refused *refusal.Error
	if c.isPeer {
		c.conn.isPeer.Store(true)
	} else {
		var header string
		if values := info.Header["authorization"]; len(values) > 0 {
			header = values[0]
		}
		var err error
		if c.grant, err = s.guard.Authenticate(header); err != nil && !isHealth {
			refused = accessRefusal(err)
		}
	}
	if refused == nil && !isHealth && !c.conn.seated.Load() {
		refused = s.roster.seat(c.conn)
	}
	if refused != nil {
		err := statusOf(refused)
		s.metrics.CountCall(info.FullMethodName, err)
		return ctx, err
	}
	if isHealth && !c.conn.seated.Load() {
		c.grant = nil // a full server is still a healthy one
	}
	return context.WithValue(ctx, callKey{}, c), nil
}

func accessRefusal(err error) *refusal.Error {
	if errors.Is(err, access.ErrRightsChanged) {
		return refusal.Errorf(pb.ReasonNotServing, "%v", err)
	}
	return refusal.Errorf(pb.ReasonUnauthenticated, "%v", err)
}

// A registrar puts every method of a service, single calls too, behind call.run.
type registrar struct {
	*grpc.Server
	s *Server
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	guarded := *desc
	guarded.Methods, guarded.Streams = nil, slices.Clone(desc.Streams)
	if !strings.HasPrefix(desc.ServiceName, "timerd.") {
		for i, stream := range desc.Streams {
			guarded.Streams[i].Handler = interruptible(stream.Handler)
		}
	}
	for _, single := range desc.Methods {
		guarded.Streams = append(guarded.Streams, grpc.StreamDesc{
			StreamName: single.MethodName,
			Handler: func(impl any, stream grpc.ServerStream) error {
				resp, err := single.Handler(impl, stream.Context(), stream.RecvMsg, nil)
				if err != nil {
					return err
				}
				return stream.SendMsg(resp)
			},
		})
	}
	for i, stream := range guarded.Streams {
		name := "/" + desc.ServiceName + "/" + stream.StreamName
		m := r.s.describe(name, stream)
		guarded.Streams[i].Handler = func(impl any, stream grpc.ServerStream) error {
			c := callOf(stream.Context())
			c.ServerStream, c.method = stream, m
			err := c.run(impl)
			if !m.ServerStreams { // which no interceptor sees
				r.s.metrics.CountCall(name, err)
			}
			return err
		}
	}
	r.Server.RegisterService(&guarded, impl)
}

// interruptible ends the streams of gRPC's own services, which know nothing of draining or of tokens.
func interruptible(handler grpc.StreamHandler) grpc.StreamHandler {
	return func(impl any, stream grpc.ServerStream) error {
		ctx, cancel := callOf(stream.Context()).whileWelcome()
		defer cancel()
		done := make(chan error, 1)
		go func() { done <- handler(impl, stream) }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *call) run(impl any) error {
	cost := int64(streamCost)
	if c.method.ClientStreams && !c.isPeer {
		cost += c.s.cfg.Limits.window() // the client may fill it whenever the handler is busy
	}
	if c.method.ServerStreams {
		c.drained = make(chan struct{}, 1)
	}
	if c.grant != nil && c.grant != access.Everything {
		c.token = c.s.tallyOf(c.grant)
	}
	defer c.leave(1, cost)
	if refused := c.enter(1, cost); refused != nil {
		return statusOf(refused)
	}
	err := c.method.Handler(impl, c)
	if !c.method.ServerStreams {
		c.hold.Add(-c.kept)
	}
	return err
}

// enter adds to the tallies, and says whether that was too much. The caller must leave either way.
func (c *call) enter(streams, bytes int64) *refusal.Error {
	q := c.s.quota
	if c.grant == nil {
		q.add(0, bytes)
		if all, mine := q.anonymous.Add(streams), c.conn.anonymous.Add(streams); all > maxAnonymous || mine > maxAnonymousPerConnection {
			return errAnonymous
		}
		return nil
	}
	if c.isPeer { // the first node has counted its client
		q.add(0, bytes)
		return nil
	}
	q.add(streams, bytes)
	c.conn.add(streams, bytes)
	if c.token != nil {
		c.token.add(streams, bytes)
	}
	if bytes < 0 {
		return nil
	}
	return q.check(&c.conn.tally, c.token)
}

func (c *call) leave(streams, bytes int64) { _ = c.enter(-streams, -bytes) }

func (s *Server) tallyOf(grant *access.Grant) *tally {
	t, found := s.tokens.Load(grant)
	if !found {
		if t, found = s.tokens.LoadOrStore(grant, new(tally)); !found {
			context.AfterFunc(grant.Life(), func() { s.tokens.Delete(grant) })
		}
	}
	return t.(*tally)
}

// whileWelcome returns a context that also ends when the server drains or the
// caller's token is withdrawn. Its cause is the status to end the stream with.
func (c *call) whileWelcome() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(c.Context())
	life := context.Background()
	if c.grant != nil {
		life = c.grant.Life()
	}
	stopDrain := context.AfterFunc(c.s.drain, func() { cancel(statusOf(refusal.NotServing)) })
	stopLife := context.AfterFunc(life, func() { cancel(statusOf(accessRefusal(context.Cause(life)))) })
	return ctx, func() {
		stopDrain()
		stopLife()
		cancel(nil)
	}
}
