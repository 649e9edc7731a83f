package faulttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// stall holds up every append from now until the function that it returns is called.
func (m *machine) stall() (resume func()) {
	synctest.Wait()
	resumed := make(chan struct{})
	m.beforeAppend(func([]byte) { <-resumed })
	resume = sync.OnceFunc(func() { close(resumed) })
	m.Cleanup(resume)
	return resume
}

func TestAStalledDiskLeavesOneFiringOutstandingForEachTimer(t *testing.T) {
	onMachine(t, func(m *machine) {
		const timers = 50
		m.boot()
		for i := range timers {
			m.schedule(with(in("q", fmt.Sprint(i), time.Second), nil, &pb.Options{EveryMs: 10}))
		}
		resume := m.stall()
		m.pass(time.Second)
		first := m.take("q")
		if len(first) != timers {
			m.Fatalf("%d of %d durable timers were sent during the stall", len(first), timers)
		}

		m.pass(time.Minute) // many ticks, and many ack timeouts
		again := make(chan []*pb.Firing, 1)
		go func() { again <- m.take("q") }()
		if m.pass(time.Minute); len(again) > 0 {
			m.Fatal("second attempts were sent before the failure of the first was durable")
		}
		resume()
		second := append(<-again, m.take("q")...)
		if len(second) != timers {
			m.Fatalf("%d firings followed the stall, for %d timers", len(second), timers)
		}
		for i, f := range second {
			if f.Generation != first[i].Generation || f.Attempt != 2 {
				m.Errorf("%v followed %v", f, first[i])
			}
		}
	})
}

func TestCallersWhoGiveUpOnAStalledDiskLeaveABoundedBacklog(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.useRealDisk(m.TempDir())
		m.boot()
		m.stall()
		req := &pb.BatchRequest{Schedules: []*pb.ScheduleRequest{with(in("q", "t", time.Hour), make([]byte, 256<<10), nil)}}
		for range 200 {
			ctx, cancel := context.WithTimeout(m.Context(), time.Second)
			if commit, err := m.node.Submit(ctx, req, new(pb.BatchResponse)); err == nil {
				commit.Start()
			}
			cancel()
		}
		if waiting := m.node.Usage().Journal; waiting > 17<<20 {
			m.Errorf("%d MiB are waiting for the disk", waiting>>20)
		}
	})
}

func TestANodeWhoseLeaseHasEndedNeitherAnswersNorFires(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(in("q", "t", 0))
		m.lapsed.Store(errors.New("the lease ran out"))
		if firings := m.take("q"); len(firings) > 0 {
			m.Errorf("sent %v", firings)
		}
		_, read, _ := m.node.Describe(&pb.GetRequest{Queue: "q", Id: "t"})
		stop := m.node.Apply(&pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: "q", Id: "missing"}}}, new(pb.BatchResponse))
		if read.Wait(m.Context()) == nil || stop.Wait(m.Context()) == nil {
			m.Error("a call that appends nothing was answered")
		}
	})
}

func TestAnIdleNodeWritesNothing(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(in("q", "t", time.Hour))
		m.pass(2 * time.Second)
		before := m.node.Usage().Journal
		if m.pass(time.Minute); m.node.Usage().Journal != before {
			m.Errorf("the journal grew from %d to %d bytes", before, m.node.Usage().Journal)
		}
	})
}

