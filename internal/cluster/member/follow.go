package member

import (
	"context"
	"slices"
	"time"

	"github.com/timerd/timerd/internal/store/lease"
)

// Small partitions are handed over together, up to this much memory.
const maxInTransit = 4 << 20

// follow begins and ends tenures as the plan says. It returns the partitions
// that the database lists as ours, but that we neither hold nor want.
func (r *runner) follow(own lease.Lease, survey lease.Survey, asked time.Time) (strays []lease.Partition) {
	owners, self := plan(survey.Nodes, survey.Partitions), own.ID()
	r.mu.Lock()
	defer r.mu.Unlock()
	var unwanted []lease.Partition
	room := r.room() // fresher than the survey's
	for _, p := range survey.Partitions {
		wanted := owners[p.Number] == self && r.clockError == nil
		switch t := r.tenures[p.Number]; {
		case t != nil && (t.log == nil || !t.since.Before(asked)):
			// The survey may not show it yet.
		case t != nil && (p.Owner != t.lease.ID() || p.Epoch != t.log.Epoch()):
			r.end(t, errDeposed)
		case t != nil && !wanted && t.serving && owners[p.Number] != nobody && r.clockError == nil:
			unwanted = append(unwanted, p)
		case t != nil && !wanted:
			r.end(t, errHandover)
		case t != nil:
		case wanted && !r.leaving.Load() && p.Bytes <= room:
			if (p.Owner == nobody || p.Owner == self) && time.Now().After(r.setbacks[p.Number].until) {
				room -= p.Bytes
				r.begin(own, p)
			}
		case p.Owner == self:
			strays = append(strays, p)
		}
	}
	r.handOver(unwanted, survey, self)
	return strays
}

// handOver ends tenures in turn, so that each partition waits only for its own
// replay while the rest are still served. The caller holds mu.
func (r *runner) handOver(unwanted []lease.Partition, survey lease.Survey, self int64) {
	var inTransit int64
	for _, p := range survey.Partitions {
		t := r.tenures[p.Number]
		if !p.Served && !r.homeless[p.Number] || p.Owner == self && (t == nil || t.cause != nil) {
			inTransit += p.Bytes
		}
	}
	// A successor that is stuck must not hold this node up for long.
	if len(unwanted) == 0 || time.Since(r.handedOver) > r.config.Lease {
		inTransit, r.handedOver = 0, time.Now()
	}
	for _, p := range unwanted {
		if inTransit > 0 && inTransit+p.Bytes > maxInTransit {
			return
		}
		inTransit, r.handedOver = inTransit+p.Bytes, time.Now()
		r.end(r.tenures[p.Number], errHandover)
	}
}

// publishSizes tells the others how much memory our partitions would take there, and at once that a new one is served.
func (r *runner) publishSizes(ctx context.Context) {
	due := time.Since(r.sized) > r.config.Lease/renewalsPerLease
	if due {
		r.sized = time.Now()
	}
	var changed []lease.Partition
	for _, p := range r.served() {
		// Weight changes with every timer, so a small difference is let go.
		if bytes, weight := r.host.Bytes(p.Number), r.host.Weight(p.Number); !p.Served || due && (bytes != p.Bytes || max(weight-p.Weight, p.Weight-weight) > weight/256+4096) {
			p.Bytes, p.Weight = bytes, weight
			changed = append(changed, p)
		}
	}
	// One that was dropped meanwhile may have been measured as empty.
	still := r.served()
	changed = slices.DeleteFunc(changed, func(p lease.Partition) bool {
		return !slices.ContainsFunc(still, func(q lease.Partition) bool { return q.Number == p.Number })
	})
	if len(changed) == 0 {
		return
	}
	if err := r.store.PublishSizes(ctx, changed); err != nil {
		r.logger.Debug("cannot publish the sizes of partitions", "error", err)
	}
}

// served lists the partitions served here, as last surveyed.
func (r *runner) served() (partitions []lease.Partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, t := range r.tenures {
		if t != nil && t.serving {
			p := r.survey.Partitions[i]
			p.Epoch = t.log.Epoch()
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// room counts what is still loading as if none of it had arrived. The caller holds mu.
func (r *runner) room() int64 {
	room := r.host.Room()
	for _, t := range r.tenures {
		if t != nil && !t.serving && t.cause == nil {
			room -= t.partition.Bytes
		}
	}
	return max(room, 0)
}
