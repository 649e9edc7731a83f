package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"
)

const (
	// An account that holds no more than this need not wait in line, and may use the last quarter.
	modest = 256 << 10
	// A hold is stalled once its client has finished nothing that it owes between two sweeps.
	sweepInterval = time.Second
	readersPoll   = 5 * time.Millisecond
)

// A Budget bounds the bytes of requests and replies that are in memory at once.
// While there is room it takes no shared lock. When there is none, accounts wait
// their turns, and those whose clients sit on the most are evicted.
type Budget struct {
	limit   int64
	used    atomic.Int64
	waiters atomic.Int32
	freed   chan struct{}

	unread atomic.Int64 // the part of used that is replies which clients have yet to read

	// Fair locks, each held by the waiter who is next.
	line, probation chan struct{}

	mu        sync.Mutex
	lastSweep time.Time
	accounts  map[*Account]struct{}
}

// NewBudget returns a Budget of limit bytes.
func NewBudget(limit int64) *Budget {
	return &Budget{
		limit: limit, accounts: map[*Account]struct{}{},
		freed: make(chan struct{}, 1), line: make(chan struct{}, 1), probation: make(chan struct{}, 1),
	}
}

// Used is the bytes that are held now.
func (b *Budget) Used() int64 { return b.used.Load() }

// Tight reports whether those who can do with less should.
func (b *Budget) Tight() bool { return b.used.Load() > b.limit/8 }

// ReadersKeepUp reports whether a large reply may be risked on a client that has not shown that it reads.
func (b *Budget) ReadersKeepUp() bool { return b.unread.Load() < b.limit/4 }

// ReserveOnProbation is Reserve once ReadersKeepUp. Such calls join the line one
// at a time, so that a crowd of them holds up no other.
func (h *Hold) ReserveOnProbation(ctx context.Context, bytes int64) error {
	b := h.Account.budget
	select {
	case b.probation <- struct{}{}:
		defer func() { <-b.probation }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for !b.ReadersKeepUp() {
		select {
		case <-time.After(min(b.maybeSweep(b.limit/8), readersPoll)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return h.Reserve(ctx, bytes)
}

func (b *Budget) add(bytes int64) {
	if b.used.Add(bytes); bytes < 0 && b.waiters.Load() > 0 {
		select {
		case b.freed <- struct{}{}:
		default:
		}
	}
}

// An Account is one connection's part of a Budget.
type Account struct {
	budget *Budget
	evict  func(stalled int64)
	turn   chan struct{} // lets one of its calls at a time into the line

	mu     sync.Mutex // guards these, and its Holds
	held   int64
	unread int64
	owing  *Hold // the first of those that wait for the client
	closed bool
}

// Open adds an account. evict must lead to its Close, at once or soon.
func (b *Budget) Open(evict func(stalled int64)) *Account {
	a := &Account{budget: b, evict: evict, turn: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// Close gives back all that a holds, as gRPC drops a dead connection's buffers without a word.
func (a *Account) Close() {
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

// A Hold is one call's part of an Account. Set Account before use, and do not copy it afterwards.
type Hold struct {
	Account *Account

	held       int64
	owed       int  // messages that the client has yet to finish sending or reading
	moved      bool // since the last sweep
	prev, next *Hold
}

// Add charges bytes that are in memory already, whatever the limit. Negative bytes are given back.
func (h *Hold) Add(bytes int64) { h.Owe(0, bytes) }

// Owe is Add that also counts messages for which the call starts or stops waiting on its client.
func (h *Hold) Owe(messages int, bytes int64) {
	a := h.Account
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	h.held += bytes
	a.held += bytes
	a.budget.add(bytes)
	if messages == 0 {
		return
	}
	a.unread += bytes
	a.budget.unread.Add(bytes)

	before := h.owed
	h.owed += messages
	h.moved = h.moved || messages < 0
	switch {
	case before == 0 && h.owed > 0:
		if h.next, a.owing, h.moved = a.owing, h, true; h.next != nil {
			h.next.prev = h
		}
	case before > 0 && h.owed == 0:
		if h.prev != nil {
			h.prev.next = h.next
		} else {
			a.owing = h.next
		}
		if h.next != nil {
			h.next.prev = h.prev
		}
		h.prev, h.next = nil, nil
	}
}

// Expect counts bytes that h holds as unread before they are sent. The client
// has had no chance to read them, so they are no reason to evict it.
func (h *Hold) Expect(bytes int64) {
	a := h.Account
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.unread += bytes
		a.budget.unread.Add(bytes)
	}
}

// TryReserve charges bytes if that takes no waiting.
func (h *Hold) TryReserve(bytes int64) bool { return h.reserve(bytes, false) }

func (h *Hold) reserve(bytes int64, next bool) bool {
	a, b := h.Account, h.Account.budget
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return true // its call is about to fail
	}
	room := b.limit
	if a.held+bytes > modest {
		if !next && b.waiters.Load() > 0 {
			return false
		}
		// Stalled clients may keep a quarter, so no request needs more than half to be free.
		room = b.limit/4*3 + max(bytes-b.limit/2, 0)
	}
	for {
		used := b.used.Load()
		if used+bytes > room {
			return false
		}
		if b.used.CompareAndSwap(used, used+bytes) {
			h.held += bytes
			a.held += bytes
			return true
		}
	}
}

// Reserve charges bytes once there is room, unless ctx ends first. What the
// caller holds meanwhile must be given back without its help.
func (h *Hold) Reserve(ctx context.Context, bytes int64) error {
	if h.TryReserve(bytes) {
		return nil
	}
	b := h.Account.budget
	b.waiters.Inc()
	defer b.waiters.Dec()
	for _, lock := range []chan struct{}{h.Account.turn, b.line} {
		select {
		case lock <- struct{}{}:
			defer func() { <-lock }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for !h.reserve(bytes, true) {
		select {
		case <-b.freed:
		case <-time.After(b.maybeSweep(b.limit / 4)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// maybeSweep evicts accounts, largest first, until stalled clients hold at most
// tolerated bytes. It returns the time until the next sweep.
func (b *Budget) maybeSweep(tolerated int64) time.Duration {
	b.mu.Lock()
	if wait := sweepInterval - time.Since(b.lastSweep); wait > 0 {
		b.mu.Unlock()
		return wait
	}
	b.lastSweep = time.Now()
	accounts := slices.Collect(maps.Keys(b.accounts))
	b.mu.Unlock()

	stalled := map[*Account]int64{}
	var total int64
	for _, a := range accounts {
		stalled[a] = a.sweep()
		total += stalled[a]
	}
	slices.SortFunc(accounts, func(x, y *Account) int { return cmp.Compare(stalled[y], stalled[x]) })
	for _, a := range accounts {
		if total <= tolerated {
			break
		}
		total -= stalled[a]
		a.evict(stalled[a])
	}
	return sweepInterval
}

func (a *Account) sweep() (stalled int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for h := a.owing; h != nil; h = h.next {
		if !h.moved {
			stalled += h.held
		}
		h.moved = false
	}
	return stalled
}
