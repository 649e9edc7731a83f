package faulttest

import (
	"context"
	"slices"
	"sync"

	"github.com/timerd/timerd/internal/store/journal"
)

var errands = func() chan<- func() {
	c := make(chan func())
	go func() {
		for f := range c {
			go f()
		}
	}()
	return c
}()

// outsideBubble runs f while the bubble's time stands still. Pebble, which reads
// format 1, must run there: it pools channels, and one made in a bubble is fatal anywhere else.
func outsideBubble(f func() error) (err error) {
	var running sync.Mutex // unlike a channel or a WaitGroup, it belongs to no bubble
	running.Lock()
	errands <- func() {
		defer running.Unlock()
		err = f()
	}
	running.Lock()
	defer running.Unlock()
	return err
}

// A hookedLog is a machine's data directory, as its node sees it from within the bubble.
type hookedLog struct {
	journal.Log
	m *machine
}

func (l hookedLog) Replay(_ context.Context, visit func(uint64, []byte) error) error {
	var seqs []uint64
	var records [][]byte
	err := outsideBubble(func() error {
		return l.Log.Replay(context.Background(), func(seq uint64, record []byte) error {
			seqs, records = append(seqs, seq), append(records, slices.Clone(record))
			return nil
		})
	})
	for i := 0; i < len(records) && err == nil; i++ {
		err = visit(seqs[i], records[i])
	}
	return err
}

func (l hookedLog) Append(_ context.Context, seq uint64, record []byte) error {
	(*l.m.appendHook.Load())(record)
	defer l.m.afterAppend()
	return outsideBubble(func() error { return l.Log.Append(context.Background(), seq, record) })
}

func (l hookedLog) Held() error { return l.m.lapsed.Load() }

func (l hookedLog) Truncate(_ context.Context, before uint64) error {
	l.m.beforeTruncate()
	defer l.m.afterTruncate()
	return outsideBubble(func() error { return l.Log.Truncate(context.Background(), before) })
}

func (l hookedLog) WriteBlob(ctx context.Context, number uint64, data []byte) (err error) {
	l.m.aroundBlobWrite(ctx, func() { err = l.Log.WriteBlob(ctx, number, data) })
	return err
}

func (l hookedLog) DeleteBlob(ctx context.Context, number uint64) (err error) {
	l.m.aroundBlobDelete(ctx, func() { err = l.Log.DeleteBlob(ctx, number) })
	return err
}
