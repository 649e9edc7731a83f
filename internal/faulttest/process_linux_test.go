package faulttest

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/pgtest"
	_ "github.com/timerd/timerd/service" // so that a change to the server ends the caching of these tests
)

// patience is how long a test waits for what should take a few seconds.
const patience = time.Minute

var buildDir string

// builtEnv gives buildDir to a test that runs again in a process of its own.
const builtEnv = "FAULTTEST_BUILT"

func TestMain(m *testing.M) {
	// These tests mostly wait, but an idle cluster takes CPU too, and the race detector slows them. The command line can overrule this.
	_ = flag.Set("test.parallel", map[bool]string{false: "12", true: "4"}[raceDetector()])
	if buildDir = os.Getenv(builtEnv); buildDir != "" {
		build = func() error { return nil }
		m.Run()
		return
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "faulttest-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	defer pgtest.CloseShared()
	m.Run()
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var build = sync.OnceValue(func() error {
	args := []string{"build", "-o", buildDir, "-buildvcs=false", "-ldflags=-w"}
	if raceDetector() {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "../../cmd/timerd")...).CombinedOutput(); err != nil {
		return fmt.Errorf("building timerd: %w\n%s", err, out)
	}
	return nil
})

// timerd prepares a run of the real command.
func timerd(ctx context.Context, t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	must(t, build())
	cmd := exec.CommandContext(ctx, filepath.Join(buildDir, "timerd"), args...)
	cmd.Env = []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// A daemon is timerd serve, started again and again at one address.
type daemon struct {
	pb.TimerServiceClient
	t    *testing.T
	args []string
	addr string
	conn *grpc.ClientConn

	process *os.Process // nil while it is down
	exited  chan error
	ending  atomic.Bool

	mu  sync.Mutex
	log []string
}

func newDaemon(t *testing.T, args ...string) *daemon {
	t.Helper()
	d := &daemon{t: t, args: args, addr: reserve(t, "127.0.0.1:0")}
	t.Cleanup(func() {
		if d.kill(); t.Failed() {
			t.Logf("the end of the log of %s:\n%s", d.addr, strings.Join(d.log[max(len(d.log)-25, 0):], "\n"))
		}
	})
	d.start()
	var err error
	d.conn, err = grpc.NewClient(d.addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: 20 * time.Millisecond}, MinConnectTimeout: patience,
	}))
	must(t, err)
	t.Cleanup(func() { _ = d.conn.Close() })
	d.TimerServiceClient = pb.NewTimerServiceClient(d.conn)
	return d
}

// reserve binds an address without listening. A server can still listen there,
// but while that is down, the kernel gives the port to no other socket.
func reserve(t *testing.T, addr string) string {
	t.Helper()
	at := netip.MustParseAddrPort(addr)
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	must(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}))
	bound, err := syscall.Getsockname(fd)
	must(t, err)
	return netip.AddrPortFrom(at.Addr(), uint16(bound.(*syscall.SockaddrInet4).Port)).String()
}

// start returns once the daemon listens, which is before it has recovered.
func (d *daemon) start() {
	d.t.Helper()
	args := append([]string{"serve", "--listen", d.addr, "--http=", "--log-format", "json"}, d.args...)
	cmd := timerd(context.Background(), d.t, args...)
	stderr, err := cmd.StderrPipe()
	must(d.t, err)
	must(d.t, cmd.Start())
	listening, exited := make(chan bool, 1), make(chan error, 1)
	d.process, d.exited = cmd.Process, exited
	d.ending.Store(false)
	go func() {
		defer close(listening)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			d.mu.Lock()
			d.log = append(d.log, lines.Text())
			d.mu.Unlock()
			var entry struct{ Msg string }
			if json.Unmarshal(lines.Bytes(), &entry) == nil && entry.Msg == "listening" {
				listening <- true
			}
		}
		err := cmd.Wait()
		if !d.ending.Load() {
			d.t.Errorf("timerd ended by itself: %v", err)
		}
		exited <- err
	}()
	if !<-listening {
		d.t.FailNow()
	}
}

// freeze returns once every thread has stopped.
func (d *daemon) freeze() {
	must(d.t, d.process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(d.process.Pid, nil, syscall.WUNTRACED, nil)
	must(d.t, err)
}

func (d *daemon) thaw() { must(d.t, d.process.Signal(syscall.SIGCONT)) }

func (d *daemon) end(s syscall.Signal) error {
	if d.process == nil {
		return nil
	}
	process := d.process
	d.process = nil
	d.ending.Store(true)
	_ = process.Signal(s) // it may have ended, which has been reported
	defer time.AfterFunc(patience, func() { _ = process.Kill() }).Stop()
	return <-d.exited
}

func (d *daemon) kill() { _ = d.end(syscall.SIGKILL) }

func (d *daemon) terminate() {
	d.t.Helper()
	must(d.t, d.end(syscall.SIGTERM))
}

func (d *daemon) awaitReady() *daemon {
	d.t.Helper()
	eventually(d.t, func(ctx context.Context) error {
		health, err := healthpb.NewHealthClient(d.conn).Check(ctx, new(healthpb.HealthCheckRequest))
		if health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			return fmt.Errorf("%s is not ready: %v, %w", d.addr, health, err)
		}
		return nil
	})
	return d
}

func (d *daemon) list(ctx context.Context, q string) (map[string]*pb.Timer, error) {
	timers := map[string]*pb.Timer{}
	for req := (&pb.ListRequest{Queue: q, PageSize: 1000}); ; {
		page, err := d.List(ctx, req)
		for _, timer := range page.GetTimers() {
			timers[timer.Id] = timer
		}
		if req.PageToken = page.GetNextPageToken(); req.PageToken == "" {
			return timers, err
		}
	}
}

// batch returns the reply, and the first item's error if any has one.
func (d *daemon) batch(ctx context.Context, req *pb.BatchRequest) (*pb.BatchResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := d.Batch(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(req) // Recv reports the failure
	resp, err := stream.Recv()
	if failed := resp.GetErrors(); len(failed) > 0 {
		err = fmt.Errorf("%s: %s", failed[0].Reason, failed[0].Message)
	}
	return resp, err
}

func (d *daemon) logged(text string) bool { return d.loggedMatch(regexp.QuoteMeta(text)) }

func (d *daemon) loggedMatch(pattern string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.log, regexp.MustCompile(pattern).MatchString)
}

// eventually calls try until it succeeds.
func eventually(t *testing.T, try func(context.Context) error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(25 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), patience/4)
		err := try(ctx)
		if cancel(); err == nil {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}
