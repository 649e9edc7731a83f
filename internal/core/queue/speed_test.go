package queue_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"go.uber.org/atomic"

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
			b.Error(err, resp.Errors)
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

func BenchmarkScheduleParallel(b *testing.B) {
	schedules := speedSchedules(inHours)
	timeEach(b, nil, func(node *queue.Node) {
		var callers sync.WaitGroup
		for share := range slices.Chunk(schedules, len(schedules)/runtime.GOMAXPROCS(0)) {
			callers.Go(func() { applyAll(b, node, share...) })
		}
		callers.Wait()
	})
}

// takeAndAck empties the queue with so many watchers.
func takeAndAck(b *testing.B, node *queue.Node, watchers int) {
	var acked atomic.Int64
	var consumers sync.WaitGroup
	done := make(chan struct{})
	for range watchers {
		w, err := node.Watch(&pb.WatchRequest{Queue: speedQueue, MaxInFlight: speedBatch})
		if err != nil {
			b.Fatal(err)
		}
		defer w.Part(queue.Cancelled)
		consumers.Go(func() {
			receipts := make([]pb.Receipt, speedBatch)
			ack := &pb.AckRequest{Queue: speedQueue}
			for {
				select {
				case <-w.Turn():
				case <-done:
					return
				}
				d := w.Take(b.Context(), speedBatch)
				ack.Receipts = ack.Receipts[:0]
				for i, f := range d.Firings {
					receipts[i].Id, receipts[i].Generation = f.Id, f.Generation
					ack.Receipts = append(ack.Receipts, &receipts[i])
				}
				applyAll(b, node, &pb.BatchRequest{Acks: []*pb.AckRequest{ack}})
				d.Release()
				if n := int64(len(ack.Receipts)); n > 0 && acked.Add(n) == speedTimers {
					close(done)
				}
			}
		})
	}
	consumers.Wait()
}

func BenchmarkTakeAndAckBacklog(b *testing.B) {
	timeEach(b, speedSchedules(func() int64 { return -rand.Int64N(1000) }), func(node *queue.Node) { takeAndAck(b, node, 1) })
}

func BenchmarkTakeAndAckParallel(b *testing.B) {
	timeEach(b, speedSchedules(func() int64 { return 0 }), func(node *queue.Node) { takeAndAck(b, node, runtime.GOMAXPROCS(0)) })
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
