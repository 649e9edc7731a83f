package webhook_test

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/service"
)

func (r *rig) verifies(secret string, req request) bool {
	verifier, err := standardwebhooks.NewWebhook(secret)
	r.ok(err)
	return verifier.Verify(req.body, req.Header) == nil
}

func TestAFiringIsPostedSignedAndAcked(t *testing.T) {
	r := newRig(t, service.Config{})
	to := r.receiver(accept)
	secret := r.configure("q", `{"webhook": {"url": "%s/due?k=v", "headers": {"X-Key": "k"}}}`, strings.Replace(to.url, "//", "//user:p%40ss@", 1))
	scheduled := time.Now()
	r.do("PUT", "q/timers/a", `{"in": "50ms", "payload": "é", "headers": {"traceparent": "00-1-2-01", "tracestate": "a\nb", "Cookie": "c"}}`)
	req := r.next(to)
	f := decoded[spelling.Firing](r, string(req.body))
	user, password, _ := req.BasicAuth()
	r.require(r.verifies(secret, req), "the signature is wrong: %v", req.Header)
	r.require(req.at.Sub(scheduled) >= 50*time.Millisecond, "it was early")
	r.require(f.Queue == "q" && f.ID == "a" && f.Text == "é" && f.Headers["Cookie"] == "c", "%s", req.body)
	r.require(req.Method == http.MethodPost && req.RequestURI == "/due?k=v" && user == "user" && password == "p@ss", "%v", req)
	r.require(req.Header.Get("X-Key") == "k" && req.Header.Get("Traceparent") == "00-1-2-01" && req.Header.Get("Cookie") == "", "%v", req.Header)
	r.awaitEmpty("q")

	r.configure("q", `{"webhook": {"raw": true}}`)
	r.await("the change", func() bool {
		r.do("PUT", "q/timers/a%2Fb", `{"in": "0s", "payload_base64": "/wA="}`)
		req = r.next(to)
		return string(req.body) == "\xff\x00"
	})
	r.require(r.verifies(secret, req) && req.Header.Get("Timerd-Id") == "a%2Fb" && req.Header.Get("Content-Type") == "application/octet-stream", "%v", req.Header)
}

func TestARotatedSecretSignsBesideTheOld(t *testing.T) {
	r := newRig(t, service.Config{})
	to := r.receiver(accept)
	secrets := []string{r.configure("q", `{"webhook": {"url": %q, "off": true, "rotate_secret": true}}`, to.url)}
	secrets = append(secrets, r.configure("q", `{"webhook": {"rotate_secret": true}}`))
	r.schedule("q", 1)
	secrets = append(secrets, r.configure("q", `{"webhook": {"rotate_secret": true, "off": false}}`))
	req := r.next(to)
	r.require(!r.verifies(secrets[0], req) && r.verifies(secrets[1], req) && r.verifies(secrets[2], req), "%v", req.Header)
}

func TestRetriesKeepTheirID(t *testing.T) {
	r := newRig(t, service.Config{})
	to := r.receiver(status(500))
	r.configure("q", `{"max_attempts": 2, "min_backoff": "1ms", "webhook": {"url": %q}}`, to.url)
	var ids []string
	for range 2 {
		r.schedule("q", 1)
		ids = append(ids, r.next(to).Header.Get("Webhook-Id"), r.next(to).Header.Get("Webhook-Id"))
		r.await("its death", func() bool { return r.stats("q").Dead == 1 })
	}
	r.require(ids[0] == ids[1] && ids[1] != ids[2] && ids[2] == ids[3], "%q", ids)
}

func raw(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, text)
		_ = conn.Close()
	}
}

