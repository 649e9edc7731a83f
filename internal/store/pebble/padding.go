package pebble

import "github.com/cockroachdb/pebble/v2/vfs"

const (
	walCategory vfs.DiskWriteCategory = "pebble-wal"
	smallWrite                        = 4 << 10
)

var padding [64 << 10]byte

// A paddedFile is a write-ahead log that keeps zeros ahead of small writes.
// Syncing a file that has grown also commits the file system's own journal,
// which can double the time of a lone append (BenchmarkAppend/100). Pebble reads
// zeros as the end of the log.
type paddedFile struct {
	vfs.File
	offset, size int64
}

// maybePad wraps the result of opening a file, if it is a write-ahead log.
func maybePad(category vfs.DiskWriteCategory, file vfs.File, err error) (vfs.File, error) {
	if err != nil || category != walCategory {
		return file, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &paddedFile{File: file, size: info.Size()}, nil
}

func (f *paddedFile) Write(b []byte) (int, error) {
	n, err := f.File.Write(b)
	f.offset += int64(n)
	if err == nil && n < smallWrite && f.offset > f.size {
		f.size = f.offset + int64(len(padding))
		_, err = f.WriteAt(padding[:], f.offset)
	}
	return n, err
}
