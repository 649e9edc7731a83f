package client

import (
	"cmp"
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// API is some of a client's calls, for a program that already holds the API's own messages.
// Each has the retries and errors of the [Client] method of the same name. None adds trace context.
type API struct{ c *Client }

// API returns the calls that take and return messages.
func (c *Client) API() API { return API{c} }

// ScheduleMany creates timers.
func (a API) ScheduleMany(ctx context.Context, items []*pb.ScheduleRequest) ([]Result, error) {
	return a.c.bulk(ctx, batch.Schedules, len(items), func(i int, k *call) error { return k.addSchedule(items[i]) })
}

// Restore re-creates listed timers.
func (a API) Restore(ctx context.Context, timers []*pb.Timer) ([]Result, error) {
	return a.c.bulk(ctx, batch.Restores, len(timers), func(i int, k *call) error { return k.addRestore(timers[i]) })
}

// Get returns one timer.
func (a API) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, error) {
	if err := checkName(req.Queue, req.Id); err != nil {
		return nil, err
	}
	return unary(ctx, a.c, reads, pb.TimerServiceClient.Get, req)
}

// Preview returns the ticks that a timer would have.
func (a API) Preview(ctx context.Context, req *pb.PreviewRequest) (*pb.PreviewResponse, error) {
	if err := checkMessage(req); err != nil {
		return nil, err
	}
	return unary(ctx, a.c, reads, pb.TimerServiceClient.Preview, req)
}

// List yields the timers of every page from req's on. An error is the last thing yielded.
func (a API) List(ctx context.Context, first *pb.ListRequest) iter.Seq2[*pb.Timer, error] {
	return func(yield func(*pb.Timer, error) bool) {
		if err := checkName(first.Queue, first.Filter.GetIdPrefix()); err != nil {
			yield(nil, err)
			return
		}
		req := proto.CloneOf(first)
		if req.PageSize == 0 {
			req.PageSize = 128 // pages start small, for the loop that wants only a few
		}
		for {
			page, err := unary(ctx, a.c, reads, pb.TimerServiceClient.List, req)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, t := range page.Timers {
				if !yield(t, nil) {
					return
				}
			}
			if page.NextPageToken == "" {
				return
			}
			req.PageToken, req.PageSize = page.NextPageToken, min(8*min(req.PageSize, pb.MaxPageSize), pb.MaxPageSize)
		}
	}
}

// Configure changes a queue's settings.
func (a API) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	if err := checkMessage(req); err != nil {
		return nil, err
	}
	return unary(ctx, a.c, writes, pb.TimerServiceClient.Configure, req)
}

// Stats returns current counts.
func (a API) Stats(ctx context.Context) (*pb.StatsResponse, error) {
	return unary(ctx, a.c, reads, pb.TimerServiceClient.Stats, &pb.StatsRequest{})
}

// checkMessage is checkText for every string of m. It is too slow for the calls that come in batches.
func checkMessage(m proto.Message) error {
	if _, err := proto.Marshal(m); err != nil {
		return invalid("%v", err)
	}
	return nil
}

func (k *call) addSchedule(m *pb.ScheduleRequest) error {
	if err := checkTimer(m.Queue, m.Id, m.Options, m.Headers); err != nil {
		return err
	}
	buf, err := k.add(m.SizeVT())
	if err == nil {
		_, err = m.MarshalToSizedBufferVT(buf)
	}
	return err
}

func (k *call) addRestore(m *pb.Timer) error {
	err := cmp.Or(checkTimer(m.Queue, m.Id, m.Options, m.Headers), checkText("last error", m.LastError), checkText("ended by", m.EndedBy))
	if err != nil {
		return err
	}
	return k.addMessage(m)
}

func checkTimer(queue, id string, o *pb.Options, headers map[string]string) error {
	err := checkName(queue, id)
	if o != nil {
		err = cmp.Or(err, checkText("cron", o.Cron), checkText("time zone", o.TimeZone))
	}
	for name, value := range headers {
		err = cmp.Or(err, checkText("the name of a header", name), checkText("the value of a header", value))
	}
	return err
}
