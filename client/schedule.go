package client

import (
	"context"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// Schedule describes a new timer. Only Queue and ID are required.
type Schedule struct {
	Queue, ID string

	// The first deadline is In from now, in elapsed time, or At, by the wall clock.
	// With neither, a one-shot timer is due at once and a repeating one at its first tick.
	In time.Duration
	At time.Time

	Payload  []byte
	IfExists IfExists
	Priority Priority

	// Every or Cron repeats the timer. Cron has five fields, six with leading seconds,
	// or is a shorthand such as "@daily". It is read in TimeZone, an IANA name, or else in UTC.
	Every    time.Duration
	Cron     string
	TimeZone string

	// MaxAttempts is the number of failures after which a one-shot timer is Dead and a
	// repeating one moves to its next tick. Zero retries for ever.
	MaxAttempts uint32
	// MaxDelay caps debouncing: however often the timer is moved or replaced,
	// it is due this long after the first call of a burst.
	MaxDelay time.Duration
	// Grace holds the timer for this long after a restart, failover or pause,
	// so that a heartbeat has time to renew it.
	Grace time.Duration
}

// Reschedule describes a timer's new deadline, given as in [Schedule].
type Reschedule struct {
	Queue, ID string
	In        time.Duration
	At        time.Time
	// IfGeneration, if set, fails the call with ErrWrongGeneration unless the timer has it.
	IfGeneration uint64
}

// Stop names a timer to cancel.
type Stop struct {
	Queue, ID string
	// Force also drops a firing that it is too late to prevent, and its retries.
	Force bool
	// IfGeneration, if set, fails the call with ErrWrongGeneration unless the timer has it.
	IfGeneration uint64
}

// Result describes a timer after a change.
type Result struct {
	// Outcome is how things stood with the timer that had this name.
	// After Schedule, NotFound means that the timer is new.
	Outcome    Outcome
	Generation uint64
	Deadline   time.Time
	// State and Stopped are as in [Timer], after Schedule or Restore.
	// Check them after Keep, which also keeps a timer that is dead or stopped.
	State   State
	Stopped bool
}

// Schedule creates a timer. It returns once the timer would survive a crash.
func (c *Client) Schedule(ctx context.Context, s Schedule) (Result, error) {
	k := newCall(batch.Schedules)
	if err := s.encode(k); err != nil {
		return Result{}, err
	}
	return c.do(ctx, k)
}

// Reschedule moves a timer's deadline, keeping its payload and options, and revives a dead
// one. It supersedes any outstanding firing. A missing or stopped timer is the outcome NotFound,
// not an error.
func (c *Client) Reschedule(ctx context.Context, r Reschedule) (Result, error) {
	k := newCall(batch.Reschedules)
	if err := r.encode(k); err != nil {
		return Result{}, err
	}
	return c.do(ctx, k)
}

// Stop cancels a timer. Either it is InTime and nothing is delivered, or it is TooLate: the firing is
// delivered until acked, and then the timer ends.
// A missing timer is the outcome NotFound, not an error.
func (c *Client) Stop(ctx context.Context, s Stop) (Outcome, error) {
	k := newCall(batch.Stops)
	if err := s.encode(k); err != nil {
		return 0, err
	}
	r, err := c.do(ctx, k)
	return r.Outcome, err
}

func (s *Schedule) encode(k *call) error {
	if err := checkName(s.Queue, s.ID); err != nil {
		return err
	}
	o := Options{s.Priority, s.Every, s.Cron, s.TimeZone, s.MaxAttempts, s.MaxDelay, s.Grace}
	options, err := o.proto(new(pb.Options))
	if err != nil {
		return err
	}
	m := pb.ScheduleRequest{
		Queue: s.Queue, Id: s.ID, AtMs: unixMilli(s.At),
		Payload: s.Payload, IfExists: pb.IfExists(s.IfExists), Options: options,
	}
	if s.In != 0 || m.AtMs == 0 && s.Every == 0 && s.Cron == "" {
		m.DelayMs = new(millis(s.In))
	}
	buf, err := k.add(m.SizeVT())
	if err == nil {
		_, err = m.MarshalToSizedBufferVT(buf)
	}
	return err
}

func (r *Reschedule) encode(k *call) error {
	if err := checkName(r.Queue, r.ID); err != nil {
		return err
	}
	m := pb.RescheduleRequest{Queue: r.Queue, Id: r.ID, AtMs: unixMilli(r.At), IfGeneration: r.IfGeneration}
	if r.In != 0 || m.AtMs == 0 {
		m.DelayMs = new(millis(r.In))
	}
	buf, err := k.add(m.SizeVT())
	if err == nil {
		_, err = m.MarshalToSizedBufferVT(buf)
	}
	return err
}

func (s *Stop) encode(k *call) error {
	if err := checkName(s.Queue, s.ID); err != nil {
		return err
	}
	m := pb.StopRequest{Queue: s.Queue, Id: s.ID, Force: s.Force, IfGeneration: s.IfGeneration}
	buf, err := k.add(m.SizeVT())
	if err == nil {
		_, err = m.MarshalToSizedBufferVT(buf)
	}
	return err
}
