package spelling

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Decode reads the next JSON value into l, and returns the names of the members that are unknown.
// Unless the error is the decoder's own, the whole value has been read and dec can go on.
//
// A value of any kind is read as its text, so "5" and 5.0 are the number 5, and a payload may be
// an object. Null is no value.
func (c Columns) Decode(dec *jsontext.Decoder, l *Line) (unknown []string, err error) {
	if dec.PeekKind() != '{' {
		return nil, cmp.Or(dec.SkipValue(), errors.New(`it is not an object such as {"id": "a", "in": "30s"}`))
	}
	if _, err := dec.ReadToken(); err != nil {
		return nil, err
	}
	var seen uint64
	var firstErr error
	for dec.PeekKind() != '}' {
		name, err := dec.ReadValue()
		if err != nil {
			return nil, err
		}
		f := c.byName[string(name[1:len(name)-1])] // the usual case, which allocates nothing
		if f == nil {
			if f = c.Field(unquote(name)); f == nil {
				unknown = append(unknown, unquote(name))
			}
		}
		value, err := dec.ReadValue()
		switch {
		case err != nil:
			return nil, err
		case f == nil || firstErr != nil:
		case seen&f.bit != 0:
			firstErr = fmt.Errorf("%s is given twice", f.Name)
		default:
			seen |= f.bit
			firstErr = f.Set(l, f.textOf(value))
		}
	}
	_, err = dec.ReadToken()
	return unknown, cmp.Or(err, firstErr)
}

// setFromJSON is Set for a member of the settings, where a value that is empty is a mistake.
func (f *Field) setFromJSON(in reflect.Value, value jsontext.Value) error {
	to := in.Elem().FieldByIndex(f.index)
	switch text, kind := strings.TrimSpace(f.textOf(value)), value.Kind(); {
	case to.Kind() == reflect.String && kind != '"' && kind != 'n':
		return fmt.Errorf("%s is not a string", f.Name)
	case text == "" && to.Kind() == reflect.Pointer:
		return fmt.Errorf("%s is empty; null returns it to its default", f.Name)
	default:
		return f.set(in, text)
	}
}

func (f *Field) textOf(value jsontext.Value) string {
	const longestNumber = 30
	switch kind := value.Kind(); {
	case kind == '"':
		return unquote(value)
	case kind == 'n':
		return ""
	case kind == '0' && f.Name != "payload" && len(value) < longestNumber && bytes.ContainsAny(value, ".eE"):
		// Some writers put 42.0 or 1.9e12 for a whole number.
		if n, _, err := big.ParseFloat(string(value), 10, 128, big.ToZero); err == nil && n.IsInt() && n.MantExp(nil) <= 64 {
			return n.Text('f', 0)
		}
	}
	return string(value)
}

// unquote reads a string that the decoder has already checked.
func unquote(quoted []byte) string {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1])
	}
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return string(text)
}
