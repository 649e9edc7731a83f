package conformance

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
)

var (
	program = flag.String("timerd", "", "the timerd program; without it every scenario is skipped")
	pythons = flag.String("pythons", "python3", "the Python interpreters to try, with commas")
)

// patience is how long a scenario waits for what should take a moment.
const patience = 30 * time.Second

const asDriver = "CONFORMANCE_DRIVER"

func TestMain(m *testing.M) {
	if os.Getenv(asDriver) != "" {
		driveGoClient()
		return
	}
	defer pgtest.CloseShared()
	m.Run()
}

// A scene is one scenario with one client.
type scene struct {
	*testing.T
	command []string // of the driver
}

func skipUnlessAsked(t *testing.T) {
	if *program == "" {
		t.Skip("needs Python and Node: run .ci/sdk")
	}
	t.Parallel()
}

// scenario runs play for each client.
func scenario(t *testing.T, play func(s scene)) {
	skipUnlessAsked(t)
	commands := map[string][]string{"go": {os.Args[0]}, "node": {"node", "driver.mjs"}}
	for i, python := range strings.Split(*pythons, ",") {
		for _, style := range []string{"blocking", "asyncio"} {
			commands[fmt.Sprint("python", i+1, "-", style)] = []string{python, "driver.py", style}
		}
	}
	for name, command := range commands {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(scene{t, command})
		})
	}
}

func (s scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scene) expect(ok bool, got ...any) {
	s.Helper()
	if !ok {
		s.Fatalf("got %+v", got)
	}
}

func (s scene) eventually(what string, holds func() bool) {
	s.Helper()
	for ends := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(ends) {
			s.Fatalf("waited in vain until %s", what)
		}
	}
}

// A process is a child that ends with the test.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// spawn starts cmd, and gives each line of out, one of its pipes, to take.
func (s scene) spawn(cmd *exec.Cmd, out io.Reader, take func(line []byte)) *process {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	s.must(cmd.Start())
	p := &process{cmd, make(chan struct{})}
	go func() {
		defer close(p.done)
		lines := bufio.NewScanner(out)
		for lines.Buffer(nil, 64<<20); lines.Scan(); {
			take(lines.Bytes())
		}
		_ = cmd.Wait() // it is ended by a signal
	}()
	s.Cleanup(func() { p.end(syscall.SIGKILL) })
	return p
}

func (p *process) signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) } // it may have ended

func (p *process) end(sig syscall.Signal) {
	p.signal(sig)
	<-p.done
}

// A server is timerd serve, which can be started again at its address.
type server struct {
	scene
	*process
	addr  string
	http  string
	flags []string
	check *client.Client // for the scenario's own calls
}

var servers atomic.Int32

// serve starts a server, on a directory unless the flags name a database.
func (s scene) serve(flags ...string) *server {
	if !slices.Contains(flags, "--postgres") {
		flags = append(flags, "--data", s.TempDir())
	}
	// With a loopback address to itself, nothing takes its port while it is down.
	n := servers.Inc()
	srv := &server{scene: s, addr: fmt.Sprintf("127.%d.%d.%d:0", 1+os.Getpid()%250, n/250, 1+n%250), flags: flags}
	srv.start()
	var err error
	srv.check, err = client.New(srv.addr)
	s.must(err)
	s.Cleanup(func() { _ = srv.check.Close() })
	return srv
}

func (srv *server) start() {
	cmd := exec.Command(*program, append([]string{"serve", "--listen", srv.addr, "--http=", "--log-format=json"}, srv.flags...)...)
	log, err := cmd.StderrPipe()
	srv.must(err)
	listening := make(chan string, 1)
	srv.process = srv.spawn(cmd, log, func(line []byte) {
		var entry struct{ Level, Msg, GRPC, HTTP string }
		if json.Unmarshal(line, &entry) != nil || entry.Level != "INFO" {
			srv.Logf("timerd: %s", line)
		} else if entry.Msg == "listening" {
			srv.http = entry.HTTP
			listening <- entry.GRPC
		}
	})
	select {
	case srv.addr = <-listening:
	case <-srv.done:
		srv.Fatal("timerd did not start")
	}
}

func (srv *server) restart(sig syscall.Signal) {
	srv.end(sig)
	srv.start()
}

// await waits until a timer of the queue "q" is as wanted. A missing one is the zero Timer.
func (srv *server) await(id, what string, wanted func(client.Timer) bool) (t client.Timer) {
	srv.Helper()
	srv.eventually(id+" is "+what, func() bool {
		var err error
		t, err = srv.check.Get(srv.Context(), "q", id)
		return (err == nil || errors.Is(err, client.ErrNotFound)) && wanted(t)
	})
	return t
}

