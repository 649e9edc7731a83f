package service

import (
	"context"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/queue"
	"github.com/timerd/timerd/shard"
)

// heartbeat is the longest that a Watch stream is silent, so that proxies keep it open.
const heartbeat = 15 * time.Second

func (h *handlers) Watch(req *pb.WatchRequest, stream pb.TimerService_WatchServer) error {
	w, refused := h.node.Watch(req)
	if refused != nil {
		return statusOf(refused)
	}
	defer w.Close()
	ctx, cancel := h.untilDraining(stream.Context())
	defer cancel()

	out := &watchStream{stream: stream}
	out.mu.Lock()
	out.silence = h.set.AfterFunc(heartbeat, out.beat)
	out.mu.Unlock()
	defer out.close()
	err := out.send(nil)
	if err == nil {
		err = h.timers.watch(ctx, req, w, out.send)
	}
	if err == nil {
		return statusOf(queue.ErrNotServing)
	}
	return err
}

// untilDraining returns a context that also ends when streams must.
func (s *Server) untilDraining(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	stop := context.AfterFunc(s.drain, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// A watchStream lets several goroutines send.
type watchStream struct {
	mu      sync.Mutex
	stream  pb.TimerService_WatchServer // nil once closed
	silence *shard.Timer
	resp    pb.WatchResponse
}

func (w *watchStream) send(firings []*pb.Firing) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream == nil {
		return context.Canceled
	}
	w.resp.Firings = firings
	err := w.stream.Send(&w.resp)
	w.resp.Firings = nil
	w.silence.Reset(heartbeat)
	return err
}

// beat leaves the engine's worker, as sending can block. A failure ends the stream by itself.
func (w *watchStream) beat() { go func() { _ = w.send(nil) }() }

func (w *watchStream) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stream = nil
	w.silence.Stop()
}
