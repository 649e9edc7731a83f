package datadir

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	segmentSuffix = ".journal"
	// From this size, a record is a sign of a busy server.
	busyRecord = 16 << 10
	// Below this size, a record costs less to write than its file costs to grow.
	smallRecord = 128 << 10
	// From this size, a record is written past the page cache. Smaller ones stay there for a quick restart.
	bulkRecord = 768 << 10
)

var zeros [1 << 20]byte

// segmentName names a segment for its first record.
func segmentName(first uint64) string { return fmt.Sprintf("%016d%s", first, segmentSuffix) }

func parseSegmentName(name string) (first uint64, ok bool) {
	first, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 64)
	return first, err == nil && name == segmentName(first)
}

// A segment is the file that takes new records. Only zeros follow its frames.
type segment struct {
	file      vfs.File
	end       int64 // of its frames
	size      int64 // of the file
	allocated int64 // the disk that was set aside for it
	buffer    []byte
}

// write adds a frame and does not sync it. The segment is to be closed at about limit bytes.
func (s *segment) write(seq uint64, record []byte, limit int64) error {
	end, small := s.end+headerSize+int64(len(record)), len(record) < smallRecord
	if err := s.writeFrame(seq, record); err != nil {
		return err
	}
	// Syncing a file that has grown also commits its size and extents, which can
	// double the time (BenchmarkAppend). So small records overwrite zeros.
	if ahead := min(limit-end, int64(len(zeros))); small && end > s.size && ahead > 0 {
		if _, err := s.file.WriteAt(zeros[:ahead], end); err != nil && !isDiskFull(err) {
			return err
		}
		info, err := s.file.Stat() // a full disk takes some of them, and WriteAt does not say how many
		if err != nil {
			return err
		}
		s.size = info.Size()
	}
	s.end, s.size = end, max(s.size, end)
	return nil
}

// writeFrame copies the record to put it behind its header only where that saves more than it costs.
func (s *segment) writeFrame(seq uint64, record []byte) error {
	switch size := headerSize + len(record); {
	case len(record) < smallRecord: // one system call less
		return s.writeAt(append(appendHeader(s.bufferFor(size), seq, record), record...), s.end)
	case len(record) >= bulkRecord:
		return s.writeDirect(append(appendHeader(s.bufferFor(size), seq, record), record...), s.end)
	}
	if err := s.writeAt(appendHeader(nil, seq, record), s.end); err != nil {
		return err
	}
	return s.writeAt(record, s.end+headerSize)
}

// needsSegment reports whether a frame of this size should begin a new segment.
// The last frame runs past the segment's size, so that none of its allocation
// is wasted, unless the disk has no space for that.
func (l *Log) needsSegment(frame int64) bool {
	if end := l.active.end; end == 0 || end+frame <= l.segmentSize {
		return false
	}
	return l.active.end >= l.segmentSize || l.available() < frame
}

// beginSegment turns the reserve, if there is one, into the active segment. l.mu is held.
func (l *Log) beginSegment(first uint64) error {
	path := l.path(segmentName(first))
	if l.hasReserve {
		l.hasReserve = false
		if err := l.files.Rename(l.path(reserveName), path); err != nil {
			l.logger.Warn("cannot use the disk space held in reserve", "error", err)
		}
	}
	previous := l.active
	if err := l.openSegment(first); err != nil {
		return err
	}
	l.segments = append(l.segments, first)
	if previous != nil {
		l.active.buffer = previous.buffer
		_ = previous.file.Close() // all that counts in it has been synced
	}
	if err := syncDir(l.files, l.dir); err != nil {
		l.failure.Store(err) // a sync is not tried again, even for lack of space
		return err
	}
	l.measure()
	return nil
}

// openSegment makes a file the active segment, and creates it if it is missing.
func (l *Log) openSegment(first uint64) error {
	file, err := l.files.OpenReadWrite(l.path(segmentName(first)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	l.active = &segment{file: file}
	if file.Preallocate(0, l.segmentSize) == nil {
		l.active.allocated = l.segmentSize
	}
	return nil
}

// segmentOf returns the index of the segment that would hold record seq, or -1 if they all begin after it.
func (l *Log) segmentOf(seq uint64) int {
	i, found := slices.BinarySearch(l.segments, seq)
	if found {
		return i
	}
	return i - 1
}

// deleteBefore deletes the files that hold no record from seq on. Appends go on meanwhile.
func (l *Log) deleteBefore(seq uint64) {
	l.mu.Lock()
	keep := l.segmentOf(seq)
	if keep < 0 {
		l.mu.Unlock()
		return
	}
	old, format1 := l.segments[:keep], l.hasFormat1
	l.segments, l.hasFormat1 = l.segments[keep:], false
	l.mu.Unlock()

	for _, first := range old {
		l.delete(segmentName(first))
	}
	if format1 {
		l.deleteFormat1()
	}
	l.remeasure()
}
