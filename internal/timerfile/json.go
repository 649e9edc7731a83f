package timerfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Columns.Decode finds a field that is given twice, at less cost than the decoder would.
var jsonOptions = jsontext.AllowDuplicateNames(true)

// readLines reads JSON Lines, in which a malformed line spoils no other.
func (r *Reader) readLines(in io.Reader) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 256<<10), maxRecord)
	var (
		dec    jsontext.Decoder
		buf    bytes.Buffer
		record Record
	)
	number := 1
	for ; lines.Scan(); number++ {
		src := bytes.TrimSpace(lines.Bytes())
		if len(src) == 0 {
			continue
		}
		buf = *bytes.NewBuffer(src) // the decoder reads a bytes.Buffer in place
		dec.Reset(&buf, jsonOptions)
		record = Record{Place: Place{"line", number}}
		record.Unknown, record.Err = r.Columns.Decode(&dec, &record.Line)
		if e, ok := errors.AsType[*jsontext.SyntacticError](record.Err); ok {
			record.Err = fmt.Errorf("it is not one whole JSON object: %w, after %d bytes", e.Err, e.ByteOffset)
			if !utf8.Valid(src) {
				record.Err = errNotUTF8
			}
		} else if record.Err == nil && int(dec.InputOffset()) < len(src) {
			record.Err = fmt.Errorf("it is not one whole JSON object: more follows after %d bytes", dec.InputOffset())
		}
		if err := r.Record(&record); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over %d bytes; give each timer a line of its own", number, maxRecord)
	}
	return lines.Err()
}

// readValues reads objects however they are laid out, and arrays of them.
func (r *Reader) readValues(in io.Reader) error {
	limit := &recordLimit{in: in}
	dec := jsontext.NewDecoder(limit, jsonOptions)
	var item jsontext.Decoder
	var record Record
	for number := 1; ; {
		var value jsontext.Value
		var err error
		if kind := dec.PeekKind(); kind == ']' || kind == '[' && dec.StackDepth() == 0 {
			_, err = dec.ReadToken()
		} else {
			value, err = dec.ReadValue()
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
				err = fmt.Errorf("the JSON is malformed or cut short: %w, after %d bytes", e.Err, e.ByteOffset)
			}
			return fmt.Errorf("item %d: %w", number, err)
		case value == nil:
			continue
		}
		item.Reset(bytes.NewBuffer(value), jsonOptions)
		record = Record{Place: Place{"item", number}}
		record.Unknown, record.Err = r.Columns.Decode(&item, &record.Line)
		if err := r.Record(&record); err != nil {
			return err
		}
		number, limit.used = number+1, 0
	}
}
