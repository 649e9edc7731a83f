package pebble

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

// A memtable takes three full records, and two memtables stay resident. A
// record above half of one gets a table of its own.
const memTableSize = 4 << 20

func (l *Log) openDB(readOnly bool) (err error) {
	opts := &pebble.Options{
		FS:       l.disk,
		Lock:     l.lock,
		ReadOnly: readOnly,
		Logger:   engineLogger{l.logger},
		// The oldest format with sync offsets in the write-ahead log, which tell some damage from a torn tail.
		FormatMajorVersion: pebble.FormatWALSyncChunks,

		MemTableSize:                memTableSize,
		MemTableStopWritesThreshold: 6,       // reached only while flushes fall behind
		CacheSize:                   1 << 20, // records are read once
		MaxOpenFiles:                100,
		MaxManifestFileSize:         1 << 20,

		// Every flush makes one table, which overlaps no other and stays where it is.
		DisableAutomaticCompactions: true,
		DisableTableStats:           true,
		L0StopWritesThreshold:       math.MaxInt32,
		FlushSplitBytes:             math.MaxInt64,

		EventListener: &pebble.EventListener{
			BackgroundError: func(err error) { _ = l.disk.blow(err) },
			// The read that met it returns an error. The default is Fatalf.
			DataCorruption: func(pebble.DataCorruptionInfo) {},
		},
	}
	opts.TargetFileSizes[0] = 8 * memTableSize
	opts.Levels[0] = pebble.LevelOptions{
		BlockSize:   64 << 10,
		Compression: func() *sstable.CompressionProfile { return sstable.NoCompression },
	}
	opts.Experimental.FileCacheShards = 1
	// Columnar tables make five times the garbage on large records (BenchmarkAppend).
	opts.Experimental.EnableColumnarBlocks = func() bool { return false }
	// The footer of a row table has no checksum. If damage makes it claim to be
	// columnar, Pebble panics unless it knows a key schema with no name.
	schema := colblk.DefaultKeySchema(pebble.DefaultComparer, 16)
	opts.KeySchema, opts.KeySchemas = schema.Name, sstable.KeySchemas{schema.Name: &schema, "": &schema}

	defer func() {
		if r := recover(); r != nil { // Fatalf, or an assertion about what the files hold
			err = fmt.Errorf("%v", r)
		}
		if cause := l.disk.err(); cause != nil {
			err = cause
		}
	}()
	l.db, err = pebble.Open(l.dir, opts)
	return err
}

func (l *Log) closeDB() error {
	db := l.db
	if db == nil {
		return nil
	}
	l.db = nil
	return db.Close()
}

// unreadable calls a failure to read the store damage, unless the system refused the read.
func unreadable(err error) error {
	var refused *fs.PathError
	if err == nil || errors.As(err, &refused) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return damaged("%w", err)
}

type engineLogger struct{ *slog.Logger }

func (l engineLogger) Infof(format string, args ...any) {
	l.Debug("pebble", "detail", fmt.Sprintf(format, args...))
}

func (l engineLogger) Errorf(format string, args ...any) {
	l.Error("pebble", "detail", fmt.Sprintf(format, args...))
}

// Fatalf must not return, or Pebble would carry on as though it had succeeded.
// Disk errors stop at the fuse, so what comes here is a broken invariant.
func (l engineLogger) Fatalf(format string, args ...any) {
	panic(fmt.Sprintf(format, args...))
}
