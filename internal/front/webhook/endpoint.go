package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/settings"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/version"
)

const (
	defaultTimeout     = 30 * time.Second
	defaultConcurrency = 32

	// A reply's body is read only so that its connection can be used again, which is worth no more than this.
	maxReplyBytes = 64 << 10
	maxReplyTime  = 250 * time.Millisecond
)

var jsonStyle = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))

// An endpoint is a webhook's URL, and how to call it.
type endpoint struct {
	settings    *pb.Webhook
	timeout     time.Duration
	concurrency int

	template         *http.Request // has the URL and the fixed headers
	key, previousKey []byte
	// transport follows no redirect, as a Client would, and takes no proxy from the environment, which would get round the guard.
	transport *http.Transport
}

func newEndpoint(w *pb.Webhook, g guard) (*endpoint, error) {
	e := &endpoint{
		settings:    w,
		timeout:     cmp.Or(time.Duration(w.GetTimeoutMs())*time.Millisecond, defaultTimeout),
		concurrency: int(cmp.Or(w.GetConcurrency(), defaultConcurrency)),
	}
	e.transport = &http.Transport{
		DialContext:         (&net.Dialer{Control: g.check, Timeout: e.timeout}).DialContext,
		TLSHandshakeTimeout: e.timeout, ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
		MaxConnsPerHost: e.concurrency, MaxIdleConnsPerHost: e.concurrency, IdleConnTimeout: 30 * time.Second,
		MaxResponseHeaderBytes: maxReplyBytes, DisableCompression: true,
	}
	e.key, _ = settings.SigningKey(w.Secret)
	e.previousKey, _ = settings.SigningKey(w.PreviousSecret)
	to, err := url.Parse(w.Url)
	if err != nil || e.key == nil {
		return nil, errors.New("its URL or its secret is malformed")
	}
	e.template = &http.Request{Method: http.MethodPost, URL: to, Header: http.Header{
		"User-Agent":   {"timerd/" + version.String()},
		"Content-Type": {"application/json"},
		// This is not sent. It lets net/http try again when an idle connection turns out to be closed, which is no failed attempt.
		"Idempotency-Key": nil,
	}}
	if w.GetRaw() {
		e.template.Header.Del("Content-Type") // each payload decides
	}
	if password, _ := to.User.Password(); to.User != nil {
		e.template.SetBasicAuth(to.User.Username(), password)
	}
	for name, value := range w.Headers {
		e.template.Header.Set(name, value)
	}
	return e, nil
}

// post returns nil if the receiver has taken the firing.
func (e *endpoint) post(ctx context.Context, queue string, f *pb.Firing) *failure {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	resp, err := e.transport.RoundTrip(e.request(ctx, queue, f, time.Now()))
	if err != nil {
		return unanswered(cmp.Or(ctx.Err(), err), e.timeout)
	}
	defer resp.Body.Close()
	if resp.ContentLength != 0 && resp.StatusCode != http.StatusSwitchingProtocols { // whose body no context can end
		defer time.AfterFunc(maxReplyTime, cancel).Stop()
		_, _ = io.CopyN(io.Discard, resp.Body, maxReplyBytes)
	}
	if resp.StatusCode/100 == 2 {
		return nil
	}
	return rejected(resp, time.Now())
}

func (e *endpoint) request(ctx context.Context, queue string, f *pb.Firing, now time.Time) *http.Request {
	req := e.template.WithContext(ctx)
	h := maps.Clone(req.Header)
	body := f.Payload
	if e.settings.GetRaw() {
		describeRaw(h, queue, f)
	} else {
		spelled := spelling.FiringOf(queue, f)
		body, _ = json.Marshal(&spelled, jsonStyle) // it has nothing that JSON cannot hold
	}
	for name, value := range f.Headers {
		if isTraceContext(name) && httpguts.ValidHeaderFieldValue(value) && req.Header.Get(name) == "" {
			h.Set(name, value)
		}
	}
	id, timestamp := messageID(queue, f.Id, f.Generation), strconv.FormatInt(now.Unix(), 10)
	signatures := sign(e.key, id, timestamp, body)
	if now.UnixMilli() < e.settings.PreviousSecretUntilMs {
		signatures += " " + sign(e.previousKey, id, timestamp, body)
	}
	h["Webhook-Id"], h["Webhook-Timestamp"], h["Webhook-Signature"] = []string{id}, []string{timestamp}, []string{signatures}

	if req.Header, req.ContentLength = h, int64(len(body)); len(body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
	}
	return req
}

func isTraceContext(name string) bool {
	return strings.EqualFold(name, "traceparent") || strings.EqualFold(name, "tracestate")
}

// describeRaw puts in headers what a body that is only the payload does not say.
func describeRaw(h http.Header, queue string, f *pb.Firing) {
	h.Set("Timerd-Queue", url.PathEscape(queue))
	h.Set("Timerd-Id", url.PathEscape(f.Id))
	h.Set("Timerd-Attempt", strconv.FormatUint(uint64(f.Attempt), 10))
	switch {
	case h.Get("Content-Type") != "":
	case jsontext.Value(f.Payload).IsValid():
		h.Set("Content-Type", "application/json")
	default:
		h.Set("Content-Type", "application/octet-stream")
	}
}
