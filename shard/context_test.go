package shard_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/timerd/timerd/shard"
)

type (
	withTimeout func(context.Context, time.Duration) (context.Context, context.CancelFunc)
	key         struct{}
)

var errParent = errors.New("the parent's cause")

// likeStandard holds package context and a Set to the same test.
func likeStandard(t *testing.T, test func(*testing.T, withTimeout)) {
	t.Run("context", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, context.WithTimeout) })
	})
	t.Run("WithTimeout", func(t *testing.T) {
		inBubble(t, func(t *testing.T, set *shard.Set) { test(t, set.WithTimeout) })
	})
	t.Run("Default", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, shard.WithTimeout) })
	})
	t.Run("WithDeadline", func(t *testing.T) {
		inBubble(t, func(t *testing.T, set *shard.Set) {
			test(t, func(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
				return set.WithDeadline(parent, time.Now().Add(d))
			})
		})
	})
}

func wantEnd(t *testing.T, err, cause error, contexts ...context.Context) {
	t.Helper()
	for i, ctx := range contexts {
		done := false
		select {
		case <-ctx.Done():
			done = true
		default:
		}
		if done != (err != nil) || !errors.Is(ctx.Err(), err) || !errors.Is(context.Cause(ctx), cause) {
			t.Errorf("context %d has done %v, error %v and cause %v; want %v and %v", i, done, ctx.Err(), context.Cause(ctx), err, cause)
		}
	}
}

func grandchild(ctx context.Context, t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, key{}, "child"))
	t.Cleanup(cancel)
	return ctx
}

func TestContextExpiresWithItsDescendants(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		parent, cancelParent := context.WithCancelCause(context.WithValue(t.Context(), key{}, "parent"))
		ctx, cancel := withTimeout(parent, time.Second)
		child := grandchild(ctx, t)
		if deadline, ok := child.Deadline(); !ok || time.Until(deadline) != time.Second {
			t.Errorf("the deadline is %v, %v", deadline, ok)
		}
		pass(time.Second - 1)
		wantEnd(t, nil, nil, ctx, child)
		pass(1)
		cancelParent(errParent)
		cancel()
		wantEnd(t, context.DeadlineExceeded, context.DeadlineExceeded, ctx, child, grandchild(ctx, t))
		if got := ctx.Value(key{}); got != "parent" {
			t.Errorf("the value is %v", got)
		}
	})
}

func TestCancelledContextStaysCancelled(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		ctx, cancel := withTimeout(t.Context(), time.Second)
		child := grandchild(ctx, t)
		cancel()
		wantEnd(t, context.Canceled, context.Canceled, child, ctx)
		pass(time.Minute)
		wantEnd(t, context.Canceled, context.Canceled, child, ctx)
	})
}

func TestContextEndsWithItsParent(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		parent, cancelParent := context.WithCancelCause(t.Context())
		asked, _ := withTimeout(parent, time.Hour)
		cancelled, cancel := withTimeout(parent, time.Hour)
		awaited, _ := withTimeout(parent, time.Hour)
		child := grandchild(awaited, t)
		cancelParent(errParent)
		cancel()
		late, _ := withTimeout(parent, time.Hour)
		wantEnd(t, context.Canceled, errParent, asked, cancelled, late)
		<-child.Done()
		wantEnd(t, context.Canceled, errParent, child)
	})
}

func TestContextTakesTheEarlierDeadline(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		past, _ := withTimeout(t.Context(), 0)
		wantEnd(t, context.DeadlineExceeded, context.DeadlineExceeded, past)
		parent, _ := withTimeout(t.Context(), time.Minute)
		longer, _ := withTimeout(parent, time.Hour)
		shorter, _ := withTimeout(parent, time.Second)
		if deadline, _ := longer.Deadline(); time.Until(deadline) != time.Minute {
			t.Errorf("the deadline is %v away", time.Until(deadline))
		}
		pass(time.Second)
		wantEnd(t, context.DeadlineExceeded, context.DeadlineExceeded, shorter)
		wantEnd(t, nil, nil, parent, longer)
		pass(time.Minute)
		wantEnd(t, context.DeadlineExceeded, context.DeadlineExceeded, longer)
	})
}

func TestContextsNeedNoGoroutines(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		before := runtime.NumGoroutine()
		for range 100 {
			ctx, _ := withTimeout(t.Context(), time.Hour)
			grandchild(ctx, t)
		}
		if more := runtime.NumGoroutine() - before; more > 20 {
			t.Errorf("%d more goroutines", more)
		}
	})
}

