package datadir

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// noDescriptor is a file that the kernel refuses to sync.
type noDescriptor struct{ vfs.File }

func (noDescriptor) Fd() uintptr { return vfs.InvalidFd }

func TestSyncWithoutPGivesTheKernelsAnswer(t *testing.T) {
	t.Parallel()
	file, err := vfs.Default.Create(filepath.Join(t.TempDir(), "file"), vfs.WriteCategoryUnspecified)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := syncWithoutP(file); err != nil {
		t.Errorf("an open file: %v", err)
	}
	if err := syncWithoutP(noDescriptor{file}); !errors.Is(err, syscall.EBADF) {
		t.Errorf("no descriptor: got %v, want EBADF", err)
	}
}
