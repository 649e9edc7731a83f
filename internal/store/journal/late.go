package journal

import "context"

// A lateAppender is a Log whose records wait in line for a commit that they share with other Logs'.
type lateAppender interface {
	AppendLate(ctx context.Context, seq uint64, seal func() []byte) error
}

// AppendLate is log.Append for a record that can go on growing until the store is ready
// to send it. Before it returns, it calls seal for the bytes, at most once and on any goroutine.
func AppendLate(ctx context.Context, log Log, seq uint64, seal func() []byte) error {
	if late, ok := log.(lateAppender); ok {
		return late.AppendLate(ctx, seq, seal)
	}
	return log.Append(ctx, seq, seal())
}
