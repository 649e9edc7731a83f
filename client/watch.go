package client

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// watch receives firings through any number of streams, one after another.
func (w *consumer) watch() {
	nodes, trouble := w.client.nodes, outage{consumer: w, what: "receive firings"}
	for w.accepting.Err() == nil {
		n := nodes.current.Load()
		err := w.watchNode(n, trouble.end)

		// What is waiting is ours still if timerd ended the stream, and not if the connection broke.
		// Releasing it is right in both cases. What is running goes on being extended.
		w.mu.Lock()
		w.releaseLast(len(w.line))
		if !errors.Is(err, context.Canceled) {
			w.watchErr = err
		}
		w.mu.Unlock()

		switch {
		case errors.Is(err, context.Canceled): // by this consumer
		case w.client.open.Err() != nil:
			w.fail(ErrClosed)
		case !temporary(err):
			w.fail(err)
		default:
			nodes.leave(n)
			_ = trouble.wait(w.accepting, err) // the next round sees why it was cut short
		}
	}
}

// watchNode receives from one stream until it ends. It calls attached on the first response.
func (w *consumer) watchNode(n *node, attached func()) error {
	wanted, replace := context.WithCancel(w.connected)
	defer replace()
	req := &pb.WatchRequest{
		Queue: w.queue, Id: w.id, Consumer: w.name, MaxInFlight: uint32(w.concurrency + w.prefetch), AckTimeoutMs: millis(w.ackTimeout),
	}
	w.mu.Lock()
	if w.maxFirings > 0 {
		req.MaxFirings = w.maxFirings - uint32(w.started)
	}
	w.streamQuota, w.replaceStream = int(req.MaxFirings), replace
	w.mu.Unlock()
	if w.accepting.Err() != nil {
		return context.Canceled
	}

	// gRPC waits in silence while a proxy allows the connection no more streams.
	ctx, giveUp := context.WithCancel(wanted)
	defer giveUp()
	timeout := time.AfterFunc(greetTimeout, giveUp)
	var wire frame
	rpc, err := pb.NewTimerServiceClient(n.watches).Watch(ctx, req)
	if err == nil {
		err = rpc.RecvMsg(&wire)
	}
	if !timeout.Stop() {
		err = status.Errorf(codes.Unavailable, "no answer in %v; a proxy may be limiting the streams of a connection", greetTimeout)
	}
	if err == nil {
		attached()
		w.extendNow.send() // to learn what became of the running firings meanwhile
	}
	for err == nil {
		var deliveries []delivery
		if deliveries, err = decodeFirings(wire); err == nil {
			w.take(deliveries)
			err = rpc.RecvMsg(&wire)
		}
	}
	return fromStatus(wanted, n, err)
}

// take puts new firings in line.
func (w *consumer) take(deliveries []delivery) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchErr = nil
	w.streamQuota -= len(deliveries)
	for i := range deliveries {
		d := &deliveries[i]
		if earlier := w.held.add(d); earlier != nil {
			// The work in hand answers for this delivery too.
			earlier.delivery, earlier.attempt = d.delivery, d.attempt
			d.dropContent()
			continue
		}
		w.line = append(w.line, d)
	}
	if w.accepting.Err() != nil {
		w.releaseLast(len(w.line))
	}
	w.maybeCallWorker()
	w.maybeReleaseSurplus()
}

// surplus is how many firings are held beyond what the options allow. A new stream knows nothing
// of handlers that are still running for the last one, so it sends too many. w.mu is held.
func (w *consumer) surplus() int { return w.running + len(w.line) - w.concurrency - w.prefetch }

// maybeReleaseSurplus lets other consumers have what this one cannot start. w.mu is held.
func (w *consumer) maybeReleaseSurplus() {
	// With no other consumer the same firings come straight back, so it must not be done at once.
	const pause = 100 * time.Millisecond
	if w.surplusNoted || w.surplus() <= 0 {
		return
	}
	w.surplusNoted = true
	time.AfterFunc(pause, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.surplusNoted = false
		w.releaseLast(max(w.surplus(), 0))
	})
}

// maybeReplaceStream ends a stream that has sent its quota although MaxFirings is not reached,
// as happens when some of its firings were released. w.mu is held.
func (w *consumer) maybeReplaceStream() {
	if w.maxFirings > 0 && w.replaceStream != nil && w.streamQuota == 0 && w.held.len == 0 && w.outbox.empty() {
		w.replaceStream()
	}
}
