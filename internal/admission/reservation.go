package admission

import (
	"context"
	"time"
)

const readersPoll = 5 * time.Millisecond

// A Hold is one call's part of the budget: the sum of its Reservations.
type Hold struct {
	account *account

	// Guarded by account.mu.
	held       int64
	awaited    int  // messages that the client has yet to finish sending or reading
	progressed bool // since the last sweep
	prev, next *Hold
}

// Tight reports whether those who can do with less memory should.
func (h *Hold) Tight() bool { return h.account.budget.used.Load() > h.account.budget.limit/8 }

// ReadersKeepUp reports whether a large reply may be risked on a client that has not shown that it reads.
func (h *Hold) ReadersKeepUp() bool { return h.account.budget.unread.Load() < h.account.budget.limit/4 }

// Charge takes bytes that are in memory already, whatever the limit.
func (h *Hold) Charge(bytes int64) Reservation {
	r := Reservation{hold: h}
	r.Resize(bytes)
	return r
}

// TryReserve takes bytes if that needs no waiting.
func (h *Hold) TryReserve(bytes int64) (Reservation, bool) { return h.reserve(bytes, false) }

func (h *Hold) reserve(bytes int64, firstInLine bool) (Reservation, bool) {
	a, b := h.account, h.account.budget
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return Reservation{}, true // its call is about to fail
	}
	room := a.room
	if a.held+bytes > smallAccountBytes {
		if !firstInLine && b.waiters.Load() > 0 {
			return Reservation{}, false
		}
		// Stalled clients may keep a quarter, so no request needs more than half to be free.
		room = b.limit/4*3 + max(bytes-b.limit/2, 0)
	}
	for {
		used := b.used.Load()
		if used+bytes > room {
			return Reservation{}, false
		}
		if b.used.CompareAndSwap(used, used+bytes) {
			h.held += bytes
			a.held += bytes
			return Reservation{hold: h, bytes: bytes}, true
		}
	}
}

// Reserve takes bytes once there is room, unless ctx ends first. What the
// caller holds meanwhile must be released without its help.
func (h *Hold) Reserve(ctx context.Context, bytes int64) (Reservation, error) {
	if r, ok := h.TryReserve(bytes); ok {
		return r, nil
	}
	b := h.account.budget
	b.waiters.Inc()
	defer b.waiters.Dec()
	for _, lock := range []chan struct{}{h.account.turn, b.line} {
		select {
		case lock <- struct{}{}:
			defer func() { <-lock }()
		case <-ctx.Done():
			return Reservation{}, context.Cause(ctx)
		}
	}
	for {
		if r, ok := h.reserve(bytes, true); ok {
			return r, nil
		}
		select {
		case <-b.freed:
		case <-time.After(b.maybeSweep(b.limit / 4)):
		case <-ctx.Done():
			return Reservation{}, context.Cause(ctx)
		}
	}
}

// ReserveUnproven is Reserve once ReadersKeepUp. Such calls join the line one
// at a time, so that a crowd of them holds up no other.
func (h *Hold) ReserveUnproven(ctx context.Context, bytes int64) (Reservation, error) {
	b := h.account.budget
	select {
	case b.unprovenLine <- struct{}{}:
		defer func() { <-b.unprovenLine }()
	case <-ctx.Done():
		return Reservation{}, context.Cause(ctx)
	}
	for !h.ReadersKeepUp() {
		select {
		case <-time.After(min(b.maybeSweep(b.limit/8), readersPoll)):
		case <-ctx.Done():
			return Reservation{}, context.Cause(ctx)
		}
	}
	return h.Reserve(ctx, bytes)
}

// A Reservation is memory taken from the budget until Release. The zero value holds none.
type Reservation struct {
	hold    *Hold
	bytes   int64
	unread  bool // it counts towards ReadersKeepUp
	awaited bool // it waits on the client, who can be evicted for stalling
}

// Resize changes the amount, whatever the limit.
func (r *Reservation) Resize(bytes int64) { r.become(Reservation{r.hold, bytes, r.unread, r.awaited}) }

// Release gives the memory back. It does nothing a second time.
func (r *Reservation) Release() { r.become(Reservation{}) }

// AwaitClient says whether the client has yet to finish sending the request that r is for.
func (r *Reservation) AwaitClient(awaited bool) { r.mark(false, awaited) }

// CountUnread counts r as an unread reply ahead of time. The client has had no
// chance to read it, so it is no reason for eviction.
func (r *Reservation) CountUnread() { r.mark(true, false) }

func (r *Reservation) mark(unread, awaited bool) {
	r.become(Reservation{r.hold, r.bytes, unread, awaited})
}

func (r Reservation) unreadBytes() int64 {
	if r.unread {
		return r.bytes
	}
	return 0
}

// become moves the totals by the difference between r and next.
func (r *Reservation) become(next Reservation) {
	last, h := *r, r.hold
	if *r = next; h == nil {
		return
	}
	a := h.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	if bytes := next.bytes - last.bytes; bytes != 0 {
		h.held += bytes
		a.held += bytes
		a.budget.add(bytes)
	}
	if unread := next.unreadBytes() - last.unreadBytes(); unread != 0 {
		a.unread += unread
		a.budget.unread.Add(unread)
	}
	if next.awaited && !last.awaited {
		h.beginWait()
	} else if last.awaited && !next.awaited {
		h.endWait()
	}
}

func (h *Hold) beginWait() {
	if h.awaited++; h.awaited > 1 {
		return
	}
	if h.next, h.account.waiting, h.progressed = h.account.waiting, h, true; h.next != nil {
		h.next.prev = h
	}
}

func (h *Hold) endWait() {
	h.progressed = true
	if h.awaited--; h.awaited > 0 {
		return
	}
	if h.prev != nil {
		h.prev.next = h.next
	} else {
		h.account.waiting = h.next
	}
	if h.next != nil {
		h.next.prev = h.prev
	}
	h.prev, h.next = nil, nil
}
