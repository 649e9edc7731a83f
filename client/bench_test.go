package client_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/timerdtest"
)

// The server shares the process, so its time and allocations are counted too.

func benchTimers(n int, in time.Duration) []client.Schedule {
	timers, payload := make([]client.Schedule, n), make([]byte, 32)
	for i := range timers {
		timers[i] = client.Schedule{Queue: "q", ID: fmt.Sprintf("%016d", i), In: in, Payload: payload}
	}
	return timers
}

func BenchmarkLoneCall(b *testing.B) {
	c, timers := timerdtest.Start(b).Client, benchTimers(b.N, time.Hour)
	b.ResetTimer()
	for i := range b.N {
		_, err := c.Schedule(b.Context(), timers[i])
		must(b, err)
	}
}

// BenchmarkLoneCallOnABareStream is the floor for BenchmarkLoneCall.
func BenchmarkLoneCallOnABareStream(b *testing.B) {
	conn, err := grpc.NewClient(timerdtest.Start(b).Addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(8<<20), grpc.WithStaticConnWindowSize(32<<20))
	must(b, err)
	defer conn.Close()
	stream, err := pb.NewTimerServiceClient(conn).Batch(b.Context())
	must(b, err)
	timers := benchTimers(b.N, time.Hour)
	b.ResetTimer()
	for _, s := range timers {
		req := &pb.ScheduleRequest{Queue: s.Queue, Id: s.ID, DelayMs: new(s.In.Milliseconds()), Payload: s.Payload}
		must(b, stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}))
		_, err := stream.Recv()
		must(b, err)
	}
}

func Benchmark64Callers(b *testing.B) {
	c, timers := timerdtest.Start(b).Client, benchTimers(b.N, time.Hour)
	var next atomic.Int64
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.ResetTimer()
	b.RunParallel(func(calls *testing.PB) {
		for calls.Next() {
			if _, err := c.Schedule(b.Context(), timers[next.Inc()-1]); err != nil {
				b.Error(err)
			}
		}
	})
}

func BenchmarkScheduleMany(b *testing.B) {
	c, timers := timerdtest.Start(b).Client, benchTimers(b.N, time.Hour)
	b.ResetTimer()
	_, err := c.ScheduleMany(b.Context(), timers)
	must(b, err)
}

func BenchmarkConsume(b *testing.B) {
	c := timerdtest.Start(b).Client
	_, err := c.ScheduleMany(b.Context(), benchTimers(b.N, 0))
	must(b, err)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var handled atomic.Int64
	runtime.GC()
	b.ResetTimer()
	must(b, c.Consume(ctx, "q", func(context.Context, client.Firing) error {
		if handled.Inc() == int64(b.N) {
			stop()
		}
		return nil
	}, client.Prefetch(10_000)))
	b.StopTimer()
}
