// Package refusal is the errors that clients are told of, whatever their protocol.
package refusal

import (
	"fmt"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// An Error is a refusal of a call, or of one item of a batch.
type Error struct {
	Reason  string // one of the API's Reason constants
	Message string
}

func (e *Error) Error() string { return e.Message }

// Item describes the failure of one item of a batch, but for its code.
func (e *Error) Item(list string, index int) *pb.Error {
	return &pb.Error{List: list, Index: uint32(index), Reason: e.Reason, Message: e.Message}
}

// maxMessage lets a reply hold an error for every item of the largest batch.
const maxMessage = 360

// Errorf makes an Error. A long message loses its middle, where names are quoted.
func Errorf(reason, format string, args ...any) *Error {
	message := fmt.Sprintf(format, args...)
	if len(message) > maxMessage {
		const kept = (maxMessage - len("...")) / 2
		message = strings.ToValidUTF8(message[:kept]+"..."+message[len(message)-kept:], "")
	}
	return &Error{Reason: reason, Message: message}
}

// Invalid makes the Error for a request that is wrong in itself.
func Invalid(format string, args ...any) *Error {
	return Errorf(pb.ReasonInvalidArgument, format, args...)
}

// NotServing refuses a call for a partition that this node does not have loaded.
var NotServing = &Error{pb.ReasonNotServing, "timerd is starting, stopping or moving timers between nodes; nothing was changed, so try again"}

// OutcomeUnknown reports a call that was applied in memory and perhaps not committed.
var OutcomeUnknown = &Error{pb.ReasonOutcomeUnknown, "the journal did not confirm the call, which may or may not have been applied; see the server's log"}
