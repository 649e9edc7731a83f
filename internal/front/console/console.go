// Package console is timerd's read-only page for people: queues, rates,
// lateness, zombies, the cluster, and the timers themselves.
//
// The page is static. Its script reads JSON from beside it, and puts what users
// wrote into text nodes alone; the content security policy allows nothing else.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path"

	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

//go:embed assets
var assets embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

type page struct {
	port    *web.Server
	gateway *gateway.Gateway
	history *history
}

// New returns the page's handler. It samples the node until set is closed.
func New(port *web.Server, g *gateway.Gateway, set *shard.Set) http.Handler {
	p := &page{port, g, newHistory(g.Figures)}
	set.Every(sampleEvery, p.history.sample)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/index.html") })
	mux.HandleFunc("GET /assets/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, path.Join("assets", r.PathValue("file")))
	})
	mux.Handle("GET /status/node", sameSite(p.node))
	mux.Handle("GET /status/queues", sameSite(asCaller(p, queues)))
	mux.Handle("GET /status/timers", sameSite(asCaller(p, timers)))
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

// asCaller serves a view of the timers, with the rights and the memory of a call. An error is plain text, which the page shows as it is.
func asCaller[View any](p *page, view func(context.Context, *gateway.Call, url.Values) (*View, *refusal.Error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		call, refused := p.port.Identify(r)
		if refused == nil {
			refused = call.Open(gateway.Page)
		}
		if refused != nil {
			web.Refuse(w, refused)
			return
		}
		defer call.Close()
		memory, err := call.ReserveRequest(r.Context(), 0)
		defer memory.Release()
		if err != nil {
			if errors.As(err, &refused) { // otherwise the reader has left
				web.Refuse(w, refused)
			}
			return
		}
		v, refused := view(r.Context(), call, r.URL.Query())
		if refused != nil {
			web.Refuse(w, refused)
			return
		}
		memory.AwaitClient(true)
		writeJSON(w, v)
	}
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

func writeJSON[View any](w http.ResponseWriter, view View) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(view) // it fails only if the reader has left
}