func TestATimerStoppedDuringTheCopyStaysStopped(t *testing.T) {
	onMachine(t, func(m *machine) {
		const timers = 2000
		m.logSlack = 1
		m.boot()
		payload := bytes.Repeat([]byte("copy"), 128)
		var all []*pb.ScheduleRequest
		stops := new(pb.BatchRequest)
		for i := range timers {
			all = append(all, with(in("q", fmt.Sprintf("<%d>", i), time.Hour), payload, nil))
			if i%2 == 0 {
				stops.Stops = append(stops.Stops, &pb.StopRequest{Queue: "q", Id: all[i].Id})
			}
		}
		for range 3 {
			m.schedule(all...)
		}
		var copied atomic.Int64
		resume := make(chan struct{})
		m.beforeAppend(func(record []byte) {
			copied.Add(int64(bytes.Count(record, payload)))
			<-resume
		})
		m.pass(time.Second)
		commit := m.node.Apply(stops, new(pb.BatchResponse))
		soFar := copied.Load()
		close(resume)
		if err := commit.Wait(m.Context()); err != nil || soFar == 0 || soFar > timers/2 {
			m.Fatalf("the stops met a copy of %d timers, and returned %v", soFar, err)
		}
		m.pass(time.Second)
		if counts, _ := m.node.Counts(); counts.Reclamations == 0 {
			m.Fatal("the copy did not end")
		}

		m.restartAfter(time.Second)
		found := m.list("q")
		for i, timer := range all {
			if stopped := i%2 == 0; stopped != (found[timer.Id] == nil) {
				m.Fatalf("%s: stopped is %v, and it was recovered as %s", timer.Id, stopped, show(found[timer.Id]))
			}
		}
	})
}

func TestARestartResumesACopyThatWasCutShort(t *testing.T) {
	onMachine(t, func(m *machine) {
		const timers = 100
		m.logSlack = 1
		m.boot()
		payload := bytes.Repeat([]byte("copy"), 8<<10)
		for i := range 3 * timers {
			m.schedule(with(in("q", fmt.Sprint(i%timers), time.Hour), payload, nil))
		}
		var copied atomic.Int64
		for _, cutAt := range []int64{timers / 3, 2 * timers / 3, 10 * timers} {
			disk := m.disk
			m.beforeAppend(func(record []byte) {
				if copied.Load() >= cutAt {
					disk.cut()
				} else {
					copied.Add(int64(bytes.Count(record, payload)))
				}
			})
			m.pass(time.Second)
			m.beforeAppend(func([]byte) {})
			m.restartAfter(0)
		}
		if found, size := m.list("q"), m.node.Usage().Journal; copied.Load() != timers || len(found) != timers || size > int64(len(payload))*(timers+1) {
			m.Errorf("%d copies were made of %d timers, and the journal has %d bytes", copied.Load(), len(found), size)
		}
	})
}

func TestLargeTimersAreCopiedInSmallCommits(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.useRealDisk(m.TempDir())
		m.logSlack = 1
		m.boot()
		for i := range 3 * 32 {
			m.schedule(with(in("q", fmt.Sprint(i%32), time.Hour), make([]byte, 256<<10), nil))
		}
		largest := 0
		m.beforeAppend(func(record []byte) { largest = max(largest, len(record)) })
		if m.pass(time.Second); largest < 256<<10 || largest > 1<<20 {
			m.Errorf("the largest record of the copy is %d KiB", largest>>10)
		}
	})
}

func TestDiskFollowsLiveTimersThoughOneIsOld(t *testing.T) {
	onMachine(t, func(m *machine) {
		const timers, size, rounds = 64, 64 << 10, 64 // 4 MiB live, 256 MiB written
		m.useRealDisk(m.TempDir())
		m.boot()
		m.schedule(with(in("q", "old", 1000*time.Hour), []byte("kept"), nil))
		var churn []*pb.ScheduleRequest
		for i := range timers {
			churn = append(churn, with(in("q", fmt.Sprint(i), time.Hour), make([]byte, size), nil))
		}
		for range rounds {
			m.schedule(churn...)
			m.pass(20 * time.Millisecond)
		}
		m.pass(time.Second)
		used, limit := m.log.DiskBytes(), int64(3*timers*size+128<<20)
		if m.Logf("%d MiB on disk", used>>20); used > limit {
			m.Errorf("the limit is %d MiB", limit>>20)
		}
		m.shutDown()
		m.boot()
		if found := m.list("q"); len(found) != timers+1 || string(found["old"].GetPayload()) != "kept" {
			m.Errorf("recovered %d timers, and the old one as %s", len(found), show(found["old"]))
		}
	})
}
