package client

import (
	"context"
	"math"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Settings are a queue's settings, or a change to them. A nil field is not set, or is left as it is.
type Settings struct {
	// Rate is deliveries a second, over all consumers. Zero means no limit.
	Rate *float64
	// Burst is how many may go at once after a quiet time. Zero means a tenth of a second's worth.
	Burst *int
	// MaxInFlight limits unanswered firings, over all consumers. Zero means no limit.
	MaxInFlight *int
	// MaxAttempts is for timers that set none of their own. Zero retries for ever.
	MaxAttempts *int
	// MinBackoff and MaxBackoff are the first and the longest wait before a retry. Zero means 1 s and 5 min.
	MinBackoff, MaxBackoff *time.Duration
	// KeepEnded is how long ended timers are remembered. If it is not set, the server's default applies.
	KeepEnded *time.Duration
	Webhook   *Webhook
}

// A Webhook is a consumer inside timerd, which POSTs each firing to a URL.
// In a change, the fields that are empty or nil are left as they are.
type Webhook struct {
	URL string
	// Secret is "whsec_" and a key in base64. If there is none, one is made, and only that Configure returns it.
	Secret string
	// RotateSecret replaces the secret, and signs with the old one too for a day.
	RotateSecret bool
	Raw          *bool             // send the payload itself, in place of the firing's JSON
	Timeout      *time.Duration    // zero means 30 s
	Headers      map[string]string // sent with every request; an empty value removes one
	Concurrency  *int              // the most requests at once
	Off          *bool             // send nothing

	// Redacted is set by every read, which hides the secret, the headers' values and the URL's credentials.
	Redacted            bool
	PreviousSecretUntil time.Time
}

// A Setting names one of the [Settings].
type Setting string

// The settings that [Client.Configure] can return to their defaults.
const (
	ResetRate        Setting = "rate"
	ResetBurst       Setting = "burst"
	ResetMaxInFlight Setting = "max_in_flight"
	ResetMaxAttempts Setting = "max_attempts"
	ResetMinBackoff  Setting = "min_backoff_ms"
	ResetMaxBackoff  Setting = "max_backoff_ms"
	ResetKeepEnded   Setting = "keep_ended_ms"
	ResetWebhook     Setting = "webhook"
)

// Configure changes the settings that change sets, returns those in reset to their defaults,
// and returns them all. They last across restarts, and may be set on an empty queue.
func (c *Client) Configure(ctx context.Context, queue string, change Settings, reset ...Setting) (Settings, error) {
	settings, err := change.proto()
	if err != nil {
		return Settings{}, err
	}
	req := &pb.ConfigureRequest{Queue: queue, Settings: settings}
	for _, name := range reset {
		req.Clear = append(req.Clear, string(name))
	}
	resp, err := c.API().Configure(ctx, req)
	return settingsFromProto(resp.GetSettings()), err
}

func (s *Settings) proto() (m *pb.QueueSettings, err error) {
	count := func(name string, n *int) *uint32 {
		if n != nil && (*n < 0 || int64(*n) > math.MaxUint32) {
			err = invalid("%s is %d; it must be from 0 to %d", name, *n, uint32(math.MaxUint32))
		}
		return ifSet(n, func(n int) uint32 { return uint32(n) })
	}
	m = &pb.QueueSettings{
		Rate: s.Rate, Burst: count("Burst", s.Burst), MaxInFlight: count("MaxInFlight", s.MaxInFlight), MaxAttempts: count("MaxAttempts", s.MaxAttempts),
		MinBackoffMs: ifSet(s.MinBackoff, millis), MaxBackoffMs: ifSet(s.MaxBackoff, millis), KeepEndedMs: ifSet(s.KeepEnded, millis),
	}
	if w := s.Webhook; w != nil {
		m.Webhook = &pb.Webhook{
			Url: w.URL, Secret: w.Secret, RotateSecret: w.RotateSecret, Raw: w.Raw, TimeoutMs: ifSet(w.Timeout, millis), Headers: w.Headers,
			Concurrency: count("Concurrency", w.Concurrency), Off: w.Off, Redacted: w.Redacted,
		}
	}
	return m, err
}

func settingsFromProto(m *pb.QueueSettings) Settings {
	if m == nil {
		return Settings{}
	}
	count := func(n uint32) int { return int(n) }
	s := Settings{
		Rate: m.Rate, Burst: ifSet(m.Burst, count), MaxInFlight: ifSet(m.MaxInFlight, count), MaxAttempts: ifSet(m.MaxAttempts, count),
		MinBackoff: ifSet(m.MinBackoffMs, fromMillis), MaxBackoff: ifSet(m.MaxBackoffMs, fromMillis), KeepEnded: ifSet(m.KeepEndedMs, fromMillis),
	}
	if w := m.Webhook; w != nil {
		s.Webhook = &Webhook{
			URL: w.Url, Secret: w.Secret, Raw: w.Raw, Timeout: ifSet(w.TimeoutMs, fromMillis), Headers: w.Headers,
			Concurrency: ifSet(w.Concurrency, count), Off: w.Off, Redacted: w.Redacted, PreviousSecretUntil: fromUnixMilli(w.PreviousSecretUntilMs),
		}
	}
	return s
}

func ifSet[From, To any](value *From, convert func(From) To) *To {
	if value == nil {
		return nil
	}
	return new(convert(*value))
}
