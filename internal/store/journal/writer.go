package journal

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"go.uber.org/atomic"
)

const (
	// A record stops growing here, so that no store meets a huge value.
	// At a third of this, large payloads are a tenth slower (bench's row "kib").
	recordTarget = 3 << 20
	// No larger buffer outlasts a burst.
	keptBuffer = 2 << 20
	// Admit holds callers back once this much is waiting for the disk.
	maxBacklog = 16 << 20
	// A record under this size, with none behind it, shows that a burst is over.
	quietRecord = 1 << 10
	// A record of this size took longer to fill than it will to sync.
	worthSyncing = 8 << 10
)

// ErrClosed is what waiting on a closed Writer returns.
var ErrClosed = errors.New("the journal is closed")

// A Writer commits in groups. Callers Add bytes to the open record, in memory,
// and Wait for it later with no lock held. While one record is being synced
// the next one fills, and an idle Writer commits at once.
type Writer struct {
	log    Log
	failed func(error)
	ctx    context.Context // of every append; it ends at Close
	cancel context.CancelFunc
	wake   chan struct{}
	turn   chan struct{} // full while some goroutine is committing
	done   chan struct{}

	// Written under mu once for each record, and read without it.
	tail    atomic.Uint64 // the last record that has any bytes
	durable atomic.Uint64
	err     atomic.Error
	shared  atomic.Bool // the last record that was committed had several Adds

	_ [64]byte // every Add writes what follows, which must not evict the above from other cores

	mu      sync.Mutex
	backlog atomic.Int64 // written under mu
	open    *record      // the last of pending, while it takes more bytes
	pending []*record    // durable+1 to tail
	spare   [][]byte     // buffers to use again
}

type record struct {
	bytes   []byte
	adds    int
	copying sync.WaitGroup // the Adds that have a place in bytes and have not yet filled it
	ended   chan struct{}  // closed once durable, or once it never will be
}

// NewWriter appends to log after the record numbered last. If an append fails,
// it calls failed once, and nothing later becomes durable.
func NewWriter(log Log, last uint64, failed func(error)) *Writer {
	w := &Writer{log: log, failed: failed, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), done: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.tail.Store(last)
	w.durable.Store(last)
	go w.run()
	return w
}

// Add copies the parts, end to end, into one record, and returns that record's
// number. They follow the bytes of every Add that has returned.
func (w *Writer) Add(parts ...[]byte) uint64 { return w.add(false, parts) }

// Begin is Add at the start of a new record, where the log can later be cut.
func (w *Writer) Begin(parts ...[]byte) uint64 { return w.add(true, parts) }

// add copies with no lock held, as every core comes through here (BenchmarkAdd).
func (w *Writer) add(begin bool, parts [][]byte) uint64 {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	seq, r, place := w.reserve(begin, size)
	if r != nil {
		for _, part := range parts {
			place = place[copy(place, part):]
		}
		r.copying.Done()
	}
	return seq
}

// reserve returns a place for size bytes in the open record. Once the Writer
// has failed it returns no record, and a number that will never be durable.
func (w *Writer) reserve(begin bool, size int) (seq uint64, r *record, place []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if begin || w.open == nil {
		if w.tail.Inc(); w.err.Load() != nil {
			return w.Tail(), nil, nil
		}
		w.open = &record{ended: make(chan struct{})}
		if last := len(w.spare) - 1; last >= 0 {
			w.open.bytes, w.spare[last], w.spare = w.spare[last], nil, w.spare[:last]
		}
		w.pending = append(w.pending, w.open)
	}
	r = w.open
	start, end := len(r.bytes), len(r.bytes)+size
	if end > cap(r.bytes) { // rare, as buffers are used again and grow in long steps
		r.copying.Wait()
		r.bytes = append(make([]byte, 0, max(end, min(4*end, recordTarget+recordTarget/3))), r.bytes...)
	}
	if r.bytes = r.bytes[:end]; end >= recordTarget {
		w.open = nil
	}
	r.adds++
	r.copying.Add(1)
	w.backlog.Add(int64(size))
	return w.Tail(), r, r.bytes[start:]
}

