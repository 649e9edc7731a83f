package member

import (
	"context"
	"time"

	"github.com/timerd/timerd/internal/store/lease"
)

// minOwnRenewals is how often this node must have renewed while another did
// not, before it evicts that one. So a database that is slow for everyone evicts no one.
const minOwnRenewals = renewalsPerLease / 2

// A sighting is a node's latest renewal, as of when this node first saw it.
type sighting struct {
	renewals int64
	expires  time.Time

	ownRenewals, ownFailures int64
}

// evictSilent ends the leases that have not been renewed for their whole length.
// Time in which we could not renew either is not held against anyone.
func (r *runner) evictSilent(ctx context.Context, own lease.Lease, nodes []lease.Node) {
	now, renewals, failures := time.Now(), r.renewals.Load(), r.failures.Load()
	sightings := make(map[int64]sighting, len(nodes))
	for _, n := range nodes {
		seen, ok := r.sightings[n.ID]
		if !ok || seen.renewals != n.Renewals || seen.ownFailures != failures {
			seen = sighting{renewals: n.Renewals, expires: now.Add(n.Lease), ownRenewals: renewals, ownFailures: failures}
		}
		sightings[n.ID] = seen
		if n.ID == own.ID() || now.Before(seen.expires) || renewals-seen.ownRenewals < minOwnRenewals {
			continue
		}
		if evicted, err := r.store.Evict(ctx, n); err != nil {
			r.logger.Warn("cannot evict a silent node", "node", n.Address, "error", err)
		} else if evicted {
			r.logger.Warn("evicted a silent node", "node", n.Address)
		}
		r.Refresh()
	}
	r.sightings = sightings
}

// untilNextSurvey is shorter than usual when a lease is about to run out.
func (r *runner) untilNextSurvey() time.Duration {
	wait := r.config.Lease / surveysPerLease
	for _, seen := range r.sightings {
		if left := time.Until(seen.expires); left > 0 {
			wait = min(wait, left)
		}
	}
	return wait
}
