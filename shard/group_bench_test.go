package shard_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/shard"
)

// record makes a Slot fill a cache line, as a real one would.
type record [48]byte

// BenchmarkGroup takes a slab of Slots through their life, and reports the time
// per Slot of each stage.
func BenchmarkGroup(b *testing.B) {
	const hour = int64(time.Hour)
	orders := []struct {
		name string
		when func(i int) int64
	}{
		{"equal", func(int) int64 { return 2 * hour }},
		{"rising", func(i int) int64 { return 2*hour + int64(i) }},
		{"random", func(int) int64 { return 2*hour + rand.N(hour) }},
	}
	for _, n := range []int{million, 10 * million} {
		for _, order := range orders {
			b.Run(fmt.Sprintf("%dM/%s", n/million, order.name), func(b *testing.B) {
				spent := map[string]time.Duration{}
				for b.Loop() {
					groupLife(n, order.when, func(stage string, f func()) {
						began := time.Now()
						f()
						spent[stage] += time.Since(began)
					})
				}
				b.ReportMetric(0, "ns/op")
				for stage, d := range spent {
					b.ReportMetric(float64(d)/float64(n*b.N), stage+"-ns")
				}
			})
		}
	}
}

func groupLife(n int, when func(int) int64, measure func(stage string, f func())) {
	clock := new(fakeClock)
	set := shard.New(shard.WithClock(clock))
	defer set.Close()
	left, done := atomic.NewInt64(int64(n)), make(chan struct{})
	group := shard.NewGroup(set, func(due []*shard.Slot[record]) {
		if left.Sub(int64(len(due))) == 0 {
			close(done)
		}
	})
	slots := make([]shard.Slot[record], n)
	for i := range slots {
		slots[i].Value[0] = 1 // page faults are not the Group's
	}
	runtime.GC()
	startAll := func(shift time.Duration) func() {
		return func() {
			for i := range slots {
				group.Start(&slots[i], when(i)+int64(shift))
			}
		}
	}
	measure("start", startAll(0))
	measure("fire", func() {
		clock.advance(3 * time.Hour)
		<-done
	})
	startAll(4 * time.Hour)()
	measure("later", startAll(5*time.Hour))
	measure("earlier", startAll(3*time.Hour))
	measure("stop", func() {
		for i := range slots {
			group.Stop(&slots[i])
		}
	})
}

// BenchmarkCollect reports one cycle of the collector with 10M Slots on a spare.
func BenchmarkCollect(b *testing.B) {
	for _, source := range []string{"NewSlots", "make"} {
		b.Run(source, func(b *testing.B) {
			group := shard.NewGroup(newSet(b), func([]*shard.Slot[record]) {})
			for range 10 * million / 500 {
				var slots []shard.Slot[record]
				if source == "NewSlots" {
					slots = group.NewSlots(500)
				} else {
					slots = make([]shard.Slot[record], 500)
				}
				for i := range slots {
					group.StartApart(&slots[i], int64(distant()), 0)
				}
			}
			runtime.GC()
			for b.Loop() {
				runtime.GC()
			}
		})
	}
}

// BenchmarkEchoDuringDrain reports round trips over loopback while every shard
// has a backlog, which shows whether the workers let the network be polled.
func BenchmarkEchoDuringDrain(b *testing.B) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, struct{ io.Reader }{conn}) // ends with the benchmark
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		b.Fatal(err)
	}
	defer conn.Close()

	set := newSet(b)
	var group *shard.Group[record]
	group = shard.NewGroup(set, func(due []*shard.Slot[record]) {
		for _, slot := range due {
			group.Start(slot, 0)
		}
	})
	everywhere(runtime.GOMAXPROCS(0), func(int) {
		for range 100_000 {
			group.Start(new(shard.Slot[record]), 0)
		}
	})
	ping := make([]byte, 1)
	for b.Loop() {
		if _, err := conn.Write(ping); err != nil {
			b.Fatal(err)
		}
		if _, err := conn.Read(ping); err != nil {
			b.Fatal(err)
		}
	}
}
