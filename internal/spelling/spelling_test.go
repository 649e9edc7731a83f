package spelling

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/timetext"
)

var utc = timetext.Reader{Zone: time.UTC}

func decode(src []byte) (l Line, err error) {
	_, err = Columns{fields}.Decode(jsontext.NewDecoder(bytes.NewReader(src)), &l)
	return l, err
}

func encode(t *testing.T, timer *pb.Timer) []byte {
	src, err := json.Marshal(TimerOf(timer))
	if err != nil {
		t.Fatal(err)
	}
	return src
}

// wantAllSet fails for a field that is added to the API and not given a value in the test, and so perhaps not spelled.
func wantAllSet(t *testing.T, m proto.Message, except ...protoreflect.Name) {
	t.Helper()
	fields := m.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); !m.ProtoReflect().Has(f) && !slices.Contains(except, f.Name()) {
			t.Errorf("give %s a value in this test", f.FullName())
		}
	}
}

func TestEveryFieldOfATimerSurvivesItsSpelling(t *testing.T) {
	const at = 1893553445006
	want := &pb.Timer{
		Queue: "q", Id: " a ", Generation: 1 << 63, State: pb.State_STATE_ENDED, DeadlineMs: at, WallClock: true, Stopped: true, TickMs: at - 1,
		Payload: []byte{0xff}, Headers: map[string]string{"b": " 2\n", "A": ""}, FailedAttempts: 1, LastError: "no\n", LastFailedMs: at - 2, TicksGivenUp: 2,
		Ticks: 3, LastSuccessMs: at - 3, AnchorMs: at - 4, ExtraRun: true, Ending: pb.Ending_ENDING_PURGED, Sent: true, EndedMs: at - 5, EndedBy: "ops",
		Options: &pb.Options{
			Priority: pb.Priority_PRIORITY_LOW, EveryMs: 1, Cron: "@daily", TimeZone: "Asia/Tokyo", MaxAttempts: 3, MaxDelayMs: 4, GraceMs: 5,
			EveryDays: 6, EveryMonths: 7, NotBeforeMs: at - 6, UntilMs: at + 1, MaxTicks: 8, JitterMs: 9,
		},
	}
	wantAllSet(t, want)
	wantAllSet(t, want.Options)
	l, err := decode(encode(t, want))
	if err != nil {
		t.Fatal(err)
	}
	got, err := l.Restore(utc)
	if got.Generation = l.Generation; err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEverySettingSurvivesItsSpelling(t *testing.T) {
	want := &pb.QueueSettings{
		Rate: new(0.5), Burst: new(uint32(0)), MaxInFlight: new(uint32(2)), MaxAttempts: new(uint32(3)),
		MinBackoffMs: new(int64(4)), MaxBackoffMs: new(int64(5000)), KeepEndedMs: new(int64(0)),
		Webhook: &pb.Webhook{
			Url: "https://example.com/due", Secret: "whsec_a", Raw: new(false), TimeoutMs: new(int64(6)), Headers: map[string]string{"A": "b"},
			Concurrency: new(uint32(7)), Redacted: true, Off: new(true),
		},
	}
	wantAllSet(t, want)
	wantAllSet(t, want.Webhook, "rotate_secret", "previous_secret", "previous_secret_until_ms")
	src, _ := json.Marshal(SettingsOf(want))
	if got, err := ParseSettings(src); err != nil || !proto.Equal(got, &pb.ConfigureRequest{Settings: want}) {
		t.Errorf("%s gave %v, %v", src, got, err)
	}
}

func TestNullReturnsASettingToItsDefault(t *testing.T) {
	got, err := ParseSettings([]byte(`{"rate": null, "Keep-Ended": null, "webhook": {"timeout": null, "headers": {"A": null}}}`))
	want := &pb.ConfigureRequest{
		Clear:    []string{"keep_ended_ms", "rate"},
		Settings: &pb.QueueSettings{Webhook: &pb.Webhook{TimeoutMs: new(int64(0)), Headers: map[string]string{"A": ""}}},
	}
	if err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBadSettingsAreNamedAndNoSecretIsQuoted(t *testing.T) {
	for src, want := range map[string]string{
		`{"rat": 5}`: `no setting "rat"`, `{"rate": "fast"}`: "rate: ", `{"rate": ""}`: "rate is empty", `{"keep_ended": 5}`: "no unit",
		`{"rate": 1, "rate": 2}`: "twice", `null`: "one JSON object", `{"webhook": "https://hush"}`: "must be an object",
		`{"webhook": {"secret": "hush}}`: "one JSON object", `{"webhook": {"url": ["hush"]}}`: "url must be a string",
		`{"webhook": {"raw": "hush"}}`: "raw must be true or false", `{"webhook": {"headers": "A: hush"}}`: "headers must be an object",
		`{"webhook": {"url": null}}`: "cannot be null",
	} {
		if _, err := ParseSettings([]byte(src)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s gave %v, want %q", src, err, want)
		}
	}
}

func TestUntilADateIncludesThatDay(t *testing.T) {
	for until, want := range map[string]string{"2030-06-30": "2030-06-30T14:59:59.999Z", "2030-06-30 00:00": "2030-06-29T15:00:00Z"} {
		s, err := (&Timer{Options: Options{EveryDays: 14, Until: until, TimeZone: "Asia/Tokyo"}}).Schedule(utc)
		if got := Stamp(s.Options.UntilMs); err != nil || got != want {
			t.Errorf("%s gave %s, %v", until, got, err)
		}
	}
}

func TestMonthsFromALocalTimeNeedAZone(t *testing.T) {
	monthly := Timer{At: "2030-01-31 20:00", Options: Options{EveryMonths: 1}}
	if _, err := monthly.Schedule(timetext.Reader{Zone: time.FixedZone("EST", -5*3600)}); err == nil || !strings.Contains(err.Error(), "time zone") {
		t.Errorf("got %v, though in UTC that is the 1st", err)
	}
	if _, err := monthly.Schedule(utc); err != nil {
		t.Error(err)
	}
}

// Whatever is read as settings is written so that it is read the same again.
func FuzzSettings(f *testing.F) {
	f.Add([]byte(`{"rate":"0.5","burst":1e1,"keep_ended":"1 day","webhook":{"url":"http://a","off":"yes","headers":{"a":1}}}`))
	f.Fuzz(func(t *testing.T, src []byte) {
		first, err := ParseSettings(src)
		if err != nil {
			return
		}
		written, err := json.Marshal(SettingsOf(first.Settings))
		if err != nil {
			t.Fatal(err)
		}
		if second, err := ParseSettings(written); err == nil && !proto.Equal(first.Settings, second.Settings) {
			t.Errorf("%s became %s, and then %v", src, written, second)
		}
	})
}

func TestACronThatIsNotUTF8CanBeWritten(t *testing.T) {
	if src := encode(t, &pb.Timer{Options: &pb.Options{Cron: "*-\xff * * * *"}}); !bytes.Contains(src, []byte("*-\uFFFD * * * *")) {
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
	if err != nil || Stamp(s.AtMs) != "2001-01-01T00:20:00Z" {
		t.Errorf("got %v, %v", s.AtMs, err)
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
			if err != nil || bytes.Contains(encode(t, timer), []byte(`"10000-`)) {
				return nil
			}
			return encode(t, timer)
		}
		if first := rewrite(src); first != nil && !bytes.Equal(first, rewrite(first)) {
			t.Errorf("%s became %s", first, rewrite(first))
		}
	})
}
