package member

import (
	"context"

	"github.com/timerd/timerd/internal/store/postgres"
)

// Join is postgres.Open and then New. It goes once its callers have moved to those.
func Join(ctx context.Context, config Config) (*Member, error) {
	store, err := postgres.Open(ctx, config.URL, postgres.Options{Partitions: config.Partitions, Timeout: config.Lease, Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	return New(ctx, store, config)
}
