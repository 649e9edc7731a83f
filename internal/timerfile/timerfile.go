// Package timerfile reads files of timers as a stream: JSON Lines, a JSON array, or a table
// with a header. It tells them apart by how they start.
package timerfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/timerd/timerd/internal/spelling"
)

// maxRecord fits the largest request with every byte escaped as \u0000.
const maxRecord = 32 << 20

var (
	errNotUTF8 = errors.New("it is not UTF-8; save the file as UTF-8")
	errTooLong = fmt.Errorf("one entry is over %d bytes; look for a quote that is not closed", maxRecord)
)

// A Place is where a record is in its file.
type Place struct {
	Unit   string // "line", or "item" in JSON that is not a line to a timer
	Number int
}

func (p Place) String() string { return fmt.Sprint(p.Unit, " ", p.Number) }

// A Record is one entry of a file.
type Record struct {
	spelling.Line
	Place   Place
	Unknown []string // the JSON members that were not read
	Err     error    // what is wrong with this record alone
}

// A Reader says how to read a file.
type Reader struct {
	Columns spelling.Columns
	// Header is told of a table's header before any record: its line, and the columns that will not be read.
	Header func(line int, unknown []string) error
	// Record is given each entry in turn. It must not keep the pointer.
	Record func(*Record) error
}

// Read reads in to its end. It stops at an error of a callback, or one that spoils the rest of the file.
func (r *Reader) Read(in io.Reader) error {
	text := bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), 256<<10)
	head, err := text.Peek(64 << 10)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	switch first = bytes.TrimSpace(first); {
	case bytes.HasPrefix(first, []byte("PK\x03\x04")):
		return errors.New("it is a workbook or a zip archive; save it as CSV")
	case bytes.HasPrefix(first, []byte("\x1f\x8b")):
		return errors.New("it is compressed; pass it through gunzip")
	case bytes.IndexByte(first, 0) >= 0:
		return errNotUTF8
	case bytes.HasPrefix(first, []byte("[")), string(first) == "{":
		return r.readValues(text)
	case len(first) == 0, first[0] == '{':
		return r.readLines(text)
	}
	layout, err := r.findHeader(head)
	switch {
	case err == nil:
		return r.readTable(text, layout)
	case bytes.Contains(head, []byte("\n{\"")): // JSON Lines with a bad first line
		return r.readLines(text)
	case bytes.Contains(head, []byte("\n[")):
		return fmt.Errorf("it starts with %.40q; remove what stands before the JSON", first)
	}
	return err
}

// A recordLimit fails once a single record has taken more than maxRecord bytes.
// Without it, a quote that is never closed would bring the whole file into memory.
type recordLimit struct {
	in   io.Reader
	used int // since the last record
}

func (l *recordLimit) Read(p []byte) (int, error) {
	if l.used > maxRecord {
		return 0, errTooLong
	}
	n, err := l.in.Read(p)
	l.used += n
	return n, err
}
