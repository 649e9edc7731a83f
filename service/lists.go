package service

import (
	"fmt"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

// A list is one of a batch's eight, for the code that treats them alike.
type list interface {
	name() string
	// deal hands req's items to their parts. The list is lists[number].
	deal(sp *splitter, number int, req *pb.BatchRequest)
	// gather moves a part's answers to their places in the whole.
	gather(whole, part *pb.BatchResponse, origins []uint32)
	// withdraw empties every answer, and returns how many there are.
	withdraw(resp *pb.BatchResponse) int
	withdrawItem(resp *pb.BatchResponse, index uint32)
	// decode reads one answer into its place, which saves allocating it.
	decode(resp *pb.BatchResponse, index int, encoded []byte) error
}

type (
	batchReq  = pb.BatchRequest
	batchResp = pb.BatchResponse
)

const listCount = 8

// lists are in the order of their field numbers, from 1.
var lists = [listCount]list{
	newTimerList(queue.ListSchedules,
		func(r *batchReq) *[]*pb.ScheduleRequest { return &r.Schedules }, (*batchResp).GetSchedules),
	newTimerList(queue.ListReschedules,
		func(r *batchReq) *[]*pb.RescheduleRequest { return &r.Reschedules }, (*batchResp).GetReschedules),
	newTimerList(queue.ListStops,
		func(r *batchReq) *[]*pb.StopRequest { return &r.Stops }, (*batchResp).GetStops),
	receiptList[*pb.AckRequest, pb.AckResponse]{
		answers[pb.AckResponse]{queue.ListAcks, (*batchResp).GetAcks},
		func(r *batchReq) *[]*pb.AckRequest { return &r.Acks },
		func(q string, r []*pb.Receipt) *pb.AckRequest { return &pb.AckRequest{Queue: q, Receipts: r} },
		func(a *pb.AckResponse) *[]*pb.Receipt { return &a.Stale },
	},
	newTimerList(queue.ListNacks,
		func(r *batchReq) *[]*pb.NackRequest { return &r.Nacks }, (*batchResp).GetNacks),
	newTimerList(queue.ListSnoozes,
		func(r *batchReq) *[]*pb.SnoozeRequest { return &r.Snoozes }, (*batchResp).GetSnoozes),
	receiptList[*pb.ExtendRequest, pb.ExtendResponse]{
		answers[pb.ExtendResponse]{queue.ListExtends, (*batchResp).GetExtends},
		func(r *batchReq) *[]*pb.ExtendRequest { return &r.Extends },
		func(q string, r []*pb.Receipt) *pb.ExtendRequest { return &pb.ExtendRequest{Queue: q, Receipts: r} },
		func(a *pb.ExtendResponse) *[]*pb.Receipt { return &a.Stale },
	},
	newTimerList(queue.ListRestores,
		func(r *batchReq) *[]*pb.Timer { return &r.Restores }, (*batchResp).GetRestores),
}

var listNumbers = func() map[string]int {
	numbers := map[string]int{}
	for i, l := range lists {
		numbers[l.name()] = i
	}
	return numbers
}()

// answers is a list's side of the response.
type answers[Resp any] struct {
	list string
	of   func(*batchResp) []*Resp
}

func (a answers[Resp]) name() string { return a.list }

func (a answers[Resp]) withdraw(resp *batchResp) int {
	for _, answer := range a.of(resp) {
		*answer = *new(Resp)
	}
	return len(a.of(resp))
}

func (a answers[Resp]) withdrawItem(resp *batchResp, index uint32) { *a.of(resp)[index] = *new(Resp) }

func (a answers[Resp]) decode(resp *batchResp, index int, encoded []byte) error {
	if index >= len(a.of(resp)) {
		return fmt.Errorf("too many answers in %s", a.list)
	}
	return any(a.of(resp)[index]).(decodable).UnmarshalVT(encoded)
}

type named interface{ Name() (queue, id string) }

// A timerList's items are each about one timer.
type timerList[Req named, Resp any] struct {
	answers[Resp]
	items func(*batchReq) *[]Req
}

func newTimerList[Req named, Resp any](name string, items func(*batchReq) *[]Req, of func(*batchResp) []*Resp) list {
	return timerList[Req, Resp]{answers[Resp]{name, of}, items}
}

func (l timerList[Req, Resp]) deal(sp *splitter, number int, req *batchReq) {
	for i, item := range *l.items(req) {
		queue, id := item.Name()
		p := sp.partFor(l.list, queue, id)
		items := l.items(p.req)
		*items, p.origins[number] = append(*items, item), append(p.origins[number], uint32(i))
	}
}

func (l timerList[Req, Resp]) gather(whole, part *batchResp, origins []uint32) {
	to, from := l.of(whole), l.of(part)
	for i, origin := range origins {
		to[origin], from[i] = from[i], to[origin] // a swap, as both responses are used again
	}
}

type receipted interface {
	GetQueue() string
	GetReceipts() []*pb.Receipt
}

// A receiptList's items are each about many timers, which may have different targets.
type receiptList[Req receipted, Resp any] struct {
	answers[Resp]
	items   func(*batchReq) *[]Req
	newItem func(queue string, receipts []*pb.Receipt) Req
	stale   func(*Resp) *[]*pb.Receipt
}

func (l receiptList[Req, Resp]) deal(sp *splitter, number int, req *batchReq) {
	shares := map[*part][]*pb.Receipt{}
	for i, item := range *l.items(req) {
		clear(shares)
		for _, r := range item.GetReceipts() {
			p := sp.partFor(l.list, item.GetQueue(), r.GetId())
			shares[p] = append(shares[p], r)
		}
		if len(shares) == 0 { // someone must still check its queue
			shares[sp.partFor(l.list, item.GetQueue(), "")] = nil
		}
		for p, receipts := range shares {
			items := l.items(p.req)
			*items, p.origins[number] = append(*items, l.newItem(item.GetQueue(), receipts)), append(p.origins[number], uint32(i))
		}
	}
}

func (l receiptList[Req, Resp]) gather(whole, part *batchResp, origins []uint32) {
	for i, origin := range origins {
		stale := l.stale(l.of(whole)[origin])
		*stale = append(*stale, *l.stale(l.of(part)[i])...)
	}
}
