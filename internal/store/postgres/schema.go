package postgres

import (
	"cmp"
	"context"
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
	schemaVersion = 2
	schemaLock    = 0x74696d657264 // "timerd"
	// Long enough to queue behind other nodes that are starting.
	schemaTimeout = 15 * time.Second

	// The server makes the secret, from 366 strongly random bits. One that was sent to it could end up in its log.
	newSecretSQL = `sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))`
)

var (
	//go:embed schema.sql
	schemaSQL string
	//go:embed append.sql
	appendSQL string
	//go:embed blobs.sql
	blobsSQL string
)

// ErrNewer is what Open returns for a schema that it does not know.
var ErrNewer = errors.New("the database was set up by a newer timerd")

// A setup finds, creates or migrates the tables as a node starts.
type setup struct {
	*Store
	searchPath string // the URL's, if it has one
	wanted     int    // partitions, or 0 for any number
	oldNodes   map[int64]oldNode
}

func (s *Store) prepareTables(ctx context.Context, searchPath string, partitions int) error {
	setup := &setup{Store: s, searchPath: searchPath, wanted: partitions}
	for told := (time.Time{}); ; {
		err := setup.try(ctx)
		if !errors.Is(err, errOldNodes) && !hasCode(err, codeLockTimeout) {
			return err
		}
		if time.Since(told) > 10*time.Second {
			told = time.Now()
			s.logger.Warn("waiting to migrate the database to format 2", "cause", err)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		}
	}
}

// try is one transaction, so whatever stops it leaves the database as it was.
func (s *setup) try(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, schemaTimeout)
	defer cancel()
	return s.use(ctx, s.pool, func(conn *pgx.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginSQL}, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `
				SELECT set_config('search_path', coalesce(nullif($1, ''), current_setting('search_path')), true),
				       set_config('idle_in_transaction_session_timeout', '5s', true), set_config('lock_timeout', '10s', true),
				       pg_advisory_xact_lock($2)`, s.searchPath, schemaLock); err != nil {
				return err
			}
			rights, err := findRights(ctx, tx)
			if err != nil {
				return err
			}
			if err := rights.check(); err != nil {
				return err
			}
			s.schema = rights.schema
			if _, err := tx.Exec(ctx, settingsSQL, quote(s.schema)); err != nil {
				return err
			}
			if !rights.tablesExist {
				if err := s.create(ctx, tx); err != nil {
					return fmt.Errorf("creating the tables: %w", err)
				}
			}
			return s.read(ctx, tx, rights)
		})
	})
}

func (s *setup) create(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, schemaSQL+appendSQL+blobsSQL); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `
		WITH cluster AS (INSERT INTO timerd_cluster (version, partitions, secret) VALUES ($1, $2, `+newSecretSQL+`)),
		     sizes AS (INSERT INTO timerd_sizes (partition) SELECT generate_series(0, $2 - 1))
		INSERT INTO timerd_partitions (partition) SELECT generate_series(0, $2 - 1)`,
		schemaVersion, cmp.Or(s.wanted, DefaultPartitions))
	return err
}

func (s *setup) read(ctx context.Context, tx pgx.Tx, rights rights) error {
	// Alone, because a newer schema need have no other column of ours.
	var version int
	if err := tx.QueryRow(ctx, `SELECT version FROM timerd_cluster`).Scan(&version); err != nil {
		return fmt.Errorf("reading timerd_cluster: %w", err)
	}
	if version != 1 && version != schemaVersion {
		return fmt.Errorf("%w: its schema is version %d, and this one knows %d", ErrNewer, version, schemaVersion)
	}
	var fsync bool
	if err := tx.QueryRow(ctx, `SELECT partitions, current_setting('fsync')::bool FROM timerd_cluster`).Scan(&s.partitions, &fsync); err != nil {
		return err
	}
	if s.wanted != 0 && s.wanted != s.partitions {
		return fmt.Errorf("%d partitions were asked for, but the cluster was created with %d, and that cannot change", s.wanted, s.partitions)
	}
	if version == 1 {
		if rights.owner != "" {
			return fmt.Errorf("only the tables' owner can migrate them to format 2; %s", rights.joinOwner())
		}
		if err := s.migrate(ctx, tx); err != nil {
			return err
		}
	} else if rights.owner != "" {
		s.logger.Warn("only the tables' owner can vacuum the journal, which will grow between autovacuums; " + rights.joinOwner())
	}
	if !fsync {
		s.logger.Warn("PostgreSQL runs with fsync off: a power cut there loses timers")
	}
	return tx.QueryRow(ctx, `SELECT secret FROM timerd_cluster`).Scan(&s.secret)
}
