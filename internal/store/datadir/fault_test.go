package datadir

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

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
		// With small segments, these share a block, span blocks, and begin new files.
		sizes := []int{100, 9000, 1500, 1500, smallRecord, 0, 3000}
		for i := 0; i < len(sizes) && err == nil; i++ {
			seq := p.last.Load() + 1
			if err = l.Append(t.Context(), seq, journaltest.Record(seq, sizes[i])); err != nil {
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
	check(t, l.Replay(t.Context(), func(seq uint64, record []byte) error {
		if seqs = append(seqs, seq); !bytes.Equal(record, journaltest.Record(seq, len(record))) {
			t.Errorf("record %d is wrong", seq)
		}
		return nil
	}))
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

// cutEverywhere runs f, and calls expect with what a power cut before each of its changes could leave.
// What expect returns is called once f has ended.
func cutEverywhere(t *testing.T, files *vfs.MemFS, f func(vfs.FS), expect func(remains *vfs.MemFS) func()) {
	rng := newRand(t)
	var mu sync.Mutex
	var checks []func()
	f(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			for _, percent := range []int{0, 50, 50, 100} {
				checks = append(checks, expect(smallSegments(files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rng}))))
			}
		}
		return nil
	})))
	for _, check := range checks {
		check()
	}
}

func TestPowerCutAtAnyPointLosesNothingAcknowledged(t *testing.T) {
	var p progress
	cutEverywhere(t, smallSegments(vfs.NewCrashableMem()), func(files vfs.FS) { check(t, work(t, files, &p)) }, func(remains *vfs.MemFS) func() {
		first, firstAsked, last := p.first.Load(), p.firstAsked.Load(), p.last.Load()
		return func() { expectRecovery(t, remains, first, firstAsked, last) }
	})
}

func TestDiskErrorAtAnyPointLosesNothingAcknowledged(t *testing.T) {
	for _, fault := range []error{syscall.EIO, syscall.ENOSPC} {
		for n, struck := 0, true; struck; n++ {
			synctest.Test(t, func(t *testing.T) {
				files := smallSegments(vfs.NewCrashableMem())
				var p progress
				var failed atomic.Pointer[errorfs.Op]
				err := work(t, atChange(files, n, func(op errorfs.Op) error { failed.Store(&op); return fault }), &p)
				op := failed.Load()
				if struck = op != nil; !struck {
					check(t, err)
				} else if isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData; (isSync || err != nil) && !errors.Is(err, fault) {
					t.Fatalf("change %d (%v) failed, and the error was %v", n, *op, err)
				}
				expectRecovery(t, files.CrashClone(vfs.CrashCloneCfg{}), p.first.Load(), p.firstAsked.Load(), p.last.Load())
				expectRecovery(t, files, p.first.Load(), p.firstAsked.Load(), p.last.Load())
			})
		}
	}
}

func TestWhatAKilledProcessLeftUnsyncedIsDurableOnceReplayed(t *testing.T) {
	files := vfs.NewCrashableMem()
	var dying atomic.Bool
	l := mustOpen(t, "d", errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if dying.Load() && op.Kind == errorfs.OpFileSyncData {
			return syscall.EIO
		}
		return nil
	})))
	journaltest.Expect(t, l, 1, 0)
	dying.Store(true)
	if l.Append(t.Context(), 1, journaltest.Record(1, 10)) == nil {
		t.Fatal("the append succeeded with no sync")
	}
	check(t, l.Close())
	journaltest.Expect(t, mustOpen(t, "d", files), 1, 1)
	journaltest.Expect(t, mustOpen(t, "d", files.CrashClone(vfs.CrashCloneCfg{})), 1, 1)
}

func TestAppendWaitsWhileTheDiskIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		files := smallSegments(vfs.NewMem())
		l := mustOpen(t, "d", errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if full.Load() && op.Kind == errorfs.OpFileWriteAt {
				return syscall.ENOSPC
			}
			return nil
		})))
		journaltest.Expect(t, l, 1, 0)
		full.Store(true)
		appended := make(chan error, 1)
		go func() { appended <- l.Append(t.Context(), 1, journaltest.Record(1, 10)) }()
		if time.Sleep(time.Minute); len(appended) > 0 || l.Free() != 0 {
			t.Fatalf("%d appends ended, and %d bytes are free", len(appended), l.Free())
		}
		full.Store(false)
		if check(t, <-appended); l.Free() == 0 {
			t.Error("nothing is free")
		}

		full.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := l.Append(ctx, 2, nil); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("an append that gave up returned %v", err)
		}
		check(t, l.Close())
		journaltest.Expect(t, mustOpen(t, "d", files), 1, 1)
	})
}
