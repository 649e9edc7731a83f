package spelling

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/timetext"
)

// Settings are a queue's settings, or a change to them. Those that are nil are not set.
// As flags they read no variables, which the flags of other commands with the same names do.
type Settings struct {
	Rate        *float64           `json:"rate,omitzero" env:"-" placeholder:"N" help:"Deliveries a second, over all consumers. It may be a fraction; 0 means no limit."`
	Burst       *uint32            `json:"burst,omitzero" env:"-" placeholder:"N" help:"How many may go at once after a quiet time (default: a tenth of a second's worth)."`
	MaxInFlight *uint32            `json:"max_in_flight,omitzero" env:"-" placeholder:"N" help:"The most unanswered firings, over all consumers; 0 means no limit."`
	MaxAttempts *uint32            `json:"max_attempts,omitzero" env:"-" placeholder:"N" help:"For timers that set none of their own; 0 retries for ever."`
	MinBackoff  *timetext.Duration `json:"min_backoff,omitzero" env:"-" placeholder:"DURATION" help:"The wait before the first retry (default 1s)."`
	MaxBackoff  *timetext.Duration `json:"max_backoff,omitzero" env:"-" placeholder:"DURATION" help:"The longest wait before a retry (default 5m)."`
	KeepEnded   *timetext.Duration `json:"keep_ended,omitzero" env:"-" placeholder:"DURATION" help:"How long ended timers are remembered (default: the server's setting)."`
	Webhook     *Webhook           `json:"webhook,omitzero" kong:"-" help:"A consumer inside timerd, which POSTs each firing to a URL."`
}

// A Webhook is a queue's consumer inside timerd, or a change to it.
type Webhook struct {
	URL          string             `json:"url,omitzero" env:"-" placeholder:"URL" help:"POST each firing here."`
	Secret       string             `json:"secret,omitzero" env:"-" placeholder:"SECRET" help:"whsec_ and a key in base64. If there is none, one is made and shown once."`
	RotateSecret bool               `json:"rotate_secret,omitzero" env:"-" help:"Replace the secret, and sign with the old one too for a day."`
	Raw          *bool              `json:"raw,omitzero" env:"-" help:"Send the payload itself, in place of the firing's JSON."`
	Timeout      *timetext.Duration `json:"timeout,omitzero" env:"-" placeholder:"DURATION" help:"How long a request may take (default 30s)."`
	Headers      Headers            `json:"headers,omitzero" kong:"-" help:"Sent with every request. An empty value removes one."`
	Concurrency  *uint32            `json:"concurrency,omitzero" env:"-" placeholder:"N" help:"The most requests at once."`
	Off          *bool              `json:"off,omitzero" env:"-" help:"Send nothing."`

	Redacted            bool   `json:"redacted,omitzero" kong:"-" help:"This came from a read, so it lacks its secrets."`
	PreviousSecretUntil string `json:"previous_secret_until,omitzero" kong:"-" help:"After a rotation: when the old secret stops being used."`
}

// SettingsOf spells s, which may be nil.
func SettingsOf(s *pb.QueueSettings) Settings {
	if s == nil {
		return Settings{}
	}
	spelled := Settings{
		Rate: s.Rate, Burst: s.Burst, MaxInFlight: s.MaxInFlight, MaxAttempts: s.MaxAttempts,
		MinBackoff: ifSet(s.MinBackoffMs, DurationOf), MaxBackoff: ifSet(s.MaxBackoffMs, DurationOf), KeepEnded: ifSet(s.KeepEndedMs, DurationOf),
	}
	if w := s.Webhook; w != nil {
		spelled.Webhook = &Webhook{
			URL: w.Url, Secret: w.Secret, Raw: w.Raw, Timeout: ifSet(w.TimeoutMs, DurationOf), Headers: w.Headers,
			Concurrency: w.Concurrency, Off: w.Off, Redacted: w.Redacted, PreviousSecretUntil: Stamp(w.PreviousSecretUntilMs),
		}
	}
	return spelled
}

// Proto returns what s spells.
func (s *Settings) Proto() *pb.QueueSettings {
	m := &pb.QueueSettings{
		Rate: s.Rate, Burst: s.Burst, MaxInFlight: s.MaxInFlight, MaxAttempts: s.MaxAttempts,
		MinBackoffMs: ifSet(s.MinBackoff, Millis), MaxBackoffMs: ifSet(s.MaxBackoff, Millis), KeepEndedMs: ifSet(s.KeepEnded, Millis),
	}
	if w := s.Webhook; w != nil {
		m.Webhook = &pb.Webhook{
			Url: w.URL, Secret: w.Secret, RotateSecret: w.RotateSecret, Raw: w.Raw, TimeoutMs: ifSet(w.Timeout, Millis), Headers: w.Headers,
			Concurrency: w.Concurrency, Off: w.Off, Redacted: w.Redacted,
		}
	}
	return m
}

