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

type afterFunc func(time.Duration, func()) timer

func runtimeAfterFunc(d time.Duration, f func()) timer { return time.AfterFunc(d, f) }

func shardAfterFunc(set *shard.Set) afterFunc {
	return func(d time.Duration, f func()) timer { return set.AfterFunc(d, f) }
}

func both(b *testing.B, workload func(*testing.B, afterFunc)) {
	b.Run("shard", func(b *testing.B) { workload(b, shardAfterFunc(newSet(b))) })
	b.Run("runtime", func(b *testing.B) { workload(b, runtimeAfterFunc) })
}

// distant returns a delay of one to two hours.
func distant() time.Duration { return time.Hour + rand.N(time.Hour) }

// pending starts n distant timers, which last as long as the benchmark.
func pending(b *testing.B, start afterFunc, n int) []timer {
	timers := make([]timer, n)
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

func stopAll(timers []timer) {
	for _, t := range timers {
		t.Stop()
	}
	// The runtime drops stopped timers when their P next schedules.
	time.Sleep(time.Millisecond)
}

// inParallel gives each goroutine its own share of the timers.
func inParallel(b *testing.B, timers []timer, op func(share []timer, i int)) {
	size := len(timers) / runtime.GOMAXPROCS(0)
	var goroutines atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		share := timers[int(goroutines.Inc()-1)*size:][:size]
		for i := 0; pb.Next(); i++ {
			op(share, i)
		}
	})
}

func startStop(b *testing.B, start afterFunc) {
	pending(b, start, million)
	for b.Loop() {
		start(time.Second, nothing).Stop()
	}
}

func startStopParallel(b *testing.B, start afterFunc) {
	inParallel(b, pending(b, start, million), func([]timer, int) { start(time.Second, nothing).Stop() })
}

func BenchmarkStartStop(b *testing.B)         { both(b, startStop) }
func BenchmarkStartStopParallel(b *testing.B) { both(b, startStopParallel) }

// Package time cannot embed a timer. Beside a new timer each time, this also
// measures the nearest that it has: one timer, reused.
func BenchmarkEmbedded(b *testing.B) {
	b.Run("shard", func(b *testing.B) {
		set := newSet(b)
		pending(b, shardAfterFunc(set), million)
		var t shard.Timer
		t.Init(set, nothing)
		for b.Loop() {
			t.Reset(time.Second)
			t.Stop()
		}
	})
	b.Run("runtime", func(b *testing.B) { startStop(b, runtimeAfterFunc) })
	b.Run("runtime-reused", func(b *testing.B) {
		pending(b, runtimeAfterFunc, million)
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
		pending(b, shardAfterFunc(set), million)
		b.RunParallel(func(pb *testing.PB) {
			var t shard.Timer
			t.Init(set, nothing)
			for pb.Next() {
				t.Reset(time.Second)
				t.Stop()
			}
		})
	})
	b.Run("runtime", func(b *testing.B) { startStopParallel(b, runtimeAfterFunc) })
}

// replaceOne stops a random timer and starts another.
func replaceOne(start afterFunc, timers []timer) {
	t := &timers[rand.N(len(timers))]
	(*t).Stop()
	*t = start(distant(), nothing)
}

func replace(b *testing.B, n int) {
	both(b, func(b *testing.B, start afterFunc) {
		timers := pending(b, start, n)
		for b.Loop() {
			replaceOne(start, timers)
		}
	})
}

func replaceParallel(b *testing.B, n int) {
	both(b, func(b *testing.B, start afterFunc) {
		inParallel(b, pending(b, start, n), func(share []timer, _ int) { replaceOne(start, share) })
	})
}

func BenchmarkReplace1k(b *testing.B)         { replace(b, 1000) }
func BenchmarkReplace1kParallel(b *testing.B) { replaceParallel(b, 1000) }
func BenchmarkReplace1M(b *testing.B)         { replace(b, million) }
func BenchmarkReplace1MParallel(b *testing.B) { replaceParallel(b, million) }

func postponeOne(timers []timer, _ int) { timers[rand.N(len(timers))].Reset(3 * time.Hour) }

func BenchmarkResetLater(b *testing.B) {
	both(b, func(b *testing.B, start afterFunc) {
		timers := pending(b, start, million)
		for b.Loop() {
			postponeOne(timers, 0)
		}
	})
}

func BenchmarkResetLaterParallel(b *testing.B) {
	both(b, func(b *testing.B, start afterFunc) {
		inParallel(b, pending(b, start, million), postponeOne)
	})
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
func burst(b *testing.B, starters int) {
	both(b, func(b *testing.B, start afterFunc) {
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
	})
}

func BenchmarkBurst(b *testing.B)         { burst(b, 1) }
func BenchmarkBurstParallel(b *testing.B) { burst(b, runtime.GOMAXPROCS(0)) }

// lateness reports how long after its deadline a callback starts. Each of the
// goroutines waits for one timer of 1 to 3 ms at a time.
func lateness(b *testing.B, start afterFunc, goroutines int) {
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

func BenchmarkLateness(b *testing.B) {
	both(b, func(b *testing.B, start afterFunc) { lateness(b, start, 1) })
}

func BenchmarkLatenessParallel(b *testing.B) {
	both(b, func(b *testing.B, start afterFunc) { lateness(b, start, runtime.GOMAXPROCS(0)) })
}

// BenchmarkLatenessBusy keeps every P occupied by goroutines that take turns
// every 50 µs, as a loaded server's do.
func BenchmarkLatenessBusy(b *testing.B) {
	both(b, func(b *testing.B, start afterFunc) {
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
	})
}

func heapInUse() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// memory reports the live heap per pending timer, its heap entry included.
func memory(b *testing.B, starters int) {
	both(b, func(b *testing.B, start afterFunc) {
		timers := make([]timer, million/starters*starters)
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
	})
}

func BenchmarkMemory(b *testing.B)         { memory(b, 1) }
func BenchmarkMemoryParallel(b *testing.B) { memory(b, runtime.GOMAXPROCS(0)) }

// stall reports the longest that one stop and start took, while as many timers
// as the five million pending are replaced. The collector runs as usual.
func stall(b *testing.B, goroutines int) {
	both(b, func(b *testing.B, start afterFunc) {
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
	})
}

func BenchmarkStall(b *testing.B)         { stall(b, 1) }
func BenchmarkStallParallel(b *testing.B) { stall(b, runtime.GOMAXPROCS(0)) }