func (srv *server) awaitGone(id string) {
	srv.Helper()
	srv.await(id, "gone", func(t client.Timer) bool { return t.ID == "" })
}

func (srv *server) awaitState(id string, state client.State) client.Timer {
	srv.Helper()
	return srv.await(id, state.String(), func(t client.Timer) bool { return t.State == state })
}

// due schedules timers in the queue "q" that are due at once, in this order.
func (srv *server) due(ids ...string) {
	for _, id := range ids {
		_, err := srv.check.Schedule(srv.Context(), client.Schedule{Queue: "q", ID: id, Payload: []byte("work")})
		srv.must(err)
	}
}

// args is a JSON object.
type args = map[string]any

func date(t time.Time) args { return args{"date": t.UnixMilli()} }

// A message is a line from a driver: a reply or an event.
type message struct {
	N       int32           `json:"n"`
	Event   string          `json:"event"`
	Reason  string          `json:"reason"`
	Message string          `json:"message"`
	Value   json.RawMessage `json:"value"`
}

// A value is a result, a timer or a firing.
type value struct {
	ID, Outcome, Generation, State, Payload, Reason, Ending string
	Deadline, Tick                                          int64
	Attempt                                                 int
	Stopped                                                 bool
	Headers                                                 map[string]string
}

// A driver is a client, in a process of its own.
type driver struct {
	scene
	*process
	input   io.Writer
	events  chan message
	calls   atomic.Int32
	replies sync.Map // of chan message, by n
}

// connect starts a driver. The options are the client's.
func (s scene) connect(addresses string, options args) *driver {
	d := s.newDriver()
	all := args{"addresses": addresses}
	maps.Copy(all, options)
	d.call("connect", all)
	return d
}

func (s scene) newDriver() *driver {
	d := &driver{scene: s, events: make(chan message, 100_000)}
	sdk, err := filepath.Abs("../python")
	s.must(err)
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asDriver+"=1", "PYTHONPATH="+sdk), s.Output()
	d.input, err = cmd.StdinPipe()
	s.must(err)
	out, err := cmd.StdoutPipe()
	s.must(err)
	d.process = s.spawn(cmd, out, func(line []byte) {
		var m message
		if err := json.Unmarshal(line, &m); err != nil {
			s.Errorf("the driver printed %q", line)
		} else if reply, ok := d.replies.LoadAndDelete(m.N); ok {
			reply.(chan message) <- m
		} else {
			d.events <- m
		}
	})
	return d
}

// begin sends a request, and returns where its reply will come.
func (d *driver) begin(op string, a args) chan message {
	n, reply := d.calls.Inc(), make(chan message, 1)
	d.replies.Store(n, reply)
	_ = json.NewEncoder(d.input).Encode(args{"n": n, "op": op, "args": a}) // a driver that has ended is seen not to reply
	return reply
}

func (d *driver) receive(from chan message) message {
	d.Helper()
	select {
	case m := <-from:
		return m
	case <-d.done:
		d.Fatal("the driver ended")
	case <-time.After(patience):
		d.Fatal("the driver said nothing")
	}
	return message{}
}

// result waits for a reply, which must have this reason, and decodes its value.
func result[T any](d *driver, reply chan message, reason string) (v T) {
	d.Helper()
	m := d.receive(reply)
	if m.Reason != reason {
		d.Fatalf("the reason is %q, not %q: %s", m.Reason, reason, m.Message)
	}
	if m.Value != nil {
		d.must(json.Unmarshal(m.Value, &v))
	}
	return v
}

func (d *driver) call(op string, a args) value {
	d.Helper()
	return result[value](d, d.begin(op, a), "")
}

func (d *driver) fails(reason, op string, a args) {
	d.Helper()
	result[any](d, d.begin(op, a), reason)
}

// sees returns the next event, which must be this one, for this timer.
func (d *driver) sees(event, id string) (firing value) {
	d.Helper()
	m := d.receive(d.events)
	d.must(json.Unmarshal(m.Value, &firing))
	if m.Event != event || firing.ID != id {
		d.Fatalf("the next event is %s %s, not %s %s", m.Event, firing.ID, event, id)
	}
	return firing
}

func (d *driver) ack(id string) { d.call("finish", args{"id": id, "verdict": "ack"}) }

// drains ends the consumer whose reply this is, which must have had no further event.
func (d *driver) drains(consuming chan message) {
	d.Helper()
	d.call("drain", nil)
	result[value](d, consuming, "")
	if len(d.events) > 0 {
		m := <-d.events
		d.Fatalf("there was also %s %s", m.Event, m.Value)
	}
}
