package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/timerd/timerd/internal/store/journal"
)

const (
	blobSuffix = ".blob"
	// A blob goes to the disk a piece at a time, so a commit waits behind one piece at most.
	blobPiece = 1 << 20
)

func blobFileName(number uint64) string { return fmt.Sprintf("%016d%s", number, blobSuffix) }

// BlobName implements journal.Blobs.
func (l *Log) BlobName(number uint64) string { return l.path(blobFileName(number)) }

// ListBlobs implements journal.Blobs.
func (l *Log) ListBlobs(context.Context) (numbers []uint64, err error) {
	names, err := l.files.List(l.dir)
	for _, name := range names {
		if n, err := strconv.ParseUint(strings.TrimSuffix(name, blobSuffix), 10, 64); err == nil && name == blobFileName(n) {
			numbers = append(numbers, n)
		}
	}
	return numbers, l.describe(err)
}

// WriteBlob implements journal.Blobs. Unlike Append, it does not wait for space.
func (l *Log) WriteBlob(ctx context.Context, number uint64, data []byte) error {
	if err := l.writable(ctx); err != nil {
		return err
	}
	if l.available() < int64(len(data)) { // trying would take the journal's room for a moment
		return fmt.Errorf("%s: %w", l.BlobName(number), syscall.ENOSPC)
	}
	defer l.remeasure()
	defer l.openBlobs.forget(number)
	file, err := l.files.Create(l.BlobName(number), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := errors.Join(l.fillBlob(ctx, file, data), file.Close()); err != nil {
		l.delete(blobFileName(number))
		return err
	}
	return syncDir(l.files, l.dir)
}

// fillBlob writes past the page cache. Blobs are written when memory is short,
// so the cache is best left to the parts of them that are read.
func (l *Log) fillBlob(ctx context.Context, file vfs.File, data []byte) error {
	if err := file.Preallocate(0, int64(len(data))); isDiskFull(err) {
		return err
	}
	l.remeasure()
	out := segment{file: file}
	for piece := range slices.Chunk(data, blobPiece) {
		var err error
		if len(piece) >= bulkRecord {
			err = out.writeDirect(append(out.bufferFor(len(piece)), piece...), out.end)
		} else {
			err = out.writeAt(piece, out.end)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if out.end += int64(len(piece)); out.end < int64(len(data)) {
			// Where the file system has no direct writes, this keeps dirty pages from piling up.
			if _, err := file.SyncTo(out.end); err != nil {
				return err
			}
		}
	}
	return file.SyncData()
}

// DeleteBlob implements journal.Blobs.
func (l *Log) DeleteBlob(ctx context.Context, number uint64) error {
	if err := l.writable(ctx); err != nil {
		return err
	}
	if err := l.files.Remove(l.BlobName(number)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.openBlobs.forget(number)
	l.remeasure()
	return nil
}

// ReadBlobs implements journal.Blobs. It asks the disk for every range that is
// not in the page cache before it waits for any, so that the waits overlap.
func (l *Log) ReadBlobs(ctx context.Context, ranges []journal.BlobRange) error {
	if len(ranges) == 1 {
		return l.readBlob(ctx, ranges[0])
	}
	var cold []journal.BlobRange
	for _, r := range ranges {
		blob, err := l.useBlob(r.Blob)
		if err != nil {
			return err
		}
		if !readCached(blob.file.Fd(), r.Into, r.Offset) {
			_ = blob.file.Prefetch(r.Offset, int64(len(r.Into))) // the read below reports any fault
			cold = append(cold, r)
		}
		blob.release()
	}
	for _, r := range cold {
		if err := l.readBlob(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) readBlob(ctx context.Context, r journal.BlobRange) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	blob, err := l.useBlob(r.Blob)
	if err != nil {
		return err
	}
	defer blob.release()
	n, err := blob.file.ReadAt(r.Into, r.Offset)
	switch {
	case n == len(r.Into):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%s: %w", l.BlobName(r.Blob), journal.ErrBlobMissing)
	}
	return err
}

// useBlob returns a blob's file, which stays open until it is released.
func (l *Log) useBlob(number uint64) (*openBlob, error) {
	blob, version := l.openBlobs.find(number)
	if blob != nil {
		return blob, nil
	}
	file, err := l.files.Open(l.BlobName(number), vfs.RandomReadsOption)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", l.BlobName(number), journal.ErrBlobMissing)
	} else if err != nil {
		return nil, err
	}
	return l.openBlobs.add(number, file, version), nil
}
