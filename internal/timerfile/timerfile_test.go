package timerfile

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// read returns the good lines, and what was said of the rest.
func read(in io.Reader) (lines []spelling.Line, problems string, err error) {
	columns, _ := spelling.NewColumns(nil)
	r := Reader{Columns: columns, Header: func(int, []string) error { return nil }, Record: func(r *Record) error {
		if r.Err != nil {
			problems += fmt.Sprintf("%v: %v\n", r.Place, r.Err)
		} else {
			lines = append(lines, r.Line)
		}
		return nil
	}}
	err = r.Read(in)
	return lines, problems, err
}

var cleanFiles = []string{
	`{"id": "é", "in": "1s", "payload": "a \"b\""}` + "\n" + `{"id": "7", "every": "1m", "max_attempts": 5}` + "\n",
	`[{"id": "é", "in": "1s", "payload": "a \"b\"", "every": null},` + "\n" + `{"ID": 7.0, "in": "", "every": "1m", "max_attempts": "5"}]`,
	"{\n\"id\": \"é\", \"in\": \"1s\",\n\"payload\": \"a \\\"b\\\"\"\n}\n{\n\"id\": 7, \"every\": \"1m\", \"max_attempts\": 5.0\n}\n",
	"id,in,payload,every,max_attempts\né,1s,\"a \"\"b\"\"\",,\n7,,,1m,5\n",
	",id,in,payload,every,max_attempts\n0,é,1s,\"a \"\"b\"\"\",NaN,\n1,7,,,1m,5.0\n",
	"id, in, payload, every, max_attempts\né, 1s, \"a \"\"b\"\"\"\n7, , , 1m, 5\n",
	"sep=;\nTimers, March\n;;;;\nID;In;Payload;Every;Max Attempts;\né;1 sec;\"a \"\"b\"\"\";NULL;NULL;\n;;;;;\n 7 ;;;PT1M;5,0;\n",
	"id\tin\tpayload\tevery\tmax_attempts\né\t1s\ta \"b\"\t\\N\t\\N\n7\t\\N\t\\N\t00:01:00\t5\n",
}

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	want := []spelling.Line{
		{Timer: spelling.Timer{ID: "é", In: new(timetext.Duration(time.Second)), Payload: spelling.Payload{Text: `a "b"`}}},
		{Timer: spelling.Timer{ID: "7", Options: spelling.Options{Every: timetext.Duration(time.Minute), MaxAttempts: 5}}},
	}
	for _, clean := range cleanFiles {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range []string{clean, "\ufeff" + clean, utf16, "\n" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), strings.TrimSpace(clean)} {
			if got, problems, err := read(strings.NewReader(file)); problems != "" || err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q gave %+v, %q, %v", file, got, problems, err)
			}
		}
		if _, problems, err := read(strings.NewReader(strings.Replace(clean, "é", "\xe9", 1))); !strings.Contains(fmt.Sprint(problems, err), "UTF-8") {
			t.Errorf("%q in Latin-1 gave %q, %v", clean, problems, err)
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"a,1s\nb,2s\n":                         "no header has an id column",
		"// mine\n[]":                          "before the JSON",
		"hello\n":                              "not JSON, nor a table",
		"id,in,In\na,1s,2s\n":                  "two columns are in",
		"id,in\ra,1s\r":                        "carriage return",
		"id,payload\n\na,b,c\n":                "line 3: cell 3 has no column",
		"id,payload\na,\"b\nc,d\n":             "runs on to line 3",
		"id\tpayload\na\t\"b\nc\td\n":          "line 2: a quote that is not closed",
		`[{"id": "a"}, {"id": "b"}`:            "item 3: the JSON is malformed or cut short",
		`[{"id": "a"}, 5]`:                     "item 2: it is not an object",
		`{"id": "a"} {"id": "b"}`:              "more follows",
		`{"id": "a", "ID": "b"}`:               "id is given twice",
		"oops\n" + `{"id": "a", "in": "soon"}`: "line 2: in: ",
		"PK\x03\x04":                           "save it as CSV",
	} {
		if _, problems, err := read(strings.NewReader(file)); !strings.Contains(fmt.Sprint(problems, err), want) {
			t.Errorf("%q gave %q, %v; want %s", file, problems, err, want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestAQuoteThatIsNeverClosedDoesNotFillMemory(t *testing.T) {
	for _, start := range []string{"id,in\n\"", `["`} {
		if _, _, err := read(io.MultiReader(strings.NewReader(start), endless{})); !errors.Is(err, errTooLong) {
			t.Errorf("%q gave %v", start, err)
		}
	}
}

// No file makes the reader fail or loop, or yield more records than it has bytes.
func FuzzRead(f *testing.F) {
	for _, file := range cleanFiles {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		if lines, _, _ := read(strings.NewReader(file)); len(lines) > len(file) {
			t.Errorf("%d lines from %q", len(lines), file)
		}
	})
}
