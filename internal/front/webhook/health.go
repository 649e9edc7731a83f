package webhook

import (
	"context"
	"sync"
	"time"
)

const (
	// failingAfter is how many failures in a row make an endpoint failing.
	failingAfter = 10
	// The pause between probes of a failing endpoint doubles from the first of these to the second.
	minRest, maxRest = time.Second, 30 * time.Second
	// maxHold is the longest that one Retry-After holds back the rest of the queue.
	maxHold = 5 * time.Minute
)

// health decides how much an endpoint is sent. While it is failing it gets one firing at a time, with
// pauses, so that an outage spends few attempts and a recovering server meets no flood. One success ends that.
type health struct {
	mu        sync.Mutex
	failures  int           // in a row
	pause     time.Duration // after the last probe
	restUntil time.Time     // for a failing endpoint
	holdUntil time.Time     // as a Retry-After asked; a success does not shorten it
	interrupt context.CancelCauseFunc
}

// rest is how much longer to send nothing.
func (h *health) rest(now time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(h.restUntil.Sub(now), h.holdUntil.Sub(now))
}

// beginWatch reports whether the endpoint takes all that it can be sent. It calls interrupt once there must be a rest.
func (h *health) beginWatch(interrupt context.CancelCauseFunc, now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.interrupt = interrupt; now.Before(h.holdUntil) {
		interrupt(errInterrupted)
	}
	return h.failures < failingAfter
}

// record takes the result of a request, and reports whether the endpoint is failing, and whether that is news.
func (h *health) record(failed *failure, attempt uint32, now time.Time) (failing, changed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	was := h.failures >= failingAfter
	if failed == nil || failed.isFinal() {
		h.failures, h.pause, h.restUntil = 0, 0, time.Time{}
		return false, was
	}
	if until := now.Add(min(failed.retryAfter, maxHold)); failed.isUnavailable() && failed.retryAfter > 0 && until.After(h.holdUntil) {
		h.holdUntil = until
		h.interrupt(errInterrupted)
	}
	if h.failures++; h.failures < failingAfter {
		return false, false
	}
	if !now.Before(h.restUntil) { // or else it was sent before this rest began
		// A firing that fails again may be at fault itself, and must not keep the good ones waiting for long.
		rest := minRest
		if attempt == 1 || failed.isUnavailable() {
			h.pause = min(max(2*h.pause, minRest), maxRest)
			rest = h.pause
		}
		h.restUntil = now.Add(rest)
		h.interrupt(errInterrupted)
	}
	return true, !was
}
