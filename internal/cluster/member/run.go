package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/lease"
)

// However often Refresh is called, surveys are this far apart.
const minSurveyGap = 5 * time.Millisecond

// A runner is a Member during Run.
type runner struct {
	*Member
	host    Host
	holding sync.WaitGroup // the tenures

	renewals, failures atomic.Int64 // of this node's lease
	capacity           int64        // as last offered; used only by keepLease
	leaving            atomic.Bool

	// Used only by Run's own goroutine.
	sightings  map[int64]sighting
	handedOver time.Time // when a handover last began, or none was wanted
	sized      time.Time // when sizes were last published
	complaint  string    // what was last logged as wrong
}

// Run takes this node's share of the partitions and keeps it, through outages
// of the database too. When ctx ends, it hands everything over and leaves. An
// error means only that the others must wait for its lease to run out.
func (m *Member) Run(ctx context.Context, host Host) error {
	defer m.Close()
	r := &runner{Member: m, host: host}

	// The lease must outlast ctx: partitions are served until they have been dropped.
	lasting := context.WithoutCancel(ctx)
	renewing, stopRenewing := context.WithCancel(lasting)
	var background sync.WaitGroup
	background.Go(func() { r.keepLease(renewing) })
	background.Go(func() { every(renewing, r.config.Lease/surveysPerLease, r.dropUnheld) })
	background.Go(func() { every(ctx, r.config.Lease/renewalsPerLease, r.maybeMakeRoom) })

	for ctx.Err() == nil {
		r.step(ctx)
		r.pause(ctx)
	}

	// Tell the others, and go on serving while they take the partitions one by one.
	r.leaving.Store(true)
	for r.Status().Reachable && len(r.served()) > 0 && r.step(lasting) {
		r.pause(lasting)
	}
	r.update(func() { r.endAll(func(*tenure) error { return errHandover }) })
	r.holding.Wait()
	stopRenewing()
	background.Wait()
	return r.leave(lasting)
}

func (r *runner) pause(ctx context.Context) {
	time.Sleep(minSurveyGap)
	select {
	case <-r.refresh:
	case <-time.After(r.untilNextSurvey()):
	case <-ctx.Done():
	}
}

