package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/puddle/v2"
)

// Every transaction begins with these two, and nothing outlasts it: behind a
// transaction pool, the connection's next user is someone else. Whatever the
// server's defaults, row locks see the newest version of a row, commits are
// durable, and the journal is read through its index.
const (
	beginSQL    = `BEGIN ISOLATION LEVEL READ COMMITTED`
	settingsSQL = `SELECT set_config('search_path', $1, true),
		set_config('synchronous_commit', 'on', true), set_config('client_min_messages', 'warning', true),
		set_config('idle_in_transaction_session_timeout', '5s', true), set_config('lock_timeout', '10s', true),
		set_config('statement_timeout', '0', true), set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`
)

// SQLSTATE codes.
const (
	codeReadOnly    = "25006"
	codeNoRight     = "42501"
	codeLockTimeout = "55P03"
)

// maxIdle is shorter than the time after which firewalls forget a connection.
const maxIdle = 30 * time.Second

type pool = puddle.Pool[*pgx.Conn]

// A statement names its tables without their schema.
type statement struct {
	sql  string
	args []any
	into []any        // where each row of the result is scanned, if it has any
	each func() error // called for each row; may be nil
}

// run is transact on the main pool, within the timeout.
func (s *Store) run(ctx context.Context, st statement) (rows int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout.Load())
	defer cancel()
	return s.transact(ctx, s.pool, st)
}

// transact sends a whole transaction at once. That takes one round trip, and a
// node that is paused holds no lock. It returns the last statement's count of rows.
func (s *Store) transact(ctx context.Context, p *pool, statements ...statement) (rows int64, err error) {
	var batch pgx.Batch
	batch.Queue(beginSQL)
	batch.Queue(settingsSQL, quote(s.schema))
	for _, st := range statements {
		batch.Queue(s.qualify(st.sql), st.args...).Query(func(result pgx.Rows) error {
			tag, err := pgx.ForEachRow(result, st.into, func() error {
				if st.each == nil {
					return nil
				}
				return st.each()
			})
			rows = tag.RowsAffected()
			return err
		})
	}
	batch.Queue(`COMMIT`)
	err = s.use(ctx, p, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, &batch).Close() })
	return rows, err
}

// qualify puts the cluster's schema before each table, as a statement is first described alone, without the settings.
func (s *Store) qualify(sql string) string {
	return strings.ReplaceAll(sql, "timerd_", quote(s.schema)+".timerd_")
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// use lends f a connection, and counts a warning as a failure: when the wait
// for a standby is cancelled, PostgreSQL reports success and only warns that
// the commit may not have been replicated.
func (s *Store) use(ctx context.Context, p *pool, f func(*pgx.Conn) error) error {
	lent, err := p.Acquire(ctx)
	for err == nil && lent.IdleDuration() > maxIdle {
		lent.Destroy()
		lent, err = p.Acquire(ctx)
	}
	if err != nil {
		return fmt.Errorf("PostgreSQL: %w", err)
	}
	conn := lent.Value()
	notes := conn.PgConn().CustomData()
	delete(notes, warningKey)
	err = f(conn)
	if warning, warned := notes[warningKey]; warned && err == nil {
		err = fmt.Errorf("warning: %s", warning)
	}
	if conn.IsClosed() && !errors.Is(ctx.Err(), context.Canceled) || hasCode(err, codeReadOnly) {
		// The server may have restarted or stepped down, and then every connection is as bad.
		for _, p := range s.pools() {
			p.Reset()
		}
	}
	if conn.IsClosed() || conn.PgConn().TxStatus() != 'I' {
		lent.Destroy()
	} else {
		lent.Release()
	}
	if err != nil {
		return fmt.Errorf("PostgreSQL: %w", err)
	}
	return nil
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}
