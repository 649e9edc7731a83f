package service_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/timetext"
)

// This file turns messages into JSON and back by the rules of docs/http.md, and shares no code with the server's spelling.

type object = map[string]any

var (
	renamed   = map[string]string{"delay_ms": "in", "id_prefix": "prefix", "previous": "outcome"}
	instants  = []string{"at_ms", "not_before_ms", "until_ms", "due_before_ms"}
	flattened = []string{"options", "filter", "schedule"}
)

func jsonName(f protoreflect.FieldDescriptor) string {
	if name, ok := renamed[string(f.Name())]; ok {
		return name
	}
	return strings.TrimSuffix(string(f.Name()), "_ms")
}

func enumName(f protoreflect.FieldDescriptor, number protoreflect.EnumNumber) string {
	values := f.Enum().Values()
	prefix := strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(values.ByNumber(number).Name()), prefix))
}

func jsonOf(m proto.Message) object {
	o := object{}
	for f, v := range m.ProtoReflect().Range {
		switch name := jsonName(f); {
		case f.IsMap():
			pairs := object{}
			for key, value := range v.Map().Range {
				pairs[key.String()] = value.String()
			}
			o[name] = pairs
		case f.IsList():
			var items []any
			for i := range v.List().Len() {
				items = append(items, jsonValue(f, v.List().Get(i)))
			}
			o[name] = items
		case slices.Contains(flattened, name):
			maps.Copy(o, jsonOf(v.Message().Interface()))
		case f.Kind() == protoreflect.BytesKind && !utf8.Valid(v.Bytes()):
			o[name+"_base64"] = v.Bytes()
		default:
			o[name] = jsonValue(f, v)
		}
	}
	return o
}

func jsonValue(f protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch f.Kind() {
	case protoreflect.MessageKind:
		if r, ok := v.Message().Interface().(*pb.Receipt); ok {
			return base64.RawURLEncoding.EncodeToString(append(binary.AppendUvarint(binary.AppendUvarint(nil, r.Generation), r.Delivery), r.Id...))
		}
		return jsonOf(v.Message().Interface())
	case protoreflect.EnumKind:
		return enumName(f, v.Enum())
	case protoreflect.BytesKind:
		return string(v.Bytes())
	case protoreflect.Uint64Kind:
		return v.String()
	case protoreflect.Int64Kind:
		if slices.Contains(instants, string(f.Name())) {
			return time.UnixMilli(v.Int()).Format(time.RFC3339Nano)
		}
		return fmt.Sprint(min(v.Int(), math.MaxInt64/int64(time.Second)*1000), "ms")
	}
	return v.Interface()
}

func receiptFrom(text string) *pb.Receipt {
	b, _ := base64.RawURLEncoding.DecodeString(text)
	generation, n := binary.Uvarint(b)
	delivery, m := binary.Uvarint(b[n:])
	return &pb.Receipt{Id: string(b[n+m:]), Generation: generation, Delivery: delivery}
}

func fill(m protoreflect.Message, o object) {
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		f := fields.Get(i)
		value := o[jsonName(f)]
		if value == nil {
			value = o[string(f.Name())]
		}
		switch encoded, isBinary := o[jsonName(f)+"_base64"].(string); {
		case isBinary:
			b, _ := base64.StdEncoding.DecodeString(encoded)
			m.Set(f, protoreflect.ValueOfBytes(b))
		case slices.Contains(flattened, jsonName(f)):
			if fill(m.Mutable(f).Message(), o); proto.Size(m.Get(f).Message().Interface()) == 0 {
				m.Clear(f)
			}
		case value == nil:
		case f.IsMap():
			for key, text := range value.(object) {
				m.Mutable(f).Map().Set(protoreflect.ValueOf(key).MapKey(), protoreflect.ValueOf(text))
			}
		case f.IsList():
			for _, item := range value.([]any) {
				list := m.Mutable(f).List()
				list.Append(protoValue(f, list.NewElement(), item))
			}
		default:
			m.Set(f, protoValue(f, m.NewField(f), value))
		}
	}
}

func protoValue(f protoreflect.FieldDescriptor, blank protoreflect.Value, value any) protoreflect.Value {
	text, isText := value.(string)
	number, _ := value.(float64)
	switch f.Kind() {
	case protoreflect.MessageKind:
		if isText {
			return protoreflect.ValueOfMessage(receiptFrom(text).ProtoReflect())
		}
		fill(blank.Message(), value.(object))
		return blank
	case protoreflect.EnumKind:
		for n := range protoreflect.EnumNumber(f.Enum().Values().Len()) {
			if enumName(f, n) == text {
				return protoreflect.ValueOfEnum(n)
			}
		}
	case protoreflect.BoolKind:
		stale, _ := value.([]any)
		return protoreflect.ValueOfBool(value == true || len(stale) > 0)
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(text))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(uint32(number))
	case protoreflect.Uint64Kind:
		n, _ := strconv.ParseUint(text, 10, 64)
		return protoreflect.ValueOfUint64(n + uint64(number))
	case protoreflect.Int64Kind:
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return protoreflect.ValueOfInt64(at.UnixMilli())
		}
		d, _ := timetext.ParseDuration(text)
		return protoreflect.ValueOfInt64(d.Milliseconds() + int64(number))
	}
	return protoreflect.ValueOf(value)
}
