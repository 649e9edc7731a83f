package spelling

import (
	"encoding/base64"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/timerd/timerd/internal/timetext"
)

// A Line is one entry of a file of timers: a timer or, with no id, a queue's pause and settings or an export's mark.
type Line struct {
	Timer
	Paused   bool   `json:"paused"`
	Settings string `json:"settings"` // as JSON, for [ParseSettings]
	Export   string `json:"export"`
}

// A QueueLine is the line of an export that comes before a queue's timers.
type QueueLine struct {
	Queue    string   `json:"queue"`
	Paused   bool     `json:"paused,omitzero"`
	Settings Settings `json:"settings,omitzero"`
}

// A Mark is the first or last line of an export. An export that lacks its last was cut short.
type Mark struct {
	Export string `json:"export"`
}

// The values of [Mark.Export].
const (
	ExportBegin = "begin"
	ExportEnd   = "end"
)

// A Field is one field of a [Line], or of the settings. Every format sets it from text, so all accept the same values.
type Field struct {
	Name  string
	index []int  // in its struct
	bit   uint64 // tells it from the others in a set
}

// fields is every field of a Line, by its name in JSON.
var fields = fieldsOf[Line]()

func fieldsOf[Struct any]() map[string]*Field {
	byName := map[string]*Field{}
	for _, f := range reflect.VisibleFields(reflect.TypeFor[Struct]()) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			byName[name] = &Field{name, f.Index, 1 << len(byName)}
		}
	}
	return byName
}

// IsText reports whether the field holds text of the user's choosing, in which any word is a value.
func (f *Field) IsText() bool {
	return f.Name == "id" || f.Name == "queue" || f.Name == "payload" || f.Name == "last_error" || f.Name == "ended_by"
}

// Set reads text into the field of l. Empty text is no value.
func (f *Field) Set(l *Line, text string) error { return f.set(reflect.ValueOf(l), text) }

func (f *Field) set(in reflect.Value, text string) (err error) {
	if !f.IsText() {
		text = strings.TrimSpace(text)
	}
	if text == "" {
		return nil
	}
	field := in.Elem().FieldByIndex(f.index)
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch to := field.Addr().Interface().(type) {
	case *string:
		*to = text
	case *bool:
		*to, err = parseBool(text)
	case *uint32:
		err = parseWhole(text, to)
	case *uint64:
		err = parseWhole(text, to)
	case *int64:
		err = parseWhole(text, to)
	case *float64:
		if *to, err = strconv.ParseFloat(text, 64); err != nil || math.IsNaN(*to) || math.IsInf(*to, 0) {
			err = fmt.Errorf("%.40q is not a number such as 50 or 0.5", text)
		}
	case *timetext.Duration:
		err = to.UnmarshalText([]byte(text))
	case *Headers:
		*to, err = parseHeaders(text)
	case *[]string: // next_ticks, which follow from the other fields
	case *[]byte:
		*to, err = base64.StdEncoding.DecodeString(text)
	default:
		panic(fmt.Sprintf("spelling: no way to read %s, a %T", f.Name, to))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "1", "1.0":
		return true, nil
	case "false", "f", "no", "n", "0", "0.0":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is not true or false", text)
}

var (
	// A whole number may end in a fraction of zeros, but not in three: 5.000 is five thousand to many.
	zeroFraction = regexp.MustCompile(`[.,](0{1,2}|0{4,})$`)
	// One comma or dot could be a decimal mark, so only two or more count as grouping.
	grouped  = regexp.MustCompile(`^\d{1,3}(([,.]\d{3}){2,}|([\pZ'’]\d{3})+)$`)
	oneGroup = regexp.MustCompile(`^\d{1,3}[,.]\d{3}$`)
	nonDigit = regexp.MustCompile(`\D`)
	exponent = regexp.MustCompile(`^[\d.,]+[eE]\+?\d+$`)
)

func parseWhole[N uint32 | uint64 | int64](text string, to *N) error {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		digits := zeroFraction.ReplaceAllString(strings.TrimPrefix(text, "+"), "")
		if grouped.MatchString(digits) {
			digits = nonDigit.ReplaceAllString(digits, "")
		}
		n, err = strconv.ParseUint(digits, 10, 64)
	}
	switch *to = N(n); {
	case err == nil && *to >= 0 && uint64(*to) == n:
		return nil
	case exponent.MatchString(text):
		return fmt.Errorf("%.40q may have been rounded by a spreadsheet; save the column with all its digits", text)
	case oneGroup.MatchString(text):
		return fmt.Errorf("%q may have a decimal mark or a mark for thousands; write a whole number with digits alone", text)
	}
	return fmt.Errorf("%.40q is not a whole number such as 5 or 1000, or is too large", text)
}
