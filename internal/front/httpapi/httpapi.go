// Package httpapi serves the API as JSON over HTTP, and describes it in OpenAPI.
// It decodes, calls the gateway and encodes.
package httpapi

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/telemetry"
)

const (
	queuePath  = "/v1/queues/{queue}"
	timersPath = queuePath + "/timers"
	timerPath  = timersPath + "/{id}"
)

// routes is the whole API. Each handler's types say what it takes and returns, to its callers and to OpenAPI.
var routes = []route{
	on("PUT "+timerPath, gateway.Single, put, "putTimer", "Schedule a timer. By default it replaces one of the same id."),
	on("GET "+timerPath, gateway.Get, get, "getTimer", "Get a timer, with its next ticks."),
	on("PATCH "+timerPath, gateway.Single, reschedule, "rescheduleTimer", "Move a timer, run it now, or revive a dead one."),
	on("DELETE "+timerPath, gateway.Single, stop, "stopTimer", "Stop a timer, and learn whether that was in time."),
	on("GET "+timersPath, gateway.Page, list, "listTimers", "List a page of a queue's timers."),
	on("POST "+timersPath, gateway.Many, post, "scheduleTimers", "Schedule a timer or an array of them. By default each fails if its id is taken."),
	on("PATCH "+timersPath, gateway.Many, rescheduleMany, "rescheduleTimers", "Move an array of timers."),
	on("POST "+queuePath+"/preview", gateway.Get, preview, "previewTicks", "See the ticks that a timer would have, and schedule nothing."),

	on("POST "+queuePath+"/receive", gateway.Watch, receive, "receive", "Wait for firings."),
	on("POST "+queuePath+"/ack", gateway.Many, ack, "ack", "Finish firings."),
	on("POST "+queuePath+"/nack", gateway.Single, nack, "nack", "Report a failed attempt."),
	on("POST "+queuePath+"/snooze", gateway.Single, snooze, "snooze", "Continue a firing later, as a new generation."),
	on("POST "+queuePath+"/extend", gateway.Many, extend, "extend", "Restart the ack timeout of firings."),
	on("POST "+queuePath+"/release", gateway.Many, release, "release", "Hand back firings that were not started."),

	on("GET /v1/queues", gateway.Page, stats, "listQueues", "Count the timers of every queue that the token may read."),
	on("GET "+queuePath, gateway.Page, getQueue, "getQueue", "Get a queue's counts and settings."),
	on("PATCH "+queuePath, gateway.Single, configure, "configureQueue", "Change the settings that are named, or pause the queue. Null restores a default."),
	on("POST "+queuePath+"/purge", gateway.Single, purge, "purge", "Remove the timers that match, in any state."),
	on("GET /v1/caller", gateway.Single, caller, "getCaller", "Get the token's rights, and the server's clock."),
}

type route struct {
	method, path       string
	name, summary      string
	kind               gateway.Kind
	query, body, reply reflect.Type
	answer             func(*exchange) *refusal.Error
}

// none is the query or the body of a request that takes none.
type none struct{}

func on[Query, Body, Reply any](pattern string, kind gateway.Kind, handle func(*exchange, *Query, *Body) (*Reply, *refusal.Error), name, summary string) route {
	method, path, _ := strings.Cut(pattern, " ")
	return route{method, path, name, summary, kind, reflect.TypeFor[Query](), reflect.TypeFor[Body](), reflect.TypeFor[Reply](), func(x *exchange) *refusal.Error {
		var in struct {
			query Query
			body  Body
		}
		if refused := readQuery(x, &in.query); refused != nil {
			return refused
		}
		if refused := readBody(x, &in.body); refused != nil {
			return refused
		}
		reply, refused := handle(x, &in.query, &in.body)
		if refused == nil && reply != nil { // with neither, it has sent its own
			_ = send(x, reply) // it fails only if the reader has left
		}
		return refused
	}}
}

// Register adds the API to the HTTP port.
func Register(port *web.Server, metrics *telemetry.Metrics) {
	count := metrics.AddHTTP()
	methodsOf := map[string][]string{}
	for _, rt := range routes {
		methodsOf[rt.path] = append(methodsOf[rt.path], rt.method)
		port.HandleFunc(rt.method+" "+rt.path, func(w http.ResponseWriter, r *http.Request) {
			x := &exchange{w: w, r: r, ctx: r.Context(), metrics: metrics}
			refused := x.serve(port, &rt)
			count(rt.name, x.status, refused)
		})
	}
	document := sync.OnceValue(describe)
	port.HandleFunc("GET /v1/openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = web.WriteJSON(w, document())
	})
	for _, method := range []string{"GET", "PUT", "POST", "PATCH", "DELETE"} {
		port.HandleFunc(method+" /v1/", noSuchPath)
		for path, allowed := range methodsOf {
			if !slices.Contains(allowed, method) {
				port.Handle(method+" "+path, wrongMethod(strings.Join(allowed, ", ")))
			}
		}
	}
}

// noSuchPath does not give the reason NOT_FOUND, which a program would take to be about a timer.
func noSuchPath(w http.ResponseWriter, r *http.Request) {
	web.ProblemOf(refusal.Errorf(pb.ReasonInvalidArgument,
		"the API has no path %.100q; write a / in a name as %%2F, and see /v1/openapi.json", r.URL.EscapedPath()), http.StatusNotFound).Send(w)
}

func wrongMethod(allowed string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Allow", allowed)
		web.ProblemOf(refusal.Invalid("this path takes %s, and not %s", allowed, r.Method), http.StatusMethodNotAllowed).Send(w)
	}
}
