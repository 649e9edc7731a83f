package spelling

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/timetext"
)

var utc = timetext.Reader{Zone: time.UTC}

func decode(src []byte) (l Line, err error) {
	_, err = Columns{fields}.Decode(jsontext.NewDecoder(bytes.NewReader(src)), &l)
	return l, err
}

func encode(t *testing.T, timer *client.Timer) []byte {
	src, err := json.Marshal(TimerOf(timer))
	if err != nil {
		t.Fatal(err)
	}
	return src
}

// This fails for a field that is added to the client's Timer and not spelled.
func TestEveryFieldOfATimerSurvivesItsSpelling(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 6e6, time.UTC)
	want := client.Timer{
		Queue: "q", ID: " a ", Generation: 1 << 63, State: client.Dead, Deadline: at, WallClock: true, Stopped: true, Tick: at.Add(-time.Hour),
		Payload: []byte{0xff}, FailedAttempts: 1, LastError: "no\n", LastFailed: at.Add(-time.Minute), TicksGivenUp: 2,
		Options: client.Options{
			Priority: client.Low, Every: time.Hour, Cron: "@daily", TimeZone: "Asia/Tokyo", MaxAttempts: 3, MaxDelay: time.Second, Grace: time.Minute,
		},
	}
	for _, f := range reflect.VisibleFields(reflect.TypeOf(want)) {
		if reflect.ValueOf(want).FieldByIndex(f.Index).IsZero() {
			t.Errorf("give %s a value in this test", f.Name)
		}
	}
	l, err := decode(encode(t, &want))
	if err != nil {
		t.Fatal(err)
	}
	got, err := l.Restore(utc)
	if got.Generation = l.Generation; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestACronThatIsNotUTF8CanBeWritten(t *testing.T) {
	if src := encode(t, &client.Timer{Options: client.Options{Cron: "*-\xff * * * *"}}); !bytes.Contains(src, []byte("*-\uFFFD * * * *")) {
		t.Errorf("wrote %s", src)
	}
}

func TestWholeNumbersAreReadHoweverTheyAreWritten(t *testing.T) {
	for value, want := range map[string]uint32{
		`5`: 5, `"5"`: 5, `5.0`: 5, `5.000`: 5, `" 5.0 "`: 5, `"5,00"`: 5, `5e3`: 5000, `"1,000,000"`: 1e6, `"1 000"`: 1000, `null`: 0, `""`: 0,
	} {
		if l, err := decode([]byte(`{"Max Attempts":` + value + `}`)); err != nil || l.MaxAttempts != want {
			t.Errorf("%s gave %d, %v", value, l.MaxAttempts, err)
		}
	}
	for _, value := range []string{`5.5`, `-1`, `"5.000"`, `"1,000"`, `"1.2E+3"`, `4294967296`, `1e99`, `true`} {
		if l, err := decode([]byte(`{"max_attempts":` + value + `}`)); err == nil || !strings.HasPrefix(err.Error(), "max_attempts: ") {
			t.Errorf("%s gave %d, %v", value, l.MaxAttempts, err)
		}
	}
}

func TestATimeBefore2001IsOverdueAndKeepsItsPhase(t *testing.T) {
	s, err := (&Timer{At: "1970-01-01 00:20", Options: Options{Every: timetext.Duration(time.Hour)}}).Schedule(utc)
	if err != nil || timetext.Stamp(s.At) != "2001-01-01T00:20:00Z" {
		t.Errorf("got %v, %v", s.At, err)
	}
}

// Whatever is read as a timer is written so that it is read the same again.
func FuzzTimer(f *testing.F) {
	f.Add([]byte(`{"id":1.0,"deadline":"2030-01-01 09:00","payload_base64":"/w==","every":"1d1ms","state":"dead"}`))
	f.Add([]byte(`{"id":"a","deadline":"@1893456000","payload":[1],"cron":"@daily","time_zone":"Asia/Tokyo"}`))
	f.Fuzz(func(t *testing.T, src []byte) {
		rewrite := func(src []byte) []byte {
			l, err := decode(src)
			if err != nil {
				return nil
			}
			timer, err := l.Restore(utc)
			if err != nil || max(timer.Deadline.UTC().Year(), timer.Tick.UTC().Year(), timer.LastFailed.UTC().Year()) > 9999 {
				return nil
			}
			return encode(t, &timer)
		}
		if first := rewrite(src); first != nil && !bytes.Equal(first, rewrite(first)) {
			t.Errorf("%s became %s", first, rewrite(first))
		}
	})
}
