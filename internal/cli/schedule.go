package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Deadline is the two ways to give one.
type Deadline struct {
	In *timetext.Duration `xor:"deadline" placeholder:"DURATION" help:"Fire after this long, such as 90s, 1h30m, 7d or '2 hours'."`
	At string             `xor:"deadline" placeholder:"TIME" help:"Fire at this time, such as '2027-03-01 09:00', 'tomorrow 09:00', RFC 3339 or @1893456000."`
}

// localTimes reads the times that flags give.
var localTimes = timetext.Reader{Zone: time.Local}

// Schedule is the command that creates a timer.
type Schedule struct {
	ID string `arg:"" help:"The timer's name within its queue."`
	Deadline
	Payload     string   `xor:"payload" placeholder:"TEXT" help:"What the consumer receives."`
	PayloadFile string   `xor:"payload" placeholder:"FILE" predictor:"file" help:"Read the payload from a file, or - for standard input."`
	Header      []string `sep:"none" placeholder:"NAME=VALUE" help:"Text for the consumer, such as a type or a tenant. Repeat it for each."`
	IfExists    string   `enum:"fail,keep,replace,update,once" default:"fail" help:"If the id is taken: fail, keep, replace, update (new payload and options, same deadline), or once (keep, even if it has ended)."`
	spelling.Options
	Preview *uint32 `env:"-" placeholder:"N" help:"Show the first N ticks, and schedule nothing."`
	InQueue
}

// Help adds examples to --help.
func (*Schedule) Help() string {
	return `Examples:

	timerd schedule order-42 --in 30m --payload '{"total": 19}'
	timerd schedule launch --at '2027-03-01 09:00'
	timerd schedule sweep --every 5m --if-exists update
	timerd schedule report --cron '0 9 * * MON' --time-zone Europe/Berlin
	timerd schedule renew --at '2027-01-31 09:00' --every-months 1 --time-zone Asia/Tokyo --preview 5
	timerd schedule remind --every 1d --max-ticks 5 --header tenant=acme
	timerd schedule doc-7 --in 2s --max-delay 30s --if-exists replace`
}

// Run schedules the timer and shows its deadline as understood.
func (cmd *Schedule) Run(ctx context.Context) error {
	s, err := cmd.request()
	if err != nil {
		return Usage(err)
	}
	return cmd.with(ctx, func(c *client.Client) error {
		if cmd.Preview != nil {
			return cmd.preview(ctx, c, s)
		}
		results, err := c.API().ScheduleMany(ctx, []*pb.ScheduleRequest{s})
		switch err := itemError(err, 0); {
		case errors.Is(err, client.ErrAlreadyExists):
			return fail(exitConflict, "%s already exists; move it with 'timerd reschedule', or add --if-exists keep, replace or update", cmd.name(cmd.ID))
		case err != nil:
			return err
		}
		return cmd.report(s, results[0])
	})
}

func (cmd *Schedule) request() (*pb.ScheduleRequest, error) {
	if cmd.In == nil && cmd.At == "" && !cmd.Repeats() {
		return nil, fmt.Errorf("say when, with --in, --at, --every or --cron; for example: timerd schedule %s --in 30s", plain(cmd.ID))
	}
	if cmd.Preview != nil && *cmd.Preview == 0 {
		return nil, errors.New("--preview must be at least 1")
	}
	headers, err := parsePairs("--header", cmd.Header)
	if err != nil {
		return nil, err
	}
	t := spelling.Timer{
		Queue: cmd.Queue, ID: cmd.ID, In: cmd.In, At: cmd.At, IfExists: cmd.IfExists,
		Payload: spelling.Payload{Text: cmd.Payload}, Headers: headers, Options: cmd.Options,
	}
	s, err := t.Schedule(localTimes)
	if err == nil && cmd.PayloadFile != "" {
		s.Payload, err = readPayload(cmd.PayloadFile)
	}
	return s, err
}

func (cmd *Schedule) preview(ctx context.Context, c *client.Client, s *pb.ScheduleRequest) error {
	resp, err := c.API().Preview(ctx, &pb.PreviewRequest{Schedule: s, Count: *cmd.Preview})
	if err != nil {
		return err
	}
	lines := ticksIn(s.Options, resp.TicksMs)
	if len(lines) == 0 {
		lines = []string{"It has no tick left."}
	} else if len(lines) < int(*cmd.Preview) {
		lines = append(lines, "Then it ends.")
	}
	defer note("This is a preview: nothing was scheduled.")
	return cmd.print(struct {
		Ticks []string `json:"ticks"`
	}{spelling.Stamps(resp.TicksMs)}, "%s", strings.Join(lines, "\n"))
}

func (cmd *Schedule) report(s *pb.ScheduleRequest, r client.Result) error {
	result, name, verb := cmd.changeOf(cmd.ID, r), cmd.name(cmd.ID), "Scheduled"
	if r.Outcome != client.NotFound {
		verb = map[string]string{"keep": "Kept", "once": "Kept", "replace": "Replaced", "update": "Updated"}[cmd.IfExists]
	}
	switch {
	case r.State == client.Ended && verb == "Kept":
		return cmd.print(result, "Not scheduled again: %s has already ended; 'timerd get' says how", name)
	case r.State == client.Ended:
		return cmd.print(result, "Ended %s: it has no tick left", name)
	case r.State == client.Dead:
		return cmd.refuse(result, fail(exitConflict, "kept %s, which is dead, and will not fire; --if-exists update starts it anew", name))
	case r.Stopped:
		return cmd.refuse(result, fail(exitConflict,
			"kept %s, which is stopped, and ends with the firing that it has sent; --if-exists update starts it anew", name))
	}
	due := timetext.Describe(r.Deadline)
	if verb == "Kept" && r.State != client.Pending {
		due += ", " + r.State.String()
	}
	if again := repeats(s.Options); again != "" && verb != "Kept" {
		due += ", repeating " + again
	}
	return cmd.print(result, "%s %s: due %s", verb, name, due)
}

// name is a timer's name in a sentence.
func (f *InQueue) name(id string) string {
	return fmt.Sprintf("%s in queue %s", plain(id), plain(f.Queue))
}

func readPayload(path string) ([]byte, error) {
	in, err := openInput(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	payload, err := io.ReadAll(io.LimitReader(in, pb.MaxMessage+1))
	if len(payload) > pb.MaxMessage {
		return nil, fmt.Errorf("%s is over %d bytes, which no server takes as a payload", in.Name(), pb.MaxMessage)
	}
	return payload, err
}

func openInput(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	return os.Open(path)
}
