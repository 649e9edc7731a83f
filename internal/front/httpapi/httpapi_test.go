package httpapi_test

import (
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/timerd/timerd/service"
)

func TestEveryOperationAnswersAsOpenAPISays(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	r.do("PATCH Q", `{"rate": 1000.5, "keep_ended": "1h", "paused": false}`).is(200, `"rate":1000.5`)
	r.do("PUT Q/timers/a", `{"cron": "0 9 * * MON", "time_zone": "Asia/Tokyo", "payload": {"n": 1}, "headers": {"k": "v"}}`).is(201, `"outcome":"not_found"`)
	r.do("GET Q/timers/a", "").is(200, `"payload":"{"n": 1}"`, `"next_ticks":["`, `"headers":{"k":"v"}`)
	r.do("POST Q/preview?count=2", `{"every": "1h", "at": "2040-01-01T00:00:00Z"}`).is(200, `["2040-01-01T00:00:00Z","2040-01-01T01:00:00Z"]`)
	r.do("POST Q/timers", `{"id": "b", "in": "1h"}`).is(201, `"id":"b"`)
	r.do("POST Q/timers", `[{"id": "b", "in": "1h"}, {"id": "c"}, {"id": "d", "in": "2h", "payload_base64": "/w=="}, 7]`).
		is(200, `{"id":"b","error":{"status":409`, `{"id":"c","error":{"status":400`, `"state":"pending"`, "not an object")
	r.do("PATCH Q/timers", `[{"id": "b", "in": "1m"}, {"id": "d", "in": "1m", "if_generation": "99999"}]`).is(200, `"in_time"`, "WRONG_GENERATION")
	r.do("GET Q/timers?by_deadline&page_size=1", "").is(200, `"id":"b"`, "next_page_token")
	r.do("GET Q/timers?prefix=d", "").is(200, `"payload_base64":"/w=="`)
	r.do("DELETE Q/timers/b", "").is(200, `"outcome":"in_time"`)
	r.do("GET Q/timers/b", "").is(200, `"ending":"stopped"`)

	r.do("PATCH Q/timers/a", `{"keep_phase": true}`).is(200, `"in_time"`)
	next := func() string { return `{"receipt": ` + r.do("POST Q/receive", "").is(200).receipt() }
	r.do("POST Q/nack", next()+`, "retry_after": "1ms", "reason": "no"}`).is(200, `{"stale":[]}`)
	r.do("POST Q/snooze", next()+`, "payload": [1, 2]}`).is(200, `{"stale":[]}`)
	r.do("POST Q/release", next()+`}`).is(200, `{"stale":[]}`)
	last := next() + "}"
	r.do("GET Q/timers/a", "").is(200, `"payload":"[1, 2]"`, `"in_flight"`)
	r.do("POST Q/extend", last).is(200, `{"stale":[]}`)
	r.do("POST Q/ack", last).is(200, `{"stale":[]}`)
	r.do("POST Q/ack", last).is(200, `{"stale":["`)
	r.do("POST Q/receive", `{"wait": "0s"}`).is(200, `{"firings":[]}`)

	r.do("GET Q", "").is(200, `"pending":2`)
	r.do("GET /v1/queues", "").is(200, `"queue":"q"`)
	r.do("GET /v1/caller", "").is(200, `"admin"`)
	r.do("POST Q/purge", `{"all": true, "dry_run": true}`).is(200, `{"removed":2}`)
	r.do("GET /metrics", "").is(200, `timerd_http_requests_total{operation="ack",status="200"} 2`)
	for _, path := range r.doc.Paths.Map() {
		for _, op := range path.Operations() {
			if _, ok := r.succeeded.Load(op.OperationID); !ok {
				t.Errorf("%s was not tried", op.OperationID)
			}
		}
	}
}

func TestWhatIsReadCanBeEditedAndSentBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	for _, timer := range []string{`"at": "2040-01-01 09:00", "time_zone": "Asia/Tokyo"`, `"at": "2040-01-01T00:00:00Z", "every_months": 1`} {
		r.do("DELETE Q/timers/a", "").is(200)
		r.do("PUT Q/timers/a", `{"payload": "old", `+timer+`}`).is(201)
		r.do("PUT Q/timers/a", strings.Replace(string(r.do("GET Q/timers/a", "").text), "old", "new", 1)).is(200, "in_time")
		r.do("GET Q/timers/a", "").is(200, `"new"`, `"deadline":"2040-01-01T00:00:00Z"`)
	}
	r.with("If-None-Match", "*").do("PUT Q/timers/a", `{"in": "1h"}`).is(412, "ALREADY_EXISTS")
	r.do("PUT Q/timers/a?if_exists=keep", `{"in": "1h"}`).is(200, "2040-01-01")

	r.do("PATCH Q", `{"paused": true, "rate": 5, "webhook": {"url": "http://u:p@localhost:1/", "headers": {"K": "v"}}}`).is(200, `"secret":"whsec_`)
	edited := strings.Replace(string(r.do("GET Q", "").is(200, "REDACTED").text), `"rate":5`, `"rate":6`, 1)
	if got := r.do("PATCH Q", edited).is(200, `"rate":6`, `"paused":true`); strings.Contains(string(got.text), "whsec_") || strings.Contains(string(got.text), `"off"`) {
		t.Errorf("the webhook changed: %s", got.text)
	}
	r.do("PATCH Q", `{"rate": null, "webhook": null}`).is(200, `"settings":{}`)
}