func TestEndedContextStopsItsTimer(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		parent, cancelParent := context.WithCancel(t.Context())
		_, cancelOrphan := set.WithTimeout(parent, time.Hour)
		defer cancelOrphan()
		_, cancel := set.WithTimeout(t.Context(), time.Hour)
		cancel()
		cancelParent()
		pass(0)
		if s := total(t, set); s.Live != 0 {
			t.Errorf("%+v", s)
		}
	})
}

func TestContextExpiresAfterClose(t *testing.T) {
	set := shard.New()
	before, cancel := set.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	set.Close()
	after, cancel := set.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	eventually(t, "both contexts", func() bool { return before.Err() != nil && after.Err() != nil })
	wantEnd(t, context.DeadlineExceeded, context.DeadlineExceeded, before, after)
}

func TestRacingEndsOfAContextAgree(t *testing.T) {
	set := newSet(t)
	for i := range 2000 {
		parent, cancelParent := context.WithCancelCause(t.Context())
		ctx, cancel := set.WithTimeout(parent, time.Duration(1+i%20)*time.Microsecond)
		go cancelParent(errParent)
		if i%2 == 0 {
			go cancel()
		}
		<-ctx.Done()
		if err, cause := ctx.Err(), context.Cause(ctx); errors.Is(err, context.DeadlineExceeded) != errors.Is(cause, context.DeadlineExceeded) {
			t.Fatalf("error %v with cause %v", err, cause)
		}
		cancel()
	}
}

func TestContextPrintsAsStandard(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		for _, parent := range []context.Context{t.Context(), struct{ context.Context }{t.Context()}} {
			ctx, _ := withTimeout(parent, time.Second)
			standard, cancel := context.WithTimeout(parent, time.Second)
			defer cancel()
			got, want := fmt.Sprint(ctx, grandchild(ctx, t)), fmt.Sprint(standard, grandchild(standard, t))
			if got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		}
	})
}

func TestContextThatEndsUnobservedKeepsItsEnding(t *testing.T) {
	likeStandard(t, func(t *testing.T, withTimeout withTimeout) {
		parent, cancelParent := context.WithCancelCause(t.Context())
		expired, _ := withTimeout(parent, time.Second)
		cancelled, cancel := withTimeout(parent, time.Second)
		orphaned, _ := withTimeout(parent, time.Minute)
		cancel()
		pass(time.Second)
		cancelParent(errParent)
		pass(time.Hour)
		wantEnd(t, context.DeadlineExceeded, context.DeadlineExceeded, expired, grandchild(expired, t))
		wantEnd(t, context.Canceled, context.Canceled, cancelled, grandchild(cancelled, t))
		wantEnd(t, context.Canceled, errParent, orphaned, grandchild(orphaned, t))
	})
}

func TestCauseIsGivenOnlyByExpiry(t *testing.T) {
	errSlow := errors.New("too slow")
	for name, withCause := range map[string]func(context.Context, time.Duration, error) (context.Context, context.CancelFunc){
		"context":          context.WithTimeoutCause,
		"WithTimeoutCause": shard.WithTimeoutCause,
		"WithDeadlineCause": func(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
			return shard.WithDeadlineCause(parent, time.Now().Add(d), cause)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				parent := context.WithValue(t.Context(), key{}, "parent")
				past, _ := withCause(parent, 0, errSlow)
				unobserved, _ := withCause(parent, time.Second, errSlow)
				awaited, _ := withCause(context.Background(), time.Second, errSlow)
				child := grandchild(awaited, t)
				cancelled, cancel := withCause(parent, time.Second, errSlow)
				cancel()
				pass(time.Second)
				wantEnd(t, context.DeadlineExceeded, errSlow, past, unobserved, awaited, child, grandchild(unobserved, t))
				wantEnd(t, context.Canceled, context.Canceled, cancelled)
				if got := unobserved.Value(key{}); got != "parent" {
					t.Errorf("the value is %v", got)
				}
			})
		})
	}
}

func TestReusedTimerExpiresOnlyItsOwnContext(t *testing.T) {
	set := newSet(t)
	everywhere(4, func(int) {
		for i := range 5000 {
			_, cancel := set.WithTimeout(t.Context(), time.Duration(1+i%20)*time.Microsecond)
			runtime.Gosched()
			cancel()
			long, cancel := set.WithTimeout(t.Context(), time.Hour)
			if runtime.Gosched(); long.Err() != nil {
				t.Errorf("a context of an hour ended with %v", long.Err())
			}
			cancel()
		}
	})
}
