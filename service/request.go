package service

import (
	"errors"
	"iter"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// The field numbers that counting needs.
const (
	fieldAcks     = 4
	fieldExtends  = 7
	fieldReceipts = 2
	fieldBroken   = protowire.MaxValidNumber + 1 // stands for the rest of a malformed message
)

// The decoder overlooks some faults, and would go on to items that were never counted.
var errBrokenField = errors.New("a field is malformed or cut short")

// A request is a BatchRequest decoded in place: its strings and payloads point
// into the message, and its items are used again, so it allocates next to nothing.
type request struct {
	batch   *pb.BatchRequest // nil if it has too many items to decode
	size    int              // its items, if batch is nil
	message mem.Buffer
}

func (r *request) decode(data mem.BufferSlice) error {
	r.message = data.MaterializeToBuffer(buffers)
	b := r.message.ReadOnlyData()
	// Two bytes on the wire can decode to 150, so count before decoding.
	if len(b) > 2*pb.DefaultMaxBatch {
		var err error
		if r.size, err = countItems(b); err != nil || r.size > pb.DefaultMaxBatch {
			return err
		}
	}
	r.batch = pb.BatchRequestFromVTPool()
	return r.batch.UnmarshalVTUnsafe(b)
}

func (r *request) release() {
	r.batch.ReturnToVTPool()
	if r.message != nil {
		r.message.Free()
	}
	*r = request{}
}

// fields yields the length-delimited fields of a message, and ends with fieldBroken if it is malformed.
func fields(b []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(b) > 0 {
			number, kind, n := protowire.ConsumeTag(b)
			if n < 0 || !number.IsValid() {
				yield(fieldBroken, b)
				return
			}
			b = b[n:]
			var value []byte
			if kind == protowire.BytesType {
				value, n = protowire.ConsumeBytes(b)
			} else {
				n = protowire.ConsumeFieldValue(number, kind, b)
			}
			if n < 0 {
				yield(fieldBroken, b)
				return
			}
			if kind == protowire.BytesType && !yield(number, value) {
				return
			}
			b = b[n:]
		}
	}
}

// countItems is sizeOf for an encoded batch.
func countItems(batch []byte) (items int, err error) {
	for number, item := range fields(batch) {
		switch {
		case number == fieldBroken:
			return 0, errBrokenField
		case number == fieldAcks || number == fieldExtends:
			receipts, err := countReceipts(item)
			if err != nil {
				return 0, err
			}
			items += max(receipts, 1)
		case number <= listCount:
			items++
		}
	}
	return items, nil
}

func countReceipts(item []byte) (receipts int, err error) {
	for number := range fields(item) {
		switch number {
		case fieldBroken:
			return 0, errBrokenField
		case fieldReceipts:
			receipts++
		}
	}
	return receipts, nil
}

// tooManyReceipts spares a single Ack or Extend a decoding that could take 150
// MiB. It leaves as many nil receipts, for the handler to refuse by their number.
func tooManyReceipts(b []byte, v any) (bool, error) {
	var receipts *[]*pb.Receipt
	switch m := v.(type) {
	case *pb.AckRequest:
		receipts = &m.Receipts
	case *pb.ExtendRequest:
		receipts = &m.Receipts
	default:
		return false, nil
	}
	n, err := countReceipts(b)
	if n > pb.DefaultMaxBatch {
		*receipts = make([]*pb.Receipt, n)
	}
	return n > pb.DefaultMaxBatch, err
}

// sizeOf counts operations and receipts.
func sizeOf(req *pb.BatchRequest) int {
	size := len(req.Schedules) + len(req.Reschedules) + len(req.Stops) + len(req.Nacks) + len(req.Snoozes) + len(req.Restores)
	for _, item := range req.Acks {
		size += max(len(item.Receipts), 1)
	}
	for _, item := range req.Extends {
		size += max(len(item.Receipts), 1)
	}
	return size
}

func (s *Server) checkSize(size int) *refusal.Error {
	if size > s.cfg.Limits.Batch {
		return refusal.Errorf(pb.ReasonRequestTooLarge, "the request has %d operations or receipts; the limit is %d (--max-batch)", size, s.cfg.Limits.Batch)
	}
	return nil
}

var responses = sync.Pool{New: func() any { return new(pb.BatchResponse) }}
