package pebble

import (
	"errors"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

// progress is what a workload has been told, and has asked for.
type progress struct{ first, firstAsked, last atomic.Uint64 }

// work creates, fills, truncates and reopens a store, until the first error.
func work(t *testing.T, files vfs.FS, p *progress) error {
	for range 2 {
		l, err := Open("a/b", Options{FS: files})
		if err != nil {
			return err
		}
		err = l.Replay(t.Context(), func(uint64, []byte) error { return nil })
		// Memtables start small, so these fill one, and a log is recycled.
		for i := 0; i < 6 && err == nil; i++ {
			seq := p.last.Load() + 1
			if err = l.Append(t.Context(), seq, journaltest.Record(seq, 70<<10)); err != nil {
				if l.Append(t.Context(), seq, nil) == nil {
					t.Error("an append succeeded after one had failed")
				}
				break
			}
			p.last.Store(seq)
			if i == 4 {
				p.firstAsked.Store(seq)
				if err = l.Truncate(t.Context(), seq); err == nil {
					p.first.Store(seq)
				}
			}
		}
		if err := errors.Join(err, l.Close()); err != nil {
			return err
		}
	}
	return nil
}

// expectRecovery checks that a store holds all that was acknowledged, and can go on.
func expectRecovery(t *testing.T, files vfs.FS, first, firstAsked, last uint64) {
	t.Helper()
	l := mustOpen(t, "a/b", files)
	var seqs []uint64
	check(t, l.Replay(t.Context(), func(seq uint64, _ []byte) error { seqs = append(seqs, seq); return nil }))
	gotFirst, gotLast := uint64(1), uint64(0)
	if len(seqs) > 0 {
		gotFirst, gotLast = seqs[0], seqs[len(seqs)-1]
	}
	if gotFirst != max(first, 1) && gotFirst != firstAsked || gotLast < last {
		t.Fatalf("recovered records %v, want %d (or %d) to at least %d", seqs, first, firstAsked, last)
	}
	journaltest.Append(t, l, gotLast+1, gotLast+1, 10)
	check(t, l.Close())
	l = mustOpen(t, "a/b", files)
	journaltest.Expect(t, l, gotFirst, gotLast+1)
	check(t, l.Close())
}

// atChange calls fault before the nth change to files, counting from 0.
func atChange(files vfs.FS, n int, fault func(errorfs.Op) error) vfs.FS {
	var changes atomic.Int64
	return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && changes.Inc() == int64(n+1) {
			return fault(op)
		}
		return nil
	}))
}

func newRand(t *testing.T) *rand.Rand {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func TestPowerCutAtAnyPointLosesNothingAcknowledged(t *testing.T) {
	rng, files := newRand(t), vfs.NewCrashableMem()
	var p progress
	var mu sync.Mutex
	var checks []func()
	check(t, work(t, errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			first, last := p.first.Load(), p.last.Load()
			clone := files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng})
			firstAsked := p.firstAsked.Load()
			checks = append(checks, func() { expectRecovery(t, clone, first, firstAsked, last) })
		}
		return nil
	})), &p))
	for _, expect := range checks {
		expect()
	}
}

func TestDiskErrorAtAnyPointIsNeverASuccess(t *testing.T) {
	rng := newRand(t)
	for n := 0; ; n += 1 + rng.IntN(3) {
		files := vfs.NewCrashableMem()
		var p progress
		var failed atomic.Pointer[errorfs.Op]
		err := work(t, atChange(files, n, func(op errorfs.Op) error { failed.Store(&op); return syscall.ENOSPC }), &p)
		op := failed.Load()
		if op == nil {
			check(t, err)
			return
		}
		harmless := op.Kind == errorfs.OpRemove || op.Kind == errorfs.OpFilePreallocate
		if !harmless && !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("change %d (%v) failed, and the error was %v", n, *op, err)
		}
		expectRecovery(t, files.CrashClone(vfs.CrashCloneCfg{}), p.first.Load(), p.firstAsked.Load(), p.last.Load())
		expectRecovery(t, files, p.first.Load(), p.firstAsked.Load(), p.last.Load())
	}
}
