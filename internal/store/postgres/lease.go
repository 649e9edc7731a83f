package postgres

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/lease"
)

// A Lease is a lease.Lease: a row of timerd_nodes.
type Lease struct {
	store    *Store
	id       int64
	duration time.Duration

	mu    sync.Mutex // orders the changes to state
	state atomic.Pointer[leaseState]
}

// A leaseState is replaced after each try at a renewal.
type leaseState struct {
	renewed  time.Time // when the last renewal that succeeded was sent; zero once the lease has ended
	replaced chan struct{}
}

// Register implements lease.Store.
func (s *Store) Register(ctx context.Context, address string, duration time.Duration, offer lease.Offer) (lease.Lease, error) {
	s.timeout.Store(max(s.timeout.Load(), duration))
	l := &Lease{store: s, id: s.leaseIDs.Inc(), duration: duration}
	sent := time.Now()
	// An earlier attempt may have committed without our hearing of it. Or this
	// one may arrive late, and then it must leave the next one alone.
	_, err := l.exec(ctx, `
		WITH earlier AS (DELETE FROM timerd_nodes WHERE process = $3 AND id < $1)
		INSERT INTO timerd_nodes (id, address, process, lease, capacity, willing) VALUES ($1, $2, $3, $4, $5, $6)`,
		l.id, address, s.process, duration, offer.Capacity, offer.Willing)
	if err != nil {
		return nil, err
	}
	l.state.Store(&leaseState{sent, make(chan struct{})})
	return l, nil
}

// ID implements lease.Lease.
func (l *Lease) ID() int64 { return l.id }

// Renew implements lease.Lease. It gives up early enough to try another connection before
// the lease runs out. But it lets the statement go on, as a slow database is slower still to connect to.
func (l *Lease) Renew(ctx context.Context, offer lease.Offer) error {
	sent := time.Now()
	if l.state.Load().renewed.IsZero() {
		return lease.ErrEvicted
	}
	impatient, cancel := context.WithTimeout(ctx, l.duration*2/3)
	defer cancel()
	result := make(chan error, 1)
	l.store.background.Go(func() {
		rows, err := l.exec(l.store.ctx, `UPDATE timerd_nodes SET renewals = renewals + 1, capacity = $2, willing = $3 WHERE id = $1`,
			l.id, offer.Capacity, offer.Willing)
		if err == nil && rows == 0 {
			err = lease.ErrEvicted
			l.end()
		} else if err == nil {
			l.extend(sent)
		}
		result <- err
	})
	var err error
	select {
	case err = <-result:
	case <-impatient.Done():
		err = fmt.Errorf("PostgreSQL is slow to renew the lease: %w", impatient.Err())
	}
	if err != nil {
		l.extend(time.Time{}) // so that whoever waits sees how long the pause has become
	}
	return err
}

// Leave implements lease.Lease.
func (l *Lease) Leave(ctx context.Context) error {
	l.end()
	_, err := l.exec(ctx, `DELETE FROM timerd_nodes WHERE id = $1`, l.id)
	return err
}

// extend neither shortens the lease nor revives it, as answers can come in any order.
func (l *Lease) extend(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.state.Load().renewed; last.IsZero() || last.After(sent) {
		sent = last
	}
	l.setRenewed(sent)
}

func (l *Lease) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setRenewed(time.Time{})
}

func (l *Lease) setRenewed(sent time.Time) {
	close(l.state.Swap(&leaseState{sent, make(chan struct{})}).replaced)
}

func (l *Lease) exec(ctx context.Context, sql string, args ...any) (rows int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.store.timeout.Load())
	defer cancel()
	return l.store.transact(ctx, l.store.leasePool, statement{sql: sql, args: args})
}

// Held implements lease.Lease.
func (l *Lease) Held() error {
	state := l.state.Load()
	if state.renewed.IsZero() {
		return lease.ErrEvicted
	}
	// The monotonic clock stops during suspend, and the wall clock can be set
	// back, so believe whichever has run further. Allow them to run 2% slow.
	now := time.Now()
	overdue := max(now.Sub(state.renewed), now.Round(0).Sub(state.renewed)) - (l.duration - l.duration/50)
	switch {
	case overdue < 0:
		return nil
	case overdue < lease.MaxPause:
		return journal.Paused{Changed: state.replaced}
	}
	return lease.ErrLapsed
}

// A node that froze halfway through sending a transaction may still hold locks.
// An idle connection holds none, and behind a pool it is no longer that node's.
const terminateSQL = `
	SELECT pg_terminate_backend(a.pid) FROM timerd_nodes n JOIN pg_stat_activity a ON a.application_name = n.process
	WHERE a.datname = current_database() AND a.usename = current_user AND a.xact_start IS NOT NULL`

// Evict implements lease.Store.
func (s *Store) Evict(ctx context.Context, n lease.Node) (evicted bool, err error) {
	if _, err := s.run(ctx, statement{
		sql:  terminateSQL + ` AND n.id = $1 AND n.renewals = $2 AND n.process <> $3`,
		args: []any{n.ID, n.Renewals, s.process},
		into: []any{nil},
	}); err != nil {
		s.logger.Debug("cannot end a silent node's connections", "node", n.Address, "error", err)
	}
	rows, err := s.run(ctx, statement{sql: `DELETE FROM timerd_nodes WHERE id = $1 AND renewals = $2`, args: []any{n.ID, n.Renewals}})
	return err == nil && rows > 0, err
}
