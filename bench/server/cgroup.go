package server

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// Cap has the program run in a memory cgroup of its own, which it makes under
// parent and Close removes. It takes effect at the next Start.
func (s *Server) Cap(parent string, bytes int64) (err error) {
	if s.cgroup, err = os.MkdirTemp(parent, "timerd-bench-"); err != nil {
		return err
	}
	set := func(name string, value int64) error {
		file, err := os.OpenFile(filepath.Join(s.cgroup, name), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteString(strconv.FormatInt(value, 10))
		return errors.Join(err, file.Close())
	}
	if err = set("memory.max", bytes); err == nil {
		_ = set("memory.swap.max", 0) // A kernel that does not count swap has no such file.
	} else if errors.Is(err, fs.ErrNotExist) { // Version 1.
		err = errors.Join(set("memory.limit_in_bytes", bytes), set("memory.swappiness", 0))
	}
	if err != nil {
		return fmt.Errorf("%s is not a cgroup whose children have the memory controller: %w", parent, err)
	}
	return nil
}

// command joins the cgroup before the program starts, as timerd reads its limit then.
func (s *Server) command() *exec.Cmd {
	if s.cgroup == "" {
		return exec.Command(s.program, s.args...)
	}
	return exec.Command("sh", append([]string{"-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, s.cgroup, s.program}, s.args...)...)
}

func (s *Server) removeCgroup() error {
	if s.cgroup == "" {
		return nil
	}
	return os.Remove(s.cgroup)
}

// WarmCache reads the server's files. The pages count against this process's cgroup, not the server's.
func (s *Server) WarmCache() error {
	return s.eachFile(func(file *os.File) error {
		if err := dropCache(file); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, file)
		return err
	})
}

// DropCache removes the server's files, and no others, from the page cache.
func (s *Server) DropCache() error { return s.eachFile(dropCache) }

func (s *Server) eachFile(f func(*os.File) error) error {
	return filepath.WalkDir(s.data(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // Just compacted away.
		} else if err != nil {
			return err
		}
		return errors.Join(f(file), file.Close())
	})
}
