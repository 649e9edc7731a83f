package conformance

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/outside"
)

const hour = 3_600_000

func TestATimersLife(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		const id = "thé 🍵"
		at := time.Now().Add(time.Hour).Truncate(time.Millisecond)
		made := d.call("schedule", args{"queue": "q", "id": id, "at": date(at), "payload": "é", "priority": "high", "max_attempts": 3})
		stored := srv.awaitState(id, client.Pending)
		s.expect(made.Outcome == "not_found" && made.Deadline == at.UnixMilli() && made.Generation == strconv.FormatUint(stored.Generation, 10), made)
		s.expect(string(stored.Payload) == "é" && stored.Priority == client.High && stored.MaxAttempts == 3, stored)
		got := d.call("get", args{"queue": "q", "id": id})
		s.expect(got.Generation == made.Generation && got.State == "pending" && got.Payload == "é" && got.Deadline == at.UnixMilli(), got)

		d.fails("ALREADY_EXISTS", "schedule", args{"queue": "q", "id": id})
		kept := d.call("schedule", args{"queue": "q", "id": id, "if_exists": "keep"})
		s.expect(kept.Generation == made.Generation && kept.State == "pending", kept)
		// One bit away, which a double could not tell.
		d.fails("WRONG_GENERATION", "stop", args{"queue": "q", "id": id, "if_generation": fmt.Sprint(stored.Generation ^ 1)})
		d.fails("WRONG_GENERATION", "stop", args{"queue": "q", "id": id, "if_generation": fmt.Sprint(uint64(math.MaxUint64))})
		moved := d.call("reschedule", args{"queue": "q", "id": id, "delay_ms": 2 * hour, "if_generation": made.Generation})
		s.expect(moved.Outcome == "in_time" && moved.Generation != made.Generation && moved.Deadline >= at.UnixMilli()+hour, moved)

		for _, want := range []string{"in_time", "not_found"} {
			got = d.call("stop", args{"queue": "q", "id": id})
			s.expect(got.Outcome == want, got)
		}
		d.fails("NOT_FOUND", "get", args{"queue": "q", "id": id})
		d.fails("INVALID_ARGUMENT", "schedule", args{"queue": "q", "id": "x", "every_ms": -1})
		d.call("close", nil)
		d.fails("CLOSED", "schedule", args{"queue": "q", "id": "x"})
		d.fails("CLOSED", "get", args{"queue": "q", "id": "x"})
	})
}

func TestABadCallFailsAlone(t *testing.T) {
	scenario(t, func(s scene) {
		d := s.connect(s.serve("--max-batch", "7").addr, nil)
		payloads := map[int]int{20: 300_000, 40: 5 << 20, 60: 200_000}
		reasons := map[int]string{20: "INVALID_ARGUMENT", 40: "REQUEST_TOO_LARGE"}
		var replies []chan message
		for i := range 80 {
			replies = append(replies, d.begin("schedule", args{"queue": "q", "id": fmt.Sprint(i), "payload": strings.Repeat("x", payloads[i])}))
		}
		for i, reply := range replies {
			result[value](d, reply, reasons[i])
		}
		// The server takes fewer at once than a client would merge.
		var items []args
		for i := range 100 {
			items = append(items, args{"queue": "q", "id": fmt.Sprint(i), "if_exists": "keep"})
		}
		for i, got := range result[[]value](d, d.begin("schedule_many", args{"items": items}), "") {
			s.expect(got.Outcome == "not_found" == (i >= 80 || reasons[i] != ""), i, got)
		}
	})
}