func ifSet[From, To any](value *From, convert func(From) To) *To {
	if value == nil {
		return nil
	}
	return new(convert(*value))
}

var settingFields, webhookFields = fieldsOf[Settings](), fieldsOf[Webhook]()

// SettingName returns the API's name for a setting: keep_ended_ms for keep_ended or keep-ended.
func SettingName(name string) (string, error) {
	f := settingFields[plainName(name)]
	if f == nil {
		return "", fmt.Errorf("queues have no setting %.40q; the settings are %s", name, namesOf(settingFields))
	}
	if new(pb.QueueSettings).ProtoReflect().Descriptor().Fields().ByTextName(f.Name) == nil {
		return f.Name + "_ms", nil
	}
	return f.Name, nil
}

// ParseSettings reads a JSON object of settings as a change, in which null returns one to its default.
// The caller names the queue. No error quotes a secret, a URL or the value of a header.
func ParseSettings(src []byte) (*pb.ConfigureRequest, error) {
	var s Settings
	req := new(pb.ConfigureRequest)
	err := eachMember(src, `the settings must be one JSON object, such as {"rate": 50}`, func(name string, value jsontext.Value) error {
		inAPI, err := SettingName(name)
		switch {
		case err != nil:
		case value.Kind() == 'n':
			req.Clear = append(req.Clear, inAPI)
		case inAPI == "webhook":
			s.Webhook, err = parseWebhook(value)
		default:
			err = settingFields[plainName(name)].setFromJSON(reflect.ValueOf(&s), value)
		}
		return err
	})
	req.Settings = s.Proto()
	return req, err
}

func parseWebhook(src []byte) (*Webhook, error) {
	w := new(Webhook)
	return w, eachMember(src, `webhook must be an object, such as {"url": "https://example.com/due"}`, func(name string, value jsontext.Value) error {
		f := webhookFields[plainName(name)]
		if f == nil {
			return fmt.Errorf("a webhook has no field %.40q; the fields are %s", name, namesOf(webhookFields))
		}
		switch to := reflect.ValueOf(w).Elem().FieldByIndex(f.index); {
		case value.Kind() == 'n' && to.Kind() == reflect.Pointer:
			to.Set(reflect.New(to.Type().Elem())) // zero is the default of each
		case value.Kind() == 'n' && (f.Name == "url" || f.Name == "secret" || f.Name == "headers"):
			return fmt.Errorf("the webhook's %s cannot be null; null removes the whole webhook, or one header", f.Name)
		case f.setFromJSON(reflect.ValueOf(w), value) != nil: // its error may quote a secret that was put in the wrong field
			return fmt.Errorf("the webhook's %s must be %s", f.Name, cmp.Or(webhookKinds[f.Name], "true or false"))
		}
		return nil
	})
}

var webhookKinds = map[string]string{
	"url": "a string", "secret": "a string", "previous_secret_until": "a string",
	"timeout": `a duration such as "30s"`, "concurrency": "a whole number", "headers": "an object of strings",
}

// eachMember visits the members of a JSON object in order of name.
func eachMember(src []byte, ifMalformed string, visit func(name string, value jsontext.Value) error) error {
	var members map[string]jsontext.Value
	if err := json.Unmarshal(src, &members); errors.Is(err, jsontext.ErrDuplicateName) {
		return errors.New(ifMalformed + ", with no name given twice")
	} else if err != nil || members == nil {
		return errors.New(ifMalformed)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := visit(name, members[name]); err != nil {
			return err
		}
	}
	return nil
}

func parseHeaders(text string) (Headers, error) {
	const expected = `they must be a JSON object of strings, such as {"tenant": "acme"}`
	headers := Headers{}
	return headers, eachMember([]byte(text), expected, func(name string, value jsontext.Value) error {
		switch value.Kind() {
		case '{', '[':
			return errors.New(expected)
		case '"':
			headers[name] = unquote(value)
		case 'n':
			headers[name] = ""
		default:
			headers[name] = string(value)
		}
		return nil
	})
}

func namesOf(fields map[string]*Field) string {
	return strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
}
