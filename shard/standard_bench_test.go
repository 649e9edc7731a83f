package shard_test

import (
	"context"
	"testing"
	"time"

	"github.com/timerd/timerd/shard"
)

// These benchmarks run the package-level functions beside those that they replace.

func BenchmarkContext(b *testing.B) {
	cancellable, cancel := context.WithCancel(context.Background())
	defer cancel()
	for _, shape := range []struct {
		name    string
		parent  context.Context
		awaited bool
	}{
		{"plain", context.Background(), false},
		{"awaited", context.Background(), true},
		{"child", cancellable, false},
		{"awaited-child", cancellable, true},
	} {
		run := func(withTimeout withTimeout) func(*testing.B) {
			return func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					ctx, cancel := withTimeout(shape.parent, time.Second)
					if shape.awaited {
						ctx.Done()
					}
					cancel()
				}
			}
		}
		b.Run(shape.name+"/shard", run(shard.WithTimeout))
		b.Run(shape.name+"/runtime", run(context.WithTimeout))
	}
}

func BenchmarkChannel(b *testing.B) {
	// Two goroutines take turns, so that each select blocks with its timeout armed.
	ask, answer := make(chan struct{}), make(chan struct{})
	defer close(ask)
	go func() {
		for range ask {
			answer <- struct{}{}
		}
	}()
	await := func(timeout <-chan time.Time) {
		ask <- struct{}{}
		select {
		case <-answer:
		case <-timeout:
			panic("no answer")
		}
	}
	ours, theirs := shard.NewTimer(time.Minute), time.NewTimer(time.Minute)
	for _, shape := range []struct {
		name           string
		shard, runtime func()
	}{
		{"new-stop", func() { shard.NewTimer(time.Minute).Stop() }, func() { time.NewTimer(time.Minute).Stop() }},
		{"new-select-stop", func() {
			t := shard.NewTimer(time.Minute)
			await(t.C)
			t.Stop()
		}, func() {
			t := time.NewTimer(time.Minute)
			await(t.C)
			t.Stop()
		}},
		{"reset-select", func() {
			ours.Reset(time.Minute)
			await(ours.C)
		}, func() {
			theirs.Reset(time.Minute)
			await(theirs.C)
		}},
		{"ticker-new-stop", func() { shard.NewTicker(time.Minute).Stop() }, func() { time.NewTicker(time.Minute).Stop() }},
		{"sleep-100µs", func() { shard.Sleep(100 * time.Microsecond) }, func() { time.Sleep(100 * time.Microsecond) }},
		{"after-100µs", func() { <-shard.After(100 * time.Microsecond) }, func() { <-time.After(100 * time.Microsecond) }},
		// Last, because it leaves the Set with timers to drop.
		{"after-select", func() { await(shard.After(time.Minute)) }, func() { await(time.After(time.Minute)) }},
	} {
		run := func(op func()) func(*testing.B) {
			return func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					op()
				}
			}
		}
		b.Run(shape.name+"/runtime", run(shape.runtime))
		b.Run(shape.name+"/shard", run(shape.shard))
	}
}
