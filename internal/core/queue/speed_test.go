package queue_test

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/store/datadir"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/shard"
)

// Each benchmark takes a million timers through one step, and reports the time for one.
const (
	speedTimers = 1_000_000
	speedBatch  = 500
	speedQueue  = "speed"
)

// withNode loads a node from dir, or in memory if dir is empty.
func withNode(b *testing.B, dir string, f func(*queue.Node)) {
	set := shard.New()
	defer set.Close()
	var log journal.Log
	if dir != "" {
		opened, err := datadir.Open(dir, datadir.Options{})
		if err != nil {
			b.Fatal(err)
		}
		defer opened.Close()
		log = opened
	}
	node := queue.New(queue.Config{Set: set})
	defer node.Close()
	if err := node.Load(b.Context(), 0, log); err != nil {
		b.Fatal(err)
	}
	f(node)
}

// speedBatches names every timer once, in random order.
func speedBatches(add func(req *pb.BatchRequest, id string)) []*pb.BatchRequest {
	var batches []*pb.BatchRequest
	for i, number := range rand.Perm(speedTimers) {
		if i%speedBatch == 0 {
			batches = append(batches, new(pb.BatchRequest))
		}
		add(batches[len(batches)-1], fmt.Sprintf("%016d", number))
	}
	return batches
}

func speedSchedules(delayMs func() int64) []*pb.BatchRequest {
	payload := make([]byte, 32)
	return speedBatches(func(req *pb.BatchRequest, id string) {
		req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Queue: speedQueue, Id: id, DelayMs: new(delayMs()), Payload: payload})
	})
}

func inHours() int64 { return 3_600_000 + rand.Int64N(3_600_000) }

func applyAll(b *testing.B, node *queue.Node, batches ...*pb.BatchRequest) {
	var resp pb.BatchResponse
	for _, req := range batches {
		if err := node.Apply(req, &resp).Wait(b.Context()); err != nil || len(resp.Errors) > 0 {
			b.Fatal(err, resp.Errors)
		}
	}
}

// timeEach times step on a node that has had setup.
func timeEach(b *testing.B, setup []*pb.BatchRequest, step func(*queue.Node)) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the batches are the benchmark's own garbage
	for b.Loop() {
		b.StopTimer()
		withNode(b, "", func(node *queue.Node) {
			applyAll(b, node, setup...)
			b.StartTimer()
			step(node)
			b.StopTimer()
		})
		b.StartTimer()
	}
	reportEach(b)
}

func reportEach(b *testing.B) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/speedTimers, "ns/timer")
}

func BenchmarkSchedule(b *testing.B) {
	schedules := speedSchedules(inHours)
	timeEach(b, nil, func(node *queue.Node) { applyAll(b, node, schedules...) })
}

func BenchmarkStop(b *testing.B) {
	stops := speedBatches(func(req *pb.BatchRequest, id string) {
		req.Stops = append(req.Stops, &pb.StopRequest{Queue: speedQueue, Id: id})
	})
	timeEach(b, speedSchedules(inHours), func(node *queue.Node) { applyAll(b, node, stops...) })
}

func BenchmarkTakeAndAckBacklog(b *testing.B) {
	timeEach(b, speedSchedules(func() int64 { return -rand.Int64N(1000) }), func(node *queue.Node) {
		w, err := node.Watch(&pb.WatchRequest{Queue: speedQueue, MaxInFlight: speedBatch})
		if err != nil {
			b.Fatal(err)
		}
		defer w.Part(queue.Cancelled)
		receipts := make([]pb.Receipt, speedBatch)
		ack := &pb.AckRequest{Queue: speedQueue}
		for left := speedTimers; left > 0; left -= len(ack.Receipts) {
			<-w.Turn()
			d := w.Take(b.Context(), speedBatch)
			ack.Receipts = ack.Receipts[:0]
			for i, f := range d.Firings {
				receipts[i].Id, receipts[i].Generation = f.Id, f.Generation
				ack.Receipts = append(ack.Receipts, &receipts[i])
			}
			applyAll(b, node, &pb.BatchRequest{Acks: []*pb.AckRequest{ack}})
			d.Release()
		}
	})
}

func BenchmarkRecover(b *testing.B) {
	dir := b.TempDir()
	withNode(b, dir, func(node *queue.Node) { applyAll(b, node, speedSchedules(inHours)...) })
	for b.Loop() {
		b.StopTimer()
		debug.FreeOSMemory() // a restart has to fault its memory in
		b.StartTimer()
		withNode(b, dir, func(*queue.Node) {})
	}
	reportEach(b)
}
