package examples

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/timerd/timerd/client"
)

// OutboxTable goes in your own database, beside your other tables.
const OutboxTable = `
CREATE TABLE timer_outbox (
	seq        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	timer      json NOT NULL,
	try_at     timestamptz NOT NULL DEFAULT now(),
	last_error text
);
CREATE INDEX ON timer_outbox (try_at)`

// ScheduleOnCommit schedules s if, and only if, tx commits.
func ScheduleOnCommit(ctx context.Context, tx pgx.Tx, s client.Schedule) error {
	if s.In != 0 && s.At.IsZero() { // the delay counts from now, not from when it is relayed
		s.At, s.In = time.Now().Add(s.In), 0
	}
	s.IfExists = client.Once // a relay that dies before its own commit leaves the row to be sent again
	_, err := tx.Exec(ctx, `INSERT INTO timer_outbox (timer) VALUES ($1)`, s)
	return err
}

// RelayOutbox moves committed rows to timerd until ctx ends. Any number of replicas may run it.
func RelayOutbox(ctx context.Context, db *pgxpool.Pool, c *client.Client) {
	for ctx.Err() == nil {
		found := 0
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
			found, err = relay(ctx, tx, c)
			return err
		})
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot relay the outbox", "error", err)
		}
		if err != nil || found == 0 {
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
			}
		}
	}
}

func relay(ctx context.Context, tx pgx.Tx, c *client.Client) (found int, err error) {
	var seqs []int64
	var timers []client.Schedule
	err = tx.QueryRow(ctx, `
		SELECT array_agg(seq), json_agg(timer) FROM (
			SELECT * FROM timer_outbox WHERE try_at <= now() ORDER BY try_at LIMIT 500 FOR UPDATE SKIP LOCKED
		) AS due`).Scan(&seqs, &timers)
	if err != nil || len(seqs) == 0 {
		return 0, err
	}
	_, err = c.ScheduleMany(ctx, timers)
	failures, byItem := errors.AsType[client.BulkError](err)
	if err != nil && !byItem {
		return 0, err
	}
	var changes pgx.Batch
	for i, seq := range seqs {
		if failures == nil || failures[i] == nil {
			changes.Queue(`DELETE FROM timer_outbox WHERE seq = $1`, seq)
		} else { // it stays, and holds up no other
			changes.Queue(`UPDATE timer_outbox SET try_at = clock_timestamp() + '5 s', last_error = $2 WHERE seq = $1`, seq, failures[i].Error())
		}
	}
	return len(seqs), tx.SendBatch(ctx, &changes).Close()
}
