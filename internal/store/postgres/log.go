package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"go.uber.org/atomic"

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

// A Log is a journal.Log: one partition, for one epoch.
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

// Acquire takes a partition that is free or already this lease's, provided that it is still at p.Epoch.
//
// The update waits for the last owner's appends, which lock the same row, and
// so follows them in the write-ahead log. Once it has been replicated, so has
// all that Replay will see, even a commit whose wait for the standby was cut short.
func (l *Lease) Acquire(ctx context.Context, p lease.Partition) (lease.Log, error) {
	log := &Log{lease: l, store: l.store, partition: p.Number, epoch: p.Epoch + 1}
	err := l.store.call(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `
			UPDATE timerd_partitions p SET owner = $3, epoch = epoch + 1
			WHERE partition = $1 AND epoch = $2
			  AND EXISTS (SELECT FROM timerd_nodes WHERE id = $3)
			  AND NOT EXISTS (SELECT FROM timerd_nodes WHERE id = p.owner AND id <> $3)
			RETURNING first_seq`, p.Number, p.Epoch, l.id).Scan(&log.first)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, lease.ErrTaken
	}
	if err != nil {
		return nil, err
	}
	return log, nil
}

// Release frees a partition if it is this lease's at p.Epoch. Log.Close does
// so too; this is for when that failed, or when Acquire's answer was lost.
func (l *Lease) Release(ctx context.Context, p lease.Partition) error {
	_, err := l.store.exec(ctx, `UPDATE timerd_partitions SET owner = NULL, epoch = epoch + 1 WHERE partition = $1 AND epoch = $2 AND owner = $3`,
		p.Number, p.Epoch, l.id)
	return err
}

// Epoch is the partition's epoch for as long as this Log owns it.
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
	watchdog := time.AfterFunc(l.store.timeout, func() { cancel(fmt.Errorf("PostgreSQL: %w", context.DeadlineExceeded)) })
	defer watchdog.Stop()

	next := l.first
	var refused error
	err := use(ctx, l.store.pool, func(ctx context.Context, conn *pgx.Conn) error {
		// During a failover, this connection may lead to another server than Acquire's did.
		var owned bool
		if err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM timerd_partitions WHERE partition = $1 AND epoch = $2 AND owner = $3)`,
			l.partition, l.epoch, l.lease.id).Scan(&owned); err != nil {
			return err
		}
		if !owned {
			return ErrFenced
		}
		rows, _ := conn.Query(ctx, `SELECT seq, record FROM timerd_journal WHERE partition = $1 AND seq >= $2 ORDER BY seq`, l.partition, next)
		var seq uint64
		var record pgtype.DriverBytes
		_, err := pgx.ForEachRow(rows, []any{&seq, &record}, func() error {
			watchdog.Stop()
			if seq != next {
				refused = l.missing(next)
			} else {
				refused = visit(seq, record)
			}
			if refused != nil {
				cancel(refused) // or closing the rows would read them all
				return refused
			}
			next++
			watchdog.Reset(l.store.timeout)
			return nil
		})
		return err
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case next == l.first && l.first > 1:
		return l.missing(next)
	}
	l.last.Store(next - 1)
	l.replayed.Store(true)
	return nil
}

func (l *Log) missing(seq uint64) error {
	return fmt.Errorf("%w: record %d of partition %d is missing", ErrDamaged, seq, l.partition)
}

// Append implements journal.Log. Once the record is on its way, only the timeout ends the wait.
func (l *Log) Append(ctx context.Context, seq uint64, record []byte) error {
	if err := l.writable(); err != nil {
		return err
	}
	if last := l.last.Load(); seq != last+1 {
		return fmt.Errorf("record %d cannot follow record %d", seq, last)
	}
	if err := l.store.append(ctx, l, seq, record); err != nil {
		return l.fail(err)
	}
	l.last.Store(seq)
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
	owned, err := l.store.exec(ctx, `UPDATE timerd_partitions SET first_seq = greatest(first_seq, $4) WHERE partition = $1 AND epoch = $2 AND owner = $3`,
		l.partition, l.epoch, l.lease.id, before)
	if err != nil {
		return err
	}
	if !owned {
		return l.fail(ErrFenced)
	}
	return l.sweep(ctx)
}

func (l *Log) writable() error {
	if !l.replayed.Load() {
		return errNotReplayed
	}
	return l.Held()
}

// Held implements journal.Log. Once it has failed, it always does.
func (l *Log) Held() error {
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	if err := l.lease.Held(); err != nil {
		return l.fail(err)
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
