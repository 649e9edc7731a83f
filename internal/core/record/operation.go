package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// A Code is the first byte of an operation.
type Code byte

// The operations.
const (
	OpHeader Code = iota + 1 // begins every log, wherever it has been cut
	OpQueue                  // names the queue of the operations after it in its record
	OpPut
	OpUpdate
	OpRemove
	OpPause
	OpHeld // a delivery that outlasts its partition's owner
	OpCut  // follows a header, where a reclamation began its copies
	OpSettings
	OpFreeze // removes a timer, which lives on at a place in a run
	OpThaw   // a place in a run is a zombie now; what became of its timer is in the same record
	OpRun    // says of every place in a run whether its timer is frozen there
)

// PutOverhead is the usual size of a put, less its id, details and payload.
const PutOverhead = 21

// A Header is the state of a partition itself.
type Header struct {
	Seed     uint64 // of the ids' hash, kept so that page tokens outlast a restart
	Skew     int64  // wall time minus log time: the sum of the clock steps seen
	Reserved uint64 // generations and delivery numbers below this may have been used
	Reached  int64  // a log time that has passed
}

// Held is a firing in a consumer's hands.
type Held struct{ Generation, Delivery, TimeoutMs uint64 }

// Settings are a queue's. Of those in different partitions, the highest version counts.
type Settings struct {
	Version uint64
	Queue   *pb.QueueSettings // nil if it has none
}

// A RunName is a blob's number, and which of the blob's runs it is.
type RunName struct {
	Blob uint64
	Run  uint32
}

// An Operation is one decoded item of a record. Its name and slices point into the record.
type Operation struct {
	Code     Code
	Name     string // of the queue or the timer
	Status   Status
	Payload  []byte
	Paused   bool
	Header   Header
	Held     Held
	Settings Settings
	Run      RunName
	Place    int    // in the run
	Places   []byte // a bit for each, lowest first
}

// AppendHeader adds an OpHeader.
func AppendHeader(b []byte, h Header) []byte {
	b = append(b, byte(OpHeader), Version)
	b = binary.LittleEndian.AppendUint64(b, h.Seed)
	b = binary.LittleEndian.AppendUint64(b, uint64(h.Skew))
	b = binary.LittleEndian.AppendUint64(b, h.Reserved)
	return binary.LittleEndian.AppendUint64(b, uint64(h.Reached))
}

// AppendCut adds an OpCut.
func AppendCut(b []byte) []byte { return append(b, byte(OpCut)) }

// AppendQueue adds an OpQueue.
func AppendQueue(b []byte, name string) []byte { return appendField(append(b, byte(OpQueue)), name) }

// AppendRemove adds an OpRemove.
func AppendRemove(b []byte, id string) []byte { return appendField(append(b, byte(OpRemove)), id) }

// AppendUpdate adds an OpUpdate.
func AppendUpdate(b []byte, id string, s Status) []byte {
	return appendStatus(append(b, byte(OpUpdate)), id, s)
}

// AppendPut adds an OpPut but for the payload's own bytes, which must come next.
func AppendPut(b []byte, id string, s Status, payloadSize int) []byte {
	return binary.AppendUvarint(appendStatus(append(b, byte(OpPut)), id, s), uint64(payloadSize))
}

// AppendPause adds an OpPause.
func AppendPause(b []byte, paused bool) []byte {
	if paused {
		return append(b, byte(OpPause), 1)
	}
	return append(b, byte(OpPause), 0)
}

// AppendHeld adds an OpHeld.
func AppendHeld(b []byte, id string, h Held) []byte {
	b = appendField(append(b, byte(OpHeld)), id)
	b = binary.LittleEndian.AppendUint64(b, h.Generation)
	b = binary.LittleEndian.AppendUint64(b, h.Delivery)
	return binary.AppendUvarint(b, h.TimeoutMs)
}

// AppendSettings adds an OpSettings.
func AppendSettings(b []byte, s Settings) []byte {
	encoded, _ := s.Queue.MarshalVT() // generated code never fails to encode
	return appendField(binary.LittleEndian.AppendUint64(append(b, byte(OpSettings)), s.Version), encoded)
}

// AppendFreeze adds an OpFreeze.
func AppendFreeze(b []byte, id string, run RunName, place int) []byte {
	return appendField(appendPlace(append(b, byte(OpFreeze)), run, place), id)
}

