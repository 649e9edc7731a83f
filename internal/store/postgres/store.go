// Package postgres keeps a cluster's journals and leases in PostgreSQL, as package lease describes them.
package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/atomic"
)

const (
	// DefaultTimeout bounds each statement.
	DefaultTimeout = 5 * time.Second

	connectTimeout = 2 * time.Second // for each host, unless the URL has connect_timeout
	maxReplays     = 3
	// Replays, and one each for appends, vacuum, surveys, truncation and acquisition.
	maxConns = maxReplays + 5
)

// Whatever the server's defaults: commits are durable, row locks see the newest
// version of a row, and a plan made while the journal was empty still uses its index.
const sessionSettings = `
	SET synchronous_commit = on;
	SET default_transaction_isolation = 'read committed';
	SET client_min_messages = warning;
	SET idle_in_transaction_session_timeout = '5s';
	SET lock_timeout = '10s';
	SET statement_timeout = 0;
	SET plan_cache_mode = force_generic_plan;
	SET enable_seqscan = off;
	SET jit = off`

// Options are optional.
type Options struct {
	Partitions int           // 0 means as many as the database has, or DefaultPartitions in a new one
	Timeout    time.Duration // 0 means DefaultTimeout
	Insecure   bool          // without an sslmode, reach another machine even in clear or unverified
	Logger     *slog.Logger  // nil means no logging
}

// A Store is one node's connections to the cluster's database.
type Store struct {
	pool       *pgxpool.Pool
	leasePool  *pgxpool.Pool // so that a renewal never queues behind other work
	process    string        // the application_name of all these connections
	leaseIDs   atomic.Int64  // rise from a random start
	timeout    time.Duration
	logger     *slog.Logger
	partitions int
	secret     []byte

	appends chan *appendRequest
	replays chan struct{} // a semaphore
	garbage garbage

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// Open connects to the primary among url's hosts, and creates the schema if there is none.
func Open(ctx context.Context, url string, opts Options) (*Store, error) {
	if opts.Partitions < 0 || opts.Partitions > MaxPartitions {
		return nil, fmt.Errorf("%d partitions were asked for; a cluster has from 1 to %d", opts.Partitions, MaxPartitions)
	}
	s := &Store{
		process: "timerd " + rand.Text(),
		timeout: opts.Timeout,
		logger:  opts.Logger,
		appends: make(chan *appendRequest),
		replays: make(chan struct{}, maxReplays),
		garbage: garbage{due: make(chan struct{}, 1)},
	}
	s.leaseIDs.Store(mathrand.Int64N(1 << 62))
	if s.timeout == 0 {
		s.timeout = DefaultTimeout
	}
	if s.logger == nil {
		s.logger = slog.New(slog.DiscardHandler)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())

	config, err := parseURL(url, opts.Insecure)
	if err != nil {
		return nil, err
	}
	if s.pool, err = s.newPool(config, maxConns); err != nil {
		return nil, err
	}
	if s.leasePool, err = s.newPool(config, 1); err != nil {
		s.pool.Close()
		return nil, err
	}
	if err := s.prepareSchema(ctx, opts.Partitions); err != nil {
		s.Close()
		return nil, err
	}
	s.background.Go(s.commitAppends)
	s.background.Go(s.vacuum)
	return s, nil
}

const warningKey = "warning"

func (s *Store) newPool(base *pgx.ConnConfig, size int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig("")
	if err != nil {
		return nil, err
	}
	config.ConnConfig = base.Copy()
	config.MaxConns, config.MinConns, config.MinIdleConns = size, 0, 0
	config.MaxConnIdleTime, config.HealthCheckPeriod = 30*time.Second, 10*time.Second
	// After a failed ping the pool would hold the slot for many seconds. See use.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, s.timeout)
		defer cancel()
		_, err := conn.Exec(ctx, sessionSettings)
		return err
	}

	conn := config.ConnConfig
	conn.RuntimeParams["application_name"] = s.process
	conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	conn.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			conn.CustomData()[warningKey] = notice.Message
		}
	}
	return pgxpool.NewWithConfig(s.ctx, config)
}

// call is use on the main pool, within the timeout.
func (s *Store) call(ctx context.Context, f func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return use(ctx, s.pool, f)
}

// exec runs one statement, and reports whether it affected any row.
func (s *Store) exec(ctx context.Context, sql string, args ...any) (affected bool, err error) {
	err = s.call(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		tag, err := conn.Exec(ctx, sql, args...)
		affected = tag.RowsAffected() > 0
		return err
	})
	return affected, err
}

// use lends f a connection, and counts a warning as a failure: when the wait
// for a standby is cancelled, PostgreSQL reports success and only warns that
// the commit may not have been replicated.
func use(ctx context.Context, pool *pgxpool.Pool, f func(context.Context, *pgx.Conn) error) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return fmt.Errorf("PostgreSQL: %w", err)
	}
	notes := conn.Conn().PgConn().CustomData()
	delete(notes, warningKey)
	err = f(ctx, conn.Conn())
	if warning, warned := notes[warningKey]; warned && err == nil {
		err = fmt.Errorf("warning: %s", warning)
	}
	if conn.Conn().IsClosed() {
		// pgx is closing it in the background, which takes long on a dead link. Free its slot now.
		conn.Hijack()
	} else {
		conn.Release()
	}
	if err != nil {
		return fmt.Errorf("PostgreSQL: %w", err)
	}
	return nil
}

// Partitions is the number of partitions, which is fixed when the schema is created.
func (s *Store) Partitions() int { return s.partitions }

// Secret is random, and the same for every node of the cluster.
func (s *Store) Secret() []byte { return s.secret }

// Close disconnects. It gives up no lease.
func (s *Store) Close() {
	s.cancel()
	s.background.Wait()
	s.pool.Close()
	s.leasePool.Close()
}
