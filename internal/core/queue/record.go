package queue

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// formatVersion is the version of the records described in docs/storage.md.
const formatVersion = 2

type opcode byte

const (
	opHeader opcode = iota + 1 // begins every log, wherever it has been cut
	opQueue                    // names the queue of the operations after it in its record
	opPut
	opUpdate
	opRemove
	opPause
	opHeld // a delivery that outlasts its partition's owner
	opCut  // follows a header, where a reclamation began its copies
)

// putOverhead is the usual size of a put, less its id, details and payload.
const putOverhead = 21

// A header is the state of a partition itself.
type header struct {
	seed     uint64 // of the index's hash, kept so that page tokens outlast a restart
	skew     int64  // wall time minus log time: the sum of the clock steps seen
	reserved uint64 // generations and delivery numbers below this may have been used
	reached  int64  // a log time that has passed
}

// held is a firing in a consumer's hands.
type held struct{ generation, delivery, timeoutMs uint64 }

// An operation is one decoded item of a record. Its slices point into the record.
type operation struct {
	code    opcode
	name    string // of the queue or the timer
	status  status
	payload []byte
	paused  bool
	header  header
	held    held
}

func appendHeader(b []byte, h header) []byte {
	b = append(b, byte(opHeader), formatVersion)
	b = binary.LittleEndian.AppendUint64(b, h.seed)
	b = binary.LittleEndian.AppendUint64(b, uint64(h.skew))
	b = binary.LittleEndian.AppendUint64(b, h.reserved)
	return binary.LittleEndian.AppendUint64(b, uint64(h.reached))
}

func appendQueue(b []byte, name string) []byte { return appendField(append(b, byte(opQueue)), name) }

func appendRemove(b []byte, id string) []byte { return appendField(append(b, byte(opRemove)), id) }

func appendUpdate(b []byte, id string, s status) []byte {
	return appendStatus(append(b, byte(opUpdate)), id, s)
}

func appendPut(b []byte, id string, s status, payload []byte) []byte {
	return appendField(appendStatus(append(b, byte(opPut)), id, s), payload)
}

func appendPause(b []byte, paused bool) []byte {
	if paused {
		return append(b, byte(opPause), 1)
	}
	return append(b, byte(opPause), 0)
}

func appendHeld(b []byte, id string, h held) []byte {
	b = appendField(append(b, byte(opHeld)), id)
	b = binary.LittleEndian.AppendUint64(b, h.generation)
	b = binary.LittleEndian.AppendUint64(b, h.delivery)
	return binary.AppendUvarint(b, h.timeoutMs)
}

func appendStatus(b []byte, id string, s status) []byte {
	b = appendField(b, id)
	b = binary.LittleEndian.AppendUint64(b, s.generation)
	b = binary.LittleEndian.AppendUint64(b, uint64(s.deadline))
	return appendField(append(b, byte(s.flags)), s.details)
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// A reader decodes a record. Past its end it yields zeros, and sets short.
type reader struct {
	rest  []byte
	short bool
}

var errMalformed = errors.New("malformed operation")

func (r *reader) operation(op *operation) error {
	*op = operation{code: opcode(r.fixed(1)[0])}
	switch op.code {
	case opHeader:
		if version := r.fixed(1)[0]; version > formatVersion {
			return fmt.Errorf("its format is version %d and this timerd reads up to %d; run a newer timerd", version, formatVersion)
		}
		op.header = header{seed: r.uint64(), skew: int64(r.uint64()), reserved: r.uint64(), reached: int64(r.uint64())}
	case opCut:
	case opPause:
		op.paused = r.fixed(1)[0] != 0
	case opQueue, opRemove, opUpdate, opPut, opHeld:
		if !r.named(op) {
			return errMalformed
		}
	default:
		return fmt.Errorf("unknown operation %d", op.code)
	}
	if r.short {
		return errMalformed
	}
	return nil
}

// named reads an operation that starts with a name, and reports whether a timer could hold it.
func (r *reader) named(op *operation) bool {
	if op.name = view(r.field()); op.name == "" || len(op.name) > maxStoredID {
		return false
	}
	if op.code == opHeld {
		op.held = held{r.uint64(), r.uint64(), r.uvarint()}
		return op.held.timeoutMs <= horizonMs
	}
	if op.code != opPut && op.code != opUpdate {
		return true
	}
	s := &op.status
	*s = status{generation: r.uint64(), deadline: int64(r.uint64()), flags: flags(r.fixed(1)[0]), details: r.field()}
	if op.code == opPut {
		op.payload = r.field()
	}
	return s.generation != 0 && pb.Priority(s.flags&flagPriority) <= pb.Priority_PRIORITY_IDLE &&
		len(op.payload) <= maxStoredData && len(s.details) <= math.MaxUint16 &&
		(len(s.details) == 0 || new(details).decode(s.details))
}

// fixed reads up to 8 bytes.
func (r *reader) fixed(n int) []byte {
	if len(r.rest) < n {
		r.rest, r.short = make([]byte, 8)[:n], true
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) uint64() uint64 { return binary.LittleEndian.Uint64(r.fixed(8)) }

func (r *reader) uvarint() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

func (r *reader) field() []byte {
	n := r.uvarint()
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}
