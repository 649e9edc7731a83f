package admission

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"
)

const (
	// An account that holds no more than this need not wait in line, and may use the budget's last quarter.
	smallAccountBytes = 256 << 10
	// A call is stalled if its client finishes none of the messages that it waits on between two sweeps.
	sweepInterval = time.Second
)

// A budget bounds the bytes of requests and replies that are in memory at once.
// While there is room it takes no shared lock. When there is none, accounts wait
// their turns, and those whose clients are stalled on the most are evicted.
type budget struct {
	limit   int64
	used    atomic.Int64
	unread  atomic.Int64 // the part of used that is replies which clients have yet to read
	waiters atomic.Int32
	freed   chan struct{}

	// Fair locks, each held by the waiter who is next.
	line, unprovenLine chan struct{}

	mu        sync.Mutex
	lastSweep time.Time
	accounts  map[*account]struct{}
}

func newBudget(limit int64) *budget {
	return &budget{
		limit: limit, accounts: map[*account]struct{}{},
		freed: make(chan struct{}, 1), line: make(chan struct{}, 1), unprovenLine: make(chan struct{}, 1),
	}
}

func (b *budget) add(bytes int64) {
	if b.used.Add(bytes); bytes < 0 && b.waiters.Load() > 0 {
		select {
		case b.freed <- struct{}{}:
		default:
		}
	}
}

// An account is a connection's part of a budget.
type account struct {
	budget *budget
	room   int64 // how full the budget may be after a small reservation
	evict  func(stalled int64)
	turn   chan struct{} // lets one of its calls at a time into the line

	mu      sync.Mutex // guards these, and its Holds
	held    int64
	unread  int64
	waiting *Hold // the first of those that wait on the client
	closed  bool
}

// open adds an account. evict must lead to its close, at once or soon.
func (b *budget) open(evict func(stalled int64), forWatches bool) *account {
	a := &account{budget: b, room: b.limit, evict: evict, turn: make(chan struct{}, 1)}
	if forWatches {
		a.room -= b.limit / 8 // kept for answers
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// close gives back all that a holds, as gRPC drops a dead connection's buffers without a word.
func (a *account) close() {
	b := a.budget
	b.mu.Lock()
	delete(b.accounts, a)
	b.mu.Unlock()

	a.mu.Lock()
	defer a.mu.Unlock()
	b.add(-a.held)
	b.unread.Sub(a.unread)
	a.held, a.unread, a.closed = 0, 0, true
}

// maybeSweep evicts accounts, largest first, until stalled clients hold at most
// tolerated bytes. It returns the time until the next sweep.
func (b *budget) maybeSweep(tolerated int64) time.Duration {
	b.mu.Lock()
	if wait := sweepInterval - time.Since(b.lastSweep); wait > 0 {
		b.mu.Unlock()
		return wait
	}
	b.lastSweep = time.Now()
	accounts := slices.Collect(maps.Keys(b.accounts))
	b.mu.Unlock()

	stalled := map[*account]int64{}
	var total int64
	for _, a := range accounts {
		stalled[a] = a.sweep()
		total += stalled[a]
	}
	slices.SortFunc(accounts, func(x, y *account) int { return cmp.Compare(stalled[y], stalled[x]) })
	for _, a := range accounts {
		if total <= tolerated {
			break
		}
		total -= stalled[a]
		a.evict(stalled[a])
	}
	return sweepInterval
}

func (a *account) sweep() (stalled int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for h := a.waiting; h != nil; h = h.next {
		if !h.progressed {
			stalled += h.held
		}
		h.progressed = false
	}
	return stalled
}
