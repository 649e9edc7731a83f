package shard_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/shard"
)

// Each benchmark here runs one workload on a Set and on package time.

const million = 1_000_000

type timer interface {
	Stop() bool
	Reset(time.Duration) bool
}

// The workloads are generic so that slices hold plain pointers, as a program's
// would, and not interfaces of twice the size.
type afterFunc[T timer] = func(time.Duration, func()) T

func both(b *testing.B, ours func(*testing.B, afterFunc[*shard.Timer]), theirs func(*testing.B, afterFunc[*time.Timer])) {
	b.Run("shard", func(b *testing.B) { ours(b, newSet(b).AfterFunc) })
	b.Run("runtime", func(b *testing.B) { theirs(b, time.AfterFunc) })
}

// distant returns a delay of one to two hours.
func distant() time.Duration { return time.Hour + rand.N(time.Hour) }

// pending starts n distant timers, which last as long as the benchmark.
func pending[T timer](b *testing.B, start afterFunc[T], n int) []T {
	timers := make([]T, n)
	runtime.GC()
	for i := range timers {
		timers[i] = start(distant(), nothing)
	}
	b.Cleanup(func() { stopAll(timers) })
	runtime.GC()
	b.ReportAllocs()
	b.ResetTimer()
	return timers
}

func stopAll[T timer](timers []T) {
	for _, t := range timers {
		t.Stop()
	}
	// The runtime drops stopped timers when their P next schedules.
	time.Sleep(time.Millisecond)
}

// inParallel gives each goroutine its own share of the timers.
func inParallel[T timer](b *testing.B, timers []T, op func(share []T)) {
	size := len(timers) / runtime.GOMAXPROCS(0)
	var goroutines atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		share := timers[int(goroutines.Inc()-1)*size:][:size]
		for pb.Next() {
			op(share)
		}
	})
}

func BenchmarkStartStop(b *testing.B)          { both(b, startStop, startStop) }
func BenchmarkStartStopParallel(b *testing.B)  { both(b, startStopParallel, startStopParallel) }
func BenchmarkReplace1k(b *testing.B)          { both(b, replace1k, replace1k) }
func BenchmarkReplace1kParallel(b *testing.B)  { both(b, replace1kParallel, replace1kParallel) }
func BenchmarkReplace1M(b *testing.B)          { both(b, replace1M, replace1M) }
func BenchmarkReplace1MParallel(b *testing.B)  { both(b, replace1MParallel, replace1MParallel) }
func BenchmarkResetLater(b *testing.B)         { both(b, resetLater, resetLater) }
func BenchmarkResetLaterParallel(b *testing.B) { both(b, resetLaterParallel, resetLaterParallel) }
func BenchmarkBurst(b *testing.B) {
	both(b, serially(burst[*shard.Timer]), serially(burst[*time.Timer]))
}
func BenchmarkBurstParallel(b *testing.B) {
	both(b, onEveryP(burst[*shard.Timer]), onEveryP(burst[*time.Timer]))
}
func BenchmarkLateness(b *testing.B) {
	both(b, serially(lateness[*shard.Timer]), serially(lateness[*time.Timer]))
}
func BenchmarkLatenessParallel(b *testing.B) {
	both(b, onEveryP(lateness[*shard.Timer]), onEveryP(lateness[*time.Timer]))
}
func BenchmarkLatenessBusy(b *testing.B) { both(b, latenessBusy, latenessBusy) }
func BenchmarkMemory(b *testing.B) {
	both(b, serially(memory[*shard.Timer]), serially(memory[*time.Timer]))
}
func BenchmarkMemoryParallel(b *testing.B) {
	both(b, onEveryP(memory[*shard.Timer]), onEveryP(memory[*time.Timer]))
}
func BenchmarkStall(b *testing.B) {
	both(b, serially(stall[*shard.Timer]), serially(stall[*time.Timer]))
}
func BenchmarkStallParallel(b *testing.B) {
	both(b, onEveryP(stall[*shard.Timer]), onEveryP(stall[*time.Timer]))
}

func serially[T timer](workload func(*testing.B, afterFunc[T], int)) func(*testing.B, afterFunc[T]) {
	return func(b *testing.B, start afterFunc[T]) { workload(b, start, 1) }
}

func onEveryP[T timer](workload func(*testing.B, afterFunc[T], int)) func(*testing.B, afterFunc[T]) {
	return func(b *testing.B, start afterFunc[T]) { workload(b, start, runtime.GOMAXPROCS(0)) }
}

func startStop[T timer](b *testing.B, start afterFunc[T]) {
	pending(b, start, million)
	for b.Loop() {
		start(time.Second, nothing).Stop()
	}
}

func startStopParallel[T timer](b *testing.B, start afterFunc[T]) {
	inParallel(b, pending(b, start, million), func([]T) { start(time.Second, nothing).Stop() })
}

// Package time cannot embed a timer. Beside a new timer each time, this also
// measures the nearest that it has: one timer, reused.
func BenchmarkEmbedded(b *testing.B) {
	b.Run("shard", func(b *testing.B) {
		set := newSet(b)
		pending(b, set.AfterFunc, million)
		var t shard.Timer
		t.Init(set, nothing)
		for b.Loop() {
			t.Reset(time.Second)
			t.Stop()
		}
	})
	b.Run("runtime", func(b *testing.B) { startStop(b, time.AfterFunc) })
	b.Run("runtime-reused", func(b *testing.B) {
		pending(b, time.AfterFunc, million)
		t := time.AfterFunc(time.Second, nothing)
		for b.Loop() {
			t.Reset(time.Second)
			t.Stop()
		}
	})
}

