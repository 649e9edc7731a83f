package client

import (
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// A request is the calls that were sent as one BatchRequest.
type request struct {
	calls   []*call
	replies [len(batch.Lists)][]*reply // where each item's answer goes, by list and index
	weight  int

	refused  bool // some item was answered NOT_SERVING
	tooLarge bool // the server takes less than this at once
}

var requests = sync.Pool{New: func() any { return new(request) }}

func newRequest() *request { return requests.Get().(*request) }

func (r *request) add(k *call) {
	r.calls = append(r.calls, k)
	r.weight += k.weight
	replies := &r.replies[k.list.Number()-1]
	for i := range k.replies {
		k.replies[i] = reply{}
		*replies = append(*replies, &k.replies[i])
	}
}

// decode fills in the replies from a BatchResponse.
func (r *request) decode(wire frame) error {
	var sent batch.Lengths
	for i, replies := range r.replies {
		sent[i] = len(replies)
	}
	return batch.ReadResponse(wire, sent, func(list batch.List, index int, answer []byte) error {
		return r.replies[list.Number()-1][index].decode(list, answer)
	}, r.fail)
}

func (r *reply) decode(list batch.List, item []byte) (err error) {
	switch list {
	case batch.Schedules, batch.Restores:
		var m pb.ScheduleResponse
		err = m.UnmarshalVT(item)
		r.outcome, r.generation, r.deadlineMs = m.Previous, m.Generation, m.DeadlineMs
		r.state, r.stopped = m.State, m.Stopped
	case batch.Reschedules:
		var m pb.RescheduleResponse
		err = m.UnmarshalVT(item)
		r.outcome, r.generation, r.deadlineMs = m.Outcome, m.Generation, m.DeadlineMs
	case batch.Stops:
		var m pb.StopResponse
		err = m.UnmarshalVT(item)
		r.outcome = m.Outcome
	case batch.Extends:
		if len(item) > 0 {
			r.extended = new(pb.ExtendResponse)
			err = r.extended.UnmarshalVT(item)
		}
	}
	return err // in the other lists, a stale receipt leaves a consumer nothing to do
}

// fail notes the error of one item.
func (r *request) fail(list batch.List, e *pb.Error) {
	failed := r.replies[list.Number()-1][e.Index]
	if e.Reason == pb.ReasonRequestTooLarge && r.weight > 1 {
		r.tooLarge, failed.err = true, errSplit
		return
	}
	r.refused = r.refused || e.Reason == pb.ReasonNotServing
	failed.err = &Error{Reason: e.Reason, Message: e.Message}
}

// finish returns the calls to their callers, and r to its pool.
func (r *request) finish() {
	for _, k := range r.calls {
		k.done <- struct{}{}
	}
	clear(r.calls)
	for list, replies := range r.replies {
		clear(replies)
		r.replies[list] = replies[:0]
	}
	r.calls, r.weight, r.refused, r.tooLarge = r.calls[:0], 0, false, false
	requests.Put(r)
}