// AppendThaw adds an OpThaw.
func AppendThaw(b []byte, run RunName, place int) []byte {
	return appendPlace(append(b, byte(OpThaw)), run, place)
}

// AppendRun adds an OpRun.
func AppendRun(b []byte, run RunName, places []byte) []byte {
	return appendField(appendRunName(append(b, byte(OpRun)), run), places)
}

func appendRunName(b []byte, run RunName) []byte {
	return binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, run.Blob), uint64(run.Run))
}

func appendPlace(b []byte, run RunName, place int) []byte {
	return binary.AppendUvarint(appendRunName(b, run), uint64(place))
}

func appendStatus(b []byte, id string, s Status) []byte {
	b = appendField(b, id)
	b = binary.LittleEndian.AppendUint64(b, s.Generation)
	b = binary.LittleEndian.AppendUint64(b, uint64(s.Deadline))
	return appendField(append(b, byte(s.Flags)), s.Details)
}

var errMalformed = errors.New("malformed operation")

// Decode reads the operation at the front of b, and returns the rest.
// It sets only the fields that the operation has.
func (op *Operation) Decode(b []byte) (rest []byte, err error) {
	r := reader{rest: b}
	valid := true
	switch op.Code = Code(r.byte()); op.Code {
	case OpHeader:
		if version := r.byte(); version > Version {
			return nil, fmt.Errorf("its format is version %d and this timerd reads up to %d; run a newer timerd", version, Version)
		}
		op.Header = Header{Seed: r.uint64(), Skew: int64(r.uint64()), Reserved: r.uint64(), Reached: int64(r.uint64())}
	case OpCut:
	case OpSettings:
		valid = op.readSettings(&r)
	case OpPause:
		op.Paused = r.byte() != 0
	case OpQueue, OpRemove:
		valid = op.readName(&r)
	case OpUpdate:
		valid = op.readName(&r) && op.readStatus(&r)
	case OpPut:
		valid = op.readName(&r) && op.readStatus(&r)
		op.Payload = r.field()
		valid = valid && len(op.Payload) <= MaxPayload
	case OpHeld:
		valid = op.readName(&r)
		op.Held = Held{r.uint64(), r.uint64(), r.uvarint()}
		valid = valid && op.Held.TimeoutMs <= MaxDurationMs
	case OpFreeze:
		valid = op.readPlace(&r) && op.readName(&r)
	case OpThaw:
		valid = op.readPlace(&r)
	case OpRun:
		valid = op.readRunName(&r)
		op.Places = r.field()
		valid = valid && len(op.Places) <= MaxRun/8
	default:
		return nil, fmt.Errorf("unknown operation %d", op.Code)
	}
	if !valid || r.short {
		return nil, errMalformed
	}
	return r.rest, nil
}

func (op *Operation) readName(r *reader) bool {
	op.Name = View(r.field())
	return op.Name != "" && len(op.Name) <= MaxName
}

func (op *Operation) readRunName(r *reader) bool {
	blob, run := r.uint64(), r.uvarint()
	op.Run = RunName{blob, uint32(run)}
	return run <= math.MaxUint32
}

func (op *Operation) readPlace(r *reader) bool {
	valid, place := op.readRunName(r), r.uvarint()
	op.Place = int(place)
	return valid && place < MaxRun
}

func (op *Operation) readSettings(r *reader) bool {
	op.Settings = Settings{Version: r.uint64()}
	encoded := r.field()
	if len(encoded) == 0 {
		return true
	}
	op.Settings.Queue = new(pb.QueueSettings)
	// A setting that this version does not know must not be dropped in silence.
	return op.Settings.Queue.UnmarshalVT(encoded) == nil && len(op.Settings.Queue.ProtoReflect().GetUnknown()) == 0
}

func (op *Operation) readStatus(r *reader) bool {
	s := &op.Status
	*s = Status{Generation: r.uint64(), Deadline: int64(r.uint64()), Flags: Flags(r.byte()), Details: r.field()}
	return s.Generation != 0 && s.Flags.HasPriority() && (s.Flags&Priority != Ended || op.Code == OpPut) &&
		len(s.Details) <= MaxDetails && (len(s.Details) == 0 || new(Details).Decode(s.Details))
}
