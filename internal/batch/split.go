package batch

import (
	"cmp"
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// A Part is the items of a batch that go to one place.
type Part struct {
	Request  *request
	Response *response // the caller sets it before Merge

	origins [listCount][]uint32 // where each of its items is in the whole batch
}

// Split sorts req's items, and their receipts one by one, by where they go.
// It returns each place and its part.
func Split[Place comparable](req *request, placeOf func(list List, queue, id string) Place) (places []Place, parts []*Part) {
	partFor := func(list List, queue, id string) *Part {
		place := placeOf(list, queue, id)
		i := slices.Index(places, place) // they are few
		if i < 0 {
			i, places, parts = len(places), append(places, place), append(parts, &Part{Request: &request{Caller: req.Caller}})
		}
		return parts[i]
	}
	for _, l := range Lists {
		if l.Len(req) > 0 {
			l.split(req, partFor)
		}
	}
	return places, parts
}

// Merge moves the parts' answers and errors to their places in a blank response to the whole batch.
func Merge(whole *response, parts []*Part) {
	var failures []*pb.Error
	for _, p := range parts {
		for i, l := range Lists {
			l.merge(whole, p.Response, p.origins[i])
		}
		for _, e := range p.Response.Errors {
			e.Index = p.origins[Named(e.List).Number()-1][e.Index]
			failures = append(failures, e)
		}
	}
	slices.SortStableFunc(failures, byItem)
	for len(failures) > 0 {
		n := 1
		for n < len(failures) && byItem(failures[0], failures[n]) == 0 {
			n++
		}
		e := oneError(failures[:n], parts)
		Named(e.List).clearAnswer(whole, int(e.Index))
		whole.Errors, failures = append(whole.Errors, e), failures[n:]
	}
}

func byItem(a, b *pb.Error) int {
	if a.List != b.List {
		return cmp.Compare(Named(a.List).Number(), Named(b.List).Number())
	}
	return cmp.Compare(a.Index, b.Index)
}

// oneError chooses among the errors of an item whose receipts may have gone to several places.
// NOT_SERVING promises that nothing changed, so it stands only if every one of those places gave it.
func oneError(failures []*pb.Error, parts []*Part) *pb.Error {
	first := failures[0]
	if first.Reason != pb.ReasonNotServing {
		return first
	}
	var asked, unchanged int
	for _, p := range parts {
		if _, found := slices.BinarySearch(p.origins[Named(first.List).Number()-1], first.Index); found {
			asked++
		}
	}
	for _, e := range failures {
		if e.Reason == pb.ReasonNotServing {
			unchanged++
		}
	}
	if unchanged < asked {
		return refusal.OutcomeUnknown.Item(first.List, int(first.Index))
	}
	return first
}

// FailAll takes back every answer in resp. An item that never reached a timer keeps its own error.
func FailAll(resp *response, err *refusal.Error) {
	type item struct {
		list  string
		index int
	}
	kept := map[item]*pb.Error{}
	for _, e := range resp.Errors {
		if e.Reason == pb.ReasonInvalidArgument || e.Reason == pb.ReasonPermissionDenied || e.Reason == pb.ReasonNotServing {
			kept[item{e.List, int(e.Index)}] = e
		}
	}
	resp.Errors = nil
	for _, l := range Lists {
		for i := range l.answerCount(resp) {
			l.clearAnswer(resp, i)
			e := kept[item{l.Name(), i}]
			if e == nil {
				e = err.Item(l.Name(), i)
			}
			resp.Errors = append(resp.Errors, e)
		}
	}
}
