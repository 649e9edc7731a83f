package shard

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"
)

// WithTimeout is [context.WithTimeout] on the Set's timers. The context expires
// even if the Set is closed.
func (s *Set) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return s.WithTimeoutCause(parent, d, nil)
}

// WithDeadline is [context.WithDeadline] on the Set's timers. The context
// expires even if the Set is closed.
func (s *Set) WithDeadline(parent context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	return s.WithDeadlineCause(parent, deadline, nil)
}

// WithTimeoutCause is [Set.WithTimeout], with the [context.Cause] of its expiry.
func (s *Set) WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	now := time.Now()
	return s.withDeadline(parent, now, now.Add(d), d, cause)
}

// WithDeadlineCause is [Set.WithDeadline], with the [context.Cause] of its expiry.
func (s *Set) WithDeadlineCause(parent context.Context, deadline time.Time, cause error) (context.Context, context.CancelFunc) {
	now := time.Now()
	return s.withDeadline(parent, now, deadline, deadline.Sub(now), cause)
}

func (s *Set) withDeadline(parent context.Context, now, deadline time.Time, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	if parent == nil || d <= 0 || endsBefore(parent, deadline) {
		return context.WithDeadlineCause(parent, deadline, cause) // needs no timer
	}
	c := &deadlineContext{parent: parent, deadline: deadline, cause: cause, timer: s.contextTimer()}
	c.timer.ctx = c
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer.resetAt(after(s.fromUptime(uptimeAt(now)), d))
	if parent.Done() != nil {
		c.unfollow = context.AfterFunc(parent, c.followParent)
	}
	return c, func() { c.end(cancelled) }
}

func endsBefore(ctx context.Context, deadline time.Time) bool {
	first, ok := ctx.Deadline()
	return ok && first.Before(deadline) || ctx.Err() != nil
}

// contextTimer expires a context. It is not part of the context, so its zombie
// keeps no values alive, and the next context can revive that zombie.
type contextTimer struct {
	Timer
	ctx *deadlineContext // written only while the Timer is stopped
}

func (s *Set) contextTimer() *contextTimer {
	t, ok := s.contextTimers.Get().(*contextTimer)
	if !ok {
		t = new(contextTimer)
		t.Init(s, func() { t.ctx.end(expired) })
		t.state.Kind = kindLasting
	}
	return t
}

// recycle stops t, and keeps it for reuse unless it has fired.
func (t *contextTimer) recycle() {
	if t.stop() {
		t.ctx = nil
		t.home().set.contextTimers.Put(t)
	}
}

// How a deadlineContext ended.
const (
	notEnded = iota
	cancelled
	expired
	parentEnded
)

// deadlineContext ends at a deadline, with its parent, or when it is cancelled.
//
// Only a standard context takes any descendant without a goroutine. So the first
// call of Done makes one, inner, which from then on answers for this one.
type deadlineContext struct {
	parent   context.Context
	deadline time.Time
	cause    error

	ending   atomic.Uint32 // written under mu
	hasInner atomic.Bool   // once true, inner may be read without mu

	mu        sync.Mutex    // held while inner is ended, so that all who try see it done
	timer     *contextTimer // nil once ended
	unfollow  func() bool
	inner     context.Context
	tellInner func() // makes inner take the error and cause of its innerParent
}

// Any channel that is open, or closed, can stand for these.
var neverDone, alreadyDone = make(chan struct{}), make(chan struct{})

func init() { close(alreadyDone) }

func (c *deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (c *deadlineContext) Done() <-chan struct{} {
	c.followParent()
	if !c.hasInner.Load() && !c.maybeMakeInner() {
		return alreadyDone
	}
	return c.inner.Done()
}

// maybeMakeInner reports whether there is an inner. An ended context needs none.
func (c *deadlineContext) maybeMakeInner() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil && c.ending.Load() == notEnded {
		inner, cancel := context.WithCancel((*innerParent)(c))
		_ = cancel // tellInner ends it
		c.inner = inner
		c.hasInner.Store(true)
	}
	return c.inner != nil
}

func (c *deadlineContext) Err() error {
	c.followParent()
	// In this order: a context that has ended gets no inner afterwards.
	if err := (*innerParent)(c).Err(); err == nil || !c.hasInner.Load() {
		return err
	}
	return c.inner.Err()
}

func (c *deadlineContext) Value(key any) any {
	if c.hasInner.Load() {
		return c.inner.Value(key)
	}
	return (*innerParent)(c).Value(key)
}

// String prints what a standard context would.
func (c *deadlineContext) String() string {
	parent := fmt.Sprintf("%T", c.parent)
	if s, ok := c.parent.(fmt.Stringer); ok {
		parent = s.String()
	}
	return fmt.Sprintf("%s.WithDeadline(%v [%v])", parent, c.deadline, time.Until(c.deadline))
}

// followParent ends c if its parent has ended. Err and Done call it too, because
// that news otherwise comes by goroutine.
func (c *deadlineContext) followParent() {
	if c.parent.Err() != nil {
		c.end(parentEnded)
	}
}

// end lets go of the timer and the parent, unless c has ended already.
func (c *deadlineContext) end(ending uint32) {
	if c.parent.Err() != nil {
		ending = parentEnded // it came first, so its cause stands
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer == nil {
		return
	}
	c.timer.recycle()
	c.timer = nil
	if c.unfollow != nil {
		c.unfollow()
	}
	c.ending.Store(ending)
	if c.inner != nil {
		c.tellInner()
	}
}

// innerParent is a deadlineContext as its inner sees it. Only a parent can make a
// standard context report DeadlineExceeded.
type innerParent deadlineContext

func (p *innerParent) Deadline() (time.Time, bool) { return p.deadline, true }
func (p *innerParent) Done() <-chan struct{}       { return neverDone }

// AfterFunc is how package context asks to hear of the end, in place of Done.
func (p *innerParent) AfterFunc(f func()) (stop func() bool) {
	p.tellInner = f
	return func() bool { return false }
}

func (p *innerParent) Err() error {
	switch p.ending.Load() {
	case cancelled:
		return context.Canceled
	case expired:
		return context.DeadlineExceeded
	case parentEnded:
		return p.parent.Err()
	}
	return nil
}

func (p *innerParent) Value(key any) any {
	switch ending := p.ending.Load(); {
	case key != causeKey, ending == notEnded, ending == parentEnded:
		return p.parent.Value(key)
	case ending == expired && p.cause != nil:
		withCause, cancel := context.WithCancelCause(context.Background())
		cancel(p.cause)
		return withCause.Value(key)
	}
	return nil // the cause is the error, whatever cause the parent gets later
}

// causeKey is what [context.Cause] passes to Value, to find the standard context
// that has the cause.
var causeKey = func() any {
	r := keyRecorder{Context: context.Background()}
	_ = context.Cause(&r)
	return r.key
}()

// keyRecorder is an ended context that records the key that it is asked for.
type keyRecorder struct {
	context.Context
	key any
}

func (*keyRecorder) Err() error { return context.Canceled }

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}
