package service

import (
	"context"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// A reply is the answer to a batch, which may not be sent until it has settled.
// It keeps no part of the request.
type reply struct {
	*pb.BatchResponse
	commit queue.Commit
	// gather, if set, waits for the parts of a batch that was split, and fills in the response.
	gather func(context.Context)
}

func newReply() reply { return reply{BatchResponse: responses.Get().(*pb.BatchResponse)} }

// refuse fails every item of req.
func refuse(req *pb.BatchRequest, err *refusal.Error) reply {
	r := newReply()
	queue.Blank(r.BatchResponse, req)
	failAll(r.BatchResponse, err)
	return r
}

func (r reply) settled() bool { return r.gather == nil && r.commit.Done() }

// settle returns once the response is fit to send.
func (r reply) settle(ctx context.Context) {
	if r.gather != nil {
		r.gather(ctx)
	}
	if err := r.commit.Wait(ctx); err != nil {
		failAll(r.BatchResponse, err)
	}
	for _, e := range r.Errors {
		e.Code = int32(codeOf[e.Reason])
	}
}

func (r reply) release() {
	r.Errors = nil
	responses.Put(r.BatchResponse)
}

// failAll withdraws every answer. An item that never reached a timer keeps its own error.
func failAll(resp *pb.BatchResponse, err *refusal.Error) {
	type item struct {
		list  string
		index uint32
	}
	kept := map[item]*pb.Error{}
	for _, e := range resp.Errors {
		if e.Reason == pb.ReasonInvalidArgument || e.Reason == pb.ReasonPermissionDenied || e.Reason == pb.ReasonNotServing {
			kept[item{e.List, e.Index}] = e
		}
	}
	resp.Errors = nil
	for _, l := range lists {
		for i := range l.withdraw(resp) {
			e := kept[item{l.name(), uint32(i)}]
			if e == nil {
				e = err.Item(l.name(), i)
			}
			resp.Errors = append(resp.Errors, e)
		}
	}
}

// ownReceipts replaces receipts that belong to a request with copies.
func ownReceipts(receipts []*pb.Receipt) {
	for i, r := range receipts {
		receipts[i] = &pb.Receipt{Id: strings.Clone(r.Id), Generation: r.Generation, Delivery: r.Delivery}
	}
}
