// Package member decides which node owns which partition. It knows nothing of timers.
//
// Each node renews a lease, surveys the database several times a second, works
// out the same plan as every other node, and acquires or releases its own part.
package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/lease"
)

const (
	// DefaultLease is how long a node must be silent before others take its partitions.
	DefaultLease = time.Second
	// MinLease leaves a renewal time to commit.
	MinLease = 100 * time.Millisecond
	// MaxClockOffset is how far a node's wall clock may be from the database's.
	MaxClockOffset = 500 * time.Millisecond

	renewalsPerLease = 10
	surveysPerLease  = 20
)

// ErrClock means that this node's clock is too far from the database's to serve.
var ErrClock = errors.New("this node's clock is too far from PostgreSQL's")

// A Host serves the partitions that its node owns. Its methods are called
// concurrently, but Load and Drop never overlap for one partition.
type Host interface {
	// Load replays log, and then serves the partition. ctx ends when the partition is to be dropped.
	Load(ctx context.Context, partition int, log journal.Log) error
	// Drop stops serving, and returns once the log is no longer used. It follows
	// every Load, even one that failed. The cluster then closes the log.
	Drop(partition int)
	// Paused is called many times a second while a partition's log is journal.Paused. It must be quick.
	Paused(partition int)
	// Bytes is the memory that a partition takes. It must be quick.
	Bytes(partition int) int64
	// Weight is the memory that it would take if no timer were frozen. It must be quick.
	Weight(partition int) int64
	// Room is the memory that is left for more partitions. It must be quick.
	Room() int64
	// MakeRoom tries to raise Room to so many bytes.
	MakeRoom(bytes int64)
}

// Config says how to join. Advertise is required.
type Config struct {
	Advertise string // where other nodes reach this one
	Logger    *slog.Logger

	Lease time.Duration    // 0 means DefaultLease; all other timing follows from it
	Now   func() time.Time // the wall clock to compare with the database's; nil means time.Now
}

// A Member is one node of a cluster.
type Member struct {
	config  Config
	logger  *slog.Logger
	store   lease.Store
	refresh chan struct{}

	lease      atomic.Pointer[lease.Lease] // see ownLease
	leaseError atomic.Error                // of the last attempt to take or renew it
	view       atomic.Pointer[View]

	mu          sync.Mutex
	survey      lease.Survey // the last that succeeded
	surveyError error
	unheard     []lease.Node // see hear
	clockOffset time.Duration
	clockError  error
	tenures     []*tenure // by partition; nil where there is none
	setbacks    []setback // by partition
	homeless    []bool    // by partition: it fits in no node's memory
	changed     chan struct{}
	acquired    uint64
	released    uint64
	lost        uint64
}

// New checks the clock against the database's. The node owns nothing until Run.
// The store is the Member's to close, even if New fails. If Run is not called, call Close.
func New(ctx context.Context, store lease.Store, config Config) (_ *Member, err error) {
	defer func() {
		if err != nil {
			store.Close()
		}
	}()
	if config.Advertise == "" {
		return nil, errors.New("a cluster node needs an address to advertise")
	}
	if config.Lease = cmp.Or(config.Lease, DefaultLease); config.Lease < MinLease {
		return nil, fmt.Errorf("the lease is %v; it must be at least %v (--lease)", config.Lease, MinLease)
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	logger := cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	m := &Member{
		config:   config,
		logger:   logger,
		store:    store,
		refresh:  make(chan struct{}, 1),
		tenures:  make([]*tenure, store.Partitions()),
		homeless: make([]bool, store.Partitions()),
		setbacks: make([]setback, store.Partitions()),
	}
	survey, err := m.look(ctx)
	if err = cmp.Or(err, m.clockError); err != nil {
		return nil, err
	}
	if !survey.Synchronous {
		logger.Warn("PostgreSQL has no synchronous standby: a failover of the database can lose acknowledged changes")
	}
	return m, nil
}

// ownLease is nil between leases.
func (m *Member) ownLease() lease.Lease {
	if own := m.lease.Load(); own != nil {
		return *own
	}
	return nil
}

// Partitions is the cluster's number of partitions.
func (m *Member) Partitions() int { return m.store.Partitions() }

// Secret is random, and known only to those who can read the cluster's database.
func (m *Member) Secret() []byte { return m.store.Secret() }

// Refresh asks for a prompt survey. It does not block.
func (m *Member) Refresh() {
	select {
	case m.refresh <- struct{}{}:
	default:
	}
}

// Lost drops a partition whose log has failed, so that it is acquired and
// replayed afresh. It does not block.
func (m *Member) Lost(partition int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.tenures[partition]; t != nil {
		m.end(t, cmp.Or(err, errDeposed))
	}
}

// Close disconnects from the database. Run does so itself when it returns.
func (m *Member) Close() { m.store.Close() }

// Status is a node's part in the cluster, for metrics and stats.
type Status struct {
	Nodes   int // with a lease
	Owned   int // partitions served here
	Unowned int // partitions that, as far as this node knows, have no owner

	// Partitions that this node has begun to serve, handed over, and had to drop.
	Acquired, Released, Lost uint64

	Reachable   bool          // the last survey and the last renewal succeeded
	ClockOffset time.Duration // this node's clock minus the database's
	Synchronous bool          // commits wait for a standby
	Err         error         // why this node can own nothing just now, or nil
}

// Status reports the present state, without I/O.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	view := m.Owners()
	away := cmp.Or(m.surveyError, m.leaseError.Load())
	status := Status{
		Nodes:    len(view.Nodes),
		Acquired: m.acquired, Released: m.released, Lost: m.lost,
		Reachable:   away == nil,
		ClockOffset: m.clockOffset,
		Synchronous: m.survey.Synchronous,
		Err:         cmp.Or(away, m.clockError, m.addressError()),
	}
	for _, owner := range view.Partitions {
		if owner.Self {
			status.Owned++
		} else if owner.Address == "" {
			status.Unowned++
		}
	}
	return status
}

// addressError is not nil while an older node advertises our address. The caller holds mu.
func (m *Member) addressError() error {
	for _, n := range m.survey.Nodes {
		if n.Address != m.config.Advertise {
			continue
		}
		if own := m.ownLease(); own == nil || n.ID == own.ID() {
			return nil
		}
		return fmt.Errorf("another node advertises %s; waiting for its lease to end", n.Address)
	}
	return nil
}
