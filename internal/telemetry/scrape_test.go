package telemetry_test

import (
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/outside"
	"github.com/timerd/timerd/internal/telemetry"
	"github.com/timerd/timerd/service"
)

const awkward = `a"b\c} 1 ü`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// scrapeAfterWork takes timers through every state on a real server.
func scrapeAfterWork(t *testing.T) string {
	ctx := t.Context()
	server := must(service.Start(ctx, service.Config{Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", DataDir: t.TempDir(), Limits: service.Limits{Memory: 1 << 30}}))
	defer func() { _ = server.Shutdown(ctx) }()
	if err := server.WaitReady(ctx); err != nil {
		t.Fatal(err)
	}
	conn := must(grpc.NewClient(server.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	api := pb.NewTimerServiceClient(conn)

	for id, delay := range map[string]int64{"acked": 0, "dead": 0, "held": 0, "stopped": 1e9, "pending": 1e9} {
		must(api.Schedule(ctx, &pb.ScheduleRequest{Queue: awkward, Id: id, DelayMs: &delay, Payload: []byte("secret")}))
	}
	must(api.Stop(ctx, &pb.StopRequest{Queue: awkward, Id: "stopped"}))
	watch := must(api.Watch(ctx, &pb.WatchRequest{Queue: awkward, MaxInFlight: 3}))
	receipts := map[string]*pb.Receipt{}
	for len(receipts) < 3 {
		for _, f := range must(watch.Recv()).Firings {
			receipts[f.Id] = &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery}
		}
	}
	must(api.Ack(ctx, &pb.AckRequest{Queue: awkward, Receipts: []*pb.Receipt{receipts["acked"]}}))
	must(api.Nack(ctx, &pb.NackRequest{Queue: awkward, Receipt: receipts["dead"], GiveUp: true}))
	if _, err := api.Get(ctx, &pb.GetRequest{Queue: awkward, Id: "acked"}); err == nil {
		t.Fatal("an acked timer is still there")
	}
	batch := must(api.Batch(ctx))
	if err := batch.Send(&pb.BatchRequest{Stops: []*pb.StopRequest{{}, {}}}); err != nil {
		t.Fatal(err)
	}
	must(batch.Recv())

	resp, err := http.Get("http://" + server.HTTPAddr() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

func TestAScrapeTellsWhatHappened(t *testing.T) {
	scrape := scrapeAfterWork(t)
	const queue = `queue="a\"b\\c} 1 ü"`
	for _, line := range []string{
		`timerd_scheduled_total 5`, `timerd_stopped_total 1`, `timerd_fired_total 3`, `timerd_acked_total 1`,
		`timerd_failed_attempts_total 1`, `timerd_dead_letters_total 1`, `timerd_fire_lateness_seconds_bucket{le="4096"} 3`,
		`timerd_timers{` + queue + `,state="pending"} 1`, `timerd_timers{` + queue + `,state="ready"} 0`,
		`timerd_timers{` + queue + `,state="in_flight"} 1`, `timerd_timers{` + queue + `,state="dead"} 1`,
		`timerd_queue_watchers{` + queue + `} 1`, `timerd_streams{method="Watch"} 1`,
		`timerd_calls_total{code="OK",method="Schedule"} 5`, `timerd_calls_total{code="NotFound",method="Get"} 1`,
		`timerd_refusals_total{reason="NOT_FOUND"} 1`, `timerd_refusals_total{reason="INVALID_ARGUMENT"} 2`,
		`timerd_memory_limit_bytes 1.073741824e+09`,
	} {
		if !strings.Contains(scrape, "\n"+line+"\n") {
			t.Errorf("the scrape lacks %s", line)
		}
	}
	for _, name := range []string{"timerd_commit_duration_seconds_count", "timerd_journal_bytes", "timerd_disk_bytes", "timerd_memory_used_bytes", "timerd_connection_bytes"} {
		if !strings.Contains(scrape, "\n"+name+" ") || strings.Contains(scrape, "\n"+name+" 0\n") {
			t.Errorf("%s is missing or zero", name)
		}
	}
	if strings.Contains(scrape, "secret") {
		t.Error("the scrape has a payload")
	}
}

func TestPromtoolAcceptsAScrape(t *testing.T) {
	check := exec.CommandContext(t.Context(), outside.Program(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(scrapeAfterWork(t))
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func BenchmarkCountCall(b *testing.B) {
	m := telemetry.New()
	for b.Loop() {
		m.CountCall(pb.TimerService_Schedule_FullMethodName, nil)
	}
}
