package examples

import (
	"context"

	"go.opentelemetry.io/otel/propagation"

	"github.com/timerd/timerd/client"
)

// WithTracing is an option for client.New. Give it otel.GetTextMapPropagator(), or propagation.TraceContext{}.
func WithTracing(p propagation.TextMapPropagator) client.Option {
	return client.WithPropagator(client.Propagator{
		Inject: func(ctx context.Context, headers map[string]string) {
			p.Inject(ctx, propagation.MapCarrier(headers))
		},
		Extract: func(ctx context.Context, headers map[string]string) context.Context {
			return p.Extract(ctx, propagation.MapCarrier(headers))
		},
	})
}
