package member

import (
	"context"
	"errors"
	"time"

	"github.com/timerd/timerd/internal/store/lease"
)

var (
	errHandover = errors.New("handing over")
	errDeposed  = errors.New("the database no longer lists this node as the owner")
)

// A tenure is one ownership of one partition, from Acquire to Close. Member.mu guards its fields.
type tenure struct {
	partition lease.Partition // as surveyed before it was acquired
	lease     lease.Lease
	cancel    context.CancelFunc

	log     lease.Log // nil until acquired
	since   time.Time // when it was
	serving bool
	cause   error // why it is ending; nil until then
}

// A setback delays the next try at a partition that keeps failing.
type setback struct {
	delay time.Duration
	until time.Time
}

// begin starts a tenure. The caller holds mu.
func (r *runner) begin(own lease.Lease, p lease.Partition) {
	ctx, cancel := context.WithCancel(context.Background())
	t := &tenure{partition: p, lease: own, cancel: cancel}
	r.tenures[p.Number] = t
	r.holding.Go(func() {
		defer cancel()
		r.finish(t, r.hold(ctx, t))
	})
}

// end asks a tenure to finish. Only the first cause counts. The caller holds mu.
func (m *Member) end(t *tenure, cause error) {
	if t.cause == nil {
		t.cause = cause
		t.cancel()
	}
}

// hold acquires, loads and serves the partition until ctx ends, and reports whether it got as far as serving.
func (r *runner) hold(ctx context.Context, t *tenure) (served bool) {
	number := t.partition.Number
	log, err := t.lease.Acquire(ctx, t.partition)
	if err != nil {
		r.update(func() { r.end(t, err) })
		return false
	}
	acquired := time.Now()
	r.update(func() { t.log, t.since = log, acquired })

	if err = r.host.Load(ctx, number, log); err == nil {
		r.logger.Info("serving a partition", "partition", number, "epoch", log.Epoch(), "replay", time.Since(acquired))
		r.update(func() { t.serving = true; r.acquired++ })
		r.Refresh() // the last owner may be waiting to hear of it
		<-ctx.Done()
	}
	r.update(func() { t.serving = false; r.end(t, err) })

	r.host.Drop(number)
	if err := log.Close(); err != nil {
		r.logger.Debug("a partition is not released yet", "partition", number, "error", err)
	}
	return err == nil
}

func (r *runner) finish(t *tenure, served bool) {
	number := t.partition.Number
	planned := errors.Is(t.cause, errHandover) || errors.Is(t.cause, lease.ErrTaken)
	switch {
	case served && planned:
		r.logger.Info("handed a partition over", "partition", number)
	case served:
		r.logger.Warn("lost a partition", "partition", number, "error", t.cause)
	case !planned:
		r.logger.Error("cannot load a partition", "partition", number, "error", t.cause)
	}
	r.update(func() {
		r.tenures[number] = nil
		if served && planned {
			r.released++
		} else if served {
			r.lost++
		}
		if s := &r.setbacks[number]; planned || served && time.Since(t.since) > r.config.Lease {
			*s = setback{}
		} else {
			s.delay = min(max(2*s.delay, r.config.Lease/surveysPerLease), r.config.Lease)
			s.until = time.Now().Add(s.delay)
		}
	})
	r.Refresh()
}

// update makes a change under mu, and publishes it.
func (m *Member) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.publish()
}
