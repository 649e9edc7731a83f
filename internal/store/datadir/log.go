// Package datadir keeps a journal in a local directory.
//
// The records lie end to end in segment files, each in a checksummed frame, and
// truncation deletes whole segments. A commit syncs one file, once. A small file
// beside them, the marker, says which records must be there. Each blob is a
// file of its own. Files with other names are left alone.
package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/atomic"
)

// The reasons for which Open or Replay refuses a directory, and leaves it as it was.
var (
	ErrInUse   = errors.New("it is in use by another timerd")
	ErrForeign = errors.New("it is not empty, and has no " + markerName + " file to mark it as timerd's")
	ErrNewer   = errors.New("it was written by a newer timerd")
	ErrDamaged = errors.New("it is damaged")
)

var (
	errNotReplayed = errors.New("the journal has not been replayed")
	errClosed      = errors.New("it has been closed")
)

// Options are optional.
type Options struct {
	FS     vfs.FS       // nil means the real file system
	Logger *slog.Logger // nil means no logging
}

// A Log is a journal.Log in a directory, which it holds locked until Close.
type Log struct {
	dir         string
	files       vfs.FS
	logger      *slog.Logger
	lock        *pebble.Lock
	marker      *marker
	segmentSize int64

	last      atomic.Uint64
	failure   atomic.Error // why nothing may be written, or nil
	free      atomic.Int64
	unwritten atomic.Int64 // disk that is set aside for the journal, and is in no file's size

	stopMeasuring func() // nil until a replay has succeeded

	openBlobs openBlobs

	mu         sync.Mutex
	segments   []uint64 // the number of each one's first record, rising
	active     *segment // the last of them
	hasReserve bool
	full       bool // an append is waiting for space
	hasFormat1 bool // the records before the first segment are still in Pebble's files
}

// Open locks the store in dir, and creates it if dir is missing or empty. It
// changes nothing in an existing store: that waits until Replay has succeeded.
func Open(dir string, opts Options) (*Log, error) {
	l := &Log{dir: dir, files: cmp.Or(opts.FS, vfs.Default), logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))}
	l.failure.Store(errNotReplayed)
	if err := l.open(); err != nil {
		_ = l.Close()
		return nil, l.describe(err)
	}
	return l, nil
}

// Append implements journal.Log. It waits while the disk is full, and cannot
// interrupt a disk that has stalled.
func (l *Log) Append(ctx context.Context, seq uint64, record []byte) error {
	if err := l.writable(ctx); err != nil {
		return err
	}
	if last := l.last.Load(); seq != last+1 {
		return fmt.Errorf("record %d cannot follow record %d", seq, last)
	}
	if err := l.whenThereIsSpace(ctx, func() error { return l.commit(seq, record) }); err != nil {
		return l.fail(err)
	}
	if err := l.whenThereIsSpace(ctx, func() error { return l.marker.raise(0, seq) }); err != nil {
		return l.fail(err)
	}
	l.last.Store(seq)
	return nil
}

// commit may be called again after a write has failed for lack of space.
func (l *Log) commit(seq uint64, record []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	size := int64(headerSize + len(record))
	if l.needsSegment(size) {
		if err := l.beginSegment(seq); err != nil {
			return err
		}
	}
	if err := l.active.write(seq, record, l.segmentSize); err != nil {
		return err
	}
	if err := l.sync(len(record)); err != nil {
		l.failure.Store(err) // a second sync can succeed although the data has gone
		return err
	}
	if l.Free() != unknownSpace {
		l.free.Store(max(l.Free()-size, 0))
	}
	return nil
}

// sync makes a record of this size durable. A large one shows that other goroutines have a use for the P.
func (l *Log) sync(size int) error {
	if size >= busyRecord && l.files == vfs.Default {
		return syncWithoutP(l.active.file)
	}
	return l.active.file.SyncData()
}

// Truncate implements journal.Log.
func (l *Log) Truncate(ctx context.Context, before uint64) error {
	if err := l.writable(ctx); err != nil {
		return err
	}
	if last := l.last.Load(); before > last {
		return fmt.Errorf("cannot truncate before record %d: the last is %d", before, last)
	}
	// The marker's sync is the truncation itself. Deleting files only frees the space.
	if err := l.marker.raise(before, 0); err != nil {
		return l.describe(err)
	}
	if err := l.marker.sync(); err != nil {
		return l.fail(err)
	}
	l.deleteBefore(before)
	return nil
}

func (l *Log) writable(ctx context.Context) error {
	return cmp.Or(l.describe(l.failure.Load()), ctx.Err())
}

// fail ends all writing, so that the disk stays as a crash at this moment would have left it.
func (l *Log) fail(err error) error {
	l.failure.CompareAndSwap(nil, err)
	return l.describe(err)
}

// Held implements journal.Log. The directory stays locked for as long as the Log is open.
func (l *Log) Held() error { return nil }

// Close implements journal.Log.
func (l *Log) Close() error {
	if l.lock == nil {
		return nil
	}
	var err error
	if l.stopMeasuring != nil {
		l.stopMeasuring()
	}
	if l.failure.Swap(errClosed) == nil {
		err = l.marker.sync()
	}
	l.openBlobs.close()
	if l.active != nil {
		err = errors.Join(err, l.active.file.Close())
	}
	if l.marker != nil && l.marker.file != nil {
		err = errors.Join(err, l.marker.file.Close())
	}
	err, l.lock = errors.Join(err, l.lock.Close()), nil
	return l.describe(err)
}

func (l *Log) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("data directory %s: %w", l.dir, err)
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w; restore it from a backup", ErrDamaged, fmt.Errorf(format, args...))
}
