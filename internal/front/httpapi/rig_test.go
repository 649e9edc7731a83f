package httpapi_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/timerd/timerd/service"
)

// A rig is a real server. Every reply that it gets is checked against the server's own OpenAPI document.
type rig struct {
	testing.TB
	server *service.Server
	doc    *openapi3.T
	router routers.Router
	header http.Header

	succeeded *sync.Map // the ids of operations
}

func newRig(t testing.TB, cfg service.Config) *rig {
	cfg.Listen, cfg.HTTP, cfg.Memory = "127.0.0.1:0", "127.0.0.1:0", true
	server, err := service.Start(t.Context(), cfg)
	r := &rig{TB: t, server: server, header: http.Header{}, succeeded: new(sync.Map)}
	r.ok(err)
	t.Cleanup(func() { r.ok(server.Shutdown(context.Background())) })
	r.ok(server.WaitReady(t.Context()))

	r.doc, err = openapi3.NewLoader().LoadFromData(r.do("GET /v1/openapi.json", "").text)
	r.ok(err)
	r.ok(r.doc.Validate(t.Context()))
	for _, schema := range r.doc.Components.Schemas { // so that a field that is not described is an error
		schema.Value.AdditionalProperties.Has = new(false)
	}
	r.router, err = legacy.NewRouter(r.doc)
	r.ok(err)
	return r
}

func tokensFile(t *testing.T, lines string) string {
	path := filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(path, []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			r.Fatal("gave up waiting for ", what)
		}
	}
}

// with returns a rig that sends one more header.
func (r *rig) with(name, value string) *rig {
	other := *r
	other.header = r.header.Clone()
	other.header.Set(name, value)
	return &other
}

type reply struct {
	*rig
	status int
	header http.Header
	text   []byte
}

// do takes such as "GET /v1/queues". In a path, Q stands for /v1/queues/q.
func (r *rig) do(line, body string) reply {
	r.Helper()
	return r.stream(line, strings.NewReader(body))
}

func (r *rig) stream(line string, body io.Reader) reply {
	r.Helper()
	method, path, _ := strings.Cut(strings.Replace(line, " Q", " /v1/queues/q", 1), " ")
	req, err := http.NewRequestWithContext(r.Context(), method, "http://"+r.server.HTTPAddr()+path, body)
	r.ok(err)
	req.Header, req.Host = r.header.Clone(), r.header.Get("Host")
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl -d sends
	resp, err := http.DefaultClient.Do(req)
	r.ok(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	r.ok(err)
	got := reply{r, resp.StatusCode, resp.Header, text}
	if r.router != nil {
		got.validate(req)
	}
	return got
}

func (got reply) validate(req *http.Request) {
	got.Helper()
	req.URL.Path = req.URL.EscapedPath()
	route, params, err := got.router.FindRoute(req)
	if err != nil {
		return // a probe, or a wrong path
	}
	got.ok(openapi3filter.ValidateResponse(got.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, PathParams: params, Route: route},
		Status:                 got.status, Header: got.header, Body: io.NopCloser(bytes.NewReader(got.text)),
	}))
	if got.status < 300 {
		got.succeeded.Store(route.Operation.OperationID, true)
	}
}

// is checks the status, and that the body has each phrase.
func (got reply) is(status int, phrases ...string) reply {
	got.Helper()
	if got.status != status {
		got.Fatalf("got %d %.500s, want %d", got.status, got.text, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.ReplaceAll(string(got.text), `\"`, `"`), phrase) {
			got.Fatalf("%.500s lacks %s", got.text, phrase)
		}
	}
	return got
}

// receipt is that of the first firing, as JSON.
func (got reply) receipt() string {
	got.Helper()
	var body struct {
		Firings []struct{ Receipt json.RawMessage }
	}
	if got.ok(json.Unmarshal(got.text, &body)); len(body.Firings) == 0 {
		got.Fatalf("no firing in %s", got.text)
	}
	return string(body.Firings[0].Receipt)
}
