// Package load holds the workloads that timerd bench and the benchmark module
// share, and the bookkeeping that checks a server really did the work.
//
// A Plan describes timers, a Target is a server that can keep them, and a
// Driver runs the one against the other.
package load

import (
	"context"
	"time"
)

// An Op is a change to a timer.
type Op int

// The changes that a Target makes.
const (
	Schedule Op = iota
	Reschedule
	Stop
)

func (op Op) String() string { return [...]string{"schedule", "reschedule", "stop"}[op] }

// A Timer is one item of a batch.
type Timer struct {
	Number     int // Within its plan.
	Queue, ID  string
	DeadlineMs int64
	Every      time.Duration
	Payload    []byte

	// Won is the server's answer: the timer was created, or changed before it fired.
	Won bool
}

// A Firing is what a consumer saw of a due timer.
type Firing struct {
	ID         string
	PayloadLen int
	DeadlineMs int64 // Read for repeating timers only.
}

// A Target is a server under load.
type Target interface {
	// Open returns the nth lane. Lanes are spread over the target's connections.
	Open(ctx context.Context, n int) (Lane, error)
	// Consume passes a queue's firings to receive and acks them, until ctx ends
	// or it fails. It may call receive from several goroutines.
	Consume(ctx context.Context, queue string, receive func([]Firing)) error
	// Live counts the timers that the server holds in these queues, in any state.
	Live(ctx context.Context, queues []string) (int, error)
}

// A Lane applies op to one batch at a time, waits for the reply and sets each
// timer's Won. It lasts as long as the context that it was opened with.
type Lane func(op Op, batch []Timer) error
