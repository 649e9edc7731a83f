package journal

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

// A slowLog finishes each append only when the test says how.
type slowLog struct {
	Log
	results  chan error
	records  []string
	seqs     []uint64
	held     error
	failures []error
}

func (l *slowLog) Append(ctx context.Context, seq uint64, record []byte) error {
	l.records, l.seqs = append(l.records, string(record)), append(l.seqs, seq)
	select {
	case err := <-l.results:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *slowLog) Held() error { return l.held }

func (l *slowLog) finish(err error) {
	l.results <- err
	synctest.Wait()
}

// withWriter runs test on a Writer whose next record is 11.
func withWriter(t *testing.T, test func(*testing.T, *Writer, *slowLog)) {
	synctest.Test(t, func(t *testing.T) {
		log := &slowLog{results: make(chan error)}
		w := NewWriter(log, 10, func(err error) { log.failures = append(log.failures, err) })
		defer w.Close()
		test(t, w, log)
	})
}

var errWaiting = errors.New("still waiting")

// start runs call until it blocks. What it returns checks the call's result so far.
func start(t *testing.T, call func() error) (expect func(error)) {
	result := errWaiting
	go func() { result = call() }()
	synctest.Wait()
	return func(want error) {
		t.Helper()
		synctest.Wait()
		if !errors.Is(result, want) {
			t.Fatalf("got %v, want %v", result, want)
		}
	}
}

func wait(t *testing.T, w *Writer, seq uint64) func(error) {
	return start(t, func() error { return w.Wait(t.Context(), seq) })
}

func TestCallsThatArriveDuringACommitShareTheNext(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		a := wait(t, w, w.Add([]byte("a")))
		b := wait(t, w, w.Add([]byte("b")))
		c := wait(t, w, w.Add([]byte("c")))
		a(errWaiting)
		log.finish(nil)
		a(nil)
		b(errWaiting)
		log.finish(nil)
		b(nil)
		c(nil)
		if !slices.Equal(log.records, []string{"a", "bc"}) || !slices.Equal(log.seqs, []uint64{11, 12}) || w.Durable() != 12 {
			t.Errorf("appended %q as %v, and %d is durable", log.records, log.seqs, w.Durable())
		}
	})
}

func TestBeginAndSizeStartNewRecords(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, _ *slowLog) {
		got := []uint64{w.Add([]byte("a")), w.Begin([]byte("b")), w.Add(make([]byte, recordTarget)), w.Add([]byte("c"))}
		if want := []uint64{11, 12, 12, 13}; !slices.Equal(got, want) {
			t.Errorf("got records %v, want %v", got, want)
		}
	})
}

func TestFailedAppendFailsEveryWaiterAndAllThatFollows(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		full := errors.New("disk full")
		a := wait(t, w, w.Add([]byte("a")))
		b := wait(t, w, w.Add([]byte("b")))
		log.finish(full)
		a(full)
		b(full)
		wait(t, w, w.Add([]byte("c")))(full)
		wait(t, w, 10)(full)
		if len(log.records) != 1 || len(log.failures) != 1 || w.Durable() != 10 {
			t.Errorf("appended %q, reported %v, and %d is durable", log.records, log.failures, w.Durable())
		}
	})
}

func TestWaitChecksOwnershipEvenWithNothingToCommit(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		wait(t, w, w.Tail())(nil)
		log.held = errors.New("deposed")
		wait(t, w, w.Tail())(log.held)
	})
}

func TestCancelledWaitDoesNotCancelTheCommit(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		ctx, cancel := context.WithCancel(t.Context())
		seq := w.Add([]byte("a"))
		impatient := start(t, func() error { return w.Wait(ctx, seq) })
		cancel()
		impatient(context.Canceled)
		log.finish(nil)
		wait(t, w, seq)(nil)
	})
}

func TestAdmitHoldsCallersBackWhileTheDiskIsFarBehind(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		admit := func() error { return w.Admit(t.Context()) }
		for range maxBacklog / recordTarget {
			w.Add([]byte(strings.Repeat("x", recordTarget)))
		}
		start(t, admit)(nil)
		w.Add([]byte("x"))
		held := start(t, admit)
		held(errWaiting)
		log.finish(nil)
		held(nil)
	})
}

func TestCloseReleasesWaitersAndReportsNoFailure(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		a := wait(t, w, w.Add([]byte("a")))
		w.Close()
		a(ErrClosed)
		wait(t, w, w.Add([]byte("b")))(ErrClosed)
		if len(log.failures) != 0 {
			t.Errorf("reported %v", log.failures)
		}
	})
}
