package client

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// fill gives each field of m a value of its own, so a field that is added to the API is tested at once.
func fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		switch f := m.Descriptor().Fields().Get(i); {
		case f.IsMap():
			m.Mutable(f).Map().Set(protoreflect.ValueOf("name").MapKey(), protoreflect.ValueOf("value"))
		case f.Kind() == protoreflect.MessageKind:
			fill(m.Mutable(f).Message())
		default:
			m.Set(f, protoreflect.ValueOf(map[protoreflect.Kind]any{
				protoreflect.BoolKind: true, protoreflect.StringKind: f.TextName(), protoreflect.BytesKind: []byte{1},
				protoreflect.EnumKind: protoreflect.EnumNumber(i + 1), protoreflect.DoubleKind: 0.5,
				protoreflect.Int64Kind: int64(i + 1), protoreflect.Uint32Kind: uint32(i + 1), protoreflect.Uint64Kind: uint64(i + 1),
			}[f.Kind()]))
		}
	}
}

func TestAListedTimerIsRestoredWithEveryField(t *testing.T) {
	want := new(pb.Timer)
	fill(want.ProtoReflect())
	listed := timerFromProto(want)
	if want.Generation = 0; !proto.Equal(listed.proto(), want) {
		t.Errorf("got  %v\nwant %v", listed.proto(), want)
	}
}

func TestSettingsThatWereReadAreSentBackWhole(t *testing.T) {
	want := new(pb.QueueSettings)
	fill(want.ProtoReflect())
	read := settingsFromProto(want)
	want.Webhook.RotateSecret, want.Webhook.PreviousSecret, want.Webhook.PreviousSecretUntilMs = false, "", 0 // these go one way
	if got, err := read.proto(); err != nil || !proto.Equal(got, want) {
		t.Errorf("got  %v, %v\nwant %v", got, err, want)
	}
}
