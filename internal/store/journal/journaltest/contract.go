// Package journaltest checks that a store keeps the contract of journal.Log.
package journaltest

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/timerd/timerd/internal/store/journal"
)

// An Opener acquires the same log each time it is called.
type Opener func() journal.Log

// Run tests the contract. Each call of newStore must give an empty store.
func Run(t *testing.T, newStore func(*testing.T) Opener) {
	for name, test := range map[string]func(*testing.T, Opener){
		"RecordsOfAnySizeSurviveReopening": recordsSurvive,
		"AppendDoesNotKeepTheSlice":        sliceIsNotKept,
		"RecordOutOfOrderIsRefused":        outOfOrder,
		"TruncateDropsExactlyThePrefix":    truncateDropsPrefix,
		"TruncateRunsBesideAppend":         truncateBesideAppend,
		"FailedReplayLosesNothing":         failedReplay,
	} {
		t.Run(name, func(t *testing.T) { test(t, newStore(t)) })
	}
}

// Record returns size bytes that depend only on seq, and do not compress.
func Record(seq uint64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seq), byte(seq >> 8), byte(seq >> 16)}).Read(b)
	return b
}

// Append adds the records from first to last, each of the given size.
func Append(t testing.TB, log journal.Log, first, last uint64, size int) {
	t.Helper()
	for seq := first; seq <= last; seq++ {
		check(t, log.Append(t.Context(), seq, Record(seq, size)))
	}
}

// Expect replays log, which must hold the records from first to last, and returns their sizes.
func Expect(t testing.TB, log journal.Log, first, last uint64) (sizes []int) {
	t.Helper()
	next := first
	check(t, log.Replay(t.Context(), func(seq uint64, record []byte) error {
		if seq != next || !bytes.Equal(record, Record(seq, len(record))) {
			t.Errorf("replayed record %d of %d bytes, want record %d intact", seq, len(record), next)
		}
		next = seq + 1
		sizes = append(sizes, len(record))
		return nil
	}))
	if next != last+1 {
		t.Fatalf("replay ended at record %d, want %d", next-1, last)
	}
	return sizes
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// use acquires the log, expects first to last in it, runs f and closes it.
func use(t *testing.T, open Opener, first, last uint64, f func(journal.Log)) []int {
	t.Helper()
	log := open()
	defer func() { check(t, log.Close()) }()
	sizes := Expect(t, log, first, last)
	check(t, log.Held())
	if f != nil {
		f(log)
	}
	return sizes
}

func recordsSurvive(t *testing.T, open Opener) {
	want := []int{100, 0, 1, 32 << 10, 5 << 20, 7}
	use(t, open, 1, 0, func(log journal.Log) {
		for i, size := range want {
			Append(t, log, uint64(i+1), uint64(i+1), size)
		}
	})
	for i, size := range use(t, open, 1, 6, func(log journal.Log) { Append(t, log, 7, 8, 10) }) {
		if size != want[i] {
			t.Errorf("record %d has %d bytes, want %d", i+1, size, want[i])
		}
	}
	use(t, open, 1, 8, nil)
}

func sliceIsNotKept(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) {
		b := Record(1, 1000)
		check(t, log.Append(t.Context(), 1, b))
		clear(b)
	})
	use(t, open, 1, 1, nil)
}

func outOfOrder(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) { Append(t, log, 1, 2, 10) })
	for _, seq := range []uint64{0, 2, 4} {
		use(t, open, 1, 2, func(log journal.Log) {
			if log.Append(t.Context(), seq, []byte("wrong")) == nil {
				t.Errorf("record %d was accepted after record 2", seq)
			}
		})
	}
	use(t, open, 1, 2, nil)
}

func truncateDropsPrefix(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) {
		Append(t, log, 1, 10, 100)
		check(t, log.Truncate(t.Context(), 4))
		check(t, log.Truncate(t.Context(), 2))
	})
	use(t, open, 4, 10, func(log journal.Log) {
		if log.Truncate(t.Context(), 11) == nil {
			t.Error("truncated before a record that does not exist")
		}
		check(t, log.Truncate(t.Context(), 10))
	})
	use(t, open, 10, 10, func(log journal.Log) { Append(t, log, 11, 11, 100) })
	use(t, open, 10, 11, nil)
}

func truncateBesideAppend(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) {
		var truncating sync.WaitGroup
		defer truncating.Wait()
		for last := uint64(10); last <= 100; last += 10 {
			Append(t, log, last-9, last, 30<<10)
			truncating.Wait()
			truncating.Go(func() {
				if err := errors.Join(log.Truncate(t.Context(), last-5), log.Held()); err != nil {
					t.Error(err)
				}
			})
		}
	})
	use(t, open, 95, 100, nil)
}

func failedReplay(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) { Append(t, log, 1, 5, 100) })

	refusal, visits := errors.New("refused"), 0
	log := open()
	err := log.Replay(t.Context(), func(uint64, []byte) error { visits++; return refusal })
	if !errors.Is(err, refusal) || visits != 1 {
		t.Errorf("Replay returned %v after %d visits, want the first visit's error", err, visits)
	}
	if log.Append(t.Context(), 1, nil) == nil {
		t.Error("appended after a failed replay")
	}
	check(t, log.Close())

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	log = open()
	if err := log.Replay(ctx, func(uint64, []byte) error { return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Replay returned %v", err)
	}
	check(t, log.Close())

	use(t, open, 1, 5, nil)
}
