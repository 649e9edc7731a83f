// Package pebble keeps a journal in a local directory, on the Pebble storage engine.
//
// Each record is one key: its number, in eight big-endian bytes. Keys only
// rise, so tables never overlap and nothing is ever compacted; truncation drops
// whole tables. A small file beside Pebble's own, the marker, says which
// records must be there.
package pebble

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"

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

var errNotReplayed = errors.New("the journal has not been replayed")

// Options are optional.
type Options struct {
	FS     vfs.FS       // nil means the real file system
	Logger *slog.Logger // nil means no logging
}

// A Log is a journal.Log in a directory, which it holds locked until Close.
type Log struct {
	dir    string
	disk   *fuse
	logger *slog.Logger
	lock   *pebble.Lock
	marker *marker

	db    *pebble.DB    // read-only until a replay has succeeded
	batch *pebble.Batch // nil until then
	last  atomic.Uint64
}

// Open locks the store in dir, and creates it if dir is missing or empty. It
// changes nothing in an existing store: that waits until Replay has succeeded.
func Open(dir string, opts Options) (*Log, error) {
	l := &Log{dir: dir, logger: opts.Logger}
	if l.logger == nil {
		l.logger = slog.New(slog.DiscardHandler)
	}
	if err := l.open(opts.FS); err != nil {
		_ = l.Close()
		return nil, l.describe(err)
	}
	return l, nil
}

// Replay implements journal.Log.
func (l *Log) Replay(ctx context.Context, visit func(seq uint64, record []byte) error) error {
	if l.batch != nil {
		return errors.New("the journal has already been replayed")
	}
	last, err := l.scan(ctx, visit)
	if err != nil {
		return err
	}
	return l.describe(l.beginWriting(last))
}

// scan visits the records that the marker promises and any that follow them,
// and returns the number of the last.
func (l *Log) scan(ctx context.Context, visit func(uint64, []byte) error) (uint64, error) {
	next := l.marker.first
	it, err := l.db.NewIter(&pebble.IterOptions{LowerBound: key(next)})
	if err != nil {
		return 0, l.describe(unreadable(err))
	}
	defer it.Close()
	for it.First(); it.Valid(); it.Next() {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if k := it.Key(); len(k) != 8 || binary.BigEndian.Uint64(k) != next {
			return 0, l.describe(damaged("record %d is missing", next))
		}
		record, err := it.ValueAndErr()
		if err != nil {
			return 0, l.describe(unreadable(err))
		}
		if err := visit(next, record); err != nil {
			return 0, err
		}
		next++
	}
	if err := it.Error(); err != nil {
		return 0, l.describe(unreadable(err))
	}
	if next <= l.marker.last {
		return 0, l.describe(damaged("records %d to %d were acknowledged and are missing", next, l.marker.last))
	}
	return next - 1, nil
}

// beginWriting reopens Pebble, which flushes its write-ahead log: all that was
// replayed is then durable, even what a killed process had not yet synced.
func (l *Log) beginWriting(last uint64) error {
	if err := l.closeDB(); err != nil {
		return err
	}
	l.makePrivate()
	if err := l.openDB(false); err != nil {
		return err
	}
	if err := l.marker.openForWriting(l.disk, l.path(markerName)); err != nil {
		return err
	}
	// A killed process may have moved first and not synced it.
	if err := errors.Join(l.marker.setLast(last), l.marker.setFirst(l.marker.first), l.dropTables(l.marker.first)); err != nil {
		return l.disk.blow(err)
	}
	l.last.Store(last)
	l.batch = l.db.NewBatch(pebble.WithMaxRetainedSizeBytes(memTableSize / 2))
	return l.disk.err()
}

// Append implements journal.Log. It cannot interrupt a disk that has stalled.
func (l *Log) Append(ctx context.Context, seq uint64, record []byte) error {
	if err := l.writable(ctx); err != nil {
		return err
	}
	if last := l.last.Load(); seq != last+1 {
		return fmt.Errorf("record %d cannot follow record %d", seq, last)
	}
	defer l.batch.Reset()
	if err := l.batch.Set(key(seq), record, nil); err != nil {
		return l.describe(l.disk.blow(err))
	}
	if err := l.batch.Commit(pebble.Sync); err != nil {
		return l.describe(l.disk.blow(err))
	}
	// A commit that met a disk error looks like a success: the fuse has the
	// error, and by now it keeps the marker from being written too.
	if err := errors.Join(l.marker.setLast(seq), l.disk.err()); err != nil {
		return l.describe(err)
	}
	l.last.Store(seq)
	return nil
}

// Truncate implements journal.Log. Files are deleted in the background.
func (l *Log) Truncate(ctx context.Context, before uint64) error {
	if err := l.writable(ctx); err != nil {
		return err
	}
	if last := l.last.Load(); before > last {
		return fmt.Errorf("cannot truncate before record %d: the last is %d", before, last)
	}
	if err := l.marker.setFirst(before); err != nil {
		return l.describe(err)
	}
	return l.describe(errors.Join(l.dropTables(before), l.disk.err()))
}

// dropTables removes the tables that lie wholly below before. A range deletion
// would make Pebble rewrite tables; this is one edit to its manifest.
func (l *Log) dropTables(before uint64) error {
	levels, err := l.db.SSTables()
	if err != nil {
		return err
	}
	var end uint64
	for _, tables := range levels {
		for _, table := range tables {
			if last := binary.BigEndian.Uint64(table.Largest.UserKey); last < before {
				end = max(end, last+1)
			}
		}
	}
	if end == 0 {
		return nil
	}
	return l.db.Excise(context.Background(), pebble.KeyRange{Start: key(0), End: key(end)})
}

func (l *Log) writable(ctx context.Context) error {
	if l.batch == nil {
		return errNotReplayed
	}
	if err := l.disk.err(); err != nil {
		return l.describe(err)
	}
	return ctx.Err()
}

// Held implements journal.Log. The directory stays locked for as long as the Log is open.
func (l *Log) Held() error { return nil }

// DiskBytes is the total size of the store's files. It may be called at any time.
func (l *Log) DiskBytes() int64 {
	names, _ := l.disk.List(l.dir)
	var total int64
	for _, name := range names {
		if info, err := l.disk.Stat(l.path(name)); err == nil && !info.IsDir() {
			total += info.Size()
		}
	}
	return total
}

// Close implements journal.Log. It returns after a disk failure too, and then reports it.
func (l *Log) Close() error {
	if l.lock == nil {
		return nil
	}
	err := errors.Join(l.closeDB(), l.marker.close(), l.lock.Close(), l.disk.err())
	l.lock, l.batch = nil, nil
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

func key(seq uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), seq) }

// Free implements journal.Log.
func (l *Log) Free() int64 { return math.MaxInt64 }
