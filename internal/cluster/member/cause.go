package member

import (
	"errors"
	"fmt"
)

// Why a partition is not served. The texts are fit for any client: the log has the database's own words.
var (
	ErrDatabase = errors.New("this node cannot reach the cluster's PostgreSQL database")
	ErrNoRoom   = errors.New("no node has the memory for it; add a node, or raise --max-memory")
	ErrMoving   = errors.New("it is moving to another node")
)

// WhyUnserved says why a partition has no owner in the View, or why its owner refused it.
// The error wraps ErrDatabase, ErrNoRoom or ErrMoving, and only the last passes by itself. It does no I/O.
func (m *Member) WhyUnserved(partition int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	cause := ErrMoving
	switch {
	case m.surveyError != nil || m.leaseError.Load() != nil:
		cause = ErrDatabase
	case m.homeless[partition]:
		cause = ErrNoRoom
	}
	return fmt.Errorf("partition %d is not served: %w", partition, cause)
}
