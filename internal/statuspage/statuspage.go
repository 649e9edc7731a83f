// Package statuspage is timerd's read-only page for people: queues, rates,
// lateness, zombies, the cluster, and the timers themselves.
//
// The page is static. Its script reads JSON from beside it, and puts what users
// wrote into text nodes alone; the content security policy allows nothing else.
package statuspage

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"path"

	"golang.org/x/sync/semaphore"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

//go:embed assets
var assets embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Source is what the page shows.
type Source struct {
	// These two give the figures of this node, which /metrics shows to anyone too.
	Node *queue.Node
	Set  *shard.Set

	// These two cover the cluster, and are shown only as far as Grant allows.
	Stats func(context.Context) (*pb.StatsResponse, *refusal.Error)
	List  func(context.Context, *pb.ListRequest) (*pb.ListResponse, *refusal.Error)
	Grant func(*http.Request) (*access.Grant, error)
}

// maxViews bounds the memory of pages that are being read, which no client's budget covers.
const maxViews = 4

type page struct {
	Source
	history *history
	turns   *semaphore.Weighted
}

// New returns the page's handler. It samples the node until the Set is closed.
func New(source Source) http.Handler {
	p := &page{source, newHistory(source.Node), semaphore.NewWeighted(maxViews)}
	source.Set.Every(sampleEvery, p.history.sample)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/index.html") })
	mux.HandleFunc("GET /assets/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, path.Join("assets", r.PathValue("file")))
	})
	mux.Handle("GET /status/node", answer(p.node))
	mux.Handle("GET /status/queues", answer(inTurn(p, p.queues)))
	mux.Handle("GET /status/timers", answer(inTurn(p, p.timers)))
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

// inTurn runs a view of the timers for a caller that has been let in, once few others are running.
func inTurn[View any](p *page, view func(*http.Request, *access.Grant) (*View, error)) func(*http.Request) (*View, error) {
	return func(r *http.Request) (*View, error) {
		grant, err := p.Grant(r)
		if err != nil {
			return nil, err
		}
		if err := p.turns.Acquire(r.Context(), 1); err != nil {
			return nil, err
		}
		defer p.turns.Release(1)
		return view(r, grant)
	}
}

// answer serves a view as JSON. An error is plain text, which the page shows as it is.
func answer[View any](view func(*http.Request) (View, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// No CORS header lets another site read the reply. This spares the work, and hides how long it took.
		if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
			http.Error(w, "another site's page may not read timerd's status", http.StatusForbidden)
			return
		}
		v, err := view(r)
		if err != nil {
			Refuse(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(v) // it fails only if the reader has left
	}
}

// Refuse answers with an error of a Source.
func Refuse(w http.ResponseWriter, err error) {
	status := http.StatusForbidden
	if errors.Is(err, access.ErrNoToken) || errors.Is(err, access.ErrUnknownToken) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="timerd"`)
		status = http.StatusUnauthorized
	} else if refusal, ok := errors.AsType[*refusal.Error](err); ok {
		status = http.StatusServiceUnavailable
		if refusal.Reason == pb.ReasonInvalidArgument {
			status = http.StatusBadRequest
		}
	}
	http.Error(w, err.Error(), status)
}
