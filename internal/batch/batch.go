// Package batch is the table of the operations that a BatchRequest can carry, and
// the code that treats them all alike: counting, splitting, failing and decoding.
package batch

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

type (
	request  = pb.BatchRequest
	response = pb.BatchResponse
	receipts = []*pb.Receipt
)

// A Role says who sends an operation, and so which right it needs.
type Role int

// The roles.
const (
	Producer Role = iota
	Consumer
	Operator
)

// The operations. A new one needs an entry here and a place in Lists.
var (
	Schedules = &Op[pb.ScheduleRequest, pb.ScheduleResponse]{
		name: "schedules", number: 1, role: Producer, timer: (*pb.ScheduleRequest).Name,
		items:   func(r *request) *[]*pb.ScheduleRequest { return &r.Schedules },
		answers: func(r *response) *[]*pb.ScheduleResponse { return &r.Schedules },
	}
	Reschedules = &Op[pb.RescheduleRequest, pb.RescheduleResponse]{
		name: "reschedules", number: 2, role: Producer, timer: (*pb.RescheduleRequest).Name,
		items:   func(r *request) *[]*pb.RescheduleRequest { return &r.Reschedules },
		answers: func(r *response) *[]*pb.RescheduleResponse { return &r.Reschedules },
	}
	Stops = &Op[pb.StopRequest, pb.StopResponse]{
		name: "stops", number: 3, role: Producer, timer: (*pb.StopRequest).Name,
		items:   func(r *request) *[]*pb.StopRequest { return &r.Stops },
		answers: func(r *response) *[]*pb.StopResponse { return &r.Stops },
	}
	Acks = &Op[pb.AckRequest, pb.AckResponse]{
		name: "acks", number: 4, role: Consumer,
		items:    func(r *request) *[]*pb.AckRequest { return &r.Acks },
		answers:  func(r *response) *[]*pb.AckResponse { return &r.Acks },
		receipts: func(r *pb.AckRequest) (string, *receipts) { return r.Queue, &r.Receipts },
		returned: []func(*pb.AckResponse) *receipts{func(r *pb.AckResponse) *receipts { return &r.Stale }},
	}
	Nacks = &Op[pb.NackRequest, pb.NackResponse]{
		name: "nacks", number: 5, role: Consumer, timer: (*pb.NackRequest).Name,
		items:   func(r *request) *[]*pb.NackRequest { return &r.Nacks },
		answers: func(r *response) *[]*pb.NackResponse { return &r.Nacks },
	}
	Snoozes = &Op[pb.SnoozeRequest, pb.SnoozeResponse]{
		name: "snoozes", number: 6, role: Consumer, timer: (*pb.SnoozeRequest).Name,
		items:   func(r *request) *[]*pb.SnoozeRequest { return &r.Snoozes },
		answers: func(r *response) *[]*pb.SnoozeResponse { return &r.Snoozes },
	}
	Extends = &Op[pb.ExtendRequest, pb.ExtendResponse]{
		name: "extends", number: 7, role: Consumer,
		items:    func(r *request) *[]*pb.ExtendRequest { return &r.Extends },
		answers:  func(r *response) *[]*pb.ExtendResponse { return &r.Extends },
		receipts: func(r *pb.ExtendRequest) (string, *receipts) { return r.Queue, &r.Receipts },
		returned: []func(*pb.ExtendResponse) *receipts{
			func(r *pb.ExtendResponse) *receipts { return &r.Stale },
			func(r *pb.ExtendResponse) *receipts { return &r.Revoked },
		},
	}
	Restores = &Op[pb.Timer, pb.ScheduleResponse]{
		name: "restores", number: 8, role: Operator, timer: (*pb.Timer).Name,
		items:   func(r *request) *[]*pb.Timer { return &r.Restores },
		answers: func(r *response) *[]*pb.ScheduleResponse { return &r.Restores },
	}
	Releases = &Op[pb.ReleaseRequest, pb.ReleaseResponse]{
		name: "releases", number: 9, role: Consumer,
		items:    func(r *request) *[]*pb.ReleaseRequest { return &r.Releases },
		answers:  func(r *response) *[]*pb.ReleaseResponse { return &r.Releases },
		receipts: func(r *pb.ReleaseRequest) (string, *receipts) { return r.Queue, &r.Receipts },
		returned: []func(*pb.ReleaseResponse) *receipts{func(r *pb.ReleaseResponse) *receipts { return &r.Stale }},
	}
)

const listCount = 9

// Lists is every operation, in the order of their field numbers, which is the order of applying them.
var Lists = [listCount]List{Schedules, Reschedules, Stops, Acks, Nacks, Snoozes, Extends, Restores, Releases}

// A List is an Op of any type.
type List interface {
	// Name is the list's field name, which is how an Error refers to it.
	Name() string
	// Number is its field number in both the request and the response: one more than its place in Lists.
	Number() protowire.Number
	Role() Role
	// Len is how many items req has in this list.
	Len(req *request) int
	// Queue is the queue of one of them.
	Queue(req *request, index int) string
	// DecodeAnswer reads an encoded answer into its place in a blank response.
	DecodeAnswer(resp *response, index int, encoded []byte) error

	hasReceipts() bool
	receiptsOf(req *request, index int) *receipts
	blank(resp *response, n int)
	answerCount(resp *response) int
	clearAnswer(resp *response, index int)
	detach(resp *response)
	split(req *request, partFor func(list List, queue, id string) *Part)
	merge(whole, part *response, origins []uint32)
}

// Named returns the list that an Error names, or nil.
func Named(name string) List {
	for _, l := range Lists {
		if l.Name() == name {
			return l
		}
	}
	return nil
}

// Size counts req's operations. One that carries receipts counts once for each.
func Size(req *request) (size int) {
	for _, l := range Lists {
		n := l.Len(req)
		if size += n; n > 0 && l.hasReceipts() {
			for i := range n {
				size += max(len(*l.receiptsOf(req, i))-1, 0)
			}
		}
	}
	return size
}

// Receipts yields the receipts of each item that carries many.
func Receipts(req *request) iter.Seq[*receipts] {
	return func(yield func(*receipts) bool) {
		for _, l := range Lists {
			for i := 0; l.hasReceipts() && i < l.Len(req); i++ {
				if !yield(l.receiptsOf(req, i)) {
					return
				}
			}
		}
	}
}

// Blank gives resp an empty answer for each item of req, reusing those that it has.
func Blank(resp *response, req *request) {
	for _, l := range Lists {
		l.blank(resp, l.Len(req))
	}
	resp.Errors = nil
}

// Detach replaces the receipts in resp with copies, so that it can outlive the request that they came from.
func Detach(resp *response) {
	for _, l := range Lists {
		l.detach(resp)
	}
}
