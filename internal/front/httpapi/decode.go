package httpapi

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"io"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/timerd/timerd/internal/refusal"
)

// readQuery reads the names in the path, and sets each field of q from the parameter of its name.
func readQuery[Query any](x *exchange, q *Query) *refusal.Error {
	x.queue, x.id = x.r.PathValue("queue"), x.r.PathValue("id")
	if x.r.URL.RawQuery == "" {
		return nil
	}
	params, err := url.ParseQuery(x.r.URL.RawQuery)
	if err != nil {
		return refusal.Invalid("the query is malformed: %v", err)
	}
	fields := fieldsOf(reflect.TypeFor[Query]())
	for name, values := range params {
		field, known := fields.named(name)
		switch {
		case len(values) > 1:
			return refusal.Invalid("the parameter %.40q is given twice", name)
		// A browser cannot put "." or ".." in a path, however it is encoded.
		case name == "queue" && x.queue == "-":
			x.queue = values[0]
		case name == "id" && x.id == "-":
			x.id = values[0]
		case !known:
			return refusal.Invalid("the parameter %.40q is unknown; this request takes %s", name, fields)
		default:
			if err := setText(reflect.ValueOf(q).Elem().FieldByIndex(field.Index), values[0]); err != nil {
				return refusal.Invalid("%s is %.40q; it must be %s", name, values[0], wanted(field.Type))
			}
		}
	}
	return nil
}

func setText(field reflect.Value, text string) error {
	switch field.Kind() {
	case reflect.Bool:
		on, err := strconv.ParseBool(cmp.Or(text, "true")) // as in ?force
		field.SetBool(on)
		return err
	case reflect.Uint32, reflect.Uint64:
		n, err := strconv.ParseUint(text, 10, field.Type().Bits())
		field.SetUint(n)
		return err
	}
	field.SetString(text)
	return nil
}

// A selfReader is a body that is more than one plain object.
type selfReader interface {
	read(x *exchange, text []byte) *refusal.Error
}

// readBody reads JSON whatever the Content-Type, as curl -d calls it a form. No body is an empty object.
func readBody[Body any](x *exchange, body *Body) *refusal.Error {
	text := bytes.TrimSpace(bytes.TrimPrefix(x.body, []byte("\uFEFF")))
	if len(text) == 0 {
		text = []byte("{}")
	}
	if !utf8.Valid(text) {
		return refusal.Invalid("the body is not UTF-8; give bytes that are not text as payload_base64")
	}
	return decode(x, text, body)
}

func decode[Value any](x *exchange, text []byte, v *Value) *refusal.Error {
	if self, ok := any(v).(selfReader); ok {
		return self.read(x, text)
	}
	return explain(json.Unmarshal(text, v, json.RejectUnknownMembers(true)), reflect.TypeFor[Value]())
}

// explain puts an error from decoding a value of type t in the terms of whoever wrote the JSON.
func explain(err error, t reflect.Type) *refusal.Error {
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return refusal.Invalid("%.40q is given twice", syntax.JSONPointer.LastToken())
		}
		return refusal.Invalid("the body is not valid JSON: at byte %d, %v", syntax.ByteOffset, syntax.Err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return refusal.Invalid("the body is not valid JSON: it ends too soon")
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return refusal.Invalid("%v", err)
	}
	name := cmp.Or(strings.TrimPrefix(string(wrong.JSONPointer), "/"), "the body")
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return refusal.Invalid("the field %.40q is unknown; this request takes %s", name, fieldsOf(t))
	case wrong.JSONKind == '"' && wrong.Err != nil && isText(wrong.GoType):
		return refusal.Invalid("%.40s: %v", name, wrong.Err)
	}
	return refusal.Invalid("%.40s must be %s", name, wanted(wrong.GoType))
}

func isText(t reflect.Type) bool {
	return t != nil && reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func wanted(t reflect.Type) string {
	switch {
	case t == nil:
	case t == durationType:
		return `a string with a unit, such as "30s"`
	case t.Kind() == reflect.String || isText(t):
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Uint32:
		return "a whole number"
	case t.Kind() == reflect.Uint64:
		return `a string of digits, such as "42"`
	case t == bytesType:
		return "a string in base64"
	case t.Kind() == reflect.Slice:
		return "an array"
	}
	return "an object"
}

// A field is a member of a JSON object.
type field struct {
	reflect.StructField
	name, options string
}

type fields []field

func fieldsOf(t reflect.Type) (all fields) {
	for _, f := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			all = append(all, field{f, name, options})
		}
	}
	return all
}

func (all fields) named(name string) (field, bool) {
	for _, f := range all {
		if f.name == name {
			return f, true
		}
	}
	return field{}, false
}

func (all fields) String() string {
	names := make([]string, len(all))
	for i, f := range all {
		names[i] = f.name
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// decoderOf leaves duplicate names to whoever reads the values. Put it back in decoders.
func decoderOf(text []byte) *jsontext.Decoder {
	dec := decoders.Get().(*jsontext.Decoder)
	dec.Reset(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
	return dec
}

func expectEnd(dec *jsontext.Decoder, text []byte) error {
	if end := dec.InputOffset(); end < int64(len(text)) {
		return fmt.Errorf("the body goes on after its first value, at byte %d; send several as one array", end)
	}
	return nil
}