func endless(code int, pause time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		for w.WriteHeader(code); req.Context().Err() == nil; time.Sleep(pause) {
			_, _ = io.WriteString(w, "hush")
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func TestOnlyA2xxAcksAndNoSecretIsShown(t *testing.T) {
	r := newRig(t, service.Config{})
	elsewhere := r.receiver(accept)
	var shown strings.Builder
	for queue, test := range map[string]struct {
		reply     http.HandlerFunc
		lastError string
	}{
		"accepted":  {status(202), ""},
		"streams":   {endless(200, 0), ""},
		"drips":     {endless(200, 20*time.Millisecond), ""},
		"cut-short": {raw("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhush"), ""},
		"fails":     {endless(500, 0), "HTTP 500"},
		"gone":      {status(410), "HTTP 410"},
		"redirects": {http.RedirectHandler(elsewhere.url+"/hush", http.StatusTemporaryRedirect).ServeHTTP, "redirects are not followed"},
		"hangs":     {hang, "no reply within 100ms"},
		"dies":      {raw(""), "closed before the reply"},
		"dies-late": {raw("HTTP/1.1 200 OK\r\nA: hush"), "closed before the reply"},
		"babbles":   {raw("hush\r\n\r\n"), "not valid HTTP"},
	} {
		to, timeout := r.receiver(test.reply), "1h"
		if queue == "hangs" {
			timeout = "100ms"
		}
		r.configure(queue, `{"min_backoff": "1h", "max_backoff": "1h", "webhook": {"url": "%s/?key=hush", "timeout": %q, "headers": {"K": "hush"}}}`,
			strings.Replace(to.url, "//", "//hush:hush@", 1), timeout)
		if r.schedule(queue, 1); test.lastError == "" {
			r.awaitEmpty(queue)
			continue
		}
		failed := r.awaitFailure(queue)
		r.require(strings.Contains(failed.LastError, test.lastError) && (failed.State == "dead") == (queue == "gone"), "%s: %+v", queue, failed)
		shown.WriteString(failed.LastError)
	}
	r.require(len(elsewhere.got) == 0, "a redirect was followed")
	metrics := r.do("GET", "/metrics", "")
	r.require(strings.Contains(metrics, `timerd_webhook_requests_total{result="delivered"} 4`), "the metrics lack the deliveries")
	all := shown.String() + metrics + r.do("GET", "/v1/queues", "") + r.logged()
	r.require(!strings.Contains(all, "hush") && !strings.Contains(all, "whsec_"), "a secret is shown in %s", all)
}

func TestRetryAfterHoldsBackTheQueue(t *testing.T) {
	r := newRig(t, service.Config{})
	var requests atomic.Int32
	to := r.receiver(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Inc() == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	r.configure("q", `{"min_backoff": "1h", "max_backoff": "1h", "webhook": {"url": %q, "concurrency": 1}}`, to.url)
	r.schedule("q", 5)
	first, second := r.next(to), r.next(to)
	r.require(second.at.Sub(first.at) >= time.Second, "the next came after %v", second.at.Sub(first.at))
	r.awaitEmpty("q")
}

func TestAFailingEndpointIsProbedGently(t *testing.T) {
	r := newRig(t, service.Config{})
	var mended atomic.Bool
	to := r.receiver(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	r.configure("q", `{"min_backoff": "1ms", "webhook": {"url": "%s?key=hush", "concurrency": 4}}`, to.url)
	r.schedule("q", 300)
	first := r.next(to)
	sent := 1
	for r.next(to).at.Sub(first.at) < time.Second {
		sent++
	}
	r.require(sent <= 10+4, "it was sent %d in a second", sent)
	failing := func() bool {
		return strings.Contains(r.do("GET", "/metrics", ""), `timerd_webhook_failing{queue="q"} 1`)
	}
	r.await("the metric", failing)
	mended.Store(true)
	r.awaitEmpty("q")
	r.require(!failing() && strings.Contains(r.logged(), "a webhook is failing") && !strings.Contains(r.logged(), "hush"), "%s", r.logged())
}

func TestAHangingEndpointHoldsOnlyItsOwnFirings(t *testing.T) {
	r := newRig(t, service.Config{})
	hanging, well := r.receiver(hang), r.receiver(accept)
	r.configure("hangs", `{"webhook": {"url": %q, "timeout": "1h", "concurrency": 8}}`, hanging.url)
	r.configure("well", `{"webhook": {"url": %q}}`, well.url)
	r.schedule("hangs", 100)
	r.await("eight requests", func() bool { return len(hanging.got) == 8 })
	r.schedule("well", 100)
	r.awaitEmpty("well")
	s := r.stats("hangs")
	r.require(len(well.got) == 100 && len(hanging.got) == 8 && s.InFlight == 8 && s.Ready == 92, "%+v", s)

	// A new URL takes over at once, and the requests under way are not sent twice.
	r.configure("hangs", `{"webhook": {"url": %q}}`, well.url)
	r.await("the rest", func() bool { s = r.stats("hangs"); return s.Ready == 0 && s.InFlight == 8 })
	r.require(len(well.got) == 192, "%d requests", len(well.got))
}

func TestASlowReplyOutlastsTheAckTimeout(t *testing.T) {
	r := newRig(t, service.Config{})
	to := r.receiver(func(http.ResponseWriter, *http.Request) { time.Sleep(10*time.Second + 500*time.Millisecond) })
	r.configure("q", `{"webhook": {"url": %q}}`, to.url)
	r.schedule("q", 1)
	r.awaitEmpty("q")
	r.require(len(to.got) == 1, "it was sent %d times", len(to.got))
}

func TestTheQueuesRateApplies(t *testing.T) {
	r := newRig(t, service.Config{})
	to := r.receiver(accept)
	r.configure("q", `{"rate": 50, "burst": 1, "webhook": {"url": %q}}`, to.url)
	began := time.Now()
	r.schedule("q", 21)
	r.awaitEmpty("q")
	r.require(time.Since(began) >= 400*time.Millisecond && len(to.got) == 21, "%d took %v", len(to.got), time.Since(began))
}

func TestAShutdownWaitsForRepliesAndSpendsNoAttempt(t *testing.T) {
	r := newRig(t, service.Config{DataDir: t.TempDir()})
	finish := make(chan struct{})
	to := r.receiver(func(_ http.ResponseWriter, req *http.Request) {
		select {
		case <-finish:
		case <-req.Context().Done():
		}
	})
	secret := r.configure("q", `{"max_attempts": 1, "webhook": {"url": %q, "timeout": "1h"}}`, to.url)
	r.schedule("q", 1)
	r.next(to)
	r.stop()
	r.start()
	again := r.next(to)
	r.require(r.verifies(secret, again) && decoded[spelling.Firing](r, string(again.body)).Attempt == 1, "%s", again.body)

	time.AfterFunc(50*time.Millisecond, func() { close(finish) })
	r.ok(r.server.Shutdown(context.Background()))
	r.start()
	r.awaitEmpty("q")
	r.require(len(to.got) == 0, "it was sent again")
}

func TestLoopbackMustBeAllowedOnceThereAreTokens(t *testing.T) {
	const token = "0123456789abcdef"
	tokens := filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(tokens, []byte(token+" admin *\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, service.Config{DataDir: t.TempDir(), Tokens: tokens})
	r.token = token
	to := r.receiver(accept)
	r.configure("q", `{"max_attempts": 1, "webhook": {"url": %q}}`, to.url)
	r.schedule("q", 1)
	r.require(strings.Contains(r.awaitFailure("q").LastError, "--webhook-allow") && len(to.got) == 0, "it was dialled")
	r.stop()
	r.cfg.WebhookAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	r.start()
	r.schedule("q", 1)
	r.awaitEmpty("q")
}
