package memory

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
func newHold(b *Budget) *Hold {
	h := new(Hold)
	h.Account = b.Open(func(int64) { h.Account.Close() })
	return h
}

func evicted(h *Hold) bool {
	h.Account.mu.Lock()
	defer h.Account.mu.Unlock()
	return h.Account.closed
}

func TestLargeRequestsLeaveAQuarterToSmallOnes(t *testing.T) {
	b := NewBudget(16 * mib)
	large := newHold(b)
	for large.TryReserve(mib) {
	}
	if b.Used() != 12*mib {
		t.Fatalf("large requests took %d", b.Used())
	}
	for newHold(b).TryReserve(modest) {
	}
	if b.Used() != 16*mib {
		t.Fatalf("all took %d", b.Used())
	}
}

func TestAccountsTakeTurnsHoweverManyCallsTheyHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(16 * mib)
		full, greedy, other := newHold(b), newHold(b), newHold(b)
		full.Add(16 * mib)
		var mu sync.Mutex
		var order []*Account
		for _, a := range append(slices.Repeat([]*Account{greedy.Account}, 10), other.Account) {
			go func() {
				h := Hold{Account: a}
				if err := h.Reserve(t.Context(), 8*mib); err != nil {
					t.Error(err)
				}
				mu.Lock()
				order = append(order, a)
				mu.Unlock()
				time.Sleep(time.Millisecond)
				h.Add(-8 * mib)
			}()
			synctest.Wait()
		}
		full.Add(-16 * mib)
		time.Sleep(time.Second / 2)
		synctest.Wait()
		if at := slices.Index(order, other.Account); len(order) != 11 || at != 1 || b.Used() != 0 {
			t.Errorf("the other account went at %d of %d, and %d bytes remain", at, len(order), b.Used())
		}
	})
}

func TestOnlyStalledClientsAreEvictedAndOnlyForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(16 * mib)
		large, small, reading, committing := newHold(b), newHold(b), newHold(b), newHold(b)
		large.Owe(1, 5*mib)
		small.Owe(1, mib)
		reading.Owe(1000, 5*mib)
		committing.Add(mib)
		time.Sleep(time.Hour)
		if evicted(large) {
			t.Fatal("evicted while nobody needed the memory")
		}
		go func() {
			for range 10 {
				time.Sleep(sweepInterval / 2)
				reading.Owe(-1, 0)
			}
		}()
		start := time.Now()
		if err := newHold(b).Reserve(t.Context(), 4*mib); err != nil || time.Since(start) > 2*sweepInterval {
			t.Fatalf("%v after %v", err, time.Since(start))
		}
		if got := []bool{evicted(large), evicted(small), evicted(reading), evicted(committing)}; !slices.Equal(got, []bool{true, false, false, false}) {
			t.Errorf("evicted: %v", got)
		}
		large.Owe(-1, -5*mib) // late news from gRPC
		if b.Used() != 11*mib {
			t.Errorf("%d bytes are in use", b.Used())
		}
		time.Sleep(time.Minute)
	})
}

func TestARequestLargerThanTheBudgetIsServed(t *testing.T) {
	if b := NewBudget(16 * mib); !newHold(b).TryReserve(20 * mib) {
		t.Error("refused by an empty budget")
	}
}

func TestAWaiterThatGivesUpLeavesTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(16 * mib)
		h := newHold(b)
		h.Add(10 * mib)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := h.Reserve(ctx, 4*mib); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		if !h.TryReserve(mib) {
			t.Error("others must still wait")
		}
	})
}
