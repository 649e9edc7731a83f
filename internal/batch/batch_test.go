package batch

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestTheTableMatchesTheProto(t *testing.T) {
	items, answers := new(request).ProtoReflect().Descriptor().Fields(), new(response).ProtoReflect().Descriptor().Fields()
	if items.Len()-1 != len(Lists) || items.ByName("caller") == nil || answers.ByNumber(errorsField).Name() != "errors" {
		t.Fatalf("a request has %d lists, and the table %d", items.Len()-1, len(Lists))
	}
	for i, l := range Lists {
		item, answer := items.ByName(protoreflect.Name(l.Name())), answers.ByName(protoreflect.Name(l.Name()))
		if int(l.Number()) != i+1 || item.Number() != l.Number() || answer.Number() != l.Number() {
			t.Errorf("%s is out of place", l.Name())
		}
		if field := item.Message().Fields().ByName("receipts"); l.hasReceipts() != (field != nil) || field != nil && field.Number() != receiptsField {
			t.Errorf("%s has the receipts %v", l.Name(), field)
		}
		req, resp := new(request), new(response)
		req.ProtoReflect().Mutable(item).List().AppendMutable()
		if Blank(resp, req); l.Len(req) != 1 || Size(req) != 1 || resp.ProtoReflect().Get(answer).List().Len() != 1 {
			t.Errorf("%s: {%v} is answered by {%v}", l.Name(), req, resp)
		}
	}
}

func encode(t testing.TB, m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func decodeResponse(req *request, encoded []byte) (*response, error) {
	resp := new(response)
	Blank(resp, req)
	return resp, ReadResponse(encoded, LengthsOf(req),
		func(l List, i int, answer []byte) error { return l.DecodeAnswer(resp, i, answer) },
		func(_ List, e *pb.Error) { resp.Errors = append(resp.Errors, e) })
}

var (
	twoStops = Stops.Of(&pb.StopRequest{}, &pb.StopRequest{})
	oneFails = &response{
		Stops:  []*pb.StopResponse{{Outcome: pb.Outcome_OUTCOME_IN_TIME}, {}},
		Errors: []*pb.Error{{List: "stops", Index: 1, Reason: pb.ReasonInvalidArgument}},
	}
)

func TestUnknownFieldsOfAResponseAreIgnored(t *testing.T) {
	for _, number := range []protowire.Number{errorsField - 1, errorsField + 1, 1000} {
		text := protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), "from a later version")
		integer := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), 7)
		got, err := decodeResponse(twoStops, slices.Concat(text, encode(t, oneFails), integer))
		if err != nil || !proto.Equal(got, oneFails) {
			t.Errorf("with field %d: {%v}, %v", number, got, err)
		}
	}
}

func TestAResponseMustAnswerExactlyWhatWasSent(t *testing.T) {
	for name, resp := range map[string]*response{
		"too few":          {Stops: oneFails.Stops[:1]},
		"too many":         {Stops: slices.Repeat(oneFails.Stops, 2)},
		"another list":     {Stops: oneFails.Stops, Acks: []*pb.AckResponse{{}}},
		"an unsent item":   {Stops: oneFails.Stops, Errors: []*pb.Error{{List: "stops", Index: 2}}},
		"an unknown error": {Stops: oneFails.Stops, Errors: []*pb.Error{{List: "later"}}},
	} {
		if _, err := decodeResponse(twoStops, encode(t, resp)); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func FuzzReadResponseAgreesWithTheGeneratedDecoder(f *testing.F) {
	f.Add(encode(f, oneFails))
	f.Fuzz(func(t *testing.T, b []byte) {
		got, err := decodeResponse(twoStops, b)
		var want response
		if err != nil || want.UnmarshalVT(b) != nil {
			return
		}
		if want.ProtoReflect().SetUnknown(nil); !proto.Equal(got, &want) {
			t.Fatalf("got {%v}, want {%v}", got, &want)
		}
	})
}
