package pebble

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/atomic"
)

// A fuse stands between Pebble and the disk, and blows at the first failed write.
//
// Pebble answers such a failure by ending the process, in ways that cannot be
// recovered from, or by retrying for ever. So it is never told. Once the fuse
// has blown, every change is discarded and reported as done: the disk stays as
// a crash at that moment would have left it, and Pebble can close in good
// order. Whoever promises durability must check err afterwards.
type fuse struct {
	vfs.FS
	cause atomic.Pointer[error]
}

func (f *fuse) err() error {
	if cause := f.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// blow returns the first error that the fuse was given.
func (f *fuse) blow(err error) error {
	f.cause.CompareAndSwap(nil, &err)
	return f.err()
}

// try makes a change unless the fuse has blown, and always reports success.
func (f *fuse) try(change func() error) error {
	if f.err() == nil {
		if err := change(); err != nil {
			_ = f.blow(err)
		}
	}
	return nil
}

// tryOpen is try for a change that opens a file.
func (f *fuse) tryOpen(open func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	_ = f.try(func() error {
		opened, err := open()
		if err == nil {
			file = opened
		}
		return err
	})
	if file == nil {
		file = vfs.NewMemFile(nil) // never written to
	}
	return &fusedFile{File: file, fuse: f}, nil
}

func (f *fuse) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return f.tryOpen(func() (vfs.File, error) {
		file, err := f.FS.Create(name, c)
		// Pebble creates a manifest, points a new marker file at it and removes
		// the old one, all before it syncs the directory. A power cut could keep
		// a later step without an earlier one.
		if base := f.PathBase(name); err == nil && (strings.HasPrefix(base, "MANIFEST-") || strings.HasPrefix(base, "marker.")) {
			_ = f.try(func() error { return syncDir(f.FS, f.PathDir(name)) })
		}
		return maybePad(c, file, err)
	})
}

func (f *fuse) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return f.tryOpen(func() (vfs.File, error) { return f.FS.OpenReadWrite(name, c, opts...) })
}

func (f *fuse) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return f.tryOpen(func() (vfs.File, error) {
		file, err := f.FS.ReuseForWrite(from, to, c)
		return maybePad(c, file, err)
	})
}

func (f *fuse) OpenDir(name string) (vfs.File, error) {
	return f.tryOpen(func() (vfs.File, error) { return f.FS.OpenDir(name) })
}

func (f *fuse) Link(from, to string) error {
	return f.try(func() error { return f.FS.Link(from, to) })
}

func (f *fuse) Rename(from, to string) error {
	return f.try(func() error { return f.FS.Rename(from, to) })
}

// Remove passes errors on: a file left behind does no harm, and Pebble only logs it.
func (f *fuse) Remove(name string) error {
	if f.err() != nil {
		return nil
	}
	return f.FS.Remove(name)
}

func (f *fuse) Unwrap() vfs.FS { return f.FS }

type fusedFile struct {
	vfs.File
	fuse *fuse
}

func (f *fusedFile) Write(b []byte) (int, error) {
	return len(b), f.fuse.try(func() error {
		_, err := f.File.Write(b)
		return err
	})
}

func (f *fusedFile) WriteAt(b []byte, offset int64) (int, error) {
	return len(b), f.fuse.try(func() error {
		_, err := f.File.WriteAt(b, offset)
		return err
	})
}

// Preallocate is a hint, which Pebble lets fail.
func (f *fusedFile) Preallocate(offset, length int64) error {
	if f.fuse.err() != nil {
		return nil
	}
	return f.File.Preallocate(offset, length)
}

func (f *fusedFile) Sync() error     { return f.fuse.try(f.File.Sync) }
func (f *fusedFile) SyncData() error { return f.fuse.try(f.File.SyncData) }

func (f *fusedFile) SyncTo(length int64) (full bool, err error) {
	err = f.fuse.try(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

func (f *fusedFile) Close() error {
	if err := f.File.Close(); err != nil {
		_ = f.fuse.blow(err)
	}
	return nil
}