func TestWholeQueues(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		const n = 4500 // more than any client has under way at once
		items := make([]args, n)
		for i := range items {
			items[i] = args{"queue": "q", "id": fmt.Sprint("t", i), "delay_ms": hour}
		}
		items[7]["id"], items[n-1]["queue"] = "", ""
		results := result[[]value](d, d.begin("schedule_many", args{"items": items}), "BULK")
		s.expect(len(results) == n, len(results))
		for i, got := range results {
			s.expect(got.Reason == "INVALID_ARGUMENT" == (i == 7 || i == n-1), i, got)
		}
		listed := result[[]value](d, d.begin("list", args{"queue": "q", "id_prefix": "t1"}), "")
		s.expect(len(listed) == 1111, len(listed))

		names := args{"items": []args{{"queue": "q", "id": "t1"}, {"queue": "q", "id": "t7"}}}
		for _, op := range []string{"reschedule_many", "stop_many"} {
			results = result[[]value](d, d.begin(op, names), "")
			s.expect(results[0].Outcome == "in_time" && results[1].Outcome == "not_found", op, results)
		}
		d.fails("INVALID_ARGUMENT", "purge", args{"queue": "q"})
		for _, purge := range []args{{"queue": "q", "all": true, "dry_run": true}, {"queue": "q", "state": "pending"}} {
			removed := result[int](d, d.begin("purge", purge), "")
			s.expect(removed == n-3, removed)
		}

		d.call("schedule", args{"queue": "q", "id": "c", "cron": "0 9 * * *", "time_zone": "Asia/Tokyo", "grace_ms": 5000, "payload": "p"})
		result[[]value](d, d.begin("copy", args{"queue": "q", "to": "copy"}), "")
		original := srv.awaitState("c", client.Pending)
		copied, err := srv.check.Get(s.Context(), "copy", "c")
		s.expect(err == nil && copied.Options == original.Options && copied.Deadline.Equal(original.Deadline) && string(copied.Payload) == "p", copied, err)

		type queue struct {
			Queue   string
			Pending int
			Paused  bool
		}
		for _, op := range []string{"pause", "resume"} {
			d.call(op, args{"queue": "q"})
			stats := result[struct{ Queues []queue }](d, d.begin("stats", nil), "")
			s.expect(slices.Contains(stats.Queues, queue{"q", 1, op == "pause"}), stats)
		}
	})
}

func TestTLSAndTokens(t *testing.T) {
	scenario(t, func(s scene) {
		dir, token := s.TempDir(), "0123456789abcdef0123"
		cert, key, tokens := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), filepath.Join(dir, "tokens")
		s.must(exec.Command(outside.Program(s, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
			"-subj", "/CN=timerd", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert).Run())
		s.must(os.WriteFile(tokens, []byte(token+" schedule,consume q\n"), 0o600))
		srv := &server{scene: s, addr: "127.0.0.1:0", flags: []string{
			"--memory", "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert, "--tokens", tokens,
		}}
		srv.start()
		mutual := args{"ca": cert, "cert": cert, "key": key}

		d := s.connect(srv.addr, args{"tls": mutual, "token": token})
		d.call("schedule", args{"queue": "q", "id": "a"})
		d.call("wait", args{"queue": "q", "id": "a"})
		d.fails("PERMISSION_DENIED", "schedule", args{"queue": "other", "id": "a"})
		d.fails("PERMISSION_DENIED", "get", args{"queue": "q", "id": "a"})
		d.fails("PERMISSION_DENIED", "consume", args{"queue": "other"})

		d.call("connect", args{"addresses": srv.addr, "tls": mutual, "token": "not-the-right-token"})
		d.fails("UNAUTHENTICATED", "ping", nil)
		for _, tls := range []args{{"ca": cert}, {"cert": cert, "key": key}} { // each side checks the other
			d.call("connect", args{"addresses": srv.addr, "tls": tls, "token": token, "retry_for_ms": 1})
			d.fails("UNREACHABLE", "ping", nil)
		}
		// Making a client dials nothing.
		d.fails("INVALID_ARGUMENT", "connect", args{"addresses": "timerd.invalid:7070", "token": token})
		d.fails("INVALID_ARGUMENT", "connect", args{"addresses": srv.addr, "token": token + "\n"})
		d.fails("INVALID_ARGUMENT", "connect", args{"addresses": "http://" + srv.addr})
	})
}
