package datadir

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Format 1 kept each record under its number, in a Pebble database. Migration
// never writes to that database. It has three steps, and each leaves a whole store:
//
//  1. The marker becomes format 2. The database now counts as the oldest segment.
//  2. If there is room, its records are copied to a real segment, which a rename puts in place.
//  3. Its files are deleted, once that copy or a truncation has made them needless.

const convertingName = "CONVERTING"

var format1Name = regexp.MustCompile(`^(\d{6,}\.(sst|log)|(MANIFEST|OPTIONS)-\d+|marker\.(manifest|format-version)\..+|temporary\.\d+\.dbtmp|` + convertingName + `)$`)

// readFormat1 visits the records from the marker's first, and returns the number that follows the last.
func (l *Log) readFormat1(visit visitor) (next uint64, err error) {
	db, err := l.openFormat1()
	if err != nil {
		return 0, unreadable(err)
	}
	defer db.Close()
	next = l.marker.first
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: binary.BigEndian.AppendUint64(nil, next)})
	if err != nil {
		return 0, unreadable(err)
	}
	defer it.Close()
	for it.First(); it.Valid(); it.Next() {
		if k := it.Key(); len(k) != 8 || binary.BigEndian.Uint64(k) != next {
			return 0, damaged("record %d is missing", next)
		}
		record, err := it.ValueAndErr()
		if err != nil {
			return 0, unreadable(err)
		}
		if err := visit(next, record); err != nil {
			return 0, err
		}
		next++
	}
	return next, unreadable(it.Error())
}

func (l *Log) openFormat1() (db *pebble.DB, err error) {
	// The footer of a table has no checksum. If damage makes it claim to be
	// columnar, Pebble panics unless it knows a key schema with no name.
	schema := colblk.DefaultKeySchema(pebble.DefaultComparer, 16)
	defer func() {
		if r := recover(); r != nil { // Fatalf, or an assertion about what the files hold
			err = fmt.Errorf("%v", r)
		}
	}()
	return pebble.Open(l.dir, &pebble.Options{
		FS:                l.files,
		Lock:              l.lock,
		ReadOnly:          true,
		Logger:            pebbleLogger{l.logger},
		CacheSize:         1 << 20, // records are read once
		MaxOpenFiles:      100,
		DisableTableStats: true,
		KeySchema:         schema.Name,
		KeySchemas:        sstable.KeySchemas{schema.Name: &schema, "": &schema},
		// The read that meets damage returns an error. The default is Fatalf.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
	})
}

// syncFormat1 makes durable what a killed process left in Pebble's write-ahead logs and manifest.
func (l *Log) syncFormat1() error {
	names, err := l.files.List(l.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !format1Name.MatchString(name) || strings.HasSuffix(name, ".sst") { // a table is synced before it is used
			continue
		}
		file, err := l.files.OpenReadWrite(l.path(name), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// maybeConvertFormat1 copies the records that only Pebble has to a segment, if the disk has room.
func (l *Log) maybeConvertFormat1(ctx context.Context) error {
	first := l.marker.first
	if l.segmentOf(first) >= 0 {
		return nil
	}
	l.delete(convertingName)
	if size := l.sizeOfFiles(format1Name.MatchString); l.available() < size {
		l.logger.Warn("the disk has no room to convert the files of format 1, so they stay until the journal is reclaimed", "bytes", size)
		return nil
	}
	if err := l.copyFormat1(ctx); err != nil {
		if l.delete(convertingName); isDiskFull(err) {
			return nil
		}
		return err
	}
	if err := l.files.Rename(l.path(convertingName), l.path(segmentName(first))); err != nil {
		return err
	}
	l.segments = append([]uint64{first}, l.segments...)
	l.logger.Info("converted the data directory from format 1 to format 2")
	return syncDir(l.files, l.dir)
}

func (l *Log) copyFormat1(ctx context.Context) error {
	file, err := l.files.Create(l.path(convertingName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	_, err = l.readFormat1(func(seq uint64, record []byte) error {
		_, _ = out.Write(appendHeader(nil, seq, record)) // the next write returns its error
		_, err := out.Write(record)
		return cmp.Or(err, ctx.Err())
	})
	return cmp.Or(err, out.Flush(), file.Sync(), file.Close())
}

func (l *Log) deleteFormat1() {
	names, _ := l.files.List(l.dir)
	for _, name := range names {
		if format1Name.MatchString(name) {
			l.delete(name)
		}
	}
}

// unreadable calls a failure to read the database damage, unless the system refused the read.
func unreadable(err error) error {
	var refused *fs.PathError
	if err == nil || errors.As(err, &refused) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return damaged("%w", err)
}

type pebbleLogger struct{ *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.Debug("pebble", "detail", fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.Error("pebble", "detail", fmt.Sprintf(format, args...))
}

// Fatalf must not return, or Pebble would carry on as though it had succeeded.
func (l pebbleLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
