package datadir

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

var (
	seedFlag   = flag.Uint64("seed", 0, "the seed of random tests; 0 picks one")
	damageFlag = flag.Int("damage", 15, "how many places to damage in each file")
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpen(t testing.TB, dir string, files vfs.FS) *Log {
	t.Helper()
	l, err := Open(dir, Options{FS: files})
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// smallSegments makes files claim a size at which a segment is 4 KiB, and all of it free.
func smallSegments(files *vfs.MemFS) *vfs.MemFS {
	files.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1, AvailBytes: 1 << 30})
	return files
}

func runContracts(t *testing.T, newStore func(*testing.T) journaltest.Opener) {
	journaltest.Run(t, newStore)
	journaltest.RunBlobs(t, newStore)
}

func TestContractOnDisk(t *testing.T) {
	runContracts(t, func(t *testing.T) journaltest.Opener {
		dir := filepath.Join(t.TempDir(), "a", "b")
		return func() journal.Log { return mustOpen(t, dir, nil) }
	})
}

func TestContractAcrossPowerCuts(t *testing.T) {
	runContracts(t, func(t *testing.T) journaltest.Opener {
		files := vfs.NewCrashableMem()
		return func() journal.Log {
			files = smallSegments(files.CrashClone(vfs.CrashCloneCfg{}))
			return mustOpen(t, "a/b", files)
		}
	})
}

func TestDirectoryIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	existing := t.TempDir()
	check(t, os.Chmod(existing, 0o755))
	for _, dir := range []string{existing, filepath.Join(t.TempDir(), "new")} {
		mustOpen(t, dir, nil)
		info, err := os.Stat(dir)
		check(t, err)
		if info.Mode().Perm() != 0o700 {
			t.Errorf("%s has mode %v", dir, info.Mode())
		}
	}
}

func TestTruncateFreesTheDisk(t *testing.T) {
	l := mustOpen(t, t.TempDir(), nil)
	journaltest.Expect(t, l, 1, 0)
	record := journaltest.Record(0, 512<<10)
	for seq := range uint64(160) {
		check(t, l.Append(t.Context(), seq+1, record))
	}
	if got := l.DiskBytes(); got < 80<<20 {
		t.Fatalf("80 MiB of records take %d bytes", got)
	}
	check(t, l.Truncate(t.Context(), 160))
	if got := l.DiskBytes(); got > 2*maxSegmentSize+1<<20 {
		t.Errorf("%d bytes are still used", got)
	}
}

func TestASmallCommitSyncsOnceAndGrowsNoFile(t *testing.T) {
	var syncs atomic.Int64
	l := mustOpen(t, "d", errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			syncs.Inc()
		}
		return nil
	})))
	journaltest.Expect(t, l, 1, 0)
	journaltest.Append(t, l, 1, 1, 100)
	all := func(string) bool { return true }
	size := l.sizeOfFiles(all)
	syncs.Store(0)
	journaltest.Append(t, l, 2, 101, 1000)
	if grown := l.sizeOfFiles(all) - size; syncs.Load() != 100 || grown != 0 {
		t.Errorf("100 commits made %d syncs, and the files grew by %d bytes", syncs.Load(), grown)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{100, 30 << 10, 256 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			l := mustOpen(b, b.TempDir(), nil)
			journaltest.Expect(b, l, 1, 0)
			record := journaltest.Record(0, size)
			b.SetBytes(int64(size))
			for seq := uint64(1); b.Loop(); seq++ {
				check(b, l.Append(b.Context(), seq, record))
			}
		})
	}
}

func BenchmarkReplay(b *testing.B) {
	for _, megabytes := range []int{70, 700} {
		b.Run(fmt.Sprintf("%dMB", megabytes), func(b *testing.B) {
			dir := b.TempDir()
			l := mustOpen(b, dir, nil)
			journaltest.Expect(b, l, 1, 0)
			journaltest.Append(b, l, 1, uint64(megabytes*10), 100_000)
			check(b, l.Close())
			b.SetBytes(int64(megabytes) * 1e6)
			for b.Loop() {
				l := mustOpen(b, dir, nil)
				check(b, l.Replay(b.Context(), func(uint64, []byte) error { return nil }))
				check(b, l.Close())
			}
		})
	}
}

func TestZerosWrittenAheadCountAsFree(t *testing.T) {
	files := vfs.NewMem()
	files.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30}) // the zeros took the last of it
	l := mustOpen(t, "d", errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFilePreallocate {
			return syscall.ENOSPC
		}
		return nil
	})))
	journaltest.Expect(t, l, 1, 0)
	journaltest.Append(t, l, 1, 1, 100)
	if l.remeasure(); l.Free() != int64(len(zeros)) {
		t.Errorf("%d bytes are free", l.Free())
	}
}
