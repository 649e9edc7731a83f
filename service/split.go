package service

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// A target applies batches: this node, another, or a refusal.
type target interface {
	// apply keeps no part of req. It is called for a stream's requests in their order.
	apply(ctx context.Context, req *pb.BatchRequest) reply
}

// A refuser is a target that fails everything.
type refuser struct{ err *refusal.Error }

func (r refuser) apply(_ context.Context, req *pb.BatchRequest) reply { return refuse(req, r.err) }

// A router picks the target of an item or a receipt. Targets must be comparable.
type router func(list, queue, id string) target

// split gives each target its items, and gathers the answers in req's order.
func split(ctx context.Context, req *pb.BatchRequest, route router) reply {
	sp := splitter{route: route, parts: map[target]*part{}}
	for i, l := range lists {
		l.deal(&sp, i, req)
	}
	if len(sp.order) == 1 {
		return sp.order[0].target.apply(ctx, req)
	}
	for _, p := range sp.order {
		p.reply = p.target.apply(ctx, p.req)
		p.reply.commit.Start()
		p.req = nil
	}
	whole := newReply()
	queue.Blank(whole.BatchResponse, req)
	whole.gather = func(ctx context.Context) {
		for _, p := range sp.order {
			p.reply.settle(ctx)
			for i, l := range lists {
				l.gather(whole.BatchResponse, p.reply.BatchResponse, p.origins[i])
			}
			p.gatherErrors(whole.BatchResponse)
			p.reply.release()
		}
		sp.mergeErrors(whole.BatchResponse)
	}
	return whole
}

type splitter struct {
	route router
	parts map[target]*part
	order []*part
}

// A part is one target's share of a batch.
type part struct {
	target  target
	req     *pb.BatchRequest
	origins [listCount][]uint32 // for each of its items, the place in the whole batch
	reply   reply
}

func (sp *splitter) partFor(list, queue, id string) *part {
	t := sp.route(list, queue, id)
	p := sp.parts[t]
	if p == nil {
		p = &part{target: t, req: new(pb.BatchRequest)}
		sp.parts[t], sp.order = p, append(sp.order, p)
	}
	return p
}

func (p *part) gatherErrors(whole *pb.BatchResponse) {
	for _, e := range p.reply.Errors {
		e.Index = p.origins[listNumbers[e.List]][e.Index]
		whole.Errors = append(whole.Errors, e)
	}
}

// mergeErrors puts errors in order, and leaves one for an Ack or Extend whose
// receipts went to several targets. If only some of those did nothing, the
// item was applied in part, which ABORTED would deny.
func (sp *splitter) mergeErrors(whole *pb.BatchResponse) {
	slices.SortStableFunc(whole.Errors, func(a, b *pb.Error) int {
		return cmp.Or(cmp.Compare(listNumbers[a.List], listNumbers[b.List]), cmp.Compare(a.Index, b.Index))
	})
	merged := whole.Errors[:0]
	for rest := whole.Errors; len(rest) > 0; {
		e, list := rest[0], listNumbers[rest[0].List]
		untouched := 0
		for _, p := range sp.order {
			if _, found := slices.BinarySearch(p.origins[list], e.Index); found {
				untouched--
			}
		}
		for ; len(rest) > 0 && rest[0].List == e.List && rest[0].Index == e.Index; rest = rest[1:] {
			if rest[0].Reason == pb.ReasonNotServing {
				untouched++
			}
		}
		if e.Reason == pb.ReasonNotServing && untouched < 0 {
			e = refusal.OutcomeUnknown.Item(e.List, int(e.Index))
		}
		lists[list].withdrawItem(whole, e.Index)
		merged = append(merged, e)
	}
	whole.Errors = merged
}
