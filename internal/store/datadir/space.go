package datadir

import (
	"context"
	"errors"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// The reserve is an empty file with a segment's worth of disk allocated to it.
	// It is the next segment, so the journal goes on when something else fills the disk.
	reserveName = "RESERVE"

	minSegmentSize = 4 << 10
	maxSegmentSize = 16 << 20

	measureEvery = 250 * time.Millisecond
	unknownSpace = math.MaxInt64
)

// chooseSegmentSize keeps segments a small part of a small disk, as space is freed a segment at a time.
func (l *Log) chooseSegmentSize() int64 {
	usage, err := l.files.GetDiskUsage(l.dir)
	if err != nil || usage.TotalBytes == 0 {
		return maxSegmentSize
	}
	return int64(min(max(usage.TotalBytes/64, minSegmentSize), maxSegmentSize))
}

// Free implements journal.Log. It includes the reserve, and may be called at any time.
func (l *Log) Free() int64 { return l.free.Load() }

// DiskBytes is how much of the disk the store's files take. It may be called at any time.
func (l *Log) DiskBytes() int64 {
	return l.sizeOfFiles(func(string) bool { return true }) + l.unwritten.Load()
}

func (l *Log) sizeOfFiles(match func(name string) bool) (total int64) {
	names, _ := l.files.List(l.dir)
	for _, name := range names {
		if info, err := l.files.Stat(l.path(name)); err == nil && !info.IsDir() && match(name) {
			total += info.Size()
		}
	}
	return total
}

// available is what the file system has left for anyone.
func (l *Log) available() int64 {
	usage, err := l.files.GetDiskUsage(l.dir)
	if err != nil || usage.TotalBytes == 0 { // some file systems answer with zeros
		return unknownSpace
	}
	return int64(min(usage.AvailBytes, unknownSpace))
}

// measure replaces the reserve if it has been used, and brings Free up to date. l.mu is held.
func (l *Log) measure() {
	if !l.hasReserve && !l.full && l.available() >= l.segmentSize {
		l.allocateReserve()
	}
	var reserve int64
	if l.hasReserve {
		reserve = l.segmentSize
	}
	s := l.active
	l.unwritten.Store(reserve + max(s.allocated-s.size, 0))
	own := reserve + max(s.allocated, s.size) - s.end
	if l.full {
		l.free.Store(0)
	} else {
		l.free.Store(min(l.available(), unknownSpace-own) + own)
	}
}

func (l *Log) remeasure() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure.Load() == nil {
		l.measure()
	}
}

// allocateReserve may fail, and the journal then does without. It keeps an
// earlier run's allocation, which a full disk would not give again.
func (l *Log) allocateReserve() {
	file, err := l.files.OpenReadWrite(l.path(reserveName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return
	}
	info, err := file.Stat()
	l.hasReserve = err == nil && info.Size() == 0 && file.Preallocate(0, l.segmentSize) == nil
	if _ = file.Close(); !l.hasReserve {
		l.delete(reserveName) // it may hold a part of what it asked for
	}
}

// keepMeasuring follows what other programs do to the disk, until stop is called.
func (l *Log) keepMeasuring() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for pause(ctx) == nil {
			l.remeasure()
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(measureEvery):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// whenThereIsSpace calls write until it no longer fails for lack of space.
// Exiting would not help, as the next start must write too.
func (l *Log) whenThereIsSpace(ctx context.Context, write func() error) error {
	err := write()
	if !isDiskFull(err) || l.failure.Load() != nil {
		return err
	}
	l.logger.Error("the disk is full; calls wait until some space is freed", "error", err)
	l.setFull(true)
	defer l.setFull(false)
	for isDiskFull(err) && l.failure.Load() == nil {
		if ended := pause(ctx); ended != nil {
			return errors.Join(err, ended)
		}
		if err = write(); err == nil {
			l.logger.Info("the disk has space again")
		}
	}
	return err
}

// setFull gives the reserve up while a write waits, in case that is enough for it.
func (l *Log) setFull(full bool) {
	l.mu.Lock()
	if l.full = full; full && l.hasReserve {
		l.hasReserve = false
		l.delete(reserveName)
	}
	l.mu.Unlock()
	l.remeasure()
}
