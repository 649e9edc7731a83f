package pebble

import (
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/timerd/timerd/internal/journal"
	"github.com/timerd/timerd/internal/journal/journaltest"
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
