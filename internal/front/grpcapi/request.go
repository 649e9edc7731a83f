package grpcapi

import (
	"google.golang.org/grpc/mem"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// A request is a BatchRequest decoded in place: its strings and payloads point
// into the message, and its items are used again, so it allocates next to nothing.
type request struct {
	message mem.Buffer
	batch   *pb.BatchRequest // nil if it has too many items to decode
	size    int              // its items, if batch is nil
}

// keptHeaders is the largest map of headers that is used again.
const keptHeaders = 8

func (r *request) decode() (err error) {
	b := r.message.ReadOnlyData()
	if len(b) > 2*pb.DefaultMaxBatch { // an item takes two bytes or more
		if r.size, err = batch.Count(b); err != nil || r.size > pb.DefaultMaxBatch {
			return err
		}
	}
	r.batch = pb.BatchRequestFromVTPool()
	return r.batch.UnmarshalVTUnsafe(b)
}

func (r *request) release() {
	if b := r.batch; b != nil {
		// Their Reset methods would take an atomic write each, and drop the map.
		for _, item := range b.Schedules {
			headers := item.Headers
			if *item = (pb.ScheduleRequest{}); headers != nil && len(headers) <= keptHeaders {
				clear(headers)
				item.Headers = headers
			}
		}
		b.Schedules, b.Reschedules, b.Stops = b.Schedules[:0], emptied(b.Reschedules), emptied(b.Stops)
		b.ReturnToVTPool()
	}
	poison(r.message.ReadOnlyData())
	r.message.Free()
}

func emptied[Item any](items []*Item) []*Item {
	for _, item := range items {
		*item = *new(Item)
	}
	return items[:0]
}
