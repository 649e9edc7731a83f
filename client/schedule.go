package client

import (
	"context"
	"math"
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

	Payload []byte
	// Headers are text for the consumer, such as a type or a tenant: up to 4 KiB in all.
	Headers  map[string]string
	IfExists IfExists
	Priority Priority

	// One of the next four repeats the timer.
	Every time.Duration
	// EveryDays and EveryMonths repeat by the calendar, at the first deadline's clock time.
	// The 31st falls on the last day of a shorter month, and then returns to the 31st.
	EveryDays, EveryMonths uint32
	// Cron has five fields, six with leading seconds, or is a shorthand such as "@daily".
	Cron string
	// TimeZone is an IANA name, for Cron, EveryDays and EveryMonths. Empty means UTC, wherever At is.
	TimeZone string

	// A repeating timer has only the ticks from NotBefore to Until, both included. With no first
	// deadline, a period counts from NotBefore. It ends once MaxTicks have been acked or given up.
	NotBefore, Until time.Time
	MaxTicks         uint32
	// Jitter makes the deadline and each tick later by up to this much, by an amount that the
	// queue and id fix. It must be less than the period.
	Jitter time.Duration

	// MaxAttempts is the number of failures after which a one-shot timer is Dead and a
	// repeating one moves to its next tick. Zero means the queue's setting, or else for ever.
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
	// KeepPhase adds a run and leaves a repeating timer's ticks as they are. A firing that is
	// in flight is left alone, with the outcome TooLate.
	KeepPhase bool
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
	// Ended means that the timer has no tick left, or that Once found it in the history.
	State   State
	Stopped bool
}

// Schedule creates a timer. It returns once the timer would survive a crash.
func (c *Client) Schedule(ctx context.Context, s Schedule) (Result, error) {
	k := newCall(batch.Schedules)
	if err := s.encode(k, c.propagator.headersFor(ctx)); err != nil {
		return Result{}, err
	}
	return c.do(ctx, k)
}

// Preview returns the first n ticks that s would have, with any jitter, and schedules nothing.
// There are fewer if the timer would end first. The limit on n is 1,000.
func (c *Client) Preview(ctx context.Context, s Schedule, n int) ([]time.Time, error) {
	if n < 1 || n > math.MaxInt32 {
		return nil, invalid("the number of ticks is %d; it must be from 1 to 1,000", n)
	}
	m := s.proto(new(pb.Options), new(int64))
	resp, err := c.API().Preview(ctx, &pb.PreviewRequest{Schedule: &m, Count: uint32(n)})
	return allFromUnixMilli(resp.GetTicksMs()), err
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

// proto returns s as a message. It is built in the given parts, which can stay on the caller's stack.
func (s *Schedule) proto(options *pb.Options, delayMs *int64) pb.ScheduleRequest {
	o := Options{
		s.Priority, s.Every, s.EveryDays, s.EveryMonths, s.Cron, s.TimeZone, s.NotBefore, s.Until, s.MaxTicks, s.Jitter,
		s.MaxAttempts, s.MaxDelay, s.Grace,
	}
	repeats := s.Every != 0 || s.EveryDays != 0 || s.EveryMonths != 0 || s.Cron != ""
	if *delayMs = millis(s.In); s.In == 0 && (repeats || !s.At.IsZero()) {
		delayMs = nil
	}
	return pb.ScheduleRequest{
		Queue: s.Queue, Id: s.ID, DelayMs: delayMs, AtMs: unixMilli(s.At),
		Payload: s.Payload, Headers: s.Headers, IfExists: pb.IfExists(s.IfExists), Options: o.proto(options),
	}
}

func (s *Schedule) encode(k *call, injected map[string]string) error {
	m := s.proto(new(pb.Options), new(int64))
	m.Headers = withHeaders(injected, s.Headers)
	return k.addSchedule(&m)
}

func (r *Reschedule) encode(k *call) error {
	if err := checkName(r.Queue, r.ID); err != nil {
		return err
	}
	m := pb.RescheduleRequest{Queue: r.Queue, Id: r.ID, AtMs: unixMilli(r.At), IfGeneration: r.IfGeneration, KeepPhase: r.KeepPhase}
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
