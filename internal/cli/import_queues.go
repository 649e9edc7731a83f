package cli

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
)

// A queueLine is a line of an import that pauses or configures a queue.
type queueLine struct {
	place  place
	paused bool
	change *pb.ConfigureRequest
}

// sendQueues applies b's lines about queues. Its error is one that later lines would meet too.
func (t *tally) sendQueues(ctx context.Context, c *client.Client, b *batch) error {
	for _, q := range b.queues {
		var err error
		if q.paused {
			err = c.Pause(ctx, q.change.Queue)
		}
		if err == nil && (proto.Size(q.change.Settings) > 0 || len(q.change.Clear) > 0) {
			err = t.configure(ctx, c, b, q.change)
		}
		if err != nil { // its timers must not fire without their pause or their rate
			return fmt.Errorf("%v: setting up queue %s: %w", q.place, plain(q.change.Queue), err)
		}
	}
	return nil
}

// configure gives a queue the settings of a file. Unless the import overwrites, it keeps those that the
// queue has. It always keeps a webhook, since the file lacks the secrets that would make another work.
func (t *tally) configure(ctx context.Context, c *client.Client, b *batch, change *pb.ConfigureRequest) error {
	present, err := t.settingsOf(ctx, c, change.Queue)
	if err != nil {
		return err
	}
	wanted := change.Settings.ProtoReflect()
	present.ProtoReflect().Range(func(f protoreflect.FieldDescriptor, has protoreflect.Value) bool {
		if wanted.Has(f) && (f.Name() == "webhook" || !overwrites(t.ifExists)) {
			if f.Name() == "webhook" || !has.Equal(wanted.Get(f)) {
				b.notice("Queue %s keeps the %s that it has.", plain(change.Queue), inUserTerms(f.TextName()))
			}
			wanted.Clear(f)
		}
		return true
	})
	if w := change.Settings.Webhook; w != nil {
		w.Redacted, w.Off = true, new(true)
	}
	resp, err := c.API().Configure(ctx, change)
	if err != nil {
		return err
	}
	t.settings[change.Queue] = resp.Settings
	if change.Settings.Webhook != nil {
		t.WebhooksOff++
		b.notice("The webhook of queue %s is off, since an export has no secrets. "+
			"Turn it on with 'timerd configure --webhook-url URL --webhook-secret SECRET', and any headers.", plain(change.Queue))
	}
	return nil
}

// settingsOf asks the server once, since its answer covers every queue.
func (t *tally) settingsOf(ctx context.Context, c *client.Client, queue string) (*pb.QueueSettings, error) {
	if t.settings == nil {
		stats, err := c.API().Stats(ctx)
		if err != nil {
			return nil, err
		}
		if len(stats.MissingPartitions) > 0 {
			return nil, exitError{errors.New("part of the cluster does not answer; try again shortly"), exitUnavailable}
		}
		t.settings = map[string]*pb.QueueSettings{}
		for _, q := range stats.Queues {
			t.settings[q.Queue] = q.Settings
		}
	}
	return t.settings[queue], nil
}

func overwrites(ifExists pb.IfExists) bool {
	return ifExists == pb.IfExists_IF_EXISTS_REPLACE || ifExists == pb.IfExists_IF_EXISTS_UPDATE
}
