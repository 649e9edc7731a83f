package batch

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// An Op is one operation: where its items and answers lie in a batch, and which timers an item is about.
type Op[Item, Answer any] struct {
	name    string
	number  protowire.Number
	role    Role
	items   func(*request) *[]*Item
	answers func(*response) *[]*Answer

	// An item is about one timer,
	timer func(*Item) (queue, id string)
	// or else carries many receipts, some of which come back in its answer.
	receipts func(*Item) (queue string, list *receipts)
	returned []func(*Answer) *receipts
}

// Name implements List.
func (o *Op[Item, Answer]) Name() string { return o.name }

// Number implements List.
func (o *Op[Item, Answer]) Number() protowire.Number { return o.number }

// Role implements List.
func (o *Op[Item, Answer]) Role() Role { return o.role }

// Len implements List.
func (o *Op[Item, Answer]) Len(req *request) int { return len(*o.items(req)) }

// Queue implements List.
func (o *Op[Item, Answer]) Queue(req *request, index int) (queue string) {
	if item := (*o.items(req))[index]; o.hasReceipts() {
		queue, _ = o.receipts(item)
	} else {
		queue, _ = o.timer(item)
	}
	return queue
}

// Of makes a batch of these items alone.
func (o *Op[Item, Answer]) Of(items ...*Item) *request {
	req := new(request)
	*o.items(req) = items
	return req
}

// TakeAnswer removes an answer from resp, so that it stays as it is when resp is used again.
func (o *Op[Item, Answer]) TakeAnswer(resp *response, index int) *Answer {
	answers := *o.answers(resp)
	answer := answers[index]
	answers[index] = nil
	return answer
}

// DecodeAnswer implements List.
func (o *Op[Item, Answer]) DecodeAnswer(resp *response, index int, encoded []byte) error {
	return any((*o.answers(resp))[index]).(interface{ UnmarshalVT([]byte) error }).UnmarshalVT(encoded)
}

func (o *Op[Item, Answer]) hasReceipts() bool { return o.receipts != nil }

func (o *Op[Item, Answer]) receiptsOf(req *request, index int) *receipts {
	_, list := o.receipts((*o.items(req))[index])
	return list
}

func (o *Op[Item, Answer]) blank(resp *response, n int) {
	list := o.answers(resp)
	if n == 0 && len(*list) == 0 {
		return
	}
	*list = slices.Grow((*list)[:0], n)[:n]
	var fresh []Answer // one allocation for all that are missing
	for i, answer := range *list {
		if answer != nil {
			*answer = *new(Answer)
			continue
		}
		if len(fresh) == 0 {
			fresh = make([]Answer, n-i)
		}
		(*list)[i], fresh = &fresh[0], fresh[1:]
	}
}

func (o *Op[Item, Answer]) answerCount(resp *response) int { return len(*o.answers(resp)) }

func (o *Op[Item, Answer]) clearAnswer(resp *response, index int) {
	*(*o.answers(resp))[index] = *new(Answer)
}

func (o *Op[Item, Answer]) detach(resp *response) {
	for _, returned := range o.returned {
		for _, answer := range *o.answers(resp) {
			list := *returned(answer)
			for i, r := range list {
				list[i] = &pb.Receipt{Id: strings.Clone(r.Id), Generation: r.Generation, Delivery: r.Delivery}
			}
		}
	}
}

func (o *Op[Item, Answer]) split(req *request, partFor func(list List, queue, id string) *Part) {
	add := func(p *Part, item *Item, origin int) {
		items, origins := o.items(p.Request), &p.origins[o.number-1]
		if *items == nil { // most parts then never grow
			room := min(o.Len(req)/2+1, 256)
			*items, *origins = make([]*Item, 0, room), make([]uint32, 0, room)
		}
		*items, *origins = append(*items, item), append(*origins, uint32(origin))
	}
	shares := map[*Part]receipts{}
	for i, item := range *o.items(req) {
		if !o.hasReceipts() {
			queue, id := o.timer(item)
			add(partFor(o, queue, id), item, i)
			continue
		}
		clear(shares)
		queue, all := o.receipts(item)
		for _, r := range *all {
			p := partFor(o, queue, r.GetId())
			shares[p] = append(shares[p], r)
		}
		if len(shares) == 0 { // some part must still check its queue
			shares[partFor(o, queue, "")] = nil
		}
		for p, share := range shares {
			copied := *item // with all its other fields
			_, list := o.receipts(&copied)
			*list = share
			add(p, &copied, i)
		}
	}
}

func (o *Op[Item, Answer]) merge(whole, part *response, origins []uint32) {
	to, from := *o.answers(whole), *o.answers(part)
	for i, origin := range origins {
		if !o.hasReceipts() {
			*to[origin] = *from[i] // swapping pointers would scatter the answers of responses that are used again
		}
		for _, returned := range o.returned {
			list := returned(to[origin])
			*list = append(*list, *returned(from[i])...)
		}
	}
}