func TestAnyNameCanBeAddressed(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	for _, name := range []string{"a/b", "a//b/", "注文 1", "50%", "a+b?c#d", "-"} {
		path := "/v1/queues/" + url.PathEscape(name) + "/timers/" + url.PathEscape(name)
		r.do("PUT "+path, "\uFEFF{\"in\": \"1h\"}\r\n").is(201, `"queue":"`+name+`","id":"`+name+`"`)
	}
	for _, name := range []string{".", "..", "/"} {
		r.do("PUT /v1/queues/-/timers/-?"+url.Values{"queue": {name}, "id": {name}}.Encode(), `{"in": "1h"}`).is(201, `"queue":"`+name+`","id":"`+name+`"`)
	}
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{Limits: service.Limits{Batch: 3}})
	for _, test := range []struct {
		line, body string
		status     int
		phrase     string
	}{
		{"PUT Q/timers/a", `{"in": "1h"`, 400, "not valid JSON"},
		{"PUT Q/timers/a", `in=1h`, 400, "not valid JSON"},
		{"PUT Q/timers/a", `{"in": "1h"} {"in": "2h"}`, 400, "goes on after"},
		{"PUT Q/timers/a", `{"in": "1h", "in": "2h"}`, 400, "twice"},
		{"PUT Q/timers/a", `{"dealy": "1h"}`, 400, `no field "dealy"`},
		{"PUT Q/timers/a", `{"in": "1h", "paused": true}`, 400, "PATCH the queue"},
		{"PUT Q/timers/a", `{"in": 30}`, 400, "30s"},
		{"PUT Q/timers/a", `{"at": "2040-01-01 09:00"}`, 400, "zone"},
		{"PUT Q/timers/a", `{"in": "1h", "id": "b"}`, 400, `the body's id is "b"`},
		{"PUT Q/timers/a", `{"in": "1h", "queue": "other"}`, 400, `the body's queue is "other"`},
		{"PUT Q/timers/a", "{\"in\": \"1h\", \"payload\": \"\xff\"}", 400, "not UTF-8"},
		{"PUT Q/timers/a", ``, 400, "does not say when"},
		{"PUT Q/timers/a", `{"in": "1h", "payload": ` + strings.Repeat("[", 1<<20), 400, "depth"},
		{"PUT Q/timers/a", `{"in": "1h", "payload": "` + strings.Repeat("p", 256<<10+1) + `"}`, 400, "--max-payload"},
		{"PUT Q/timers/a?if_exist=keep", `{"in": "1h"}`, 400, `"if_exist" is unknown`},
		{"PUT Q/timers/%FF", `{"in": "1h"}`, 400, "UTF-8"},
		{"PUT Q/timers/a/b", `{"in": "1h"}`, 404, "%2F"},
		{"POST Q/timers/a", `{"in": "1h"}`, 405, "takes PUT, GET, PATCH, DELETE"},
		{"POST Q/timers", `[{"id": "a", "in": "1h"}, {]`, 400, "not valid JSON"},
		{"POST Q/timers", `[{"id": "a", "in": "1h"}, {}, {}, {}]`, 413, "--max-batch"},
		{"PATCH Q/timers/a", `{"payload": "x"}`, 400, `"payload" is unknown; this request takes in, at`},
		{"PATCH Q/timers/a", `{"in": 5}`, 400, `in must be a string with a unit`},
		{"PATCH Q/timers/a", `{"in": "soon"}`, 400, `in: `},
		{"PATCH Q/timers/a", `{"in": "1s", "if_generation": 5}`, 400, "a string of digits"},
		{"PATCH Q/timers", `{}`, 400, "must be an array"},
		{"GET Q/timers?page_size=-1", ``, 400, "a whole number"},
		{"GET Q/timers?state=gone", ``, 400, "one of pending"},
		{"GET Q/timers/a", ``, 404, "NOT_FOUND"},
		{"DELETE Q/timers/a", `{"force": true}`, 400, `"force" is unknown`},
		{"POST Q/receive", `{"wait": "1h"}`, 400, "5m"},
		{"POST Q/receive", `[]`, 400, "the body must be an object"},
		{"POST Q/ack", ``, 400, "receipt is missing"},
		{"POST Q/ack", `{"receipts": ["?"]}`, 400, "not a receipt"},
		{"POST Q/ack", `{"receipts": "AQFh"}`, 400, "receipts must be an array"},
		{"POST Q/ack", `{"receipts": ["AQFh", "AQFh", "AQFh", "AQFh"]}`, 413, "--max-batch"},
		{"POST Q/purge", ``, 400, "set all"},
		{"PATCH Q", `{"rat": 5}`, 400, `no setting "rat"`},
		{"PATCH Q", `{"paused": "yes"}`, 400, "paused must be true or false"},
		{"PATCH Q", `{"webhook": {"url": "example.com"}}`, 400, "https://"},
	} {
		r.do(test.line, test.body).is(test.status, test.phrase)
	}
	r.with("If-Match", `"1"`).do("PUT Q/timers/a", `{"in": "1h"}`).is(400, "if_generation")
	r.with("Content-Encoding", "gzip").do("PUT Q/timers/a", "\x1f\x8b").is(415, "uncompressed")
	r.do("GET /v1/queues", "").is(200, `"queues":[]`)
}

