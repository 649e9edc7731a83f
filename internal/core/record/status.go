// Package record encodes what the journal says of timers. docs/storage.md has the format.
//
// A record is a run of operations. This package does no I/O and knows nothing of the life cycle.
package record

import (
	"unsafe"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Version is the newest format that is read, and the one that is written.
const Version = 2

// The most that an operation can hold.
const (
	MaxName    = 1<<10 - 1
	MaxPayload = 1<<22 - 1
	MaxDetails = 1<<16 - 1
	MaxRun     = 1 << 16 // timers
	// MaxDurationMs is 100 years.
	MaxDurationMs = 36_525 * 24 * 3600 * 1000
)

// A Status is all that the journal keeps of a timer, beside its id and payload.
type Status struct {
	Generation uint64
	Deadline   int64 // wall time if the Wall flag is set, and otherwise log time
	Flags      Flags
	Details    []byte // encoded
}

// Flags are the bits of a Status.
type Flags uint8

// The flags.
const (
	Priority Flags = 7      // the API's number, or Ended
	Ended    Flags = 7      // in place of a priority: the timer is history, and its deadline is when it is forgotten
	Wall     Flags = 1 << 3 // the deadline follows the wall clock
	Sent     Flags = 1 << 4 // a consumer may have seen this generation
	Graced   Flags = 1 << 5 // this generation has had its grace
	Dead     Flags = 1 << 6
	Stopped  Flags = 1 << 7 // a Stop came too late, so this firing is the last
)

// HasPriority reports whether the lowest bits are one of the API's priorities, or Ended.
func (f Flags) HasPriority() bool {
	return pb.Priority(f&Priority) <= pb.Priority_PRIORITY_IDLE || f&Priority == Ended
}

// View reads b as a string without copying it.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
