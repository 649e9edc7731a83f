// Package admission keeps clients inside the memory that timers do not use.
//
// Being open costs memory: a connection or a call is admitted, or refused with
// the reason, by the quota. Messages cost memory while they are under way: a call
// reserves it from the budget, and waits its turn if there is none.
package admission

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/dustin/go-humanize"

	"github.com/timerd/timerd/internal/memory"
)

// What things take in memory, stacks included, as measured and rounded up.
const (
	processCost    = 56 << 20 // the program, the journal's buffers and the least garbage
	connectionCost = 56 << 10
	tlsCost        = 40 << 10
	streamCost     = 20 << 10
	feedCost       = 28 << 10 // at each end of a watch's feed from another node
)

const (
	minMemory = 1 << 20
	// minRemainder is what a server needs besides its timers, however few they are.
	minRemainder = 128 << 20
	// spareDescriptors are for the journal, the database, the other nodes, and both ports' unauthenticated connections.
	spareDescriptors = 256 + 2*MaxUnauthenticated
)

// Limits are a server's bounds. Resolve fills in those that are zero.
type Limits struct {
	Memory      int64 // bytes for timers
	Connections int
	Streams     int // open streams, and calls under way
}

// remainder is the memory that goes with the timers' limit, which is seven tenths of the whole.
func (l Limits) remainder() int64 { return max(l.Memory/7*3, minRemainder) }

// MessageBudget is the bytes for requests and replies that are under way.
func (l Limits) MessageBudget() int64 { return min(l.remainder()/6, 512<<20) }

// OpenShare is the bytes that connections and calls can take before they borrow from timers.
func (l Limits) OpenShare() int64 { return l.remainder() - l.MessageBudget() - processCost }

// Window is how far a client may send ahead of what the server has asked for, on each stream.
func (l Limits) Window() int64 { return min(max(l.remainder()/4096, 64<<10), 1<<20) }

// Resolve checks l, and fills in the defaults, which follow the machine.
func (l Limits) Resolve(log *slog.Logger) (Limits, error) {
	switch available, err := memory.Available(); {
	case l.Memory == 0 && err != nil:
		return l, fmt.Errorf("%w; give --max-memory", err)
	case l.Memory == 0:
		l.Memory = min(available/10*7, max(available-minRemainder, available/4))
	case l.Memory < minMemory:
		return l, fmt.Errorf("--max-memory is %d bytes; it must be 1MiB or more, so give a unit, as in 512MiB", l.Memory)
	case err == nil && l.Memory+l.remainder() > available+available/50:
		log.Warn("--max-memory leaves too little for the rest of the process, which may be killed once timers reach it",
			"needed", humanize.IBytes(uint64(l.Memory+l.remainder())), "available", humanize.IBytes(uint64(available)))
	}
	if l.Connections < 0 || l.Streams < 0 || l.Streams > 1<<30 {
		return l, fmt.Errorf("--max-connections and --max-streams must be from 1 to %d", 1<<30)
	}
	descriptors := max(maxDescriptors()-spareDescriptors, 16)
	if l.Connections > descriptors {
		return l, fmt.Errorf("--max-connections is %d, but the limit on open files (ulimit -n) leaves room for %d", l.Connections, descriptors)
	}
	l.Connections = cmp.Or(l.Connections, int(min(l.remainder()/(40<<10), int64(descriptors))))
	l.Streams = cmp.Or(l.Streams, int(min(l.remainder()/streamCost, 1<<20)))
	return l, nil
}