func TestABodyMayComeInChunks(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	for _, size := range []int{0, 8<<10 - 27, 200 << 10} {
		payload := strings.Repeat("p", size)
		r.stream("PUT Q/timers/a", io.MultiReader(strings.NewReader(`{"in": "1h", "payload": "`+payload+`"}`))).is(201)
		r.do("GET Q/timers/a", "").is(200, payload)
		r.do("DELETE Q/timers/a", "").is(200)
	}
	r.stream("PUT Q/timers/a", io.MultiReader(strings.NewReader(strings.Repeat(" ", 4<<20+1)))).is(413, "4194304")
}

func TestTokensHaveTheirRights(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	r := newRig(t, service.Config{Tokens: tokensFile(t, token+" schedule q\n")})
	r.do("PUT Q/timers/a", `{"in": "1h"}`).is(401, "UNAUTHENTICATED")
	r = r.with("Authorization", "Bearer "+token)
	r.do("PUT Q/timers/a", `{"in": "0s"}`).is(201)
	r.do("GET /v1/caller?queue=q", "").is(200, `"rights":["schedule"]`)
	r.do("GET /v1/caller", "").is(200, `"rights":[]`)
	r.do("GET /v1/queues", "").is(200, `"queues":[]`)
	r.do("POST /v1/queues/other/timers", `[{"id": "a", "in": "1h"}]`).is(200, "PERMISSION_DENIED")
	for line, body := range map[string]string{
		"GET Q": "", "GET Q/timers": "", "GET Q/timers/a": "", "POST Q/receive": "", "POST Q/ack": `{"receipt": "AQFh"}`,
		"POST Q/purge": `{"all": true}`, "PATCH Q": `{"webhook": {"url": "http://localhost/"}}`, "DELETE /v1/queues/other/timers/a": "",
	} {
		r.do(line, body).is(403, "PERMISSION_DENIED")
	}
}

func TestAnotherOriginChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, service.Config{})
	const timer = `{"id": "a", "in": "1h"}`
	r.with("Sec-Fetch-Site", "cross-site").do("POST Q/timers", timer).is(403, "another origin")
	r.with("Sec-Fetch-Site", "same-site").do("POST Q/receive", "").is(403, "another origin")
	r.with("Origin", "http://localhost:3000").do("POST Q/timers", timer).is(403, "another origin")
	r.with("Host", "rebound.example").do("GET Q/timers", "").is(403, "rebound.example")
	r.with("Host", "timerd").do("GET Q/timers", "").is(403, "localhost")
	r.with("Sec-Fetch-Site", "same-origin").do("POST Q/timers", timer).is(201)
}

func FuzzRequests(f *testing.F) {
	lines := []string{"PUT Q/timers/a", "POST Q/timers", "PATCH Q/timers", "PATCH Q/timers/a", "POST Q/ack", "POST Q/nack", "POST Q/snooze", "POST Q/purge", "PATCH Q"}
	for i := range lines {
		for _, body := range []string{`{"in": "1h", "payload": {}}`, `[{"id": "a", "at": "now"}, null]`, `{"receipts": ["AQFh", null], "receipt": "gA"}`, `{"settings": {"rate": 1}}`, `null`} {
			f.Add(uint8(i), body)
		}
	}
	shared := newRig(f, service.Config{})
	f.Fuzz(func(t *testing.T, line uint8, body string) {
		if strings.Contains(strings.ToLower(body), "http") || strings.Contains(body, `\u`) {
			t.Skip("it could set a webhook, which would be called")
		}
		r := *shared
		r.TB = t
		if got := r.do(lines[int(line)%len(lines)], body); got.status >= 500 {
			t.Errorf("%d %s", got.status, got.text)
		}
	})
}
