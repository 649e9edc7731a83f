package faulttest

import (
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

var newFixture = flag.String("new-fixture", "", "write a data directory of the present format here, and its timers beside it")

// The fixture's clock is the simulated one, so it is opened at the very moment that its power was cut.
const (
	fixture     = "testdata/format1"
	fixtureStep = time.Hour
	fixtureAge  = 100 * time.Second
)

var fixtureQueues = []string{"plain", "options", "failed", "sent", "paused", "snoozed", "missed", "graced", "burst"}

func copyFixture(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "data")
	must(t, os.CopyFS(dir, os.DirFS(fixture)))
	return dir
}

func (m *machine) listFixture() *pb.ListResponse {
	all := new(pb.ListResponse)
	for _, q := range fixtureQueues {
		timers := m.list(q)
		for _, id := range slices.Sorted(maps.Keys(timers)) {
			all.Timers = append(all.Timers, timers[id])
		}
	}
	return all
}

// TestFormat1OpensWhole must pass in every later version, with the fixture as it is.
func TestFormat1OpensWhole(t *testing.T) {
	onMachine(t, func(m *machine) {
		listed, err := os.ReadFile(fixture + ".json")
		must(m.T, err)
		want := new(pb.ListResponse)
		must(m.T, protojson.Unmarshal(listed, want))
		m.useRealDisk(copyFixture(m.T))
		m.stepped.Store(fixtureStep)
		m.pass(fixtureAge)
		m.boot()
		got := m.listFixture()
		for _, timer := range got.Timers {
			timer.TickMs = 0 // format 1 did not list it; the snoozed timer's is checked below
		}
		if !proto.Equal(got, want) {
			m.Fatalf("recovered %s\nwant %s", show(got.Timers...), show(want.Timers...))
		}

		// The rest of a timer's state is not listed, and shows only in what it does.
		since := func(deadlineMs int64) time.Duration {
			return time.UnixMilli(deadlineMs).Sub(wallAtStart.Add(fixtureStep))
		}
		if firings := m.take("paused"); len(firings) > 0 {
			m.Errorf("the paused queue sent %v", firings)
		}
		if outcome := m.stop("sent", "t"); outcome != tooLate {
			m.Errorf("stopping a timer that was sent: %v", outcome)
		}
		if firings := m.take("missed"); len(firings) != 1 || firings[0].Missed != 8 {
			m.Errorf("sent %v, want 8 ticks missed", firings)
		}
		if firings := m.take("graced"); len(firings) != 1 {
			m.Errorf("a timer that has had its grace sent %v", firings)
		}
		renewed := m.call(&pb.BatchRequest{Reschedules: []*pb.RescheduleRequest{{Queue: "burst", Id: "t", DelayMs: new(int64(1e6))}}})
		if got := since(renewed.Reschedules[0].DeadlineMs); got != 200*time.Second {
			m.Errorf("the burst ends at %v, want 200s", got)
		}
		m.ackAll("snoozed")
		if got := since(m.peek("snoozed", "t").DeadlineMs); got != time.Hour {
			m.Errorf("the tick after the snoozed one is at %v, want 1h", got)
		}
	})
}

func (m *machine) ackAll(q string) {
	for _, f := range m.take(q) {
		m.call(&pb.BatchRequest{Acks: []*pb.AckRequest{{Queue: q, Receipts: []*pb.Receipt{receiptOf(f)}}}})
	}
}

// fillFixture leaves every kind of timer and of operation, in a log that has been truncated.
func (m *machine) fillFixture() {
	const year = 365 * 24 * time.Hour
	m.logSlack = 1
	m.boot()
	m.schedule(
		with(in("plain", "delay", year), []byte("text"), nil),
		with(at("plain", "instant ⏰", m.wall().Add(99*year)), []byte{0, 0xff, '\n'}, nil),
		in("plain", "ready", 0), in("plain", "stopped", year), in("plain", "moved", year), in("sent", "t", 0), in("paused", "t", 0),
		with(in("options", "urgent", year), nil, &pb.Options{Priority: pb.Priority_PRIORITY_IMMEDIATE}),
		with(in("options", "idle", year), nil, &pb.Options{Priority: pb.Priority_PRIORITY_IDLE, MaxAttempts: 7, GraceMs: 9000}),
		&pb.ScheduleRequest{Queue: "options", Id: "cron", Options: &pb.Options{Cron: "30 2 * * 1", TimeZone: "Europe/Berlin"}},
		in("failed", "retry", 0), in("failed", "dead", 0),
		with(in("snoozed", "t", 0), nil, &pb.Options{EveryMs: 3_600_000}),
		with(in("missed", "t", 0), nil, &pb.Options{EveryMs: 10_000}),
		with(in("graced", "t", 0), nil, &pb.Options{GraceMs: 5000}),
		with(in("burst", "t", 150*time.Second), nil, &pb.Options{MaxDelayMs: 200_000}),
	)
	commit, _ := m.node.Pause(&pb.PauseRequest{Queue: "paused", Paused: true}, []int{0})
	commit.Start()
	m.schedule(with(in("plain", "garbage", year), make([]byte, 4096), nil))
	m.stop("plain", "garbage")
	m.pass(time.Second)
	m.logSlack = 0
	m.restartAfter(0)

	m.stepped.Store(fixtureStep)
	m.pass(fixtureAge - 5*time.Second - m.elapsed())
	m.stop("plain", "stopped")
	req := &pb.BatchRequest{
		Reschedules: []*pb.RescheduleRequest{{Queue: "plain", Id: "moved", AtMs: m.wall().Add(year).UnixMilli()}},
		Snoozes:     []*pb.SnoozeRequest{{Queue: "snoozed", Receipt: receiptOf(m.take("snoozed")[0]), DelayMs: 1000, Payload: []byte("page 2")}},
	}
	for _, f := range m.take("failed") {
		req.Nacks = append(req.Nacks, &pb.NackRequest{Queue: "failed", Receipt: receiptOf(f), Reason: "HTTP 503", RetryAfterMs: 600_000, GiveUp: f.Id == "dead"})
	}
	m.call(req)
	m.ackAll("missed")
	m.take("sent")
	m.watchers["sent"].Part(queue.Cancelled)
	delete(m.watchers, "sent")
	m.pass(5 * time.Second)
}

func TestWriteANewFixture(t *testing.T) {
	if *newFixture == "" {
		t.Skip("-new-fixture is not set")
	}
	onMachine(t, func(m *machine) {
		m.fillFixture()
		listed, err := protojson.MarshalOptions{Multiline: true}.Marshal(m.listFixture())
		must(m.T, err)
		m.losePower()
		must(m.T, os.Mkdir(*newFixture, 0o755))
		must(m.T, os.WriteFile(*newFixture+".json", append(listed, '\n'), 0o644))
		names, err := m.disk.List(m.dir)
		must(m.T, err)
		for _, name := range names {
			f, err := m.disk.Open(m.disk.PathJoin(m.dir, name))
			must(m.T, err)
			content, err := io.ReadAll(f)
			must(m.T, err)
			must(m.T, os.WriteFile(filepath.Join(*newFixture, name), content, 0o644))
		}
	})
}
