package client

import (
	"context"
	"maps"
)

// A Propagator carries values of a context, such as a trace, from Schedule to the handler, in the timer's headers.
// Either function may be nil.
type Propagator struct {
	// Inject adds headers for ctx. It is called once by each Schedule and ScheduleMany.
	// A header that the timer sets itself is kept.
	Inject func(ctx context.Context, headers map[string]string)
	// Extract returns a context, derived from ctx, for the handler of a firing that has headers.
	Extract func(ctx context.Context, headers map[string]string) context.Context
}

// WithPropagator carries trace context, or the like, through timers.
func WithPropagator(p Propagator) Option { return func(c *config) { c.propagator = p } }

// headersFor returns the headers that every timer scheduled with ctx gets.
func (p *Propagator) headersFor(ctx context.Context) map[string]string {
	if p.Inject == nil {
		return nil
	}
	headers := map[string]string{}
	p.Inject(ctx, headers)
	return headers
}

// withHeaders merges two sets of headers, and changes neither. The timer's own win.
func withHeaders(injected, own map[string]string) map[string]string {
	if len(injected) == 0 {
		return own
	}
	if len(own) == 0 {
		return injected
	}
	merged := maps.Clone(injected)
	maps.Copy(merged, own)
	return merged
}

// wrap returns a handler that calls handle with the context that each firing carries.
func (p *Propagator) wrap(handle Handler) Handler {
	if p.Extract == nil || handle == nil {
		return handle
	}
	return func(ctx context.Context, f Firing) error {
		if len(f.Headers) > 0 {
			ctx = p.Extract(ctx, f.Headers)
		}
		return handle(ctx, f)
	}
}
