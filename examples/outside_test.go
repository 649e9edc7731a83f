package examples

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/cli"
	"github.com/timerd/timerd/timerdtest"
)

func missing(t *testing.T, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("install %s", what)
	}
	t.Skipf("needs %s", what)
}

func need(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		missing(t, program)
	}
	return path
}

func run(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return out
}

// start runs cmd until the test ends, and returns its lines of output.
func start(t *testing.T, cmd *exec.Cmd) *bufio.Scanner {
	t.Helper()
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	watchdog := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { watchdog.Stop(); _ = cmd.Wait() })
	return bufio.NewScanner(out)
}

func pythonWithGRPC(t *testing.T) string {
	for _, python := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(python, "-c", "import grpc, google.protobuf").Run() == nil {
			return python
		}
	}
	missing(t, "python3-grpcio and python3-protobuf")
	return ""
}

func TestThePythonConsumerAcksAndNacks(t *testing.T) {
	t.Parallel()
	python, stubs, srv := pythonWithGRPC(t), t.TempDir(), timerdtest.Start(t)
	run(t, need(t, "protoc"), "-I", "../api/timerd/v1", "--python_out", stubs, "--grpc_out", stubs,
		"--plugin", "protoc-gen-grpc="+need(t, "grpc_python_plugin"), "timerd.proto")
	_, err := srv.Client.ScheduleMany(t.Context(), []client.Schedule{
		{Queue: "q", ID: "good", Payload: []byte("hello")},
		{Queue: "q", ID: "bad", Payload: []byte{0xff}, MaxAttempts: 1},
	})
	must(t, err)

	consumer := exec.CommandContext(t.Context(), python, "python/consumer.py", srv.Addr, "q")
	consumer.Env = append(os.Environ(), "PYTHONPATH="+stubs)
	if lines := start(t, consumer); !lines.Scan() || lines.Text() != "good hello" {
		t.Fatalf("it printed %q", lines.Text())
	}
	await(t, srv.Client, "q", "good", gone)
	await(t, srv.Client, "q", "bad", func(t client.Timer) bool { return strings.Contains(t.LastError, "UnicodeDecodeError") })
}

func TestASortedSetMovesOver(t *testing.T) {
	t.Parallel()
	server, redis := need(t, "redis-server"), need(t, "redis-cli")
	dir, err := os.MkdirTemp("", "redis") // t.TempDir is too long for a socket on some systems
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "sock")
	log := start(t, exec.CommandContext(t.Context(), server, "--port", "0", "--unixsocket", socket, "--dir", dir, "--save", ""))
	for ready := false; !ready && log.Scan(); {
		ready = strings.Contains(strings.ToLower(log.Text()), "ready to accept")
	}

	at := time.Now().Add(time.Hour).Truncate(time.Second)
	add := []string{"-s", socket, "ZADD", "due", fmt.Sprint(at.Unix(), ".5"), `in "seconds"`}
	for i := range 1500 {
		add = append(add, fmt.Sprint(at.UnixMilli()+int64(i)), fmt.Sprint(i))
	}
	run(t, redis, add...)
	run(t, redis, "-s", socket, "HSET", "payloads", "1499", "two\nlines")
	file := filepath.Join(dir, "timers.jsonl")
	must(t, os.WriteFile(file, run(t, "sh", "redis/zset-lines.sh", "due", "payloads", "-s", socket), 0o600))

	srv := timerdtest.Start(t)
	load := cli.Import{File: file, Queue: "q"}
	load.Addr = srv.Addr
	must(t, load.Run(t.Context()))
	stats, err := srv.Client.Stats(t.Context())
	must(t, err)
	seconds, last := await(t, srv.Client, "q", `in "seconds"`, exists), await(t, srv.Client, "q", "1499", exists)
	if stats.Queues[0].Pending != 1501 || seconds.Deadline.Sub(at) != 500*time.Millisecond ||
		last.Deadline.Sub(at) != 1499*time.Millisecond || string(last.Payload) != "two\nlines" {
		t.Errorf("imported %+v, with %+v and %+v", stats.Queues, seconds, last)
	}
}
