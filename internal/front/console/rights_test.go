package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/outside"
	"github.com/timerd/timerd/service"
)

func aTokenIsOfferedOnlyItsRights(t tab) {
	s := start(t.T, service.Config{Tokens: file(t.T, []byte(tokens))})
	s.scheduleSecrets()
	t.open(s, "")
	t.signIn("wrong")
	t.sees(".notice", "not in this server's tokens file")
	t.signIn(consumerToken)
	t.sees("#queues", "This token may read none")
	t.sees("#totals", "Pending–")

	t.press("Forget token")
	t.signIn(" " + ordersToken)
	t.lists("#queues .name", "orders")
	t.open(s, "queue=payroll&timer=id")
	t.sees(".notice", "may not read this queue")

	for token, offered := range map[string]string{
		ordersToken:  "",
		supportToken: "Schedule|Run now|Move|Stop",
		adminToken:   "Pause|Settings|Schedule|Purge all|Run now|Move|Stop",
	} {
		t.open(s, "")
		t.press("Forget token")
		t.await(`sessionStorage.length == 0 && !document.body.textContent.includes("orders")`)
		t.signIn(token)
		t.open(s, "queue=orders&timer=id")
		t.lists("#payload", "orders-secret")
		t.lists("#timers .name", "id")
		t.lists(".title button, .footer button, #timer > .heading button", offered)
	}
}

func aWithdrawnTokenClearsTheScreen(t tab) {
	path := file(t.T, []byte(tokens))
	s := start(t.T, service.Config{Tokens: path})
	s.scheduleSecrets()
	t.open(s, "queue=orders&timer=id")
	t.signIn(supportToken)
	t.lists("#payload", "orders-secret")
	t.press("Stop")
	if err := os.WriteFile(path, []byte(adminToken+" admin *\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.lists("#health", "locked")
	t.await(`!/secret|orders/.test(document.body.textContent) && !shown("dialog").length && shown("#token").length`)
}

func anotherSiteReadsNothing(t tab) {
	s := start(t.T, service.Config{})
	s.scheduleSecrets()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><script>fetch("http://%s%s").then(() => window.read = true, () => window.read = false)</script>`, s.addr, orders)
		fmt.Fprintf(w, `<iframe src="http://%s/"></iframe>`, s.addr)
	}))
	defer other.Close()
	console := chromedp.Console(t.ctx)
	t.do(chromedp.Navigate(other.URL))
	t.await("window.read === false")
	for message, err := range console {
		if err != nil {
			t.Fatalf("the browser did not refuse the frame: %v", err)
		} else if strings.Contains(message.Text, "frame-ancestors") {
			break
		}
	}
}

// A certificate signs itself, and serves as authority, server and client.
type certificate struct{ cert, key string }

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), outside.Program(t, program), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func newCertificate(t *testing.T, name string) certificate {
	c := certificate{file(t, nil), file(t, nil)}
	run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1",
		"-subj", "/CN="+name, "-addext", "subjectAltName=IP:127.0.0.1", "-out", c.cert, "-keyout", c.key)
	return c
}

// installCertificate has a browser with this home trust a new certificate, and show it without asking.
func installCertificate(t *testing.T, home string) certificate {
	c, bundle := newCertificate(t, "browser"), file(t, nil)
	store, profile := filepath.Join(home, ".pki", "nssdb"), filepath.Join(home, "profile", "Default")
	const preferences = `{"profile": {"content_settings": {"exceptions": {"auto_select_certificate": {"*,*": {"setting": {"filters": [{}]}}}}}}}`
	for _, err := range []error{os.MkdirAll(store, 0o700), os.MkdirAll(profile, 0o700), os.WriteFile(filepath.Join(profile, "Preferences"), []byte(preferences), 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	run(t, "openssl", "pkcs12", "-export", "-in", c.cert, "-inkey", c.key, "-name", "browser", "-passout", "pass:", "-out", bundle)
	run(t, "certutil", "-d", "sql:"+store, "-N", "--empty-password")
	run(t, "pk12util", "-d", "sql:"+store, "-i", bundle, "-W", "")
	run(t, "certutil", "-d", "sql:"+store, "-M", "-n", "browser", "-t", "CP,,")
	return c
}

func mutualTLSAdmitsTheBrowser(t tab, c certificate) {
	cfg := service.Config{TLSCert: c.cert, TLSKey: c.key, TLSClientCA: c.cert}
	s := start(t.T, cfg, client.WithTLS(must(client.LoadTLS(c.cert, c.cert, c.key))))
	s.scheduleSecrets()
	t.do(chromedp.Navigate("https://" + s.addr + "/#queue=orders&timer=id"))
	t.lists("#payload", "orders-secret")
	t.press("Stop")
	t.press("Stop")
	t.sees("#toast", "Stopped in time")

	cfg.TLSClientCA = newCertificate(t.T, "another").cert
	t.do(chromedp.Navigate("https://" + start(t.T, cfg).addr))
	t.lists("#health", "locked")
	t.sees(".notice", "certificate")
	t.lists("#sign-in, #queues", "")
}
