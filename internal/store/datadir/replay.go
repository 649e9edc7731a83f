package datadir

import (
	"bufio"
	"context"
	"errors"
	"io"
)

// A visitor is given each record in turn.
type visitor = func(seq uint64, record []byte) error

// A tail is where the records of a store end.
type tail struct {
	next       uint64 // the number of the record that will follow
	start, end int64  // of the last frame in the last segment
}

// Replay implements journal.Log.
func (l *Log) Replay(ctx context.Context, visit visitor) error {
	if !errors.Is(l.failure.Load(), errNotReplayed) || l.marker.file != nil {
		return errors.New("the journal has already been replayed")
	}
	var end tail
	err := readAhead(ctx, visit, func(ahead *lookahead) (err error) {
		end, err = l.read(ahead)
		return l.describe(err)
	})
	if err != nil {
		return err
	}
	if err := l.beginWriting(ctx, end); err != nil {
		l.failure.Store(err)
		return l.describe(err)
	}
	return nil
}

// read passes on the records that the marker promises, and any that follow them.
func (l *Log) read(ahead *lookahead) (end tail, err error) {
	end.next = l.marker.first
	from := l.segmentOf(end.next)
	if from >= 0 {
		end.next = l.segments[from]
	} else if l.hasFormat1 {
		if end.next, err = l.readFormat1(ahead.add); err != nil {
			return end, err
		}
	}
	for _, first := range l.segments[max(from, 0):] {
		if first != end.next {
			return end, damaged("%s begins at record %d, and record %d should come next", segmentName(first), first, end.next)
		}
		if end, err = l.readSegment(first, ahead); err != nil {
			return end, err
		}
	}
	if promised := max(l.marker.last, l.marker.first-1); end.next <= promised {
		return end, damaged("records %d to %d were acknowledged, and are missing or fail their checksum", end.next, promised)
	}
	return end, nil
}

func (l *Log) readSegment(first uint64, ahead *lookahead) (tail, error) {
	file, err := l.files.Open(l.path(segmentName(first)))
	if err != nil {
		return tail{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return tail{}, err
	}
	r := frameReader{in: bufio.NewReaderSize(file, 64<<10), size: info.Size(), seq: first}
	for err == nil {
		if r.seq >= l.marker.first {
			err = ahead.addFrom(r.seq, r.next)
		} else { // truncated, but in a segment that is still needed
			_, err = r.next(nil)
		}
	}
	if !errors.Is(err, errNoFrame) {
		return tail{}, err
	}
	return tail{next: r.seq, start: r.start, end: r.end}, nil
}

// beginWriting makes all that was replayed durable, even what a killed process had not yet synced.
func (l *Log) beginWriting(ctx context.Context, end tail) error {
	l.makePrivate()
	l.last.Store(end.next - 1)
	if err := l.marker.openForWriting(l.files, l.path(markerName)); err != nil {
		return err
	}
	if len(l.segments) > 0 {
		if err := l.resumeSegment(end); err != nil {
			return err
		}
	} else if err := l.syncFormat1(); err != nil {
		return err
	}
	if err := syncDir(l.files, l.dir); err != nil {
		return err
	}
	// An older timerd would not see the segments, so it is shut out before there is one.
	if err := l.marker.raise(0, end.next-1); err != nil {
		return err
	}
	if err := l.marker.sync(); err != nil {
		return err
	}
	if l.active == nil {
		if err := l.beginSegment(end.next); err != nil {
			return err
		}
	}
	if err := l.maybeConvertFormat1(ctx); err != nil {
		return err
	}
	l.allocateReserve()
	l.failure.Store(nil)
	l.deleteBefore(l.marker.first)
	l.remeasure()
	l.stopMeasuring = l.keepMeasuring()
	return nil
}

// resumeSegment opens the last segment for more records.
func (l *Log) resumeSegment(end tail) error {
	if err := l.openSegment(l.segments[len(l.segments)-1]); err != nil {
		return err
	}
	s := l.active
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	s.end, s.size = end.end, info.Size()
	rest := make([]byte, s.size-end.start)
	if _, err := io.ReadFull(io.NewSectionReader(s.file, end.start, int64(len(rest))), rest); err != nil {
		return err
	}
	// After a failed sync, the kernel can hold a frame that it will never write
	// out, so the last is written again. What a torn write left after it is
	// erased, so that no later frame can end where some of that begins.
	frame := int(end.end - end.start)
	used := len(rest)
	for used > frame && rest[used-1] == 0 {
		used--
	}
	clear(rest[frame:])
	if _, err := s.file.WriteAt(rest[:used], end.start); err != nil {
		return err
	}
	return s.file.SyncData()
}
