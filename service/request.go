package service

import (
	"iter"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/queue"
)

// The field numbers that counting needs.
const (
	fieldAcks     = 4
	fieldExtends  = 7
	fieldReceipts = 2
)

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
		if r.size = countItems(b); r.size > pb.DefaultMaxBatch {
			return nil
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

// fields yields the length-delimited fields of a message, as far as it is well formed.
func fields(b []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(b) > 0 {
			number, kind, n := protowire.ConsumeTag(b)
			if n < 0 {
				return
			}
			b = b[n:]
			var value []byte
			if kind == protowire.BytesType {
				value, n = protowire.ConsumeBytes(b)
			} else {
				n = protowire.ConsumeFieldValue(number, kind, b)
			}
			if n < 0 || kind == protowire.BytesType && !yield(number, value) {
				return
			}
			b = b[n:]
		}
	}
}

// countItems is sizeOf for an encoded batch.
func countItems(batch []byte) (items int) {
	for number, item := range fields(batch) {
		if number == fieldAcks || number == fieldExtends {
			items += max(countReceipts(item), 1)
		} else {
			items++
		}
	}
	return items
}

func countReceipts(item []byte) (receipts int) {
	for number := range fields(item) {
		if number == fieldReceipts {
			receipts++
		}
	}
	return receipts
}

// tooManyReceipts spares a single Ack or Extend a decoding that could take 150
// MiB. It leaves as many nil receipts, for the handler to refuse by their number.
func tooManyReceipts(b []byte, v any) bool {
	var receipts *[]*pb.Receipt
	switch m := v.(type) {
	case *pb.AckRequest:
		receipts = &m.Receipts
	case *pb.ExtendRequest:
		receipts = &m.Receipts
	default:
		return false
	}
	n := countReceipts(b)
	if n > pb.DefaultMaxBatch {
		*receipts = make([]*pb.Receipt, n)
	}
	return n > pb.DefaultMaxBatch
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

func (s *Server) checkSize(size int) *queue.Error {
	if size > s.cfg.Limits.Batch {
		return queue.Errorf(pb.ReasonRequestTooLarge, "the request has %d operations or receipts; the limit is %d (--max-batch)", size, s.cfg.Limits.Batch)
	}
	return nil
}

var responses = sync.Pool{New: func() any { return new(pb.BatchResponse) }}
