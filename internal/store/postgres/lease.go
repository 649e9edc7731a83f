package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/lease"
)

// A Lease is a lease.Lease: a row of timerd_nodes.
type Lease struct {
	store    *Store
	id       int64
	duration time.Duration
	renewed  atomic.Pointer[time.Time] // when the last renewal that succeeded was sent; nil once ended
}

// Register takes a new lease. Any earlier one from this Store must have ended.
func (s *Store) Register(ctx context.Context, address string, duration time.Duration, offer lease.Offer) (lease.Lease, error) {
	l := &Lease{store: s, id: s.leaseIDs.Inc(), duration: duration}
	sent := time.Now()
	// An earlier attempt may have committed without our hearing of it. Or this
	// one may arrive late, and then it must leave the next one alone.
	_, err := l.exec(ctx, `
		WITH earlier AS (DELETE FROM timerd_nodes WHERE process = $3 AND id < $1)
		INSERT INTO timerd_nodes (id, address, process, lease, room, willing) VALUES ($1, $2, $3, $4, $5, $6)`,
		l.id, address, s.process, duration, offer.Room, offer.Willing)
	if err != nil {
		return nil, err
	}
	l.renewed.Store(&sent)
	return l, nil
}

// ID is the lease's Node.ID.
func (l *Lease) ID() int64 { return l.id }

// Renew extends the lease, even one that has lapsed, unless it returns
// ErrEvicted. Renew and Leave must not be called concurrently.
func (l *Lease) Renew(ctx context.Context, offer lease.Offer) error {
	if l.renewed.Load() == nil {
		return lease.ErrEvicted
	}
	sent := time.Now()
	found, err := l.exec(ctx, `UPDATE timerd_nodes SET renewals = renewals + 1, room = $2, willing = $3 WHERE id = $1`,
		l.id, offer.Room, offer.Willing)
	if err != nil {
		return err
	}
	if !found {
		l.renewed.Store(nil)
		return lease.ErrEvicted
	}
	l.renewed.Store(&sent)
	return nil
}

// Leave ends the lease, and so frees all its partitions at once.
func (l *Lease) Leave(ctx context.Context) error {
	l.renewed.Store(nil)
	_, err := l.exec(ctx, `DELETE FROM timerd_nodes WHERE id = $1`, l.id)
	return err
}

// exec gives up early enough to try another connection before the lease runs out.
func (l *Lease) exec(ctx context.Context, sql string, args ...any) (affected bool, err error) {
	limited, cancel := context.WithTimeout(ctx, l.duration*2/3)
	defer cancel()
	err = use(limited, l.store.leasePool, func(ctx context.Context, conn *pgx.Conn) error {
		tag, err := conn.Exec(ctx, sql, args...)
		affected = tag.RowsAffected() > 0
		return err
	})
	if err != nil && ctx.Err() == nil {
		// The server may have restarted or stepped down, and then every connection is as bad.
		l.store.leasePool.Reset()
		l.store.pool.Reset()
	}
	return affected, err
}

// Held returns nil if the lease cannot have been evicted. It does no I/O.
func (l *Lease) Held() error {
	sent := l.renewed.Load()
	if sent == nil {
		return lease.ErrEvicted
	}
	// The monotonic clock stops during suspend, and the wall clock can be set
	// back, so believe whichever has run further. Allow them to run 2% slow.
	now := time.Now()
	if max(now.Sub(*sent), now.Round(0).Sub(*sent)) >= l.duration-l.duration/50 {
		return lease.ErrLapsed
	}
	return nil
}

// Evict ends another node's lease, unless it has been renewed since n was read.
// The caller must have waited n.Lease since it first saw n.Renewals.
func (s *Store) Evict(ctx context.Context, n lease.Node) (evicted bool, err error) {
	// A node that froze halfway through sending a statement may still hold locks.
	if _, err := s.exec(ctx, `
		SELECT pg_terminate_backend(a.pid) FROM timerd_nodes n JOIN pg_stat_activity a ON a.application_name = n.process
		WHERE n.id = $1 AND n.renewals = $2 AND n.process <> $3 AND a.usename = current_user`,
		n.ID, n.Renewals, s.process); err != nil {
		s.logger.Debug("cannot end a silent node's connections", "node", n.Address, "error", err)
	}
	return s.exec(ctx, `DELETE FROM timerd_nodes WHERE id = $1 AND renewals = $2`, n.ID, n.Renewals)
}
