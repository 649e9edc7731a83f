package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/atomic"
)

const (
	sweepRows     = 128 // to a statement: records can be megabytes each
	rowOverhead   = 80
	vacuumBytes   = 16 << 20
	vacuumTimeout = 10 * time.Minute
)

// garbage counts the bytes that this node has deleted from a table and not yet vacuumed.
type garbage struct {
	table string
	bytes atomic.Int64
	due   chan struct{}
}

func newGarbage(table string) *garbage { return &garbage{table: table, due: make(chan struct{}, 1)} }

func (g *garbage) add(bytes int64) {
	if g.bytes.Add(bytes) >= vacuumBytes {
		select {
		case g.due <- struct{}{}:
		default:
		}
	}
}

// sweep deletes the records below first_seq, with any that an earlier owner left. It needs no fence.
func (l *Log) sweep(ctx context.Context) error {
	for {
		var rows, bytes int64
		var last uint64
		_, err := l.store.run(ctx, statement{
			sql: `WITH gone AS (
					DELETE FROM timerd_journal WHERE ctid = ANY (ARRAY(
						SELECT ctid FROM timerd_journal
						WHERE partition = $1 AND seq >= $2 AND seq < (SELECT first_seq FROM timerd_partitions WHERE partition = $1)
						ORDER BY seq LIMIT $3))
					RETURNING seq, octet_length(record) AS bytes)
				SELECT count(*), coalesce(sum(bytes), 0), coalesce(max(seq), $2) FROM gone`,
			args: []any{l.partition, l.swept.Load(), sweepRows},
			into: []any{&rows, &bytes, &last},
		})
		if err != nil {
			return err
		}
		l.swept.Store(last)
		l.store.journalGarbage.add(bytes + rows*rowOverhead)
		if rows < sweepRows {
			return nil
		}
	}
}

// vacuum frees deleted rows for reuse. Autovacuum comes once a minute at best,
// by when a busy cluster has written gigabytes.
func (s *Store) vacuum(g *garbage) {
	for {
		select {
		case <-g.due:
		case <-s.ctx.Done():
			return
		}
		g.bytes.Store(0)
		ctx, cancel := context.WithTimeout(s.ctx, vacuumTimeout)
		err := s.use(ctx, s.pool, func(conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, s.qualify(`VACUUM (SKIP_LOCKED) `+g.table))
			return err
		})
		cancel()
		if err != nil { // most often, another node is at it
			s.logger.Debug("a table was not vacuumed", "table", g.table, "error", err)
		}
	}
}
