package console_test

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
)

const (
	adminToken    = "admin-0123456789abcdef"
	ordersToken   = "orders-0123456789abcdef"
	consumerToken = "consumer-0123456789abcdef"
	tokens        = adminToken + " admin *\n" + ordersToken + " read orders*\n" + consumerToken + " consume *\n"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func file(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// start returns the address of a server's pages, and a client with every right.
func start(t *testing.T, cfg service.Config, options ...client.Option) (string, *client.Client) {
	t.Helper()
	cfg.Listen, cfg.HTTP, cfg.Memory = "127.0.0.1:0", cmp.Or(cfg.HTTP, "127.0.0.1:0"), cfg.Postgres == ""
	server := must(service.Start(t.Context(), cfg))
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
	if err := server.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	c := must(client.New(server.Addr(), append(options, client.WithToken(adminToken), client.WithPlaintextToken())...))
	t.Cleanup(func() { _ = c.Close() })
	_, port, _ := net.SplitHostPort(server.HTTPAddr())
	return "127.0.0.1:" + port, c
}

func scheduleSecrets(t *testing.T, c *client.Client) {
	for _, queue := range []string{"orders", "payroll"} {
		must(c.Schedule(t.Context(), client.Schedule{Queue: queue, ID: "id", In: time.Hour, Payload: []byte(queue + "-secret")}))
	}
}

// An exchange is a request, and what its response must be like.
type exchange struct {
	method, path, token, host, site string
	status                          int
	has, lacks                      string
}

func check(t *testing.T, browser *http.Client, base string, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		req := must(http.NewRequestWithContext(t.Context(), e.method, base+e.path, nil))
		req.Host = e.host
		req.Header.Set("Sec-Fetch-Site", e.site)
		if e.token != "" {
			req.Header.Set("Authorization", "Bearer "+e.token)
		}
		resp, err := browser.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body := string(must(io.ReadAll(resp.Body)))
		resp.Body.Close()
		if e.status != http.StatusOK {
			e.lacks = "secret"
		}
		if resp.StatusCode != e.status || !strings.Contains(body, e.has) || e.lacks != "" && strings.Contains(body, e.lacks) {
			t.Errorf("%+v: got %s: %.300s", e, resp.Status, body)
		}
	}
}

const orders = "/status/timers?queue=orders"

func TestWithoutTokensOnlyThePageItselfReadsTimers(t *testing.T) {
	addr, c := start(t, service.Config{})
	scheduleSecrets(t, c)
	check(t, http.DefaultClient, "http://"+addr, []exchange{
		{path: orders, site: "same-origin", status: 200, has: "orders-secret"},
		{path: orders, host: "localhost:7071", status: 200, has: "orders-secret"},
		{path: orders, host: "[::1]:7071", status: 200, has: "orders-secret"},
		{path: orders, host: "rebound.example:7071", status: 403, has: "localhost or an IP address"},
		{path: orders, host: "localhost.rebound.example", status: 403},
		{path: "/status/queues", host: "127.0.0.1.rebound.example", status: 403},
		{path: orders, site: "cross-site", status: 403},
		{path: orders, site: "same-site", status: 403},
		{path: orders, method: "POST", status: 405},
		{path: orders, method: "OPTIONS", status: 405},
		{path: "/metrics", host: "timerd:7071", status: 200, lacks: "secret"},
		{path: "/debug/pprof/", status: 404},
		{path: "/status/timers", status: 400, has: "queue is required"},
		{path: orders + "&state=asleep", status: 400, has: `"asleep" is not`},
		{path: orders + "&prefix=%ff", status: 400, has: "not UTF-8"},
		{path: orders + "&page=x", status: 400, has: "page_token"},
	})
}

func TestTokensLimitWhatIsShown(t *testing.T) {
	addr, c := start(t, service.Config{Tokens: file(t, []byte(tokens)), Pprof: true})
	scheduleSecrets(t, c)
	check(t, http.DefaultClient, "http://"+addr, []exchange{
		{path: "/", status: 200},
		{path: "/status/node", status: 200, lacks: "orders"},
		{path: "/status/queues", status: 401},
		{path: orders, status: 401},
		{path: orders, token: "wrong", status: 401},
		{path: orders, token: consumerToken, status: 403},
		{path: orders, token: ordersToken, host: "timerd.internal", status: 200, has: "orders-secret"},
		{path: "/status/timers?queue=payroll", token: ordersToken, status: 403},
		{path: "/status/queues", token: ordersToken, status: 200, has: `"total":{"pending":1}`, lacks: "payroll"},
		{path: "/status/queues?match=PAY", token: adminToken, status: 200, has: "payroll", lacks: "orders"},
		{path: "/debug/pprof/heap", status: 401},
		{path: "/debug/pprof/heap", token: ordersToken, status: 403},
		{path: "/debug/pprof/heap", token: adminToken, status: 200},
	})
}

func TestBeyondLoopbackTimersNeedTLSAsWell(t *testing.T) {
	cfg := service.Config{HTTP: ":0", Tokens: file(t, []byte(tokens))}
	addr, c := start(t, cfg)
	scheduleSecrets(t, c)
	check(t, http.DefaultClient, "http://"+addr, []exchange{
		{path: orders, token: adminToken, status: 403, has: "TLS"},
		{path: "/metrics", status: 200},
	})

	lender := httptest.NewTLSServer(nil) // of a certificate, and of a client that trusts it
	defer lender.Close()
	cfg.TLSCert = file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	cfg.TLSKey = file(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))}))
	addr, c = start(t, cfg, client.WithTLS(must(client.LoadTLS(cfg.TLSCert, "", ""))))
	scheduleSecrets(t, c)
	check(t, lender.Client(), "https://"+addr, []exchange{
		{path: orders, token: adminToken, status: 200, has: "orders-secret"},
		{path: orders, status: 401},
		{path: "/readyz", status: 200},
	})
}
