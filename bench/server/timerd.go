package server

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// BuildTimerd compiles the timerd that this module is next to into dir.
func BuildTimerd(ctx context.Context, dir string) (program string, err error) {
	program = filepath.Join(dir, "timerd")
	if out, err := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", program, "./cmd/timerd").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building timerd (run this as `go run -C bench .`): %w\n%s", err, out)
	}
	return program, nil
}

// Environ returns the environment without timerd's own variables, which could
// point a child at a real deployment.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TIMERD_") })
}

// Timerd prepares a single node, with default settings or with --memory.
func Timerd(program, scratch string, durable bool) (*Server, error) {
	return timerd(program, scratch, func(s *Server) []string {
		if durable {
			return []string{"--data", s.data()}
		}
		return []string{"--memory"}
	})
}

// Node prepares a member of the cluster in the database at url.
func Node(program, scratch, url string) (*Server, error) {
	return timerd(program, scratch, func(s *Server) []string {
		return []string{"--postgres", url, "--advertise", s.Addr}
	})
}

func timerd(program, scratch string, store func(*Server) []string) (*Server, error) {
	s, err := newServer(program, scratch)
	if err != nil {
		return nil, err
	}
	s.args = append([]string{"serve", "--listen", s.Addr, "--http", s.HTTP, "--pprof"}, store(s)...)
	s.ready = func(ctx context.Context) error {
		_, err := s.Get(ctx, "/readyz")
		return err
	}
	return s, nil
}

// Get fetches one of timerd's HTTP pages.
func (s *Server) Get(ctx context.Context, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.HTTP+path, nil)
	if err != nil {
		return nil, err
	}
	return body(http.DefaultClient.Do(req))
}

// Profile starts a CPU profile of timerd, which lasts until stop is called.
func (s *Server) Profile() (stop func() ([]byte, error), err error) {
	conn, err := net.Dial("tcp", s.HTTP)
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(conn, "GET /debug/pprof/profile?seconds=3600 HTTP/1.1\r\nHost: %s\r\n\r\n", s.HTTP); err != nil {
		conn.Close()
		return nil, err
	}
	return func() ([]byte, error) {
		defer conn.Close()
		// The handler takes this for a client leaving, and sends what it has.
		if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
			return nil, err
		}
		return body(http.ReadResponse(bufio.NewReader(conn), nil))
	}, nil
}

func body(resp *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, text)
	}
	return text, err
}