// Tail is the number of the record that holds the last bytes added.
func (w *Writer) Tail() uint64 { return w.tail.Load() }

// Durable is the number of the last record that has been committed.
func (w *Writer) Durable() uint64 { return w.durable.Load() }

// Backlog is how many bytes have been added and are not yet durable.
func (w *Writer) Backlog() int64 { return w.backlog.Load() }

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
	return AwaitHeld(ctx, w.log)
}

// Sync is Wait for a caller in a hurry. If the Writer is idle and has had one caller at
// a time, this one commits the record itself, which saves waking two goroutines (BenchmarkLoneCommit).
//
// ctx cannot end that commit, which others may share. So a store that stalls
// holds on to one caller of Sync: use Wait where that would hold up anything else.
func (w *Writer) Sync(ctx context.Context, seq uint64) error {
	if seq == w.Durable()+1 && !w.shared.Load() && ctx.Err() == nil {
		select {
		case w.turn <- struct{}{}:
			if seq > w.Durable() {
				w.commitOldest()
			}
			<-w.turn
		default:
		}
	}
	return w.Wait(ctx, seq)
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
	for w.Backlog() > maxBacklog {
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

// run makes the commits that no caller of Sync makes.
func (w *Writer) run() {
	defer close(w.done)
	for {
		select {
		case <-w.wake:
			w.turn <- struct{}{}
			w.gather()
			for w.commitOldest() {
				w.gather()
			}
			<-w.turn
		case <-w.ctx.Done():
			w.turn <- struct{}{} // for good
			w.abandon(ErrClosed)
			return
		}
	}
}

// gather lets the callers that are ready to run add to a small record first, if it is
// likely that there are some. A sync costs as much as many small calls (bench's row "small").
func (w *Writer) gather() {
	if backlog := w.Backlog(); w.shared.Load() && backlog > 0 && backlog < worthSyncing {
		runtime.Gosched()
	}
}

// commitOldest reports whether it committed a record. The caller has the turn.
func (w *Writer) commitOldest() bool {
	r := w.oldest()
	if r == nil {
		return false
	}
	err := AppendLate(w.ctx, w.log, w.Durable()+1, func() []byte { return w.seal(r) })
	switch {
	case err == nil:
		w.retire(r)
		close(r.ended)
	case w.ctx.Err() != nil:
		w.abandon(ErrClosed)
	default:
		w.abandon(err)
		w.failed(err)
	}
	return err == nil
}

// oldest returns nil if no record is pending.
func (w *Writer) oldest() *record {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) == 0 {
		return nil
	}
	return w.pending[0]
}

// seal returns r's bytes, after which it takes no more.
func (w *Writer) seal(r *record) []byte {
	w.mu.Lock()
	if w.open == r {
		w.open = nil
	}
	w.mu.Unlock()
	r.copying.Wait()
	return r.bytes
}

// retire counts r as durable. A burst keeps its buffers, and after it only
// two of the usual size stay: one to be synced and one to fill.
func (w *Writer) retire(r *record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = slices.Delete(w.pending, 0, 1)
	w.durable.Inc()
	w.shared.Store(r.adds > 1)
	w.backlog.Sub(int64(len(r.bytes)))
	w.spare = append(w.spare, r.bytes[:0])
	if len(r.bytes) < quietRecord && len(w.pending) == 0 {
		w.spare = slices.DeleteFunc(w.spare, func(b []byte) bool { return cap(b) > keptBuffer })
		w.spare = slices.Delete(w.spare, min(2, len(w.spare)), len(w.spare))
	}
}

// abandon fails every record that is not durable, now and later, with the first error that it is given.
func (w *Writer) abandon(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err.Load() == nil {
		w.err.Store(err)
	}
	w.backlog.Store(0)
	for _, r := range w.pending {
		close(r.ended)
	}
	w.open, w.pending, w.spare = nil, nil, nil
}