// leave gives up the lease, then watches briefly for the successors, so that
// calls that are still in progress here can be sent on to them.
func (r *runner) leave(ctx context.Context) error {
	own := r.ownLease()
	r.lease.Store(nil)
	if own == nil {
		return nil
	}
	if err := own.Leave(ctx); err != nil {
		return fmt.Errorf("leaving the cluster: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, r.config.Lease/3)
	defer cancel()
	for {
		survey, err := r.look(ctx)
		if err != nil {
			return nil
		}
		owners := plan(survey.Nodes, survey.Partitions)
		if !slices.ContainsFunc(survey.Partitions, func(p lease.Partition) bool {
			return p.Owner == nobody && owners[p.Number] != nobody
		}) {
			return nil
		}
		time.Sleep(minSurveyGap)
	}
}

// keepLease does nothing else, so that nothing else can make a renewal late.
func (r *runner) keepLease(ctx context.Context) {
	ticker := time.NewTicker(r.config.Lease / renewalsPerLease)
	defer ticker.Stop()
	for ended := time.Now(); ; {
		began := time.Now()
		// Never cancelled midway: Run must know of a lease in order to leave it.
		err := r.renew(context.WithoutCancel(ctx))
		idle, took := began.Sub(ended), time.Since(began)
		// After an eviction, this tells a node that was starved or frozen from a slow database.
		if ended = time.Now(); idle+took > r.config.Lease/2 && r.leaseError.Load() == nil {
			r.logger.Warn("a renewal of the lease was late", "since_the_last", idle, "took", took)
		}
		if err != nil {
			r.failures.Inc()
		} else {
			r.renewals.Inc()
		}
		r.leaseError.Store(err)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (r *runner) renew(ctx context.Context) error {
	if own := r.ownLease(); own != nil {
		if err := own.Renew(ctx, r.offer()); !errors.Is(err, lease.ErrEvicted) {
			return err
		}
		r.logger.Warn("this node was evicted, and is joining again")
	}
	own, err := r.store.Register(ctx, r.config.Advertise, r.config.Lease, r.offer())
	r.lease.Store(&own)
	r.Refresh()
	return err
}

func (r *runner) offer() lease.Offer {
	r.mu.Lock()
	defer r.mu.Unlock()
	// While a partition is being loaded or dropped, its bytes cannot be told from the rest.
	if !slices.ContainsFunc(r.tenures, func(t *tenure) bool { return t != nil && !t.serving }) {
		r.capacity = r.host.Room()
		for partition, t := range r.tenures {
			if t != nil {
				r.capacity += r.host.Bytes(partition)
			}
		}
	}
	return lease.Offer{Capacity: r.capacity, Willing: r.clockError == nil && !r.leaving.Load()}
}

// every calls f at that interval until ctx ends.
func every(ctx context.Context, interval time.Duration, f func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f()
		case <-ctx.Done():
			return
		}
	}
}

// dropUnheld runs apart from the surveys, which hang just when it is needed.
func (r *runner) dropUnheld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endAll(func(t *tenure) error {
		if t.log == nil {
			return nil
		}
		if err := t.log.Held(); !journal.IsPaused(err) {
			return err
		}
		r.host.Paused(t.partition.Number)
		return nil
	})
}

// maybeMakeRoom has the host free memory, which can take a while, if a partition fits in no node's.
func (r *runner) maybeMakeRoom() {
	if sizes := r.homelessSizes(); len(sizes) > 0 {
		r.host.MakeRoom(slices.Min(sizes))
	}
}

// endAll ends each tenure for which there is a cause. The caller holds mu.
func (r *runner) endAll(cause func(*tenure) error) {
	for _, t := range r.tenures {
		if t == nil {
			continue
		}
		if err := cause(t); err != nil {
			r.end(t, err)
		}
	}
}

// look surveys the database, compares clocks, and publishes what it saw.
func (m *Member) look(ctx context.Context) (lease.Survey, error) {
	before := m.config.Now().Round(0)
	survey, err := m.store.Survey(ctx)
	after := m.config.Now().Round(0)
	if err != nil && ctx.Err() != nil {
		return survey, err
	}
	m.update(func() {
		if m.surveyError = err; err != nil {
			return
		}
		m.hear(survey)
		candidates := len(eligible(survey.Nodes)) > 0
		for partition, owner := range plan(survey.Nodes, survey.Partitions) {
			m.homeless[partition] = candidates && owner == nobody
		}
		// The database read its clock between our two readings. A slow answer proves nothing either way.
		doubt := after.Sub(before).Abs() / 2
		offset := before.Sub(survey.Clock) + after.Sub(before)/2
		switch {
		case offset.Abs()-doubt > MaxClockOffset:
			m.clockOffset = offset
			m.clockError = fmt.Errorf("%w: by %v, and the limit is %v; synchronize both", ErrClock, offset.Round(100*time.Millisecond), MaxClockOffset)
		case offset.Abs()+doubt <= MaxClockOffset:
			m.clockOffset, m.clockError = offset, nil
		}
	})
	return survey, err
}

// step surveys the cluster and does this node's part. It reports whether it could.
func (r *runner) step(ctx context.Context) bool {
	own, asked := r.ownLease(), time.Now()
	survey, err := r.look(ctx)
	if ctx.Err() != nil {
		return false
	}
	r.complain()
	if err != nil {
		r.sightings = nil
		return false
	}
	if own == nil || own.Held() != nil {
		return false
	}
	r.publishSizes(ctx)
	for _, p := range r.follow(own, survey, asked) {
		if own.Release(ctx, p) != nil {
			break // the next survey shows it again
		}
	}
	r.evictSilent(ctx, own, survey.Nodes)
	return true
}

// complain logs each change in what keeps this node from serving.
func (r *runner) complain() {
	const noRoom = "a partition is not served: no node has the memory for it, unless one can freeze more timers"
	status, complaint := r.Status(), ""
	switch {
	case !status.Reachable:
		complaint = "PostgreSQL cannot be reached"
	case status.Err != nil:
		complaint = "this node can own no partitions"
	case len(r.homelessSizes()) > 0:
		complaint = noRoom
	}
	switch complaint {
	case r.complaint:
	case "":
		r.logger.Info("no longer so: " + r.complaint)
	case noRoom:
		r.logger.Warn(complaint)
	default:
		r.logger.Warn(complaint, "error", status.Err)
	}
	r.complaint = complaint
}

func (r *runner) homelessSizes() (sizes []int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.survey.Partitions {
		if r.homeless[p.Number] {
			sizes = append(sizes, p.Bytes)
		}
	}
	return sizes
}
