// Package target speaks each server's protocol in the fastest way that its
// users could: Valkey, beanstalkd, and timerd through stubs or its Go client.
package target

import (
	"errors"
	"io"

	"github.com/timerd/timerd/internal/load"
)

// A Shape is how much work a client keeps in flight. It is the same for every server.
type Shape struct {
	Conns int
	Depth int // Batches in flight on each connection.
	Batch int
}

// Lanes returns the batches in flight in all.
func (s Shape) Lanes() int { return s.Conns * s.Depth }

// window is the most unacked firings on one connection. A peer's lane acks one
// batch while it claims the next.
func (s Shape) window() int { return 2 * s.Depth * s.Batch }

// Driver returns a driver that keeps this much in flight on t.
func (s Shape) Driver(t Target) load.Driver {
	return load.Driver{Target: t, Lanes: s.Lanes(), Batch: s.Batch}
}

// A Target is an open client.
type Target interface {
	load.Target
	io.Closer
}

func closeAll[T io.Closer](conns []T) error {
	var errs []error
	for _, conn := range conns {
		errs = append(errs, conn.Close())
	}
	return errors.Join(errs...)
}
