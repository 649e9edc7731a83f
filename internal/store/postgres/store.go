// Package postgres keeps a cluster's journals, blobs and leases in PostgreSQL, as package lease describes them.
//
// It keeps no state on a connection, so it works through a transaction pool.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/puddle/v2"
	"go.uber.org/atomic"
)

const (
	// DefaultTimeout bounds each statement, unless the lease is longer.
	DefaultTimeout = 3 * time.Second

	maxReplays = 3
	// Replays, and one each for surveys, truncation, acquisition and the two tables' vacuums.
	maxConns = maxReplays + 5
	// One for a renewal that hangs, and one for the next.
	leaseConns = 2

	// Likewise, though only one commit is under way at a time.
	appendConns = 2

	blobReadConns  = 3
	blobWriteConns = 1
)

// Options are optional.
type Options struct {
	Partitions int           // 0 means as many as the database has, or DefaultPartitions in a new one
	Timeout    time.Duration // 0 means DefaultTimeout
	Insecure   bool          // without an sslmode, reach another machine even in clear or unverified
	Logger     *slog.Logger  // nil means no logging
}

// A Store is a lease.Store: one node's connections to the cluster's database.
type Store struct {
	// Appends, renewals, and the reads and writes of blobs, each have their own connections, so that none queues behind other work.
	pool, appendPool, leasePool, blobReadPool, blobWritePool *pool

	process    string       // the application_name of all these connections
	leaseIDs   atomic.Int64 // rise from a random start
	timeout    atomic.Duration
	logger     *slog.Logger
	schema     string // that holds the tables
	partitions int
	secret     []byte

	appends   chan *appendRequest
	arguments [6][]byte     // of the last commit, to use their memory again
	replays   chan struct{} // a semaphore

	journalGarbage, blobGarbage *garbage

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// Open connects to the primary among url's hosts, and creates the tables if there are none.
// It migrates those of format 1, for which it waits until no node of that format holds a lease.
func Open(ctx context.Context, url string, opts Options) (*Store, error) {
	if opts.Partitions < 0 || opts.Partitions > MaxPartitions {
		return nil, fmt.Errorf("%d partitions were asked for; a cluster has from 1 to %d", opts.Partitions, MaxPartitions)
	}
	config, err := parseURL(url, opts.Insecure)
	if err != nil {
		return nil, err
	}
	// A pool refuses a connection that asks for a search_path.
	searchPath := config.RuntimeParams["search_path"]
	delete(config.RuntimeParams, "search_path")

	s := &Store{
		process: "timerd " + rand.Text(),
		logger:  cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		appends: make(chan *appendRequest),
		replays: make(chan struct{}, maxReplays),

		journalGarbage: newGarbage("timerd_journal"),
		blobGarbage:    newGarbage("timerd_blobs"),
	}
	s.leaseIDs.Store(mathrand.Int64N(1 << 62))
	s.timeout.Store(cmp.Or(opts.Timeout, DefaultTimeout))
	s.ctx, s.cancel = context.WithCancel(context.Background())
	connector := newConnector(config, s.process)
	s.pool, s.appendPool, s.leasePool = newPool(connector, maxConns), newPool(connector, appendConns), newPool(connector, leaseConns)
	s.blobReadPool, s.blobWritePool = newPool(connector, blobReadConns), newPool(connector, blobWriteConns)
	if err := s.prepareTables(ctx, searchPath, opts.Partitions); err != nil {
		s.Close()
		return nil, err
	}
	s.background.Go(s.commitAppends)
	s.background.Go(func() { s.vacuum(s.journalGarbage) })
	s.background.Go(func() { s.vacuum(s.blobGarbage) })
	return s, nil
}

// A connection that is still being made when its caller gives up is kept for the next.
func newPool(c *connector, size int32) *pool {
	p, _ := puddle.NewPool(&puddle.Config[*pgx.Conn]{Constructor: c.connect, Destructor: disconnect, MaxSize: size}) // fails only for a size of 0
	return p
}

// Partitions implements lease.Store.
func (s *Store) Partitions() int { return s.partitions }

// Secret implements lease.Store.
func (s *Store) Secret() []byte { return s.secret }

// Close implements lease.Store.
func (s *Store) Close() {
	s.cancel()
	s.background.Wait()
	for _, p := range s.pools() {
		p.Close()
	}
}

func (s *Store) pools() []*pool {
	return []*pool{s.pool, s.appendPool, s.leasePool, s.blobReadPool, s.blobWritePool}
}
