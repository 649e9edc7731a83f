package journal

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/atomic"
)

const (
	// A record stops growing here, so that no store meets a huge value.
	recordTarget = 1 << 20
	// Admit holds callers back once this much is waiting for the disk.
	maxBacklog = 16 << 20
)

// ErrClosed is what waiting on a closed Writer returns.
var ErrClosed = errors.New("the journal is closed")

// A Writer commits in groups. Callers Add bytes to the open record, in memory,
// and Wait for it later with no lock held. While one record is being synced
// the next one fills, and an idle Writer commits at once.
type Writer struct {
	log    Log
	failed func(error)
	cancel context.CancelFunc
	wake   chan struct{}
	done   chan struct{}

	// Written under mu, and read without it.
	tail    atomic.Uint64 // the last record that has any bytes
	durable atomic.Uint64
	backlog atomic.Int64
	err     atomic.Error

	mu      sync.Mutex
	pending []*record // durable+1 to tail
	open    bool      // the last of pending takes more bytes
	spare   [][]byte  // enough for one record being synced and one filling
}

type record struct {
	bytes []byte
	ended chan struct{} // closed once durable, or once it never will be
}

// NewWriter appends to log after the record numbered last. If an append fails,
// it calls failed once, and nothing later becomes durable.
func NewWriter(log Log, last uint64, failed func(error)) *Writer {
	ctx, cancel := context.WithCancel(context.Background())
	w := &Writer{log: log, failed: failed, cancel: cancel, wake: make(chan struct{}, 1), done: make(chan struct{})}
	w.tail.Store(last)
	w.durable.Store(last)
	go w.run(ctx)
	return w
}

// Add copies b into one record, and returns that record's number.
func (w *Writer) Add(b []byte) uint64 { return w.add(b, false) }

// Begin is Add at the start of a new record, where the log can later be cut.
func (w *Writer) Begin(b []byte) uint64 { return w.add(b, true) }

func (w *Writer) add(b []byte, begin bool) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err.Load() != nil {
		return w.tail.Inc() // a number that will never be durable
	}
	if begin || !w.open {
		r := &record{ended: make(chan struct{})}
		if last := len(w.spare) - 1; last >= 0 {
			r.bytes, w.spare[last], w.spare = w.spare[last], nil, w.spare[:last]
		}
		w.pending = append(w.pending, r)
		w.tail.Inc()
	}
	r := w.pending[len(w.pending)-1]
	r.bytes = append(r.bytes, b...)
	w.open = len(r.bytes) < recordTarget
	w.backlog.Add(int64(len(b)))
	return w.tail.Load()
}

// Tail is the number of the record that holds the last bytes added.
func (w *Writer) Tail() uint64 { return w.tail.Load() }

// Durable is the number of the last record that has been committed.
func (w *Writer) Durable() uint64 { return w.durable.Load() }

// Flush starts committing all that was added, and does not wait. Add leaves
// this to its caller so that the many parts of one call share a commit.
func (w *Writer) Flush() {
	if w.Durable() == w.Tail() {
		return
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Wait returns nil once record seq is durable, provided that the Log is still held.
func (w *Writer) Wait(ctx context.Context, seq uint64) error {
	if ended := w.ended(seq); ended != nil {
		w.Flush()
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := w.err.Load(); err != nil {
		return err
	}
	return w.log.Held()
}

// ended returns nil if there is nothing to wait for.
func (w *Writer) ended(seq uint64) <-chan struct{} {
	if seq <= w.Durable() {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if seq <= w.Durable() || w.err.Load() != nil {
		return nil
	}
	return w.pending[seq-w.Durable()-1].ended
}

// Admit waits while the disk is far behind, which bounds what a stall can buffer.
func (w *Writer) Admit(ctx context.Context) error {
	for w.backlog.Load() > maxBacklog {
		if err := w.Wait(ctx, min(w.Durable()+1, w.Tail())); err != nil {
			return err
		}
	}
	return nil
}

// Close abandons whatever is not yet durable. It does not close the Log.
func (w *Writer) Close() {
	w.cancel()
	<-w.done
}

func (w *Writer) run(ctx context.Context) {
	defer close(w.done)
	for {
		select {
		case <-w.wake:
		case <-ctx.Done():
			w.abandon(ErrClosed)
			return
		}
		for r := w.seal(); r != nil; r = w.seal() {
			if err := w.log.Append(ctx, w.Durable()+1, r.bytes); err != nil {
				if ctx.Err() != nil {
					w.abandon(ErrClosed)
					return
				}
				w.abandon(err)
				w.failed(err)
				return
			}
			w.retire(r)
		}
	}
}

// seal returns the oldest pending record, which then takes no more bytes.
func (w *Writer) seal() *record {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) == 0 {
		return nil
	}
	w.open = w.open && len(w.pending) > 1
	return w.pending[0]
}

func (w *Writer) retire(r *record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending[0] = nil
	w.pending = w.pending[1:]
	w.durable.Inc()
	w.backlog.Sub(int64(len(r.bytes)))
	if len(w.spare) < 2 && cap(r.bytes) <= 2*recordTarget {
		w.spare = append(w.spare, r.bytes[:0])
	}
	close(r.ended)
}

func (w *Writer) abandon(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err.Store(err)
	w.backlog.Store(0)
	for _, r := range w.pending {
		close(r.ended)
	}
	w.pending = nil
}
