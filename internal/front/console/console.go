// Package console is timerd's page for people, who find timers there and act on them.
//
// The page is static, and its script is a client of the HTTP API like any other, with no rights of its own.
// All that this package adds is what the API lacks: the node's last five minutes, which name no queue.
//
// The script puts what users wrote into text nodes alone; the content security policy allows nothing else.
package console

import (
	"embed"
	"net/http"
	"path"

	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/shard"
)

//go:embed assets
var assets embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// New returns the page's handler. It samples the node until set is closed.
func New(g *gateway.Gateway, set *shard.Set) http.Handler {
	n := &node{figures: g.Figures, history: newHistory(g.Figures, set.Stats)}
	set.Every(sampleEvery, n.history.sample)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/index.html") })
	mux.HandleFunc("GET /assets/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, path.Join("assets", r.PathValue("file")))
	})
	mux.Handle("GET /status/node", sameSite(n.serve))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// sameSite turns other sites' pages away. No CORS header lets them read the reply; this spares the work, and hides how long it took.
func sameSite(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
			http.Error(w, "another site's page may not read timerd's status", http.StatusForbidden)
			return
		}
		next(w, r)
	}
}
