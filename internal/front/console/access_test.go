package console_test

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
)

// An exchange is a request, and what its response must be like.
type exchange struct {
	path, token, host, site string
	status                  int
	has, lacks              string
}

func check(t *testing.T, browser *http.Client, base string, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, base+e.path, nil))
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

const orders = "/v1/queues/orders/timers"

func TestWithoutTokensOnlyTheServersOwnNamesReadTimers(t *testing.T) {
	s := start(t, service.Config{})
	s.scheduleSecrets()
	check(t, http.DefaultClient, "http://"+s.addr, []exchange{
		{path: orders, site: "same-origin", status: 200, has: "orders-secret"},
		{path: orders, host: "localhost:7071", status: 200, has: "orders-secret"},
		{path: orders, host: "[::1]:7071", status: 200, has: "orders-secret"},
		{path: orders, host: "rebound.example:7071", status: 403, has: "localhost or an IP address"},
		{path: orders, host: "localhost.rebound.example", status: 403},
		{path: "/v1/queues", host: "127.0.0.1.rebound.example", status: 403},
		{path: "/status/node", site: "cross-site", status: 403},
		{path: "/status/node", site: "same-site", status: 403},
		{path: "/metrics", host: "timerd:7071", status: 200, lacks: "secret"},
		{path: "/debug/pprof/", status: 404},
	})
}

func TestTokensLimitWhatIsShown(t *testing.T) {
	s := start(t, service.Config{Tokens: file(t, []byte(tokens)), Pprof: true})
	s.scheduleSecrets()
	check(t, http.DefaultClient, "http://"+s.addr, []exchange{
		{path: "/", status: 200},
		{path: "/status/node", status: 200, lacks: "orders"},
		{path: "/v1/queues", status: 401},
		{path: orders, status: 401},
		{path: orders, token: "wrong", status: 401},
		{path: orders, token: consumerToken, status: 403},
		{path: orders, token: ordersToken, host: "timerd.internal", status: 200, has: "orders-secret"},
		{path: "/v1/queues/payroll/timers", token: ordersToken, status: 403},
		{path: "/v1/queues", token: ordersToken, status: 200, has: "orders", lacks: "payroll"},
		{path: "/debug/pprof/heap", status: 401},
		{path: "/debug/pprof/heap", token: ordersToken, status: 403},
		{path: "/debug/pprof/heap", token: adminToken, status: 200},
	})
}

func TestBeyondLoopbackTimersNeedTLSAsWell(t *testing.T) {
	cfg := service.Config{HTTP: ":0", Tokens: file(t, []byte(tokens))}
	s := start(t, cfg)
	s.scheduleSecrets()
	check(t, http.DefaultClient, "http://"+s.addr, []exchange{
		{path: orders, token: adminToken, status: 403, has: "TLS"},
		{path: "/metrics", status: 200},
	})

	lender := httptest.NewTLSServer(nil) // of a certificate, and of a client that trusts it
	defer lender.Close()
	cfg.TLSCert = file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	cfg.TLSKey = file(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))}))
	s = start(t, cfg, client.WithTLS(must(client.LoadTLS(cfg.TLSCert, "", ""))))
	s.scheduleSecrets()
	check(t, lender.Client(), "https://"+s.addr, []exchange{
		{path: orders, token: adminToken, status: 200, has: "orders-secret"},
		{path: orders, status: 401},
		{path: "/readyz", status: 200},
	})
}
