package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/telemetry"
)

// smallBody is as much as is read before memory is reserved for it. Being open has paid for that much.
const smallBody = 8 << 10

// An exchange is one request and its reply.
type exchange struct {
	ctx     context.Context
	w       http.ResponseWriter
	r       *http.Request
	metrics *telemetry.Metrics

	call      *gateway.Call
	memory    admission.Reservation
	queue, id string
	body      []byte
	status    int // a handler sets it if the usual one will not do
}

var jsonType = []string{"application/json"}

// serve takes a request through the gateway's steps, and answers it.
func (x *exchange) serve(port *web.Server, rt *route) (refused *refusal.Error) {
	if x.r.Method == http.MethodGet { // no other reply is cached, or opened as a page
		x.w.Header().Set("Cache-Control", "no-store")
		x.w.Header().Set("X-Content-Type-Options", "nosniff")
	}
	if x.call, refused = port.Identify(x.r); refused == nil {
		refused = x.checkHeaders()
	}
	if refused == nil {
		refused = x.call.Open(rt.kind)
	}
	if refused == nil {
		defer x.call.Close()
		defer x.memory.Release()
		if refused = x.receiveBody(); refused == nil {
			refused = rt.answer(x)
		}
	}
	if refused != nil {
		problem := web.ProblemOf(refused, x.status)
		x.status = problem.Status
		x.beginReply()
		problem.Send(x.w)
	}
	return refused
}

func (x *exchange) checkHeaders() *refusal.Error {
	if encoding := x.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		x.status = http.StatusUnsupportedMediaType
		return refusal.Invalid("the body has the Content-Encoding %.20q; send it uncompressed", encoding)
	}
	if x.r.Header.Get("If-Match") != "" { // to ignore it would be to make a change that was not wanted
		return refusal.Invalid("If-Match is not supported; give if_generation to PATCH or DELETE")
	}
	return nil
}

// receiveBody reserves the request's memory, and reads its body.
func (x *exchange) receiveBody() *refusal.Error {
	length, limit := x.r.ContentLength, x.call.MaxRequest()
	var err error
	if length < 0 { // it comes in chunks, as even a small one does from many clients
		x.body, err = io.ReadAll(io.LimitReader(x.r.Body, smallBody+1))
		if length = int64(len(x.body)); length > smallBody {
			length = limit
		}
	} else if length <= smallBody {
		x.body = make([]byte, length)
		_, err = io.ReadFull(x.r.Body, x.body)
	}
	if err != nil {
		return x.unreadable(err)
	}
	if x.memory, err = x.call.ReserveRequest(x.ctx, length); err != nil {
		return refusalOf(err)
	}
	if length <= smallBody {
		return nil
	}
	// The wait for memory was not the client's doing.
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(web.ReadTimeout))
	x.memory.AwaitClient(true)
	defer x.memory.AwaitClient(false)
	if x.body, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(x.body), x.r.Body), limit+1)); int64(len(x.body)) > limit {
		return refusal.Errorf(pb.ReasonRequestTooLarge, "the request is over the limit of %d bytes", limit)
	}
	x.memory.Resize(x.call.Cost(int64(len(x.body))))
	return x.unreadable(err)
}

func (x *exchange) unreadable(err error) *refusal.Error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		x.status = http.StatusRequestTimeout
		return refusal.Invalid("the body did not arrive within %v", web.ReadTimeout)
	}
	return refusal.Invalid("the body was cut short: %v", err)
}

// refusalOf spells the end of a wait. Unless it was refused, the client has left.
func refusalOf(err error) *refusal.Error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused
	}
	return refusal.Errorf(pb.ReasonNotServing, "%v", err)
}

// beginReply starts the client's time to read, however long the answer took.
func (x *exchange) beginReply() {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(web.WriteTimeout))
	x.memory.AwaitClient(true)
}

func send[Reply any](x *exchange, reply *Reply) error {
	x.beginReply()
	x.status = cmp.Or(x.status, http.StatusOK)
	x.w.Header()["Content-Type"] = jsonType
	x.w.WriteHeader(x.status)
	return web.WriteJSON(x.w, reply)
}
