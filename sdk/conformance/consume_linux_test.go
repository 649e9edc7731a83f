package conformance

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
)

func TestAHandlersVerdicts(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		consuming := d.begin("consume", args{"queue": "q"})
		srv.due("a")
		first := d.sees("started", "a")
		s.expect(first.Attempt == 1 && first.Payload == "work", first)

		d.call("finish", args{"id": "a", "verdict": "snooze", "delay_ms": 1, "payload": "half done"})
		f := d.sees("started", "a")
		s.expect(f.Attempt == 1 && f.Payload == "half done" && f.Generation != first.Generation, f)
		for i, verdict := range []args{
			{"verdict": "retry", "delay_ms": 0},
			{"verdict": "snooze", "delay_ms": 0, "payload": strings.Repeat("x", 300_000)}, // refused, and so a failure
			{"verdict": "fail"},
		} {
			verdict["id"] = "a"
			d.call("finish", verdict)
			f = d.sees("started", "a")
			s.expect(f.Attempt == i+2 && f.Payload == "half done", f)
		}
		d.call("finish", args{"id": "a", "verdict": "give_up"})
		dead := srv.awaitState("a", client.Dead)
		s.expect(dead.LastError == "it broke", dead)
		kept := d.call("schedule", args{"queue": "q", "id": "a", "if_exists": "keep"})
		s.expect(kept.State == "dead", kept)

		srv.due("b")
		d.sees("started", "b")
		stop := d.call("stop", args{"queue": "q", "id": "b"})
		s.expect(stop.Outcome == "too_late", stop)
		d.ack("b")
		srv.awaitGone("b")
		d.drains(consuming)
	})
}

func TestASlowHandlerIsExtendedAndCancelledOnlyIfRevoked(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		consuming := d.begin("consume", args{"queue": "q", "ack_timeout_ms": 3000})
		for _, id := range []string{"slow", "moved", "forced"} {
			srv.due(id)
			d.sees("started", id)
		}
		began := time.Now()
		d.call("reschedule", args{"queue": "q", "id": "moved", "delay_ms": hour})
		d.call("stop", args{"queue": "q", "id": "forced", "force": true})
		d.sees("cancelled", "forced")

		time.Sleep(4*time.Second - time.Since(began)) // past the ack timeout
		slow := srv.awaitState("slow", client.InFlight)
		s.expect(slow.FailedAttempts == 0, slow)
		d.ack("slow")
		d.ack("moved")
		d.drains(consuming)
		srv.awaitGone("slow")
		srv.awaitState("moved", client.Pending)
	})
}

func TestAFiringThatWentToAnotherConsumerIsCancelled(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		frozen, other := s.connect(srv.addr, nil), s.connect(srv.addr, nil)
		frozen.begin("consume", args{"queue": "q", "ack_timeout_ms": 1500, "concurrency": 1, "max_firings": 1})
		srv.due("a")
		frozen.sees("started", "a")
		frozen.signal(syscall.SIGSTOP)
		other.begin("consume", args{"queue": "q"})
		other.sees("started", "a")
		frozen.signal(syscall.SIGCONT)
		frozen.sees("cancelled", "a")
		other.ack("a")
		srv.awaitGone("a")
	})
}

func TestADrainFinishesWhatHasStartedAndHandsBackTheRest(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		srv.due("running", "held")
		consuming := d.begin("consume", args{"queue": "q", "concurrency": 1, "prefetch": 5})
		d.sees("started", "running")
		srv.awaitState("held", client.InFlight)
		d.call("drain", nil)
		held := srv.awaitState("held", client.Ready)
		s.expect(held.FailedAttempts == 0 && len(consuming) == 0, held)
		d.ack("running")
		d.drains(consuming)
		_, err := srv.check.Get(s.Context(), "q", "running")
		s.expect(errors.Is(err, client.ErrNotFound), err)

		// A handler that outlasts the drain is cancelled, and spends no attempt.
		d = s.connect(srv.addr, nil)
		consuming = d.begin("consume", args{"queue": "q", "drain_timeout_ms": 50})
		d.sees("started", "held")
		d.call("drain", nil)
		d.sees("cancelled", "held")
		d.drains(consuming)
		held = srv.awaitState("held", client.Ready)
		s.expect(held.FailedAttempts == 0, held)
	})
}

func TestMaxFiringsAndWaitTakeNoMore(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		srv.due("a", "b", "c", "d")
		d.call("consume", args{"queue": "q", "auto": true, "max_firings": 2, "concurrency": 1})
		d.sees("started", "a")
		d.sees("started", "b")
		fired := d.call("wait", args{"queue": "q", "id": "d"})
		s.expect(fired.ID == "d" && fired.Payload == "work", fired)
		for id, want := range map[string]string{"b": "not_found", "c": "in_time", "d": "not_found"} {
			got := d.call("stop", args{"queue": "q", "id": id})
			s.expect(got.Outcome == want, id, got)
		}
		d.fails("INVALID_ARGUMENT", "consume", args{"queue": ""})
		d.fails("INVALID_ARGUMENT", "consume", args{"queue": "q", "concurrency": -1})
	})
}
