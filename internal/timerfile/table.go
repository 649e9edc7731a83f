package timerfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/timerd/timerd/internal/spelling"
)

// A layout is what a table's header says about the table.
type layout struct {
	line      int // of the header
	offset    int // of the line after it
	delimiter rune
	padded    bool // a space follows each delimiter
	names     []string
}

func (l *layout) reader(in io.Reader) *csv.Reader {
	r := csv.NewReader(in)
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace, r.ReuseRecord = l.delimiter, -1, l.padded, true
	r.LazyQuotes = l.delimiter == '\t' // databases write quotes in TSV as they are
	return r
}

// findHeader looks for the first line that has a column for the id, since a title may stand above it.
func (r *Reader) findHeader(head []byte) (layout, error) {
	const maxTitleLines = 20
	var l layout
	var widest []string
	for line := range bytes.Lines(head) {
		if l.line, l.offset = l.line+1, l.offset+len(line); l.line > maxTitleLines {
			break
		}
		if bytes.ContainsRune(bytes.TrimSpace(line), '\r') {
			return l, errors.New("its lines end with a carriage return alone; save it with Unix or Windows line endings")
		}
		for _, l.delimiter = range ",\t;|" {
			l.padded = l.delimiter != '\t' && bytes.Contains(line, []byte{byte(l.delimiter), ' '})
			l.names, _ = l.reader(bytes.NewReader(line)).Read() // a line that is not CSV is not the header
			if len(l.names) > 1 && slices.ContainsFunc(l.names, r.isID) {
				return l, nil
			}
			if len(l.names) > len(widest) {
				widest = l.names
			}
		}
	}
	if len(widest) < 2 {
		return l, errors.New("it is not JSON, nor a table with a header such as id,at,payload")
	}
	return l, fmt.Errorf("no header has an id column: found %.40q; add a header, or name the column with --column id=NAME", widest[:min(len(widest), 20)])
}

func (r *Reader) isID(column string) bool {
	f := r.Columns.Field(column)
	return f != nil && f.Name == "id"
}

func (r *Reader) readTable(in *bufio.Reader, l layout) error {
	columns, err := r.columnsOf(l)
	if err != nil {
		return err
	}
	if _, err := in.Discard(l.offset); err != nil {
		return err
	}
	limit := &recordLimit{in: in}
	rows := l.reader(limit)
	var record Record
	for ; ; limit.used = 0 {
		row, err := rows.Read()
		malformed, isMalformed := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case isMalformed:
			record = Record{Place: Place{"line", l.line + malformed.StartLine}, Err: malformed.Err}
			if malformed.Line > malformed.StartLine {
				record.Err = fmt.Errorf("%w, which runs on to line %d; those lines were not read", malformed.Err, l.line+malformed.Line)
			}
		case err != nil:
			return err
		case !slices.ContainsFunc(row, hasText), slices.Equal(row, l.names): // files that were joined repeat the header
			continue
		default:
			line, _ := rows.FieldPos(0)
			record = Record{Place: Place{"line", l.line + line}}
			record.Err = l.readRow(&record.Line, columns, row)
		}
		if err := r.Record(&record); err != nil {
			return err
		}
	}
}

// columnsOf returns the field of each column, or nil for one that is not read.
func (r *Reader) columnsOf(l layout) ([]*spelling.Field, error) {
	var columns []*spelling.Field
	var unknown []string
	for _, name := range l.names {
		f := r.Columns.Field(name)
		switch {
		case f != nil && slices.Contains(columns, f):
			return nil, fmt.Errorf("line %d: two columns are %s", l.line, f.Name)
		case f == nil && hasText(name):
			unknown = append(unknown, name)
		}
		columns = append(columns, f)
	}
	return columns, r.Header(l.line, unknown)
}

func hasText(cell string) bool { return strings.TrimSpace(cell) != "" }

func (l *layout) readRow(line *spelling.Line, columns []*spelling.Field, row []string) (err error) {
	for i, cell := range row {
		switch {
		case l.delimiter == '\t' && strings.Contains(cell, "\n") && strings.Contains(cell, "\t"):
			return fmt.Errorf("a quote that is not closed runs on for %d more lines, which were not read", strings.Count(cell, "\n"))
		case i >= len(columns) || i > 0 && !hasText(l.names[i]): // a first column with no name is a row number
			if hasText(cell) {
				return fmt.Errorf("cell %d has no column in the header; put quotes around a value that holds a %q", i+1, l.delimiter)
			}
		case columns[i] == nil:
		case !utf8.ValidString(cell):
			return errNotUTF8
		default:
			err = cmp.Or(err, columns[i].Set(line, valueOf(cell, columns[i])))
		}
	}
	return err
}

// valueOf drops the padding of a cell, and the words that programs write for no value.
func valueOf(cell string, f *spelling.Field) string {
	if f.Name != "payload" {
		cell = strings.TrimSpace(cell)
	}
	switch cell {
	case `\N`, "NULL":
		return ""
	case "null", "None", "NaN", "nan", "NaT", "NA", "N/A", "n/a", "#N/A", "-":
		if !f.IsText() {
			return ""
		}
	}
	return cell
}
