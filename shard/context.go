package shard

import (
	"context"
	"sync"
	"time"

	"go.uber.org/atomic"
)

// WithTimeout is [context.WithTimeout] on the Set's timers. The context expires
// even if the Set is closed.
func (s *Set) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return s.withDeadline(parent, time.Now().Add(d), d)
}

// WithDeadline is [context.WithDeadline] on the Set's timers. The context
// expires even if the Set is closed.
func (s *Set) WithDeadline(parent context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	return s.withDeadline(parent, deadline, time.Until(deadline))
}

func (s *Set) withDeadline(parent context.Context, deadline time.Time, d time.Duration) (context.Context, context.CancelFunc) {
	if first, ok := parent.Deadline(); d <= 0 || ok && first.Before(deadline) || parent.Err() != nil {
		return context.WithDeadline(parent, deadline) // needs no timer
	}
	c := &deadlineContext{expiry: expiry{parent: parent, deadline: deadline}}
	e := &c.expiry
	var cancel context.CancelFunc
	c.Context, cancel = context.WithCancel(e)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer.f = e.expire
	e.timer.state.Kind = kindContext
	s.startNew(&e.timer, after(s.Now(), d))
	if parent.Done() != nil {
		e.unfollow = context.AfterFunc(parent, e.followParent)
	}
	return c, func() {
		e.followParent() // if the parent ended first, its cause stands
		cancel()
	}
}

// deadlineContext is a standard cancellable context whose parent is an expiry.
// Only a parent can make a standard context report DeadlineExceeded, and only a
// standard context takes any descendant without a goroutine.
type deadlineContext struct {
	context.Context
	expiry expiry
}

// Err looks at the parent first, because news of its end comes by goroutine.
func (c *deadlineContext) Err() error {
	c.expiry.followParent()
	return c.Context.Err()
}

func (c *deadlineContext) Done() <-chan struct{} {
	c.expiry.followParent()
	return c.Context.Done()
}

// expiry is a context that ends at a deadline or with its parent. It is seen
// only by its one child, which learns of the end through AfterFunc.
type expiry struct {
	parent   context.Context
	deadline time.Time
	timer    Timer
	expired  atomic.Bool

	mu          sync.Mutex // held while the child is cancelled, so that all who try see it done
	cancelChild func()     // nil once there is no need
	unfollow    func() bool
}

// notDone only has to be open, and differ from any parent's channel.
var notDone = make(chan struct{})

func (e *expiry) Deadline() (time.Time, bool) { return e.deadline, true }
func (e *expiry) Done() <-chan struct{}       { return notDone }

func (e *expiry) Err() error {
	if e.expired.Load() {
		return context.DeadlineExceeded
	}
	return e.parent.Err()
}

func (e *expiry) Value(key any) any {
	if e.expired.Load() {
		// context.Cause must not find a cause that the parent got later.
		return context.WithoutCancel(e.parent).Value(key)
	}
	return e.parent.Value(key)
}

// AfterFunc is called by package context, which calls stop on cancel.
func (e *expiry) AfterFunc(f func()) (stop func() bool) {
	e.cancelChild = f
	return func() bool { return e.end(false, false) }
}

func (e *expiry) expire() { e.end(true, e.parent.Err() == nil) }

func (e *expiry) followParent() {
	if e.parent.Err() != nil {
		e.end(true, false)
	}
}

// end lets go of the timer and the parent, and reports whether it was the first
// to.
func (e *expiry) end(tellChild, expired bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	cancelChild := e.cancelChild
	if cancelChild == nil {
		return false
	}
	e.cancelChild = nil
	e.timer.Stop()
	if e.unfollow != nil {
		e.unfollow()
	}
	if tellChild {
		e.expired.Store(expired)
		cancelChild()
	}
	return true
}
