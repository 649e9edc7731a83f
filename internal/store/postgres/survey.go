package postgres

import (
	"context"
	"fmt"

	"github.com/timerd/timerd/internal/store/lease"
)

// Survey implements lease.Store.
func (s *Store) Survey(ctx context.Context) (lease.Survey, error) {
	var survey lease.Survey
	_, err := s.run(ctx, statement{
		sql: `SELECT
			ARRAY(SELECT ROW(id, address, lease, renewals, capacity, willing) FROM timerd_nodes ORDER BY joined, id),
			ARRAY(SELECT ROW(partition, epoch, coalesce(n.id, 0), bytes)
			      FROM timerd_partitions JOIN timerd_sizes USING (partition) LEFT JOIN timerd_nodes n ON n.id = owner
			      ORDER BY partition),
			clock_timestamp(),
			current_setting('synchronous_standby_names') <> ''`,
		into: []any{&survey.Nodes, &survey.Partitions, &survey.Clock, &survey.Synchronous},
	})
	if err == nil && len(survey.Partitions) != s.partitions {
		err = fmt.Errorf("the database lists %d of the cluster's %d partitions", len(survey.Partitions), s.partitions)
	}
	return survey, err
}

// PublishSizes implements lease.Store.
func (s *Store) PublishSizes(ctx context.Context, partitions []lease.Partition) error {
	var numbers, epochs, sizes []int64
	for _, p := range partitions {
		numbers, epochs, sizes = append(numbers, int64(p.Number)), append(epochs, p.Epoch), append(sizes, p.Bytes)
	}
	_, err := s.run(ctx, statement{
		sql: `UPDATE timerd_sizes s SET bytes = given.bytes
			FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (partition, epoch, bytes)
			JOIN timerd_partitions USING (partition, epoch)
			WHERE s.partition = given.partition`,
		args: []any{numbers, epochs, sizes},
	})
	return err
}
