package console

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	queuesShown = 50
	behindMs    = 10_000 // a firing that has waited this long marks its queue
)

// A queue's condition. The later ones are the more pressing.
type condition int

const (
	fine condition = iota
	paused
	deadLetters
	behind
	noConsumer
)

func (c condition) MarshalText() ([]byte, error) {
	return []byte([...]string{"", "paused", "dead letters", "behind", "no consumer"}[c]), nil
}

func conditionOf(q *pb.QueueStats) condition {
	switch waiting := q.OldestReadyMs >= behindMs && !q.Paused; {
	case waiting && q.Watchers == 0:
		return noConsumer
	case waiting:
		return behind
	case q.Dead > 0:
		return deadLetters
	case q.Paused:
		return paused
	}
	return fine
}

type queueView struct {
	*pb.QueueStats
	Condition condition `json:"condition"`
}

type queuesView struct {
	Total   *pb.QueueStats  `json:"total"` // of all that the caller may read
	Count   int             `json:"count"`
	Matched int             `json:"matched"`
	Queues  []queueView     `json:"queues,omitempty"`
	Nodes   []*pb.NodeStats `json:"nodes,omitempty"`
	Missing []uint32        `json:"missing,omitempty"`
}

// queues shows those whose names contain the parameter match, the most pressing first.
func queues(ctx context.Context, call *gateway.Call, query url.Values) (*queuesView, *refusal.Error) {
	stats, refused := call.Stats(ctx, &pb.StatsRequest{})
	if refused != nil {
		return nil, refused
	}
	match := strings.ToLower(query.Get("match"))
	v := &queuesView{Total: new(pb.QueueStats), Nodes: stats.Nodes, Missing: stats.MissingPartitions}
	for _, q := range stats.Queues {
		v.Count++
		v.Total.Pending += q.Pending
		v.Total.Ready += q.Ready
		v.Total.InFlight += q.InFlight
		v.Total.Dead += q.Dead
		if strings.Contains(strings.ToLower(q.Queue), match) {
			v.Queues = append(v.Queues, queueView{q, conditionOf(q)})
		}
	}
	slices.SortFunc(v.Queues, func(a, b queueView) int {
		return cmp.Or(cmp.Compare(b.Condition, a.Condition), strings.Compare(a.Queue, b.Queue))
	})
	v.Matched = len(v.Queues)
	v.Queues = v.Queues[:min(v.Matched, queuesShown)]
	return v, nil
}
