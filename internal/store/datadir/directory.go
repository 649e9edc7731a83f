package datadir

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

func (l *Log) path(name string) string { return l.files.PathJoin(l.dir, name) }

func (l *Log) open() error {
	if l.dir == "" {
		return errors.New("the path is empty")
	}
	if err := l.files.MkdirAll(l.dir, privateMode); err != nil {
		return err
	}
	if l.files == vfs.Default {
		// Within one process, a lock is known only by its path.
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
	if l.marker, err = readMarker(l.files, l.path(markerName)); err != nil {
		return err
	}
	return l.survey()
}

// survey finds the files that hold records.
func (l *Log) survey() error {
	names, err := l.files.List(l.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if first, ok := parseSegmentName(name); ok {
			l.segments = append(l.segments, first)
		}
	}
	slices.Sort(l.segments)
	l.hasFormat1 = l.marker.format == 1 || slices.ContainsFunc(names, format1Name.MatchString)
	l.segmentSize = l.chooseSegmentSize()
	return nil
}

// exists reports whether the directory holds a store. If not, it is free for one.
func (l *Log) exists() (bool, error) {
	names, err := l.files.List(l.dir)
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
	l.lock, err = pebble.LockDirectory(l.dir, l.files)
	var cannotOpen *fs.PathError
	if err == nil || errors.As(err, &cannotOpen) || errors.Is(err, syscall.ENOLCK) {
		return err
	}
	return fmt.Errorf("%w (%w)", ErrInUse, err)
}

// create makes an empty store, or finishes one whose creation was cut short.
func (l *Log) create() error {
	l.makePrivate()
	l.deleteFormat1() // of a creation that an older timerd left unfinished
	if err := writeMarker(l.files, l.path(unfinishedName)); err != nil {
		return err
	}
	if err := l.syncAncestors(); err != nil {
		return err
	}
	if err := l.files.Rename(l.path(unfinishedName), l.path(markerName)); err != nil {
		return err
	}
	return syncDir(l.files, l.dir)
}

// syncAncestors makes the directory's entries and its whole path durable. Any
// part of the path may be new, whether made by us, by a run that crashed, or by hand.
func (l *Log) syncAncestors() error {
	if err := syncDir(l.files, l.dir); err != nil {
		return err
	}
	for dir := l.dir; l.files.PathDir(dir) != dir; {
		dir = l.files.PathDir(dir)
		// Ancestors that are closed to us, or read-only, were not made for us.
		err := syncDir(l.files, dir)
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
	if l.files != vfs.Default {
		return
	}
	if err := os.Chmod(l.dir, privateMode); err != nil {
		l.logger.Warn("cannot make the data directory private", "error", err)
	}
}

// delete only warns: a file left behind is never read, and the next start tries again.
func (l *Log) delete(name string) {
	if err := l.files.Remove(l.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.logger.Warn("cannot delete a file that is no longer needed", "error", err)
	}
}
