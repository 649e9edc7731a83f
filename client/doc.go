// Package client schedules, stops and consumes the timers of a timerd server.
//
// Make one [Client] and share it. Calls made at the same time travel together
// on one stream, and a lone call leaves at once. Each call succeeds or fails
// alone, whatever it travelled with.
//
// A call is sent again, to the next address if there are several, only when it
// is known not to have been applied. When that cannot be known, the call fails
// with [ErrUnknownOutcome].
//
// Durations and times are rounded up to milliseconds, so nothing fires early.
package client
