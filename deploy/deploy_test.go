// Package deploy_test checks the deployments as far as can be done without a container engine.
package deploy_test

import (
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/timerd/timerd/internal/outside"
)

var full = flag.Bool("full", false, "also run Prometheus against loaded servers, and build the image's binary, a release and an install")

var scratch string

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait for other programs
	scratch = must(os.MkdirTemp("", "timerd-deploy"))
	defer os.RemoveAll(scratch)
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func slow(t *testing.T) {
	if !*full {
		t.Skip("give -full to run this")
	}
}

func read(path string) string { return string(must(os.ReadFile(path))) }

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

var build = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-buildvcs=false", "-o", scratch, "../cmd/timerd").CombinedOutput()
})

func timerd(t *testing.T) string {
	if out, err := build(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(scratch, "timerd")
}

// A shell runs programs in a directory, with more variables.
type shell struct {
	dir string
	env []string
}

func (s shell) command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), outside.Program(t, program), args...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), s.env...)
	return cmd
}

func (s shell) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := s.command(t, program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// start runs a server until the test ends.
func (s shell) start(t *testing.T, program string, args ...string) {
	var log strings.Builder
	cmd := s.command(t, program, args...)
	cmd.Stderr, cmd.WaitDelay = &log, 20*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("%s:\n%s", program, &log)
		}
	})
}

func freeAddress() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// Like the kubelet, it does not check certificates.
var prober = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}, Timeout: 10 * time.Second}

func fetch(url string) (string, error) {
	resp, err := prober.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}

func await(t *testing.T, url string) {
	t.Helper()
	eventually(t, func() error {
		_, err := fetch(url)
		return err
	})
}
