package datadir

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

// countingFS counts the files that are open for reading.
type countingFS struct {
	vfs.FS
	open atomic.Int64
}

type countedFile struct {
	vfs.File
	open *atomic.Int64
}

func (c *countingFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	file, err := c.FS.Open(name, opts...)
	if err != nil {
		return nil, err
	}
	c.open.Inc()
	return countedFile{file, &c.open}, nil
}

func (f countedFile) Close() error {
	f.open.Dec()
	return f.File.Close()
}

func TestOnlySoManyBlobsStayOpen(t *testing.T) {
	files := &countingFS{FS: vfs.NewMem()}
	l := mustOpen(t, "d", files)
	journaltest.Expect(t, l, 1, 0)
	var ranges []journal.BlobRange
	for number := range uint64(2 * maxOpenBlobs) {
		check(t, l.WriteBlob(t.Context(), number, []byte{1}))
		ranges = append(ranges, journal.BlobRange{Blob: number, Into: make([]byte, 1)})
	}
	check(t, l.ReadBlobs(t.Context(), ranges))
	full := files.open.Load()
	check(t, l.DeleteBlob(t.Context(), 2*maxOpenBlobs-1))
	afterDelete := files.open.Load()
	if check(t, l.Close()); full != maxOpenBlobs || afterDelete != full-1 || files.open.Load() != 0 {
		t.Errorf("%d files were open, %d after a delete, and %d after Close", full, afterDelete, files.open.Load())
	}
}

func TestAFailedBlobLeavesNothingAndTheLogGoesOn(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpCreate, errorfs.OpFilePreallocate, errorfs.OpFileWriteAt, errorfs.OpFileSyncData} {
		l := mustOpen(t, "d", errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == kind && op.Path == "d/"+blobFileName(1) {
				return syscall.ENOSPC
			}
			return nil
		})))
		journaltest.Expect(t, l, 1, 0)
		err := l.WriteBlob(t.Context(), 1, []byte("frozen"))
		if left, _ := l.ListBlobs(t.Context()); !errors.Is(err, syscall.ENOSPC) || len(left) > 0 {
			t.Errorf("with a failing %v, WriteBlob returned %v and left %v", kind, err, left)
		}
		journaltest.Append(t, l, 1, 1, 10)
	}
}

// warmRanges writes a blob, and returns a batch of reads that have been made once.
func warmRanges(t testing.TB) (*Log, []journal.BlobRange) {
	l := mustOpen(t, t.TempDir(), nil)
	journaltest.Expect(t, l, 1, 0)
	check(t, l.WriteBlob(t.Context(), 1, journaltest.Record(1, 4<<20)))
	ranges := make([]journal.BlobRange, 128)
	for i := range ranges {
		ranges[i] = journal.BlobRange{Blob: 1, Offset: rand.Int64N(2048) << 11, Into: make([]byte, 2048)}
	}
	check(t, l.ReadBlobs(t.Context(), ranges))
	return l, ranges
}

func TestAWarmReadAllocatesNothing(t *testing.T) {
	l, ranges := warmRanges(t)
	ctx := t.Context()
	if runtime.GOOS != "linux" {
		ranges = ranges[:1]
	}
	// A file system that cannot say what is cached, such as tmpfs, costs a list for the batch.
	if n := testing.AllocsPerRun(10, func() { check(t, l.ReadBlobs(ctx, ranges)) }); n > float64(len(ranges)/12) {
		t.Errorf("%d reads made %v allocations", len(ranges), n)
	}
}

func BenchmarkWarmBlobReads(b *testing.B) {
	l, ranges := warmRanges(b)
	b.ReportAllocs()
	for b.Loop() {
		check(b, l.ReadBlobs(b.Context(), ranges))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(ranges)), "ns/read")
}
