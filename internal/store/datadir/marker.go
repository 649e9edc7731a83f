package datadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	markerName    = "TIMERD"
	markerMagic   = "timerd\n\x00"
	markerSize    = len(markerMagic) + 4 + 8 + 8 + 4
	formatVersion = 2
)

// The marker is a file that says which records the store must hold:
//
//	magic (8) | format (4) | first (8) | last (8) | CRC-32 of all before (4)
//
// Nothing in a log can show that its end is missing, or that its last record was
// whole before it was damaged. The marker is how those are told from a torn tail.
//
// It is rewritten in place, within one sector. last is written after each
// commit and is not synced, so it can lag behind the log but never lead it.
type marker struct {
	mu          sync.Mutex
	format      uint32
	first, last uint64
	file        vfs.File
	buf         [markerSize]byte
}

func (m *marker) encode() []byte {
	b := append(m.buf[:0], markerMagic...)
	b = binary.BigEndian.AppendUint32(b, m.format)
	b = binary.BigEndian.AppendUint64(b, m.first)
	b = binary.BigEndian.AppendUint64(b, m.last)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// decodeMarker expects every format to begin with the magic and its number, and to end with the checksum.
func decodeMarker(b []byte) (*marker, error) {
	end := len(b) - 4
	if end < len(markerMagic)+4 || !bytes.HasPrefix(b, []byte(markerMagic)) ||
		crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return nil, damaged("the file %s fails its checksum", markerName)
	}
	fields := b[len(markerMagic):end]
	version := binary.BigEndian.Uint32(fields)
	if version > formatVersion {
		return nil, fmt.Errorf("%w: its format is %d, and this one reads %d", ErrNewer, version, formatVersion)
	}
	if version == 0 || len(b) != markerSize {
		return nil, damaged("the file %s is malformed", markerName)
	}
	return &marker{format: version, first: binary.BigEndian.Uint64(fields[4:]), last: binary.BigEndian.Uint64(fields[12:])}, nil
}

func readMarker(files vfs.FS, path string) (*marker, error) {
	f, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, 4096))
	if err != nil {
		return nil, err
	}
	return decodeMarker(b)
}

// writeMarker writes the marker of an empty store.
func writeMarker(files vfs.FS, path string) error {
	m := &marker{first: 1}
	if err := m.openForWriting(files, path); err != nil {
		return err
	}
	return errors.Join(m.raise(0, 0), m.sync(), m.file.Close())
}

// openForWriting makes the next write one of the present format, which an older timerd refuses.
func (m *marker) openForWriting(files vfs.FS, path string) error {
	file, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err == nil {
		m.file, m.format = file, formatVersion
	}
	return err
}

// raise lowers neither number.
func (m *marker) raise(first, last uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.first, m.last = max(m.first, first), max(m.last, last)
	_, err := m.file.WriteAt(m.encode(), 0)
	return err
}

// sync holds no lock, so appends go on.
func (m *marker) sync() error { return m.file.SyncData() }
