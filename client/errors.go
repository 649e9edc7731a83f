package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Errors to test for with [errors.Is]. Unless an error is [ErrUnknownOutcome],
// the call that returned it changed nothing.
var (
	ErrInvalid          = sentinel(pb.ReasonInvalidArgument, "invalid argument")
	ErrAlreadyExists    = sentinel(pb.ReasonAlreadyExists, "the timer already exists")
	ErrNotFound         = sentinel(pb.ReasonNotFound, "no such timer")
	ErrWrongGeneration  = sentinel(pb.ReasonWrongGeneration, "the timer has another generation")
	ErrTooLarge         = sentinel(pb.ReasonRequestTooLarge, "the request is too large")
	ErrTooManyQueues    = sentinel(pb.ReasonTooManyQueues, "too many queues")
	ErrQueueFull        = sentinel(pb.ReasonQueueFull, "the queue is full")
	ErrMemoryFull       = sentinel(pb.ReasonMemoryFull, "the server's memory is full")
	ErrDiskFull         = sentinel(pb.ReasonDiskFull, "the server's disk is full")
	ErrTooManyStreams   = sentinel(pb.ReasonTooManyStreams, "too many streams")
	ErrDamaged          = sentinel(pb.ReasonDamaged, "the server's store is damaged")
	ErrUnauthenticated  = sentinel(pb.ReasonUnauthenticated, "the token is missing or unknown")
	ErrPermissionDenied = sentinel(pb.ReasonPermissionDenied, "the token does not allow this")

	// ErrUnreachable and ErrNotServing (recovering, draining or failing over) are
	// returned once they have lasted for the time set by [WithRetryFor].
	ErrUnreachable = sentinel(reasonUnreachable, "no server could be reached")
	ErrNotServing  = sentinel(pb.ReasonNotServing, "the server is not serving")

	// ErrUnknownOutcome means that the call was sent and may or may not have been applied.
	// If the context ended first, the error is the context's as well.
	ErrUnknownOutcome = sentinel(pb.ReasonOutcomeUnknown, "the outcome is unknown")

	ErrClosed = errors.New("the client is closed")
)

const reasonUnreachable = "UNREACHABLE"

// errSplit says that a request held more than this server takes at once.
var errSplit = errors.New("the request must be split")

// Error is a failure with a stable reason. It matches the Err variable of that reason.
type Error struct {
	Reason  string // such as "QUEUE_FULL"
	Message string
	cause   error
}

func sentinel(reason, message string) error { return &Error{Reason: reason, Message: message} }

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

// Is reports whether target is an Error with the same reason.
func (e *Error) Is(target error) bool {
	t, ok := target.(*Error)
	return ok && t.Reason == e.Reason
}

// BulkError is returned by a call on many timers when some failed. It has an
// entry for each item given, which is nil for those that succeeded.
type BulkError []error

func (e BulkError) Error() string {
	failed, first := 0, 0
	for i := len(e) - 1; i >= 0; i-- {
		if e[i] != nil {
			failed, first = failed+1, i
		}
	}
	if failed == 0 {
		return "no item failed"
	}
	return fmt.Sprintf("%d of %d items failed; item %d: %v", failed, len(e), first, e[first])
}

// Unwrap returns the failures.
func (e BulkError) Unwrap() []error {
	var failures []error
	for _, err := range e {
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

func invalid(format string, args ...any) error {
	return &Error{Reason: pb.ReasonInvalidArgument, Message: fmt.Sprintf(format, args...)}
}

// checkText refuses what a server could not decode, which would end the stream for every caller.
func checkText(field, value string) error {
	if !utf8.ValidString(value) {
		return invalid("%s is not valid UTF-8", field)
	}
	return nil
}

func checkName(queue, id string) error {
	if err := checkText("queue", queue); err != nil {
		return err
	}
	return checkText("id", id)
}

func unknownOutcome(cause error) error {
	return &Error{Reason: pb.ReasonOutcomeUnknown, Message: "the call may or may not have been applied: " + cause.Error(), cause: cause}
}

// fromStatus translates a gRPC error from n, for an exchange that can have changed nothing.
func fromStatus(ctx context.Context, n *node, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	st := status.Convert(err)
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return &Error{Reason: info.GetReason(), Message: st.Message(), cause: err}
		}
	}
	_, hasDeadline := ctx.Deadline()
	switch code := st.Code(); {
	case code == codes.DeadlineExceeded && hasDeadline: // the server saw it pass before we did
		return context.DeadlineExceeded
	case code == codes.Aborted:
		return &Error{Reason: pb.ReasonNotServing, Message: st.Message(), cause: err}
	case code == codes.Unauthenticated:
		return &Error{Reason: pb.ReasonUnauthenticated, Message: st.Message(), cause: err}
	case code == codes.PermissionDenied:
		return &Error{Reason: pb.ReasonPermissionDenied, Message: st.Message(), cause: err}
	case code == codes.ResourceExhausted && strings.Contains(st.Message(), "larger than max"): // gRPC's own check
		return &Error{Reason: pb.ReasonRequestTooLarge, Message: st.Message(), cause: err}
	}
	// timerd gives a reason with every refusal, so this is the connection or a proxy. They fail with
	// many codes: a 404 is UNIMPLEMENTED, and a reset stream may be INTERNAL or RESOURCE_EXHAUSTED.
	return &Error{Reason: reasonUnreachable, Message: fmt.Sprintf("cannot reach timerd at %s: %s", n.addr, st.Message()), cause: err}
}

// resendable reports whether err means "not applied, and worth trying again".
func resendable(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Reason == pb.ReasonNotServing || e.Reason == reasonUnreachable) || errors.Is(err, errSplit)
}

// noRoom reports whether the server refused for want of memory or disk.
func noRoom(err error) bool {
	return errors.Is(err, ErrMemoryFull) || errors.Is(err, ErrQueueFull) || errors.Is(err, ErrDiskFull)
}

// temporary reports whether a consumer should try again after err. All its calls are harmless
// to repeat, so that includes an unknown outcome.
func temporary(err error) bool {
	return resendable(err) || errors.Is(err, ErrUnknownOutcome) || errors.Is(err, ErrTooManyStreams) || noRoom(err)
}
