package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A node of format 1 checks the version only as it starts. Without the column
// room it can neither take nor renew a lease, and the new epochs fence its
// appends. It also sent the secret to the server, whose log may have it.
// The journal stays as it is: records of both formats are read.
const migrationSQL = `
	ALTER TABLE timerd_nodes RENAME COLUMN room TO capacity;
	ALTER TABLE timerd_sizes ADD COLUMN epoch bigint NOT NULL DEFAULT 0, ADD COLUMN weight bigint NOT NULL DEFAULT 0;
	UPDATE timerd_partitions SET owner = NULL, epoch = epoch + 1;
	UPDATE timerd_cluster SET version = 2, secret = ` + newSecretSQL

var errOldNodes = errors.New("nodes of the previous release hold leases; stop them all")

// An oldNode is a lease of format 1, and when its latest renewal was first seen.
type oldNode struct {
	renewals int64
	seen     time.Time
}

// migrate takes format 1 to format 2, or returns errOldNodes.
func (s *setup) migrate(ctx context.Context, tx pgx.Tx) error {
	// Look before locking, so that waiting does not disturb the nodes that still serve.
	if err := s.checkOldNodes(ctx, tx); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, terminateSQL+`; LOCK TABLE timerd_nodes`); err != nil {
		return err
	}
	if err := s.checkOldNodes(ctx, tx); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `DELETE FROM timerd_nodes;`+appendSQL+blobsSQL+migrationSQL); err != nil {
		return fmt.Errorf("migrating to format 2: %w", err)
	}
	s.logger.Info("migrating the database to format 2")
	return nil
}

// checkOldNodes returns nil once every lease has gone unrenewed for its whole length. A node that was killed leaves one.
func (s *setup) checkOldNodes(ctx context.Context, tx pgx.Tx) error {
	var (
		id, renewals int64
		address      string
		duration     time.Duration
		holders      []string
	)
	asked, nodes := time.Now(), map[int64]oldNode{}
	rows, _ := tx.Query(ctx, `SELECT id, renewals, address, lease FROM timerd_nodes ORDER BY address`)
	if _, err := pgx.ForEachRow(rows, []any{&id, &renewals, &address, &duration}, func() error {
		node, known := s.oldNodes[id]
		if !known || node.renewals != renewals {
			node = oldNode{renewals, time.Now()}
		}
		if nodes[id] = node; asked.Sub(node.seen) < duration {
			holders = append(holders, address)
		}
		return nil
	}); err != nil {
		return err
	}
	if s.oldNodes = nodes; len(holders) > 0 {
		return fmt.Errorf("%w (%s)", errOldNodes, strings.Join(holders, ", "))
	}
	return nil
}
