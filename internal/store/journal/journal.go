// Package journal is the append-only log that makes timers durable.
//
// It knows nothing of what records mean. Packages datadir and postgres each
// acquire a Log in their own way; a Writer turns many callers' bytes into few
// appends.
package journal

import "context"

// A Log is one partition's records, held by one owner at a time.
//
// Records are numbered from 1, with no gaps. The owner replays once, then
// appends one record at a time; Truncate and Held may be called beside Append.
type Log interface {
	Blobs

	// Replay visits every record that has not been truncated, in order, and
	// stops at visit's first error. A missing or damaged record is an error.
	// The bytes are valid only during the visit. A replay that fails leaves
	// the store as it was.
	Replay(ctx context.Context, visit func(seq uint64, record []byte) error) error

	// Append returns nil only once the record would survive a power cut. It
	// does not keep the slice. After an error the record may or may not be
	// stored, and the Log is good only for Close.
	Append(ctx context.Context, seq uint64, record []byte) error

	// Truncate drops the records below before, which is itself durable. Even
	// after a crash, a replay sees all of those records or none.
	Truncate(ctx context.Context, before uint64) error

	// Held returns nil if no other owner can have acquired the Log up to this
	// moment, and Paused while it cannot tell yet. It is called for every reply,
	// so it does no I/O.
	Held() error

	// Free is about how many more bytes can be appended, or math.MaxInt64 if
	// the store cannot tell. It counts a record only as its Append returns. It is
	// called for every new timer, so it does no I/O.
	Free() int64

	// Close gives the Log up. No other call is in progress.
	Close() error
}
