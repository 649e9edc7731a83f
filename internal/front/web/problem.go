package web

import (
	"cmp"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// A Problem is a refusal as RFC 9457 spells it.
type Problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail" help:"What was wrong, for people."`
	Reason string `json:"reason" help:"Stable, for programs: such as NOT_FOUND or QUEUE_FULL."`
}

var statusOf = map[string]int{
	pb.ReasonInvalidArgument:  http.StatusBadRequest,
	pb.ReasonUnauthenticated:  http.StatusUnauthorized,
	pb.ReasonPermissionDenied: http.StatusForbidden,
	pb.ReasonNotFound:         http.StatusNotFound,
	pb.ReasonAlreadyExists:    http.StatusConflict,
	pb.ReasonWrongGeneration:  http.StatusConflict,
	pb.ReasonRequestTooLarge:  http.StatusRequestEntityTooLarge,
	pb.ReasonTooManyStreams:   http.StatusTooManyRequests,
	pb.ReasonDamaged:          http.StatusInternalServerError,
	pb.ReasonNotServing:       http.StatusServiceUnavailable,
	pb.ReasonOutcomeUnknown:   http.StatusGatewayTimeout,
	pb.ReasonTooManyQueues:    http.StatusInsufficientStorage,
	pb.ReasonQueueFull:        http.StatusInsufficientStorage,
	pb.ReasonMemoryFull:       http.StatusInsufficientStorage,
	pb.ReasonDiskFull:         http.StatusInsufficientStorage,
}

// ProblemOf spells a refusal. A status of zero means the one that goes with its reason.
func ProblemOf(refused *refusal.Error, status int) *Problem {
	status = cmp.Or(status, statusOf[refused.Reason], http.StatusInternalServerError)
	return &Problem{status, http.StatusText(status), refused.Message, refused.Reason}
}

// Refuse answers with a refusal.
func Refuse(w http.ResponseWriter, refused *refusal.Error) { ProblemOf(refused, 0).Send(w) }

// Send answers with p.
func (p *Problem) Send(w http.ResponseWriter) {
	h := w.Header()
	switch p.Status {
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", `Bearer realm="timerd"`)
	case http.StatusTooManyRequests:
		h.Set("Connection", "close") // its place is wanted
		fallthrough
	case http.StatusServiceUnavailable:
		h.Set("Retry-After", "1")
	}
	h.Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = WriteJSON(w, p) // it fails only if the reader has left
}

var (
	jsonStyle = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	newline   = []byte{'\n'}
)

// WriteJSON writes one line. It holds no whole copy, which escapes could make six times as large as the value.
func WriteJSON[Value any](w http.ResponseWriter, v *Value) error {
	if err := json.MarshalWrite(w, v, jsonStyle); err != nil {
		return err
	}
	_, err := w.Write(newline)
	return err
}
