package httpapi

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/spelling"
)

// maxItems is the largest batch that any server takes.
const maxItems = pb.DefaultMaxBatch

// An array is a body of items that succeed or fail alone, so each is decoded on its own.
type array[Item any] []jsontext.Value

func (a *array[Item]) read(x *exchange, text []byte) *refusal.Error {
	if text[0] != '[' {
		return refusal.Invalid("the body must be an array")
	}
	dec := decoderOf(text)
	defer decoders.Put(dec)
	_, err := dec.ReadToken()
	size := 0
	for ; err == nil && dec.PeekKind() != ']'; size++ {
		var item jsontext.Value
		if item, err = dec.ReadValue(); err == nil && size < maxItems { // past that they are only counted
			end := int(dec.InputOffset())
			*a = append(*a, text[end-len(item):end])
		}
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return cmp.Or(explain(cmp.Or(err, expectEnd(dec, text)), nil), x.call.CheckSize(size))
}

type results struct {
	Results []result `json:"results" help:"One for each item, in order."`
}

// A result has a change, or else an error.
type result struct {
	ID string `json:"id"`
	*spelling.Change
	Error *web.Problem `json:"error,omitzero"`
}

// applyEach makes one batch of the items that can be read.
func applyEach[In, Item, Answer any](x *exchange, items array[In], op *batch.Op[Item, Answer],
	spell func(queue, id string, answer *Answer) spelling.Change, convert func(*In) (id string, item *Item, refused *refusal.Error),
) *results {
	all := make([]result, len(items))
	var sent []*Item
	var places []*result
	for i, text := range items {
		var in In
		unread := decode(x, text, &in)
		id, item, refused := convert(&in) // even if unread, for the id
		if all[i].ID, refused = id, cmp.Or(unread, refused); refused != nil {
			all[i].Error = web.ProblemOf(refused, 0)
		} else {
			sent, places = append(sent, item), append(places, &all[i])
		}
	}
	reply := x.call.Apply(x.ctx, op.Of(sent...), len(x.body), &x.memory)
	defer reply.Release()
	reply.Sync(x.ctx)
	x.memory.Resize(x.call.Cost(int64(len(x.body)))) // results take more than the answers that Apply has left room for
	x.metrics.CountFailures(reply.Errors)
	for _, e := range reply.Errors {
		places[e.Index].Error = web.ProblemOf(&refusal.Error{Reason: e.Reason, Message: e.Message}, 0)
	}
	for i, r := range places {
		if r.Error == nil {
			r.Change = new(spell(x.queue, r.ID, op.TakeAnswer(reply.BatchResponse, i)))
		}
	}
	return &results{all}
}
