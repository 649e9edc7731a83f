package console

import (
	"context"
	"encoding/hex"
	"net/url"
	"strings"
	"unicode/utf8"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	timersPerPage = 50
	payloadShown  = 1 << 10
)

type timersView struct {
	Timers []timerView `json:"timers,omitempty"`
	Next   string      `json:"next"`
}

type timerView struct {
	ID       string      `json:"id"`
	State    string      `json:"state"`
	Deadline int64       `json:"deadline"`
	Options  *pb.Options `json:"options"`
	Failed   uint32      `json:"failed"`
	Error    string      `json:"error"`
	Stopped  bool        `json:"stopped"`
	GivenUp  uint32      `json:"givenUp"` // ticks, since one was last acked

	Payload string `json:"payload"` // its start, as text or else in hex
	Hex     bool   `json:"hex"`
	Clipped bool   `json:"clipped"`
	Size    int    `json:"size"`
}

// timers is one page of List. It takes the parameters queue, state, prefix and page.
func timers(ctx context.Context, call *gateway.Call, query url.Values) (*timersView, *refusal.Error) {
	name, prefix := query.Get("queue"), query.Get("prefix")
	state, known := pb.State_value["STATE_"+strings.ToUpper(query.Get("state"))]
	if !known && query.Get("state") != "" {
		return nil, refusal.Errorf(pb.ReasonInvalidArgument, "state %.24q is not pending, ready, in_flight or dead", query.Get("state"))
	}
	if !utf8.ValidString(prefix) {
		return nil, refusal.Errorf(pb.ReasonInvalidArgument, "prefix %.24q is not UTF-8", prefix)
	}
	resp, refused := call.List(ctx, &pb.ListRequest{
		Queue: name, Filter: &pb.Filter{IdPrefix: prefix, State: pb.State(state)}, PageSize: timersPerPage, PageToken: query.Get("page"),
	})
	if refused != nil {
		return nil, refused
	}
	v := &timersView{Next: resp.NextPageToken}
	for _, t := range resp.Timers {
		v.Timers = append(v.Timers, viewOf(t))
	}
	return v, nil
}

func viewOf(t *pb.Timer) timerView {
	start := t.Payload[:min(len(t.Payload), payloadShown)]
	v := timerView{
		ID: t.Id, State: strings.ToLower(strings.TrimPrefix(t.State.String(), "STATE_")), Deadline: t.DeadlineMs,
		Options: t.Options, Failed: t.FailedAttempts, Error: t.LastError, Stopped: t.Stopped, GivenUp: t.TicksGivenUp,
		Payload: strings.ToValidUTF8(string(start), ""), // the cut may fall inside a character
		Hex:     !utf8.Valid(t.Payload), Clipped: len(start) < len(t.Payload), Size: len(t.Payload),
	}
	if v.Hex {
		v.Payload = hex.EncodeToString(start)
	}
	return v
}
