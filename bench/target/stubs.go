package target

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/load"
)

// Stubs calls timerd as any language can: generated stubs, the default protobuf
// codec and default gRPC settings. Batches of one go as unary calls.
type Stubs struct {
	// Watchers is how many watch each queue: by default, one for each connection.
	Watchers int
	// GraceMs is set on every timer.
	GraceMs int64
	// DelayMs, if set, is sent in place of each timer's deadline.
	DelayMs int64
	// Headers are set on every timer.
	Headers map[string]string

	shape   Shape
	conns   []*grpc.ClientConn
	watched atomic.Int64
}

// DialStubs connects to the addresses, which are separated by commas, in turn.
func DialStubs(ctx context.Context, addrs string, shape Shape) (*Stubs, error) {
	nodes := strings.Split(addrs, ",")
	s := &Stubs{Watchers: shape.Conns, shape: shape}
	for n := range shape.Conns {
		conn, err := grpc.NewClient(nodes[n%len(nodes)], grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err == nil {
			s.conns = append(s.conns, conn)
			_, err = s.Stub(n).Stats(ctx, &pb.StatsRequest{}) // Connects before any clock starts.
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// Close drops the connections.
func (s *Stubs) Close() error { return closeAll(s.conns) }

// Stub returns a client on the nth connection.
func (s *Stubs) Stub(n int) pb.TimerServiceClient {
	return pb.NewTimerServiceClient(s.conns[n%len(s.conns)])
}

// A builder makes requests from batches, reusing its messages.
type builder struct {
	options     *pb.Options
	graceMs     int64
	delayMs     *int64
	headers     map[string]string
	request     pb.BatchRequest
	schedules   []*pb.ScheduleRequest
	reschedules []*pb.RescheduleRequest
	stops       []*pb.StopRequest
}

func (s *Stubs) builder() *builder {
	b := &builder{graceMs: s.GraceMs, headers: s.Headers}
	if s.DelayMs != 0 {
		b.delayMs = &s.DelayMs
	}
	return b
}

func (b *builder) due(t *load.Timer) (delayMs *int64, atMs int64) {
	if b.delayMs != nil {
		return b.delayMs, 0
	}
	return nil, t.DeadlineMs
}

// grow returns the first n messages of *pool, making those that are missing.
func grow[T any](pool *[]*T, n int) []*T {
	if missing := n - len(*pool); missing > 0 {
		block := make([]T, missing)
		for i := range block {
			*pool = append(*pool, &block[i])
		}
	}
	return (*pool)[:n]
}

func (b *builder) build(op load.Op, batch []load.Timer) *pb.BatchRequest {
	req := &b.request
	req.Schedules, req.Reschedules, req.Stops = nil, nil, nil
	switch op {
	case load.Schedule:
		if every := batch[0].Every.Milliseconds(); b.options == nil && (every > 0 || b.graceMs > 0) {
			b.options = &pb.Options{EveryMs: every, GraceMs: b.graceMs}
		}
		req.Schedules = grow(&b.schedules, len(batch))
		for i, r := range req.Schedules {
			t := &batch[i]
			r.Queue, r.Id, r.Payload, r.Options, r.Headers = t.Queue, t.ID, t.Payload, b.options, b.headers
			r.DelayMs, r.AtMs = b.due(t)
		}
	case load.Reschedule:
		req.Reschedules = grow(&b.reschedules, len(batch))
		for i, r := range req.Reschedules {
			r.Queue, r.Id = batch[i].Queue, batch[i].ID
			r.DelayMs, r.AtMs = b.due(&batch[i])
		}
	case load.Stop:
		req.Stops = grow(&b.stops, len(batch))
		for i, r := range req.Stops {
			r.Queue, r.Id = batch[i].Queue, batch[i].ID
		}
	}
	return req
}

// Open implements load.Target. Each lane is a Batch stream.
func (s *Stubs) Open(ctx context.Context, n int) (load.Lane, error) {
	b := s.builder()
	if s.shape.Batch == 1 {
		return unary(ctx, s.Stub(n), b), nil
	}
	stream, err := s.Stub(n).Batch(ctx)
	return func(op load.Op, batch []load.Timer) error {
		_ = stream.Send(b.build(op, batch)) // Recv reports why a send failed.
		resp, err := reply(stream)
		if err == nil {
			markWon(batch, resp)
		}
		return err
	}, err
}

func markWon(batch []load.Timer, resp *pb.BatchResponse) {
	for i, r := range resp.Schedules {
		batch[i].Won = r.Previous == pb.Outcome_OUTCOME_NOT_FOUND
	}
	for i, r := range resp.Reschedules {
		batch[i].Won = r.Outcome == pb.Outcome_OUTCOME_IN_TIME
	}
	for i, r := range resp.Stops {
		batch[i].Won = r.Outcome == pb.Outcome_OUTCOME_IN_TIME
	}
}

func reply(stream pb.TimerService_BatchClient) (*pb.BatchResponse, error) {
	resp, err := stream.Recv()
	if err == nil && len(resp.Errors) > 0 {
		err = fmt.Errorf("%d items failed, the first with: %s", len(resp.Errors), resp.Errors[0].Message)
	}
	return resp, err
}

func unary(ctx context.Context, stub pb.TimerServiceClient, b *builder) load.Lane {
	return func(op load.Op, batch []load.Timer) error {
		switch req := b.build(op, batch); op {
		case load.Schedule:
			resp, err := stub.Schedule(ctx, req.Schedules[0])
			batch[0].Won = resp.GetPrevious() == pb.Outcome_OUTCOME_NOT_FOUND
			return err
		case load.Reschedule:
			resp, err := stub.Reschedule(ctx, req.Reschedules[0])
			batch[0].Won = resp.GetOutcome() == pb.Outcome_OUTCOME_IN_TIME
			return err
		default:
			resp, err := stub.Stop(ctx, req.Stops[0])
			batch[0].Won = resp.GetOutcome() == pb.Outcome_OUTCOME_IN_TIME
			return err
		}
	}
}

// Consume implements load.Target.
func (s *Stubs) Consume(ctx context.Context, queue string, receive func([]load.Firing)) error {
	group, ctx := errgroup.WithContext(ctx)
	for range s.Watchers {
		stub := s.Stub(int(s.watched.Inc()))
		group.Go(func() error {
			acks, err := stub.Batch(ctx)
			if err != nil {
				return err
			}
			group.Go(func() error {
				for {
					if _, err := reply(acks); err != nil {
						return err
					}
				}
			})
			return s.watch(ctx, stub, queue, acks, receive)
		})
	}
	return group.Wait()
}

func (s *Stubs) watch(ctx context.Context, stub pb.TimerServiceClient, queue string, acks pb.TimerService_BatchClient, receive func([]load.Firing)) error {
	stream, err := stub.Watch(ctx, &pb.WatchRequest{Queue: queue, MaxInFlight: uint32(s.shape.window())})
	if err != nil {
		return err
	}
	ack := &pb.AckRequest{Queue: queue}
	req := &pb.BatchRequest{Acks: []*pb.AckRequest{ack}}
	var receipts []*pb.Receipt
	var firings []load.Firing
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		if len(resp.Firings) == 0 {
			continue
		}
		firings, ack.Receipts = firings[:0], grow(&receipts, len(resp.Firings))
		for i, f := range resp.Firings {
			firings = append(firings, load.Firing{ID: f.Id, PayloadLen: len(f.Payload), DeadlineMs: f.DeadlineMs})
			r := ack.Receipts[i]
			r.Id, r.Generation, r.Delivery = f.Id, f.Generation, f.Delivery
		}
		receive(firings)
		_ = acks.Send(req) // The reader of its replies reports why a send failed.
	}
}

// Live implements load.Target.
func (s *Stubs) Live(ctx context.Context, queues []string) (int, error) {
	stats, err := s.Stub(0).Stats(ctx, &pb.StatsRequest{})
	live := make(map[string]int)
	for _, q := range stats.GetQueues() {
		live[q.Queue] = int(q.Pending + q.Ready + q.InFlight + q.Dead)
	}
	sum := 0
	for _, queue := range queues {
		sum += live[queue]
	}
	return sum, err
}

// Send applies one batch, and fails if any of its items does.
func (s *Stubs) Send(ctx context.Context, req *pb.BatchRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.Stub(0).Batch(ctx)
	if err == nil {
		_ = stream.Send(req) // Recv reports why a send failed.
		_, err = reply(stream)
	}
	return err
}
