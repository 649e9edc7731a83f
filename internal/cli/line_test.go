package cli

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/timerd/timerd/client"
)

func readAll(t *testing.T, input string) *batch {
	batches := make(chan *batch, 1)
	if err := (&Import{Queue: "q"}).read(t.Context(), strings.NewReader(input), batches); err != nil {
		t.Fatal(err)
	}
	return <-batches
}

func TestFilesAsWindowsSavesThemReadAlike(t *testing.T) {
	const clean = `{"id": "é", "in": "1s"}` + "\n" + `{"id": "b", "every": "1m"}` + "\n"
	want := []client.Schedule{
		{Queue: "q", ID: "é", In: time.Second, Payload: []byte{}, IfExists: client.Keep},
		{Queue: "q", ID: "b", Every: time.Minute, Payload: []byte{}, IfExists: client.Keep},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, input := range []string{clean, "\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", " \r\n\r\n"), strings.TrimSpace(clean)} {
		if b := readAll(t, input); len(b.bad) > 0 || !reflect.DeepEqual(b.schedules, want) {
			t.Errorf("%q gave %+v, %v", input, b.schedules, b.bad)
		}
	}
	if b := readAll(t, strings.Replace(clean, "é", "\xe9", 1)); len(b.bad) != 1 || !strings.Contains(b.bad[0].err.Error(), "UTF-8") {
		t.Errorf("Latin-1 gave %+v, %v", b.schedules, b.bad)
	}
}

// Whatever import takes as a timer, export writes so that it is read the same again.
func FuzzLine(f *testing.F) {
	f.Add([]byte(`{"id":1,"deadline":"2030-01-01 09:00","payload_base64":"/w==","every":"1d1ms","state":"dead"}`))
	f.Add([]byte(`{"id":"a","at":"2030-01-01","payload":[1],"cron":"@daily","time_zone":"Asia/Tokyo"}`))
	f.Fuzz(func(t *testing.T, src []byte) {
		write := func(src []byte) []byte {
			var l line
			var b batch
			if l.parse(src) != nil || b.add(&l, 1) != nil || len(b.restores) == 0 {
				return nil
			}
			timer := &b.restores[0]
			for _, at := range []time.Time{timer.Deadline, timer.LastFailed} {
				if year := at.UTC().Year(); year < 1 || year > 9999 { // no server holds these
					return nil
				}
			}
			var out bytes.Buffer
			if err := writeJSON(&out, lineOf(timer)); err != nil {
				t.Fatal(err)
			}
			return out.Bytes()
		}
		if first := write(src); first != nil && !bytes.Equal(first, write(first)) {
			t.Errorf("%s became %s", first, write(first))
		}
	})
}
