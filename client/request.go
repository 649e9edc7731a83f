package client

import (
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// A request is the calls that were sent as one BatchRequest.
type request struct {
	calls   []*call
	replies [lists][]*reply // where each item's answer goes, by list and index
	weight  int

	refused  bool // some item was answered NOT_SERVING
	tooLarge bool // the server takes less than this at once
}

var requests = sync.Pool{New: func() any { return new(request) }}

func newRequest() *request { return requests.Get().(*request) }

func (r *request) add(k *call) {
	r.calls = append(r.calls, k)
	r.weight += k.weight
	for i := range k.replies {
		k.replies[i] = reply{}
		r.replies[k.list] = append(r.replies[k.list], &k.replies[i])
	}
}

// decode fills in the replies from a BatchResponse.
func (r *request) decode(wire frame) error {
	var seen [lists]int
	err := wire.each(func(list protowire.Number, item []byte) error {
		switch {
		case list == batchErrors:
			return r.decodeError(item)
		case list >= lists:
			return nil
		case seen[list] == len(r.replies[list]):
			return errMalformed
		}
		seen[list]++
		return r.replies[list][seen[list]-1].decode(list, item)
	})
	if err != nil {
		return err
	}
	for list, replies := range r.replies {
		for _, unseen := range replies[seen[list]:] {
			if unseen.err == nil {
				return errMalformed
			}
		}
	}
	return nil
}

func (r *reply) decode(list protowire.Number, item []byte) (err error) {
	switch list {
	case schedules, restores:
		var m pb.ScheduleResponse
		err = m.UnmarshalVT(item)
		r.outcome, r.generation, r.deadlineMs = m.Previous, m.Generation, m.DeadlineMs
	case reschedules:
		var m pb.RescheduleResponse
		err = m.UnmarshalVT(item)
		r.outcome, r.generation, r.deadlineMs = m.Outcome, m.Generation, m.DeadlineMs
	case stops:
		var m pb.StopResponse
		err = m.UnmarshalVT(item)
		r.outcome = m.Outcome
	}
	return err // a stale receipt leaves a consumer nothing to do, so those lists are not read
}

func (r *request) decodeError(item []byte) error {
	var m pb.Error
	if err := m.UnmarshalVT(item); err != nil {
		return err
	}
	list := (*pb.BatchRequest)(nil).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(m.List))
	if list == nil || list.Number() >= lists || int64(m.Index) >= int64(len(r.replies[list.Number()])) {
		return errMalformed
	}
	failed := r.replies[list.Number()][m.Index]
	if m.Reason == pb.ReasonRequestTooLarge && r.weight > 1 {
		r.tooLarge, failed.err = true, errSplit
		return nil
	}
	r.refused = r.refused || m.Reason == pb.ReasonNotServing
	failed.err = &Error{Reason: m.Reason, Message: m.Message}
	return nil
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
