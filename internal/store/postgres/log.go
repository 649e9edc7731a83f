package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/lease"
)

var (
	// ErrFenced means that the database no longer knows this node as the partition's owner.
	ErrFenced = errors.New("the partition has passed to another owner, or the database has lost its latest records")
	// ErrDamaged means that records are missing.
	ErrDamaged = errors.New("the journal is damaged")

	errClosed      = errors.New("the partition has been given up")
	errNotReplayed = errors.New("the journal has not been replayed")
)

const retryDelay = 20 * time.Millisecond

// A Log is a lease.Log: one partition, for one epoch.
type Log struct {
	lease     *Lease
	store     *Store
	partition int
	epoch     int64
	first     uint64 // when it was acquired

	replayed atomic.Bool
	last     atomic.Uint64
	failure  atomic.Pointer[error]
	swept    atomic.Uint64 // no record below this is left to delete
}

// Acquire implements lease.Lease.
//
// The update waits for the last owner's appends, which lock the same row, and
// so follows them in the write-ahead log. Once it has been replicated, so has
// all that Replay will see, even a commit whose wait for the standby was cut short.
func (l *Lease) Acquire(ctx context.Context, p lease.Partition) (lease.Log, error) {
	log := &Log{lease: l, store: l.store, partition: p.Number, epoch: p.Epoch + 1}
	rows, err := l.store.run(ctx, statement{
		sql: `UPDATE timerd_partitions p SET owner = $3, epoch = epoch + 1
			WHERE partition = $1 AND epoch = $2
			  AND EXISTS (SELECT FROM timerd_nodes WHERE id = $3)
			  AND NOT EXISTS (SELECT FROM timerd_nodes WHERE id = p.owner AND id <> $3)
			RETURNING first_seq`,
		args: []any{p.Number, p.Epoch, l.id},
		into: []any{&log.first},
	})
	if err != nil {
		return nil, err
	}
	if rows == 0 {
		return nil, lease.ErrTaken
	}
	return log, nil
}

// Release implements lease.Lease.
func (l *Lease) Release(ctx context.Context, p lease.Partition) error {
	_, err := l.store.run(ctx, statement{
		sql:  `UPDATE timerd_partitions SET owner = NULL, epoch = epoch + 1 WHERE partition = $1 AND epoch = $2 AND owner = $3`,
		args: []any{p.Number, p.Epoch, l.id},
	})
	return err
}

// Epoch implements lease.Log.
func (l *Log) Epoch() int64 { return l.epoch }

// Replay implements journal.Log. The timeout bounds the wait for each record.
func (l *Log) Replay(ctx context.Context, visit func(seq uint64, record []byte) error) error {
	select {
	case l.store.replays <- struct{}{}:
		defer func() { <-l.store.replays }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(l.store.timeout.Load(), func() { cancel(fmt.Errorf("PostgreSQL: %w", context.DeadlineExceeded)) })
	defer watchdog.Stop()

	next := l.first
	var owned bool
	var seq uint64
	var record pgtype.DriverBytes
	take := func() error {
		switch {
		case !owned:
			return ErrFenced
		case seq != next:
			return l.missing(next)
		}
		return visit(seq, record)
	}
	// During a failover, this connection may lead to another server than Acquire's did.
	_, err := l.store.transact(ctx, l.store.pool, l.askIfOwner(&owned), statement{
		sql:  `SELECT seq, record FROM timerd_journal WHERE partition = $1 AND seq >= $2 ORDER BY seq`,
		args: []any{l.partition, next},
		into: []any{&seq, &record},
		each: func() error {
			watchdog.Stop()
			if err := take(); err != nil {
				cancel(err) // or closing the rows would read them all
				return err
			}
			next++
			watchdog.Reset(l.store.timeout.Load())
			return nil
		},
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case !owned:
		return ErrFenced
	case next == l.first && l.first > 1:
		return l.missing(next)
	}
	l.last.Store(next - 1)
	l.replayed.Store(true)
	return nil
}

func (l *Log) askIfOwner(owned *bool) statement {
	return statement{
		sql:  `SELECT EXISTS (SELECT FROM timerd_partitions WHERE partition = $1 AND epoch = $2 AND owner = $3)`,
		args: []any{l.partition, l.epoch, l.lease.id},
		into: []any{owned},
	}
}

func (l *Log) missing(seq uint64) error {
	return fmt.Errorf("%w: record %d of partition %d is missing", ErrDamaged, seq, l.partition)
}

// Append implements journal.Log. Once the record is on its way, only the timeout
// ends the wait.
func (l *Log) Append(ctx context.Context, seq uint64, record []byte) error {
	return l.AppendLate(ctx, seq, func() []byte { return record })
}

// AppendLate is what journal.AppendLate calls.
func (l *Log) AppendLate(ctx context.Context, seq uint64, seal func() []byte) error {
	if err := l.writable(); err != nil {
		return err
	}
	if last := l.last.Load(); seq != last+1 {
		return fmt.Errorf("record %d cannot follow record %d", seq, last)
	}
	seal = sync.OnceValue(seal)
	if err := l.retry(ctx, func() error { return l.store.append(ctx, l, seq, seal) }); err != nil {
		return l.fail(err)
	}
	l.last.Store(seq)
	return nil
}

// retry calls try again after a failure, for as long as a pause may last.
func (l *Log) retry(ctx context.Context, try func() error) error {
	err := try()
	for failed := time.Now(); err != nil; err = try() {
		if errors.Is(err, ErrFenced) || ctx.Err() != nil || l.ended() != nil || time.Since(failed) > lease.MaxPause {
			return err
		}
		time.Sleep(retryDelay)
	}
	return nil
}

// Truncate implements journal.Log. Moving first_seq is the truncation; the rows
// are deleted afterwards, when no lock that appends need is held.
func (l *Log) Truncate(ctx context.Context, before uint64) error {
	if err := l.writable(); err != nil {
		return err
	}
	if last := l.last.Load(); before > last {
		return fmt.Errorf("cannot truncate before record %d: the last is %d", before, last)
	}
	rows, err := l.store.run(ctx, statement{
		sql:  `UPDATE timerd_partitions SET first_seq = greatest(first_seq, $4) WHERE partition = $1 AND epoch = $2 AND owner = $3`,
		args: []any{l.partition, l.epoch, l.lease.id, before},
	})
	if err != nil {
		return err
	}
	if rows == 0 {
		return l.fail(ErrFenced)
	}
	return l.sweep(ctx)
}

func (l *Log) writable() error {
	if !l.replayed.Load() {
		return errNotReplayed
	}
	return l.ended()
}

// Held implements journal.Log. Any error but a pause is for good.
func (l *Log) Held() error {
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	err := l.lease.Held()
	if err != nil && !journal.IsPaused(err) {
		return l.fail(err)
	}
	return err
}

// ended is Held for writes. They go on during a pause, as the epoch fences them.
func (l *Log) ended() error {
	if err := l.Held(); !journal.IsPaused(err) {
		return err
	}
	return nil
}

func (l *Log) fail(err error) error {
	l.failure.CompareAndSwap(nil, &err)
	return err
}

// Close implements journal.Log. It frees the partition, unless the database seems to be away.
func (l *Log) Close() error {
	_ = l.fail(errClosed)
	if l.lease.Held() != nil {
		return nil
	}
	return l.lease.Release(l.store.ctx, lease.Partition{Number: l.partition, Epoch: l.epoch})
}

// Free implements journal.Log.
func (l *Log) Free() int64 { return math.MaxInt64 }
