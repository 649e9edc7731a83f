// Package server runs timerd and its peers as child processes on loopback, and
// reads what they use of the machine.
package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

const startTimeout = 3 * time.Minute

// A Server is a program that can be started, killed and started again on the same data.
type Server struct {
	Addr string // For clients.
	HTTP string // For metrics and profiles; timerd only.

	program string
	args    []string
	dir     string
	cgroup  string // Its directory, if it is capped.
	ready   func(context.Context) error

	cmd    *exec.Cmd
	exited chan struct{}
}

func newServer(program, scratch string) (*Server, error) {
	dir, err := os.MkdirTemp(scratch, filepath.Base(program)+"-")
	if err != nil {
		return nil, err
	}
	s := &Server{program: program, dir: dir}
	if err := os.Mkdir(s.data(), 0o700); err != nil {
		return nil, err
	}
	// Both stay open until both are known, so that they differ.
	for _, addr := range []*string{&s.Addr, &s.HTTP} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		*addr = l.Addr().String()
	}
	return s, nil
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }
func (s *Server) log() string  { return filepath.Join(s.dir, "log") }

// Start runs the program and returns once it is ready for calls.
func (s *Server) Start(ctx context.Context) error {
	log, err := os.Create(s.log())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command()
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, s.dir
	cmd.Env = Environ()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // It is always killed in the end.
		close(exited)
	}()

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := s.ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return s.Explain(err)
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w", s.program, err)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Explain adds the program's last words to err if it has exited.
func (s *Server) Explain(err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-s.exited:
		out, _ := os.ReadFile(s.log()) // The error is worth having without it.
		return fmt.Errorf("%w\n%s ended with %v:\n%s", err, s.program, s.cmd.ProcessState, out[max(0, len(out)-4096):])
	default:
		return err
	}
}

// Signal sends sig and waits for the program to exit.
func (s *Server) Signal(sig syscall.Signal) {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(sig) // It may have exited already.
		<-s.exited
	}
}

// Close kills the program and removes its data.
func (s *Server) Close() error {
	s.Signal(syscall.SIGKILL)
	return errors.Join(os.RemoveAll(s.dir), s.removeCgroup())
}

func (s *Server) process() *process.Process {
	return &process.Process{Pid: int32(s.cmd.Process.Pid)}
}

// Resident returns the bytes of memory in use.
func (s *Server) Resident() (int64, error) {
	m, err := s.process().MemoryInfo()
	if err != nil {
		return 0, err
	}
	return int64(m.RSS), nil
}

// Disk returns the size of the data directory.
func (s *Server) Disk() (size int64, err error) {
	err = filepath.WalkDir(s.data(), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			return nil // Just compacted away.
		} else if err != nil {
			return err
		}
		size += info.Size()
		return nil
	})
	return size, err
}
