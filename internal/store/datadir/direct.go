package datadir

import (
	"errors"
	"os"
	"syscall"
	"unsafe"
)

var pageSize = os.Getpagesize()

// bufferFor returns room for the next frame. It lies within its pages of memory
// as the frame will within the file's, which a direct write needs.
func (s *segment) bufferFor(size int) []byte {
	const quietFrame = 1 << 10 // shows that a burst is over
	if need := size + pageSize; cap(s.buffer) < need || size < quietFrame && cap(s.buffer) > 2*smallRecord {
		s.buffer = make([]byte, need+need/4)
	}
	skip := int(uintptr(s.end)-uintptr(unsafe.Pointer(&s.buffer[0]))) & (pageSize - 1)
	return s.buffer[skip:skip]
}

func (s *segment) writeAt(b []byte, at int64) error {
	_, err := s.file.WriteAt(b, at)
	return err
}

// writeDirect hands a frame's whole pages straight to the disk. Nothing reads them until
// a restart, and finding memory to cache them in costs more than writing them (BenchmarkAppend).
func (s *segment) writeDirect(frame []byte, at int64) error {
	from := int(-at) & (pageSize - 1)
	to := from + (len(frame)-from)&^(pageSize-1)
	if err := errors.Join(s.writeAt(frame[:from], at), s.writeAt(frame[to:], at+int64(to))); err != nil {
		return err
	}
	pages, at := frame[from:to], at+int64(from)
	if setDirect(s.file.Fd(), true) == nil {
		err := s.writeAt(pages, at)
		if err := setDirect(s.file.Fd(), false); err != nil {
			return err
		}
		if !errors.Is(err, syscall.EINVAL) { // which says that this disk's blocks are larger than a page
			return err
		}
	}
	return s.writeAt(pages, at)
}
