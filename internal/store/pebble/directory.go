package pebble

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	privateMode = 0o700
	// A store's marker has this name until the store is complete.
	unfinishedName = markerName + ".new"
)

func (l *Log) path(name string) string { return l.disk.PathJoin(l.dir, name) }

func (l *Log) open(files vfs.FS) error {
	if l.dir == "" {
		return errors.New("the path is empty")
	}
	if files == nil {
		files = vfs.Default
	}
	l.disk = &fuse{FS: files}
	if err := files.MkdirAll(l.dir, privateMode); err != nil {
		return err
	}
	if files == vfs.Default {
		// Within one process, Pebble knows a lock only by its path.
		dir, err := filepath.Abs(l.dir)
		if err != nil {
			return err
		}
		if dir, err = filepath.EvalSymlinks(dir); err != nil {
			return err
		}
		l.dir = dir
	}

	// Look before locking, because locking creates a file.
	if _, err := l.exists(); err != nil {
		return err
	}
	if err := l.acquire(); err != nil {
		return err
	}
	exists, err := l.exists()
	if err != nil {
		return err
	}
	if !exists {
		if err := l.create(); err != nil {
			return err
		}
	}
	if l.marker, err = readMarker(l.disk, l.path(markerName)); err != nil {
		return err
	}
	return unreadable(l.openDB(true))
}

// exists reports whether the directory holds a store. If not, it is free for one.
func (l *Log) exists() (bool, error) {
	names, err := l.disk.List(l.dir)
	if err != nil {
		return false, err
	}
	if slices.Contains(names, markerName) {
		return true, nil
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "LOCK" || name == "lost+found" })
	if len(names) > 0 && !slices.Contains(names, unfinishedName) {
		return false, fmt.Errorf("%w (it holds %q)", ErrForeign, slices.Min(names))
	}
	return false, nil
}

func (l *Log) acquire() (err error) {
	l.lock, err = pebble.LockDirectory(l.dir, l.disk)
	var cannotOpen *fs.PathError
	if err == nil || errors.As(err, &cannotOpen) || errors.Is(err, syscall.ENOLCK) {
		return err
	}
	return fmt.Errorf("%w (%w)", ErrInUse, err)
}

// create makes an empty store, or finishes one whose creation was cut short.
func (l *Log) create() error {
	l.makePrivate()
	if err := writeMarker(l.disk, l.path(unfinishedName)); err != nil {
		return err
	}
	if err := l.syncAncestors(); err != nil {
		return err
	}
	if err := l.openDB(false); err != nil {
		return err
	}
	if err := l.closeDB(); err != nil {
		return err
	}
	if err := l.disk.Rename(l.path(unfinishedName), l.path(markerName)); err != nil {
		return err
	}
	return errors.Join(syncDir(l.disk, l.dir), l.disk.err())
}

// syncAncestors makes the directory's entries and its whole path durable. Any
// part of the path may be new, whether made by us, by a run that crashed, or by hand.
func (l *Log) syncAncestors() error {
	if err := syncDir(l.disk, l.dir); err != nil {
		return err
	}
	for dir := l.dir; l.disk.PathDir(dir) != dir; {
		dir = l.disk.PathDir(dir)
		// Ancestors that are closed to us, or read-only, were not made for us.
		err := syncDir(l.disk.FS, dir)
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return nil
}

func syncDir(files vfs.FS, dir string) error {
	f, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// makePrivate only warns, because the root of a mounted volume may belong to another user.
func (l *Log) makePrivate() {
	if l.disk.FS != vfs.Default {
		return
	}
	if err := os.Chmod(l.dir, privateMode); err != nil {
		l.logger.Warn("cannot make the data directory private", "error", err)
	}
}