func BenchmarkEmbeddedParallel(b *testing.B) {
	b.Run("shard", func(b *testing.B) {
		set := newSet(b)
		pending(b, set.AfterFunc, million)
		b.RunParallel(func(pb *testing.PB) {
			var t shard.Timer
			t.Init(set, nothing)
			for pb.Next() {
				t.Reset(time.Second)
				t.Stop()
			}
		})
	})
	b.Run("runtime", func(b *testing.B) { startStopParallel(b, time.AfterFunc) })
}

// replaceOne stops a random timer and starts another.
func replaceOne[T timer](start afterFunc[T], timers []T) {
	t := &timers[rand.N(len(timers))]
	(*t).Stop()
	*t = start(distant(), nothing)
}

func replace[T timer](b *testing.B, start afterFunc[T], n int) {
	timers := pending(b, start, n)
	for b.Loop() {
		replaceOne(start, timers)
	}
}

func replaceParallel[T timer](b *testing.B, start afterFunc[T], n int) {
	inParallel(b, pending(b, start, n), func(share []T) { replaceOne(start, share) })
}

func replace1k[T timer](b *testing.B, start afterFunc[T])         { replace(b, start, 1000) }
func replace1M[T timer](b *testing.B, start afterFunc[T])         { replace(b, start, million) }
func replace1kParallel[T timer](b *testing.B, start afterFunc[T]) { replaceParallel(b, start, 1000) }
func replace1MParallel[T timer](b *testing.B, start afterFunc[T]) { replaceParallel(b, start, million) }

func postponeOne[T timer](timers []T) { timers[rand.N(len(timers))].Reset(3 * time.Hour) }

func resetLater[T timer](b *testing.B, start afterFunc[T]) {
	timers := pending(b, start, million)
	for b.Loop() {
		postponeOne(timers)
	}
}

func resetLaterParallel[T timer](b *testing.B, start afterFunc[T]) {
	inParallel(b, pending(b, start, million), postponeOne)
}

// everywhere runs f on n goroutines, and waits for them.
func everywhere(n int, f func(i int)) {
	done := make(chan struct{})
	for i := range n {
		go func() {
			f(i)
			done <- struct{}{}
		}()
	}
	for range n {
		<-done
	}
}

// burst reports the time from the first deadline to the last callback, for a
// million timers due within 10 ms.
func burst[T timer](b *testing.B, start afterFunc[T], starters int) {
	var total time.Duration
	for b.Loop() {
		runtime.GC()
		each := million / starters
		left, done := atomic.NewInt64(int64(each*starters)), make(chan struct{})
		count := func() {
			if left.Dec() == 0 {
				close(done)
			}
		}
		first := time.Now().Add(time.Second)
		everywhere(starters, func(int) {
			for range each {
				start(time.Until(first)+rand.N(10*time.Millisecond), count)
			}
		})
		if time.Now().After(first) {
			b.Fatal("timers came due before all had started")
		}
		<-done
		total += time.Since(first)
	}
	b.ReportMetric(float64(total)/float64(b.N), "ns/op")
}

// lateness reports how long after its deadline a callback starts. Each of the
// goroutines waits for one timer of 1 to 3 ms at a time.
func lateness[T timer](b *testing.B, start afterFunc[T], goroutines int) {
	const each = 500
	var all []time.Duration
	for b.Loop() {
		late := make([]time.Duration, each*goroutines)
		everywhere(goroutines, func(g int) {
			fired := make(chan time.Duration, 1)
			for i := range each {
				d := time.Millisecond + rand.N(2*time.Millisecond)
				deadline := time.Now().Add(d)
				start(d, func() { fired <- time.Since(deadline) })
				late[g*each+i] = <-fired
			}
		})
		all = append(all, late...)
	}
	slices.Sort(all)
	if all[0] < 0 {
		b.Fatalf("a timer fired %v early", -all[0])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(all[len(all)/2])/1e3, "p50-µs")
	b.ReportMetric(float64(all[len(all)*99/100])/1e3, "p99-µs")
}

// latenessBusy keeps every P occupied by goroutines that take turns
// every 50 µs, as a loaded server's do.
func latenessBusy[T timer](b *testing.B, start afterFunc[T]) {
	var stop atomic.Bool
	defer stop.Store(true)
	for range 2 * runtime.GOMAXPROCS(0) {
		go func() {
			for !stop.Load() {
				for began := time.Now(); time.Since(began) < 50*time.Microsecond; {
					nothing()
				}
				runtime.Gosched()
			}
		}()
	}
	lateness(b, start, 1)
}

func heapInUse() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// memory reports the live heap per pending timer, its heap entry included.
func memory[T timer](b *testing.B, start afterFunc[T], starters int) {
	timers := make([]T, million/starters*starters)
	var total float64
	for b.Loop() {
		before := heapInUse()
		everywhere(starters, func(g int) {
			for i := g; i < len(timers); i += starters {
				timers[i] = start(distant(), nothing)
			}
		})
		// Later rounds would reuse arrays that the runtime never gives back.
		total = max(total, heapInUse()-before)
		stopAll(timers)
		clear(timers)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/float64(len(timers)), "B/timer")
}

// stall reports the longest that one stop and start took, while as many timers
// as the five million pending are replaced. The collector runs as usual.
func stall[T timer](b *testing.B, start afterFunc[T], goroutines int) {
	timers := pending(b, start, 5*million)
	size := len(timers) / goroutines
	longest := make([]time.Duration, goroutines)
	for b.Loop() {
		everywhere(goroutines, func(g int) {
			share, began := timers[g*size:][:size], time.Now()
			var last, worst time.Duration
			for range size {
				replaceOne(start, share)
				now := time.Since(began)
				last, worst = now, max(worst, now-last)
			}
			longest[g] = max(longest[g], worst)
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(slices.Max(longest))/1e6, "stall-ms")
}
