package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// A cluster's number of partitions.
const (
	DefaultPartitions = 16
	MaxPartitions     = 256
)

const (
	schemaVersion = 1
	schemaLock    = 0x74696d657264 // "timerd"
	// Long enough to pass over dead hosts, and to queue behind other nodes that are starting.
	schemaTimeout = 15 * time.Second
)

//go:embed schema.sql
var schema string

// ErrNewer is what Open returns for a schema that it does not know.
var ErrNewer = errors.New("the database was set up by a newer timerd")

func (s *Store) prepareSchema(ctx context.Context, partitions int) error {
	ctx, cancel := context.WithTimeout(ctx, schemaTimeout)
	defer cancel()
	var fsync bool
	err := use(ctx, s.pool, func(ctx context.Context, conn *pgx.Conn) error {
		if err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			return maybeCreateSchema(ctx, tx, cmp.Or(partitions, DefaultPartitions))
		}); err != nil {
			return err
		}
		// Alone, because a newer schema need have no other column of ours.
		var version int
		if err := conn.QueryRow(ctx, `SELECT version FROM timerd_cluster`).Scan(&version); err != nil {
			return fmt.Errorf("reading timerd_cluster: %w", err)
		}
		if version != schemaVersion {
			return fmt.Errorf("%w: its schema is version %d, and this one knows %d", ErrNewer, version, schemaVersion)
		}
		return conn.QueryRow(ctx, `SELECT partitions, secret, current_setting('fsync')::bool FROM timerd_cluster`).
			Scan(&s.partitions, &s.secret, &fsync)
	})
	if err != nil {
		return err
	}
	if partitions != 0 && partitions != s.partitions {
		return fmt.Errorf("%d partitions were asked for, but the cluster was created with %d, and that cannot change", partitions, s.partitions)
	}
	if !fsync {
		s.logger.Warn("PostgreSQL runs with fsync off: a power cut there loses timers")
	}
	return nil
}

func maybeCreateSchema(ctx context.Context, tx pgx.Tx, partitions int) error {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, schemaLock); err != nil {
		return err
	}
	var exists bool
	if err := tx.QueryRow(ctx, `SELECT to_regclass('timerd_cluster') IS NOT NULL`).Scan(&exists); err != nil || exists {
		return err
	}
	if _, err := tx.Exec(ctx, schema); err != nil {
		return fmt.Errorf("creating the schema: %w", err)
	}
	secret := make([]byte, 32)
	rand.Read(secret)
	_, err := tx.Exec(ctx, `
		WITH cluster AS (INSERT INTO timerd_cluster (version, partitions, secret) VALUES ($1, $2, $3)),
		     sizes AS (INSERT INTO timerd_sizes (partition) SELECT generate_series(0, $2 - 1))
		INSERT INTO timerd_partitions (partition) SELECT generate_series(0, $2 - 1)`,
		schemaVersion, partitions, secret)
	return err
}
