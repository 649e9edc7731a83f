package admission

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// newHold opens an account, which an eviction closes.
func newHold(b *budget) *Hold {
	h := new(Hold)
	h.account = b.open(func(int64) { h.account.close() }, false)
	return h
}

func fits(h *Hold, bytes int64) bool {
	_, ok := h.TryReserve(bytes)
	return ok
}

func unreadReply(h *Hold, bytes int64) *Reservation {
	r := h.Charge(bytes)
	r.mark(true, true)
	return &r
}

func evicted(h *Hold) bool {
	h.account.mu.Lock()
	defer h.account.mu.Unlock()
	return h.account.closed
}

func TestLargeRequestsLeaveAQuarterToSmallOnes(t *testing.T) {
	b := newBudget(16 * mib)
	large := newHold(b)
	for fits(large, mib) {
	}
	if b.used.Load() != 12*mib {
		t.Fatalf("large requests took %d", b.used.Load())
	}
	for fits(newHold(b), smallAccountBytes) {
	}
	if b.used.Load() != 16*mib {
		t.Fatalf("all took %d", b.used.Load())
	}
}

func TestAccountsTakeTurnsHoweverManyCallsTheyHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(16 * mib)
		full, greedy, other := newHold(b), newHold(b), newHold(b)
		all := full.Charge(16 * mib)
		var mu sync.Mutex
		var order []*account
		for _, a := range append(slices.Repeat([]*account{greedy.account}, 10), other.account) {
			go func() {
				h := Hold{account: a}
				r, err := h.Reserve(t.Context(), 8*mib)
				if err != nil {
					t.Error(err)
				}
				mu.Lock()
				order = append(order, a)
				mu.Unlock()
				time.Sleep(time.Millisecond)
				r.Release()
			}()
			synctest.Wait()
		}
		all.Release()
		time.Sleep(time.Second / 2)
		synctest.Wait()
		if at := slices.Index(order, other.account); len(order) != 11 || at != 1 || b.used.Load() != 0 {
			t.Errorf("the other account went at %d of %d, and %d bytes remain", at, len(order), b.used.Load())
		}
	})
}

func TestOnlyStalledClientsAreEvictedAndOnlyForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(16 * mib)
		large, small, reading, committing := newHold(b), newHold(b), newHold(b), newHold(b)
		stalled := unreadReply(large, 5*mib)
		unreadReply(small, mib)
		unreadReply(reading, 5*mib)
		var replies []*Reservation
		for range 10 {
			replies = append(replies, unreadReply(reading, 0))
		}
		committing.Charge(mib)
		time.Sleep(time.Hour)
		if evicted(large) {
			t.Fatal("evicted while nobody needed the memory")
		}
		go func() {
			for _, r := range replies {
				time.Sleep(sweepInterval / 2)
				r.Release()
			}
		}()
		start := time.Now()
		if _, err := newHold(b).Reserve(t.Context(), 4*mib); err != nil || time.Since(start) > 2*sweepInterval {
			t.Fatalf("%v after %v", err, time.Since(start))
		}
		if got := []bool{evicted(large), evicted(small), evicted(reading), evicted(committing)}; !slices.Equal(got, []bool{true, false, false, false}) {
			t.Errorf("evicted: %v", got)
		}
		stalled.Release() // late news from gRPC
		if b.used.Load() != 11*mib {
			t.Errorf("%d bytes are in use", b.used.Load())
		}
		time.Sleep(time.Minute)
	})
}

func TestARequestLargerThanTheBudgetIsServed(t *testing.T) {
	if b := newBudget(16 * mib); !fits(newHold(b), 20*mib) {
		t.Error("refused by an empty budget")
	}
}

func TestAWaiterThatGivesUpLeavesTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(16 * mib)
		h := newHold(b)
		h.Charge(10 * mib)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := h.Reserve(ctx, 4*mib); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		if !fits(h, mib) {
			t.Error("others must still wait")
		}
	})
}

func TestWatchesLeaveAnEighthToAnswers(t *testing.T) {
	b := newBudget(16 * mib)
	for fits(&Hold{account: b.open(nil, true)}, smallAccountBytes) {
	}
	if used := b.used.Load(); used != 14*mib || !fits(newHold(b), smallAccountBytes) {
		t.Errorf("watches took %d", used)
	}
}
