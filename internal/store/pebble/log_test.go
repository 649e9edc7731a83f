package pebble

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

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

func TestContractOnDisk(t *testing.T) {
	journaltest.Run(t, func(t *testing.T) journaltest.Opener {
		dir := filepath.Join(t.TempDir(), "a", "b")
		return func() journal.Log { return mustOpen(t, dir, nil) }
	})
}

func TestContractAcrossPowerCuts(t *testing.T) {
	journaltest.Run(t, func(t *testing.T) journaltest.Opener {
		files := vfs.NewCrashableMem()
		return func() journal.Log {
			files = files.CrashClone(vfs.CrashCloneCfg{})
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

func TestTruncateFreesTheDiskWithoutRewriting(t *testing.T) {
	l := mustOpen(t, t.TempDir(), nil)
	journaltest.Expect(t, l, 1, 0)
	record := journaltest.Record(0, 512<<10)
	for seq := range uint64(160) {
		check(t, l.Append(t.Context(), seq+1, record))
	}
	if got := l.DiskBytes(); got < 80<<20 {
		t.Fatalf("80 MiB of records take %d bytes", got)
	}
	for deadline := time.Now().Add(time.Minute); l.DiskBytes() > 40<<20; time.Sleep(10 * time.Millisecond) {
		check(t, l.Truncate(t.Context(), 160))
		if time.Now().After(deadline) {
			t.Fatalf("%d bytes are still used", l.DiskBytes())
		}
	}
	if n := l.db.Metrics().Compact.Count; n != 0 {
		t.Errorf("there were %d compactions", n)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{100, 30 << 10, 1 << 20} {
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
