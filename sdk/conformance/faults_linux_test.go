package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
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

// A traffic is callers who schedule new timers in the queue "load", which fails if a call is applied twice.
type traffic struct {
	*driver
	callers  sync.WaitGroup
	stopping atomic.Bool
	answered atomic.Int32
	reasons  sync.Map // by id; empty for success
}

func (d *driver) traffic(callers int) *traffic {
	tr := &traffic{driver: d}
	for caller := range callers {
		tr.callers.Go(func() {
			for i := 0; !tr.stopping.Load(); i++ {
				id := fmt.Sprint(callers, "-", caller, "-", i)
				select {
				case m := <-d.begin("schedule", args{"queue": "load", "id": id, "delay_ms": hour}):
					tr.reasons.Store(id, m.Reason)
					tr.answered.Inc()
				case <-d.done:
					return
				}
			}
		})
	}
	tr.flows()
	return tr
}

func (tr *traffic) flows() {
	tr.Helper()
	more := tr.answered.Load() + 40
	tr.eventually("calls are answered", func() bool { return tr.answered.Load() > more })
}

// end checks that each call succeeded and is stored, or failed with one of these reasons.
func (tr *traffic) end(srv *server, allowed ...string) {
	tr.Helper()
	tr.flows()
	tr.stopping.Store(true)
	tr.callers.Wait()
	stored := map[string]bool{}
	for timer, err := range srv.check.List(tr.Context(), "load", client.Filter{}) {
		tr.must(err)
		stored[timer.ID] = true
	}
	for id, reason := range tr.reasons.Range {
		tr.expect(reason == "" && stored[id.(string)] || slices.Contains(allowed, reason.(string)), id, reason)
	}
}

func TestAPlannedRestartFailsNoCall(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		for _, callers := range []int{1, 8} { // a lone call may take another path
			tr := d.traffic(callers)
			for range 3 {
				srv.restart(syscall.SIGTERM)
				tr.flows()
			}
			tr.end(srv)
		}
	})
}

func TestAKilledServerLosesNoCallAndIsSentNoneTwice(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		tr := s.connect(srv.addr, nil).traffic(8)
		for range 2 {
			srv.restart(syscall.SIGKILL)
			tr.flows()
		}
		tr.end(srv, "OUTCOME_UNKNOWN")
	})
}

func TestARestartStartsNoJobTwice(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		consuming := d.begin("consume", args{"queue": "q"})
		srv.due("ends during")
		d.sees("started", "ends during")
		srv.end(syscall.SIGTERM)
		d.ack("ends during")
		srv.start()
		srv.awaitGone("ends during")

		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			srv.due("runs through")
			d.sees("started", "runs through")
			srv.restart(sig)
			// Firings come in order, so by the time of this one, any redelivery has arrived.
			srv.due("later")
			d.sees("started", "later")
			// A nack counts only with the latest delivery's receipt.
			d.call("finish", args{"id": "runs through", "verdict": "give_up"})
			srv.awaitState("runs through", client.Dead)
			d.ack("later")
			srv.awaitGone("later")
			d.call("stop", args{"queue": "q", "id": "runs through"})
		}
		d.drains(consuming)
	})
}

func TestAKilledConsumersFiringGoesToAnother(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		srv.due("a")
		for range 2 {
			d := s.connect(srv.addr, nil)
			d.begin("consume", args{"queue": "q"})
			f := d.sees("started", "a")
			s.expect(f.Attempt == 1, f)
			d.end(syscall.SIGKILL)
		}
	})
}

func TestALostReplyIsAnUnknownOutcomeAndNoServerIsUnreachable(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		s.must(err)
		defer listener.Close()
		var deaf atomic.Pointer[chan struct{}] // a new one holds back the open connections' replies, and closing it cuts them
		go func() {
			for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
				go relay(near, srv.addr, &deaf)
			}
		}()
		d := s.connect(listener.Addr().String(), nil)
		for _, op := range []string{"schedule", "purge"} {
			d.call("schedule", args{"queue": "other", "id": op})
			d.call("stats", nil)
			cut := make(chan struct{})
			deaf.Store(&cut)
			var reply chan message
			if op == "schedule" {
				reply = d.begin(op, args{"queue": "q", "id": "a"})
				srv.awaitState("a", client.Ready)
			} else {
				reply = d.begin(op, args{"queue": "q", "all": true})
				srv.awaitGone("a")
			}
			close(cut)
			result[any](d, reply, "OUTCOME_UNKNOWN")
		}

		srv.end(syscall.SIGKILL)
		d.call("connect", args{"addresses": srv.addr, "retry_for_ms": 100})
		d.fails("UNREACHABLE", "schedule", args{"queue": "q", "id": "a"})
		d.fails("UNREACHABLE", "purge", args{"queue": "q", "all": true})
	})
}

// relay passes a connection on to addr.
func relay(near net.Conn, addr string, deaf *atomic.Pointer[chan struct{}]) {
	defer near.Close()
	before := deaf.Load()
	far, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer far.Close()
	go func() { _, _ = io.Copy(far, near) }()
	for buf := make([]byte, 32<<10); ; {
		n, err := far.Read(buf)
		if cut := deaf.Load(); cut != before {
			<-*cut
			return
		}
		if _, failed := near.Write(buf[:n]); err != nil || failed != nil {
			return
		}
	}
}

func TestAFailover(t *testing.T) {
	scenario(t, func(s scene) {
		url := pgtest.Shared(s).Database(s) + "&connect_timeout=20"
		nodes := []*server{s.serve("--postgres", url, "--partitions=4"), s.serve("--postgres", url)}
		d := s.connect(strings.Join([]string{nodes[0].addr, nodes[1].addr}, ","), args{"retry_for_ms": patience.Milliseconds()})
		consuming := d.begin("consume", args{"queue": "q", "auto": true})
		tr := d.traffic(2)

		// Whichever node the client chose, it has to leave it.
		for round, down := range nodes {
			up := nodes[1-round]
			missing := map[string]bool{}
			for i := range 20 {
				id := fmt.Sprint(round, "-", i)
				missing[id] = true
				s.eventually("it is scheduled", func() bool {
					_, err := up.check.Schedule(s.Context(), client.Schedule{Queue: "q", ID: id, In: time.Duration(i) * 20 * time.Millisecond, IfExists: client.Keep})
					return err == nil
				})
			}
			down.end(syscall.SIGKILL)
			for len(missing) > 0 {
				var f value
				s.must(json.Unmarshal(d.receive(d.events).Value, &f))
				delete(missing, f.ID)
			}
			for i := range 20 {
				up.awaitGone(fmt.Sprint(round, "-", i))
			}
			tr.flows()
			if round == 0 {
				down.start()
			}
		}
		tr.end(nodes[0], "OUTCOME_UNKNOWN")
		d.call("drain", nil)
		result[value](d, consuming, "")
	})
}
