package httpapi

import (
	"cmp"
	"maps"
	"reflect"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

type filter struct {
	Prefix    string `json:"prefix" help:"Only ids that begin with this."`
	State     string `json:"state" help:"Only this state: pending, ready, in_flight, dead or ended."`
	DueBefore string `json:"due_before" help:"Only deadlines before this time."`
}

func (f *filter) proto() (*pb.Filter, *refusal.Error) {
	state, err := spelling.ParseState("state", f.State)
	if err != nil {
		return nil, refusal.Invalid("%v", err)
	}
	dueBefore, refused := readTime("due_before", f.DueBefore, "")
	return &pb.Filter{IdPrefix: f.Prefix, State: state, DueBeforeMs: dueBefore}, refused
}

type listQuery struct {
	filter
	PageSize     uint32 `json:"page_size" help:"The default is 100."`
	PageToken    string `json:"page_token" help:"The last page's next_page_token."`
	ByDeadline   bool   `json:"by_deadline" help:"Soonest first. Each page then looks at the whole queue."`
	OmitPayloads bool   `json:"omit_payloads"`
}

type page struct {
	Timers        []spelling.Timer `json:"timers"`
	NextPageToken string           `json:"next_page_token,omitzero" help:"Go on until there is none: a page may be short, or empty, and not be the last."`
}

func list(x *exchange, q *listQuery, _ *none) (*page, *refusal.Error) {
	matching, refused := q.proto()
	if refused != nil {
		return nil, refused
	}
	resp, refused := x.call.List(x.ctx, &pb.ListRequest{
		Queue: x.queue, Filter: matching, PageSize: q.PageSize, PageToken: q.PageToken, ByDeadline: q.ByDeadline, OmitPayloads: q.OmitPayloads,
	})
	p := &page{make([]spelling.Timer, len(resp.GetTimers())), resp.GetNextPageToken()}
	for i, t := range resp.GetTimers() {
		p.Timers[i] = spelling.TimerOf(t)
	}
	return p, refused
}

type purgeRequest struct {
	filter
	All    bool `json:"all" help:"Required when nothing else narrows it."`
	DryRun bool `json:"dry_run" help:"Count, and remove nothing."`
}

type purged struct {
	Removed uint64 `json:"removed"`
}

func purge(x *exchange, _ *none, in *purgeRequest) (*purged, *refusal.Error) {
	matching, refused := in.proto()
	if refused != nil {
		return nil, refused
	}
	resp, refused := x.call.Purge(x.ctx, &pb.PurgeRequest{Queue: x.queue, Filter: matching, All: in.All, DryRun: in.DryRun})
	return &purged{resp.GetRemoved()}, refused
}

func stats(x *exchange, _, _ *none) (*spelling.Stats, *refusal.Error) {
	resp, refused := x.call.Stats(x.ctx, &pb.StatsRequest{})
	if refused != nil {
		return nil, refused
	}
	return new(spelling.StatsOf(resp)), nil
}

func getQueue(x *exchange, _, _ *none) (*spelling.QueueStats, *refusal.Error) {
	q, refused := x.call.Queue(x.ctx, x.queue)
	if refused != nil {
		return nil, refused
	}
	return new(spelling.QueueStatsOf(q)), nil
}

// A queueChange is settings and paused. It may also be what a GET of the queue returned, edited.
type queueChange struct {
	paused   *bool
	settings *pb.ConfigureRequest // nil if it only pauses or resumes
}

// maxQueueChange is far above the largest settings, and keeps a map of the body's members small.
const maxQueueChange = 128 << 10

var queueFields = fieldsOf(reflect.TypeFor[spelling.QueueStats]())

func (c *queueChange) read(x *exchange, text []byte) *refusal.Error {
	if len(text) > maxQueueChange {
		return refusal.Errorf(pb.ReasonRequestTooLarge, "the settings are %d bytes; the limit is %d", len(text), maxQueueChange)
	}
	var body struct {
		Queue    string                    `json:"queue"`
		Paused   *bool                     `json:"paused"`
		Settings map[string]jsontext.Value `json:"settings"`
	}
	var members map[string]jsontext.Value
	if err := cmp.Or(json.Unmarshal(text, &body), json.Unmarshal(text, &members)); err != nil {
		return explain(err, nil)
	}
	if body.Queue != "" && body.Queue != x.queue {
		return refusal.Invalid("the body's queue is %.64q, but the path's is %.64q", body.Queue, x.queue)
	}
	settings := map[string]jsontext.Value{}
	maps.Copy(settings, body.Settings)
	for name, value := range members {
		if _, twice := settings[name]; twice {
			return refusal.Invalid("%.40q is given both in settings and beside it", name)
		}
		if _, isCount := queueFields.named(name); !isCount {
			settings[name] = value
		}
	}
	if c.paused = body.Paused; c.paused != nil && len(settings) == 0 {
		return nil
	}
	text, err := json.Marshal(settings)
	if err == nil {
		c.settings, err = spelling.ParseSettings(text)
	}
	return explain(err, nil)
}

type configured struct {
	Queue    string             `json:"queue"`
	Paused   *bool              `json:"paused,omitzero" help:"If the request set it."`
	Settings *spelling.Settings `json:"settings,omitzero" help:"All of them, unless the request only set paused. Only this reply has a secret that was made."`
}

// configure pauses first and resumes last, so that nothing fires under settings that it was not meant for.
func configure(x *exchange, _ *none, c *queueChange) (*configured, *refusal.Error) {
	setPaused := func(paused bool) (refused *refusal.Error) {
		if c.paused != nil && *c.paused == paused {
			_, refused = x.call.Pause(x.ctx, &pb.PauseRequest{Queue: x.queue, Paused: paused})
		}
		return refused
	}
	reply := &configured{Queue: x.queue, Paused: c.paused}
	if refused := setPaused(true); refused != nil {
		return nil, refused
	}
	if c.settings != nil {
		c.settings.Queue = x.queue
		resp, refused := x.call.Configure(x.ctx, c.settings)
		if refused != nil {
			return nil, refused
		}
		reply.Settings = new(spelling.SettingsOf(resp.Settings))
	}
	return reply, setPaused(false)
}

type callerQuery struct {
	Queue string `json:"queue" help:"Without it, the rights are those that the token has on every queue."`
}

type callerInfo struct {
	Rights []string `json:"rights" help:"Some of read, schedule, consume and admin."`
	Now    string   `json:"now" help:"The server's clock."`
}

func caller(x *exchange, q *callerQuery, _ *none) (*callerInfo, *refusal.Error) {
	return &callerInfo{x.call.Rights(q.Queue), timetext.Stamp(time.Now())}, nil
}
