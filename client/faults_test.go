package client_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

// keepScheduling makes single and bulk calls, none of which may fail, until finish is called.
// A call that was applied twice would fail too, as ErrAlreadyExists.
func keepScheduling(t *testing.T, c *client.Client) (more func(), finish func() uint64) {
	var made, calls atomic.Uint64
	var stop atomic.Bool
	var wg sync.WaitGroup
	for g := range 8 {
		wg.Go(func() {
			for i := 0; !stop.Load(); i++ {
				items := []client.Schedule{later(fmt.Sprint(g, "-", i))}
				var err error
				if g == 0 {
					for j := range 20 {
						items = append(items, later(fmt.Sprint(g, "-", i, "-", j)))
					}
					_, err = c.ScheduleMany(t.Context(), items)
				} else {
					_, err = c.Schedule(t.Context(), items[0])
				}
				wantErr(t, err, nil)
				made.Add(uint64(len(items)))
				calls.Inc()
			}
		})
	}
	finish = func() uint64 { stop.Store(true); wg.Wait(); return made.Load() }
	t.Cleanup(func() { finish() })
	return func() {
		goal := calls.Load() + 100
		eventually(t, "more calls are made", func() bool { return calls.Load() >= goal })
	}, finish
}

func TestNoCallFailsOrIsRepeatedAcrossRestarts(t *testing.T) {
	t.Parallel()
	srv := timerdtest.StartWith(t, service.Config{DataDir: t.TempDir()})
	more, finish := keepScheduling(t, srv.Client)
	for range 5 {
		more()
		srv.Restart()
	}
	more()
	if made, kept := finish(), counts(t, srv.Client).Pending; made != kept {
		t.Errorf("scheduled %d timers, and the server has %d", made, kept)
	}
}

func TestNoCallFailsWhileNodesStopInTurn(t *testing.T) {
	t.Parallel()
	a, b := timerdtest.Start(t), timerdtest.Start(t)
	c := connect(t, a.Addr+", "+b.Addr)
	more, finish := keepScheduling(t, c)
	defer finish()
	for _, node := range []*timerdtest.Server{a, b, a, b} {
		more()
		node.Stop()
		more()
		_, err := c.Stats(t.Context())
		must(t, err)
		node.Restart()
	}
}

func TestALostReplyIsAnUnknownOutcomeAndIsNotResent(t *testing.T) {
	srv := timerdtest.Start(t)
	link := newLink(t, srv.Addr)
	c := connect(t, link.addr)
	for name, step := range map[string]struct {
		call    func(context.Context) error
		applied func(client.QueueStats) bool
	}{
		"Schedule": {
			func(ctx context.Context) error { _, err := c.Schedule(ctx, later("lost")); return err },
			func(q client.QueueStats) bool { return q.Pending == 2 },
		},
		"Purge": {
			func(ctx context.Context) error {
				_, err := c.Purge(ctx, client.Purge{Queue: "q", All: true})
				return err
			},
			func(q client.QueueStats) bool { return q.Pending == 0 },
		},
	} {
		for _, cancelled := range []bool{false, true} {
			_, err := c.Purge(t.Context(), client.Purge{Queue: "q", All: true, DryRun: true}) // reconnects
			must(t, err)
			_, err = srv.Client.Purge(t.Context(), client.Purge{Queue: "q", All: true})
			must(t, err)
			schedule(t, c, later("first"))

			ctx, cancel := context.WithCancel(t.Context())
			result := make(chan error, 1)
			link.deaf.Store(true)
			go func() { result <- step.call(ctx) }()
			eventually(t, name+" is applied", func() bool { return step.applied(counts(t, srv.Client)) })
			if cancelled {
				cancel()
			} else {
				link.cut()
			}
			if err := receive(t, result); !errors.Is(err, client.ErrUnknownOutcome) || errors.Is(err, context.Canceled) != cancelled {
				t.Errorf("%s, cancelled %v: %v", name, cancelled, err)
			}
			cancel()
			link.cut()
			// The cut may swallow one more call before the client has seen it.
			eventually(t, "the client has reconnected", func() bool {
				_, err := c.Stop(t.Context(), client.Stop{Queue: "q", ID: "none"})
				return err == nil
			})
		}
	}
}

func TestACallThatNeverLeftIsNotAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	srv := timerdtest.Start(t)
	link := newLink(t, srv.Addr)
	link.deaf.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := connect(t, link.addr).Schedule(ctx, later("a")); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrUnknownOutcome) {
		t.Errorf("while connecting: %v", err)
	}

	srv.Stop()
	c := connect(t, srv.Addr, client.WithRetryFor(10*time.Millisecond))
	wantErr(t, c.Ping(t.Context()), client.ErrUnreachable)
	wantErr(t, c.Pause(t.Context(), "q"), client.ErrUnreachable)
	_, err := c.Schedule(t.Context(), later("a"))
	wantErr(t, err, client.ErrUnreachable)
	_, err = c.ScheduleMany(t.Context(), make([]client.Schedule, 9000))
	if errs, _ := errors.AsType[client.BulkError](err); len(errs.Unwrap()) != 9000 || !errors.Is(errs[8999], client.ErrUnreachable) {
		t.Errorf("in bulk: %v", err)
	}

	must(t, c.Close())
	_, err = c.Schedule(t.Context(), later("a"))
	wantErr(t, err, client.ErrClosed)
	wantErr(t, c.Consume(t.Context(), "q", func(context.Context, client.Firing) error { return nil }), client.ErrClosed)
}

// A strandedNode is connected but refuses everything, like a node that has lost its database.
type strandedNode struct {
	pb.UnimplementedTimerServiceServer
	refused atomic.Int32
}

func (n *strandedNode) Batch(stream pb.TimerService_BatchServer) error {
	for {
		req, err := stream.Recv()
		if err != nil {
			return err
		}
		var resp pb.BatchResponse
		for i := range req.Schedules {
			n.refused.Inc()
			resp.Schedules = append(resp.Schedules, &pb.ScheduleResponse{})
			resp.Errors = append(resp.Errors, &pb.Error{List: "schedules", Index: uint32(i), Reason: pb.ReasonNotServing})
		}
		if err := stream.Send(&resp); err != nil {
			return err
		}
	}
}

func TestANodeThatOnlyRefusesIsLeftForAnother(t *testing.T) {
	t.Parallel()
	stranded := new(strandedNode)
	bad, good := serve(t, stranded), timerdtest.Start(t)
	for i := 0; stranded.refused.Load() == 0; i++ { // a client starts at either address
		_, err := connect(t, bad+","+good.Addr).Schedule(t.Context(), later(strconv.Itoa(i)))
		must(t, err)
	}
}
