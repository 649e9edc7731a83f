package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/timerd/timerd/internal/store/lease"
)

// Survey implements lease.Store.
func (s *Store) Survey(ctx context.Context) (lease.Survey, error) {
	var survey lease.Survey
	var sizes []struct{ Bytes, Weight, Epoch int64 }
	// Joins would cost more to plan than all the rest, many times a second.
	_, err := s.run(ctx, statement{
		sql: `SELECT
			ARRAY(SELECT ROW(id, address, lease, renewals, capacity, willing) FROM timerd_nodes ORDER BY joined, id),
			ARRAY(SELECT ROW(partition, epoch, coalesce(owner, 0), 0, 0, false) FROM timerd_partitions ORDER BY partition),
			ARRAY(SELECT ROW(bytes, weight, epoch) FROM timerd_sizes ORDER BY partition),
			clock_timestamp(),
			current_setting('synchronous_standby_names') <> ''`,
		into: []any{&survey.Nodes, &survey.Partitions, &sizes, &survey.Clock, &survey.Synchronous},
	})
	if err != nil {
		return survey, err
	}
	if len(survey.Partitions) != s.partitions || len(sizes) != s.partitions {
		return survey, fmt.Errorf("the database lists %d of the cluster's %d partitions", min(len(survey.Partitions), len(sizes)), s.partitions)
	}
	for i := range survey.Partitions {
		p := &survey.Partitions[i]
		if !slices.ContainsFunc(survey.Nodes, func(n lease.Node) bool { return n.ID == p.Owner }) {
			p.Owner = 0
		}
		p.Bytes, p.Weight, p.Served = sizes[i].Bytes, sizes[i].Weight, p.Owner != 0 && p.Epoch == sizes[i].Epoch
	}
	return survey, nil
}

// PublishSizes implements lease.Store.
func (s *Store) PublishSizes(ctx context.Context, partitions []lease.Partition) error {
	var numbers, epochs, sizes, weights []int64
	for _, p := range partitions {
		numbers, epochs = append(numbers, int64(p.Number)), append(epochs, p.Epoch)
		sizes, weights = append(sizes, p.Bytes), append(weights, p.Weight)
	}
	_, err := s.run(ctx, statement{
		sql: `UPDATE timerd_sizes s SET bytes = given.bytes, weight = given.weight, epoch = given.epoch
			FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) AS given (partition, epoch, bytes, weight)
			JOIN timerd_partitions USING (partition, epoch)
			WHERE s.partition = given.partition`,
		args: []any{numbers, epochs, sizes, weights},
	})
	return err
}
