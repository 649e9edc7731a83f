package record

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func (op *Operation) appendTo(b []byte) []byte {
	switch op.Code {
	case OpHeader:
		return AppendHeader(b, op.Header)
	case OpQueue:
		return AppendQueue(b, op.Name)
	case OpPut:
		return append(AppendPut(b, op.Name, op.Status, len(op.Payload)), op.Payload...)
	case OpUpdate:
		return AppendUpdate(b, op.Name, op.Status)
	case OpRemove:
		return AppendRemove(b, op.Name)
	case OpSettings:
		return AppendSettings(b, op.Settings)
	case OpCut:
		return AppendCut(b)
	case OpHeld:
		return AppendHeld(b, op.Name, op.Held)
	default:
		return AppendPause(b, op.Paused)
	}
}

// everyDetail has a value of its own in each detail.
func everyDetail() (d Details) {
	for i, f := range layout {
		if !f.isText {
			*f.number(&d) = int64(i+1) << i
		} else {
			*f.text(&d) = string(rune('a' + i))
		}
	}
	return d
}

func TestEveryDetailComesBack(t *testing.T) {
	want := everyDetail()
	var got Details
	if !got.Decode(want.Encode(nil)) || got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if encoded := new(Details).Encode([]byte("old")); len(encoded) != 0 {
		t.Errorf("no details take %d bytes", len(encoded))
	}
}

func TestADetailFromANewerFormatIsRefused(t *testing.T) {
	if new(Details).Decode([]byte{0, 0x80, 0x80, 0x80, 0x80, 0x80, 0x01, 0x01}) {
		t.Error("an unknown detail was skipped")
	}
}

// FuzzDecode checks that whatever decodes also survives being encoded again.
func FuzzDecode(f *testing.F) {
	details := everyDetail()
	for _, op := range []Operation{
		{Code: OpHeader, Header: Header{1, -2, 3, 4}},
		{Code: OpQueue, Name: "q"},
		{Code: OpPut, Name: "rich", Status: Status{3, 1 << 61, Wall | 2, details.Encode(nil)}, Payload: []byte("payload")},
		{Code: OpUpdate, Name: "plain", Status: Status{4, 5, Dead | Sent | Stopped, nil}},
		{Code: OpRemove, Name: "gone"},
		{Code: OpPause, Paused: true},
		{Code: OpHeld, Name: "rich", Held: Held{3, 9, 1000}},
		{Code: OpCut},
		{Code: OpSettings, Settings: Settings{7, &pb.QueueSettings{Rate: new(0.5), Webhook: &pb.Webhook{Url: "u"}}}},
	} {
		f.Add(op.appendTo(nil))
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		for len(record) > 0 {
			var op, again Operation
			var err error
			if record, err = op.Decode(record); err != nil {
				return
			}
			encoded := op.appendTo(nil)
			if rest, err := again.Decode(encoded); err != nil || len(rest) > 0 || !cmp.Equal(op, again, cmp.Comparer(func(a, b *pb.QueueSettings) bool { return proto.Equal(a, b) })) {
				t.Fatalf("%+v came back as %+v, %v", op, again, err)
			}
			if _, err := again.Decode(encoded[:len(encoded)-1]); err == nil {
				t.Fatalf("%+v decodes without its last byte", op)
			}
		}
	})
}

func BenchmarkDetails(b *testing.B) {
	var encoded []byte
	for b.Loop() {
		encoded = (&Details{End: End{Ending: 1, EndedMs: 1 << 40}}).Encode(encoded)
		if !new(Details).Decode(encoded) {
			b.Fatal("malformed")
		}
	}
}

func TestOnlyHeadersAreTakenForOnlyHeaders(t *testing.T) {
	headers := Options{Headers: "\x01k\x01v"}
	if !HasOnlyHeaders((&Details{Options: headers}).Encode(nil)) || HasOnlyHeaders(nil) {
		t.Error("it mistakes headers alone, or no details")
	}
	for i, other := range layout {
		d := Details{Options: headers}
		if other.isText {
			*other.text(&d) = headers.Headers
		} else {
			*other.number(&d) = 1
		}
		if got := HasOnlyHeaders(d.Encode(nil)); got != (d == Details{Options: headers}) {
			t.Errorf("with detail %d it says %v", i, got)
		}
	}
}
