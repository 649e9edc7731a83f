package wire

import (
	"cmp"
	"errors"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

var codeOf = map[string]codes.Code{
	pb.ReasonInvalidArgument:  codes.InvalidArgument,
	pb.ReasonAlreadyExists:    codes.AlreadyExists,
	pb.ReasonNotFound:         codes.NotFound,
	pb.ReasonWrongGeneration:  codes.FailedPrecondition,
	pb.ReasonRequestTooLarge:  codes.ResourceExhausted,
	pb.ReasonTooManyQueues:    codes.ResourceExhausted,
	pb.ReasonTooManyStreams:   codes.ResourceExhausted,
	pb.ReasonQueueFull:        codes.ResourceExhausted,
	pb.ReasonMemoryFull:       codes.ResourceExhausted,
	pb.ReasonDiskFull:         codes.ResourceExhausted,
	pb.ReasonDamaged:          codes.DataLoss,
	pb.ReasonUnauthenticated:  codes.Unauthenticated,
	pb.ReasonPermissionDenied: codes.PermissionDenied,
	pb.ReasonNotServing:       codes.Aborted,
	pb.ReasonOutcomeUnknown:   codes.Unavailable,
}

// Code is the gRPC code that goes with a refusal's reason. A node of a later version may give one that has none here.
func Code(reason string) codes.Code { return cmp.Or(codeOf[reason], codes.Unknown) }

// Status turns a refusal into a gRPC error, and leaves any other error as it is.
func Status(err error) error {
	refused, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		return err
	}
	if refused == nil {
		return nil
	}
	st, err := status.New(Code(refused.Reason), refused.Message).
		WithDetails(&errdetails.ErrorInfo{Domain: pb.ErrorDomain, Reason: refused.Reason})
	if err != nil {
		return err
	}
	return st.Err()
}

// Refusal undoes Status. It returns otherwise for an error that is not timerd's own.
func Refusal(err error, otherwise *refusal.Error) *refusal.Error {
	if err == nil {
		return nil
	}
	st := status.Convert(err)
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == pb.ErrorDomain {
			return &refusal.Error{Reason: info.Reason, Message: st.Message()}
		}
	}
	return otherwise
}
