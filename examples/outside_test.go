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
	"github.com/timerd/timerd/internal/outside"
	"github.com/timerd/timerd/timerdtest"
)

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

func TestASortedSetMovesOver(t *testing.T) {
	t.Parallel()
	server, redis := outside.Program(t, "redis-server"), outside.Program(t, "redis-cli")
	dir, err := os.MkdirTemp("", "redis") // t.TempDir is too long for a socket on some systems
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "sock")
	log := start(t, exec.CommandContext(t.Context(), server, "--port", "0", "--unixsocket", socket, "--dir", dir, "--save", ""))
	for ready := false; !ready && log.Scan(); {
		ready = strings.Contains(strings.ToLower(log.Text()), "ready to accept")
	}

	at := time.Now().Add(time.Hour).Truncate(time.Second)
	add := []string{"-s", socket, "ZADD", "due", fmt.Sprint(at.Unix(), ".5"), `in "seconds"`, "0", "at once"}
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
	if stats.Queues[0].Pending+stats.Queues[0].Ready != 1502 || seconds.Deadline.Sub(at) != 500*time.Millisecond ||
		last.Deadline.Sub(at) != 1499*time.Millisecond || string(last.Payload) != "two\nlines" {
		t.Errorf("imported %+v, with %+v and %+v", stats.Queues, seconds, last)
	}
	await(t, srv.Client, "q", "at once", func(t client.Timer) bool { return t.State == client.Ready })

	run(t, redis, "-s", socket, "ZADD", "parked", "inf", "some day")
	for want, keys := range map[string][2]string{`"some day"`: {"parked", ""}, "no key deu": {"deu", "payloads"}, "no key paylods": {"due", "paylods"}} {
		out, err := exec.CommandContext(t.Context(), "sh", "redis/zset-lines.sh", keys[0], keys[1], "-s", socket).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%q gave %v: %.200s", keys, err, out)
		}
	}
}
