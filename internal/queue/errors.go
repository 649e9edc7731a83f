package queue

import (
	"fmt"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// An Error is a refusal that a client is told of.
type Error struct {
	Reason  string // one of the API's Reason constants
	Message string
}

func (e *Error) Error() string { return e.Message }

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

func invalid(format string, args ...any) *Error {
	return Errorf(pb.ReasonInvalidArgument, format, args...)
}

// ErrNotServing refuses a call for a partition that this node does not have loaded.
var ErrNotServing = &Error{pb.ReasonNotServing, "timerd is starting, stopping or moving timers between nodes; nothing was changed, so try again"}

var errJournalBehind = &Error{pb.ReasonNotServing, "the journal is far behind; nothing was changed, so try again"}

// ErrOutcomeUnknown reports a call that was applied in memory and perhaps not committed.
var ErrOutcomeUnknown = &Error{pb.ReasonOutcomeUnknown, "the journal did not confirm the call, which may or may not have been applied; see the server's log"}
