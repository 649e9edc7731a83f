package journal

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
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
		for range 16 {
			w.Add([]byte(strings.Repeat("x", maxBacklog/16)))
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

// A funcLog appends by calling itself.
type funcLog struct {
	Log
	append func(record []byte)
}

func (l funcLog) Append(_ context.Context, _ uint64, record []byte) error {
	l.append(record)
	return nil
}

func (funcLog) Held() error { return nil }

func writerTo(t testing.TB, appendRecord func([]byte)) *Writer {
	w := NewWriter(funcLog{append: appendRecord}, 0, func(err error) { t.Error(err) })
	t.Cleanup(w.Close)
	return w
}

func TestSyncCommitsOnTheCallersGoroutineWhenIdle(t *testing.T) {
	var stack []byte
	w := writerTo(t, func([]byte) { stack = debug.Stack() })
	if err := w.Sync(t.Context(), w.Add([]byte("a"))); err != nil || !bytes.Contains(stack, []byte(t.Name())) {
		t.Errorf("Sync returned %v, and the append came from\n%s", err, stack)
	}
}

func TestAStalledSyncHoldsOnToNoOtherCaller(t *testing.T) {
	withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
		ctx, cancel := context.WithCancel(t.Context())
		syncOf := func(ctx context.Context, s string) func(error) {
			return start(t, func() error { return w.Sync(ctx, w.Add([]byte(s))) })
		}
		a, impatient, c := syncOf(t.Context(), "a"), syncOf(ctx, "b"), syncOf(t.Context(), "c")
		cancel()
		impatient(context.Canceled)
		log.finish(nil)
		a(nil) // it does not stay to commit for the others
		c(errWaiting)
		log.finish(nil)
		c(nil)
		if !slices.Equal(log.records, []string{"a", "bc"}) {
			t.Errorf("appended %q", log.records)
		}
	})
}

func TestSyncReportsAFailureOnceAndEndsAtClose(t *testing.T) {
	broken := errors.New("broken")
	for want, failures := range map[error]int{broken: 1, ErrClosed: 0} {
		withWriter(t, func(t *testing.T, w *Writer, log *slowLog) {
			a := start(t, func() error { return w.Sync(t.Context(), w.Add([]byte("a"))) })
			if failures > 0 {
				log.finish(broken)
			}
			w.Close()
			if a(want); len(log.failures) != failures {
				t.Errorf("reported %v", log.failures)
			}
		})
	}
}

func TestConcurrentAddsArriveWholeAndInTheirCallersOrder(t *testing.T) {
	const lanes, callers, adds = 3, 12, 200
	var appended, added [lanes]uint32
	w := writerTo(t, func(record []byte) {
		for len(record) > 0 {
			lane, number, size := record[0], binary.LittleEndian.Uint32(record[1:]), binary.LittleEndian.Uint32(record[5:])
			if appended[lane]++; number != appended[lane] || bytes.Count(record[9:9+size], []byte{byte(number)}) != int(size) {
				t.Errorf("lane %d: add %d is torn, or came in place of %d", lane, number, appended[lane])
				return
			}
			record = record[9+size:]
		}
	})
	var locks [lanes]sync.Mutex
	var running sync.WaitGroup
	for c := range callers {
		running.Go(func() {
			for i := range adds {
				lane, size := c%lanes, uint32(1)<<((c+i)%18)
				locks[lane].Lock()
				added[lane]++
				head := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte{byte(lane)}, added[lane]), size)
				seq := w.Add(head, bytes.Repeat([]byte{byte(added[lane])}, int(size)))
				locks[lane].Unlock()
				if i%10 == 9 && (w.Sync(t.Context(), seq) != nil || w.Durable() < seq) {
					t.Errorf("record %d is not durable", seq)
				}
			}
		})
	}
	if running.Wait(); appended != added {
		t.Errorf("added %v, and appended %v", added, appended)
	}
}

func TestABurstsBuffersAreLetGo(t *testing.T) {
	w := writerTo(t, func([]byte) {})
	for _, records := range []int{1, 1, 1, 1, 1, 4} {
		w.Add(make([]byte, records*recordTarget))
	}
	if err := errors.Join(w.Wait(t.Context(), w.Tail()), w.Wait(t.Context(), w.Add([]byte("a")))); err != nil {
		t.Fatal(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	kept := 0
	for _, b := range w.spare {
		kept += cap(b)
	}
	if kept > 2*keptBuffer {
		t.Errorf("%d bytes of buffers are kept", kept)
	}
}

// BenchmarkAdd should take less time for each Add as -cpu rises.
func BenchmarkAdd(b *testing.B) {
	for _, size := range []int{100, 4 << 10, 256 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			w := writerTo(b, func([]byte) {})
			b.SetBytes(int64(size))
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				part := make([]byte, size)
				for unsynced := 0; pb.Next(); {
					seq := w.Add(part)
					if unsynced += size; unsynced >= recordTarget {
						unsynced, _ = 0, w.Sync(b.Context(), seq)
					}
				}
			})
		})
	}
}

// BenchmarkLoneCommit is the Writer's own cost for one call at a time.
func BenchmarkLoneCommit(b *testing.B) {
	for name, wait := range map[string]func(*Writer, context.Context, uint64) error{"Sync": (*Writer).Sync, "Wait": (*Writer).Wait} {
		b.Run(name, func(b *testing.B) {
			w, part := writerTo(b, func([]byte) {}), make([]byte, 100)
			b.ReportAllocs()
			for b.Loop() {
				if err := wait(w, b.Context(), w.Add(part)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
