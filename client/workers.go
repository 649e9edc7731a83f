package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// maybeCallWorker sees to it that some worker is on its way to the line. Each calls the next
// before it starts a handler, so slow handlers fan out and quick ones need few wake-ups.
// w.mu is held.
func (w *consumer) maybeCallWorker() {
	switch {
	case w.workerComing || len(w.line) == 0 || w.accepting.Err() != nil:
	case w.idleWorkers > 0:
		w.workerComing = true
		w.wake.Signal()
	case w.workerCount < w.concurrency:
		w.workerComing = true
		w.workerCount++
		w.workers.Go(w.work)
	}
}

// work runs handlers one after another. They share a context, since one for each would cost
// more than a quick handler does. So after a revocation the worker ends, and another is started.
func (w *consumer) work() {
	ctx, cancel := context.WithCancelCause(w.inTime)
	defer cancel(nil)
	var d *delivery // while its handler runs
	defer func() {
		if d != nil {
			verdict := w.crashed(d, recover())
			w.mu.Lock()
			w.finish(ctx, d, verdict)
		}
		w.workerCount--
		w.maybeCallWorker()
		w.mu.Unlock()
	}()

	w.mu.Lock()
	w.workerComing = false
	for ctx.Err() == nil && w.awaitLine() {
		d = w.startNext(cancel)
		f := d.firing(w.queue)
		d.dropContent()
		w.mu.Unlock()
		verdict := verdictOf(w.handle(ctx, f))
		w.mu.Lock()
		w.finish(ctx, d, verdict)
		d = nil
	}
}

// crashed logs a handler that panicked or called runtime.Goexit, and makes that a failed attempt.
func (w *consumer) crashed(d *delivery, panicked any) *verdict {
	err := errors.New("the handler ended its goroutine")
	if panicked != nil {
		err = fmt.Errorf("panic: %v", panicked)
	}
	w.client.log.Error("timerd: handler failed", "queue", w.queue, "id", d.id, "error", err, "stack", string(debug.Stack()))
	return verdictOf(err)
}

// awaitLine waits for a firing to start, and reports false if the consumer is stopping. w.mu is held.
func (w *consumer) awaitLine() bool {
	for w.accepting.Err() == nil {
		if len(w.line) > 0 {
			return true
		}
		w.idleWorkers++
		w.wake.Wait()
		w.idleWorkers--
		w.workerComing = false
	}
	return false
}

// startNext takes the first firing in line. w.mu is held.
func (w *consumer) startNext(cancel context.CancelCauseFunc) *delivery {
	d := w.line[0]
	w.line[0], w.line = nil, w.line[1:]
	d.stage, d.cancel = running, cancel
	w.running++
	if w.started++; w.started == uint64(w.maxFirings) {
		w.stopAccepting()
	}
	w.maybeCallWorker()
	return d
}

// finish queues the answer to a firing whose handler ran with ctx. w.mu is held.
func (w *consumer) finish(ctx context.Context, d *delivery, v *verdict) {
	w.running--
	switch {
	case v == nil:
		w.ack(d)
	case v.cancelled && (ctx.Err() != nil || w.wanted.Err() != nil):
		w.release(d) // it was told to stop, which is no failure of the firing's
	default:
		w.handBack(d, v)
	}
}
