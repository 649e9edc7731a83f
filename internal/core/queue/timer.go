package queue

import (
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/slab"
	"github.com/timerd/timerd/shard"
)

// A timer is 56 bytes with the engine's state, and holds no pointers: ten
// million of them cost the garbage collector next to nothing.
type timer = shard.Slot[fields]

type fields struct {
	generation uint64
	deadline   int64    // wall time if record.Wall is set, and otherwise log time
	data       slab.Ref // the id, then the payload
	details    slab.Ref // none for a plain one-shot timer
	sizes      uint32   // of the id and the payload
	// home is the stripe's number and the partition. The engine's callback reads
	// it to find the lock, so it is written once in the life of a cell.
	home  uint32
	link  uint32 // its place in its stripe's flights or its table's history, while it is in either
	stamp uint16 // the low bits of the journal record with its last change
	flags record.Flags
	marks marks
}

const (
	payloadBits   = 22
	partitionBits = 8

	// MaxPartitions is the most partitions that a store can have.
	MaxPartitions = 1 << partitionBits
)

// marks are not journaled.
type marks uint8

const (
	markState  marks = 7      // the API's number
	markQueued marks = 1 << 3 // a ready heap has an entry with its rank
	markCopied marks = 1 << 4 // an unfinished reclamation has copied it
	markSends  marks = 7 << sendsShift
	sendsShift       = 5
)

// sends is what this process has seen of a generation's deliveries.
type sends uint8

const (
	neverSent sends = iota
	sentOnce
	sentAgain
	lostOnce  // with its consumer's connection
	lostTwice // so it is a suspect
)

func (f *fields) sends() sends { return sends(f.marks >> sendsShift) }

func (f *fields) setSends(s sends) {
	if f.suspect() != (s == lostTwice) {
		f.marks &^= markQueued // suspects have ready heaps of their own
	}
	f.marks = f.marks&^markSends | marks(s)<<sendsShift
}

func (f *fields) suspect() bool { return f.sends() == lostTwice }

const (
	absent   = pb.State_STATE_UNSPECIFIED
	pending  = pb.State_STATE_PENDING
	ready    = pb.State_STATE_READY
	inFlight = pb.State_STATE_IN_FLIGHT
	dead     = pb.State_STATE_DEAD
	ended    = pb.State_STATE_ENDED
)

func (f *fields) state() pb.State         { return pb.State(f.marks & markState) }
func (f *fields) has(g record.Flags) bool { return f.flags&g != 0 }
func (f *fields) priority() int           { return int(f.flags & record.Priority) }
func (f *fields) ended() bool             { return f.flags&record.Priority == record.Ended }
func (f *fields) idSize() int             { return int(f.sizes >> payloadBits) }
func (f *fields) dataSize() int           { return f.idSize() + int(f.sizes&record.MaxPayload) }
func (f *fields) partition() int          { return int(f.home % MaxPartitions) }

// withDetails returns the timer's status with other details.
func (f *fields) withDetails(encoded []byte) record.Status {
	return record.Status{Generation: f.generation, Deadline: f.deadline, Flags: f.flags, Details: encoded}
}

// outcome says whether a change to the timer now would be in time.
func outcome(t *timer) pb.Outcome {
	switch {
	case t == nil:
		return pb.Outcome_OUTCOME_NOT_FOUND
	case t.Value.has(record.Sent):
		return pb.Outcome_OUTCOME_TOO_LATE
	default:
		return pb.Outcome_OUTCOME_IN_TIME
	}
}
