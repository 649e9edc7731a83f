// Package webhook calls a queue's URL with each of its firings.
//
// A webhook is a consumer like any other: it watches its queue through the gateway, and acks
// or nacks by the reply. Retries, rate limits and what survives a crash are all the queue's.
package webhook

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/telemetry"
)

const (
	// sharedRequests bounds the sockets and memory of all webhooks together. Each
	// also has one request of its own, so that those that hang cannot stop the others.
	sharedRequests = 1024
	// stopGrace is how long a shutdown waits for replies.
	stopGrace = 5 * time.Second
)

// errInterrupted ends a watch. With a cause of its own, the firings that it holds stay ours to answer.
var errInterrupted = errors.New("the webhook takes no more firings for now")

// Config is what a Sender is built from.
type Config struct {
	Gateway *gateway.Gateway
	// Webhooks returns, by queue, those that this node is to run, and a channel that signals a change.
	Webhooks func() (map[string]*pb.Webhook, <-chan struct{})
	Allow    []netip.Prefix // addresses that may be dialled, besides public ones
	Metrics  *telemetry.Webhooks
	Logger   *slog.Logger
}

// A Sender runs a node's webhooks.
type Sender struct {
	cfg    Config
	guard  guard
	shared chan struct{} // holds a token for each of sharedRequests that is under way

	taking     context.Context // ends when no more firings are to be taken
	stopTaking context.CancelCauseFunc
	sending    context.Context // ends when requests are to be cut off
	cutOff     context.CancelFunc
	running    sync.WaitGroup
}

// Start returns a running Sender. The caller must Stop it.
func Start(cfg Config) *Sender {
	s := &Sender{cfg: cfg, guard: newGuard(cfg.Allow), shared: make(chan struct{}, sharedRequests)}
	s.taking, s.stopTaking = context.WithCancelCause(context.Background())
	s.sending, s.cutOff = context.WithCancel(context.Background())
	s.running.Go(s.follow)
	return s
}

// Stop waits a little for the requests under way, and hands back the firings of those that it cuts off.
func (s *Sender) Stop(ctx context.Context) {
	s.stopTaking(errInterrupted)
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	context.AfterFunc(ctx, s.cutOff)
	s.running.Wait()
}

// follow keeps one consumer running for each webhook that is on, and replaces it when the webhook changes.
func (s *Sender) follow() {
	consumers := map[string]*consumer{}
	for {
		webhooks, changed := s.cfg.Webhooks()
		for queue, c := range consumers {
			if !proto.Equal(c.endpoint.settings, webhooks[queue]) {
				c.retire(errInterrupted)
				delete(consumers, queue)
			}
		}
		for queue, settings := range webhooks {
			if consumers[queue] != nil || settings.GetOff() {
				continue
			}
			e, err := newEndpoint(settings, s.guard)
			if err != nil {
				s.cfg.Logger.Error("a stored webhook cannot be used; configure it again", "queue", queue, "error", err)
				continue
			}
			consumers[queue] = s.startConsumer(queue, e)
		}
		select {
		case <-changed:
		case <-s.taking.Done():
			return
		}
	}
}
