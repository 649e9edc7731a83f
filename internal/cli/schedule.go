package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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
	Payload     string `xor:"payload" placeholder:"TEXT" help:"What the consumer receives."`
	PayloadFile string `xor:"payload" placeholder:"FILE" predictor:"file" help:"Read the payload from a file, or - for standard input."`
	IfExists    string `enum:"fail,keep,replace,update" default:"fail" help:"If the id is taken: fail, keep, replace, or update (new payload and options, same deadline)."`
	spelling.Options
	InQueue
}

// Help adds examples to --help.
func (*Schedule) Help() string {
	return `Examples:

	timerd schedule order-42 --in 30m --payload '{"total": 19}'
	timerd schedule launch --at '2027-03-01 09:00'
	timerd schedule sweep --every 5m --if-exists update
	timerd schedule report --cron '0 9 * * MON' --time-zone Europe/Berlin
	timerd schedule doc-7 --in 2s --max-delay 30s --if-exists replace`
}

var ifExists = map[string]client.IfExists{"fail": client.Fail, "keep": client.Keep, "replace": client.Replace, "update": client.Update}

// Run schedules the timer and shows its deadline as understood.
func (cmd *Schedule) Run(ctx context.Context) error {
	if cmd.In == nil && cmd.At == "" && cmd.Every == 0 && cmd.Cron == "" {
		return fail(exitUsage, "say when, with --in, --at, --every or --cron; for example: timerd schedule %s --in 30s", plain(cmd.ID))
	}
	t := spelling.Timer{Queue: cmd.Queue, ID: cmd.ID, In: cmd.In, At: cmd.At, Options: cmd.Options, Payload: spelling.Payload{Text: cmd.Payload}}
	s, err := t.Schedule(localTimes)
	if err == nil && cmd.PayloadFile != "" {
		s.Payload, err = readPayload(cmd.PayloadFile)
	}
	if err != nil {
		return Usage(err)
	}
	s.IfExists = ifExists[cmd.IfExists]

	return cmd.with(ctx, func(c *client.Client) error {
		r, err := c.Schedule(ctx, s)
		if errors.Is(err, client.ErrAlreadyExists) {
			return fail(exitConflict, "%s already exists; move it with 'timerd reschedule', or add --if-exists keep, replace or update", cmd.name(cmd.ID))
		}
		if err != nil {
			return err
		}
		result := spelling.ChangeOf(cmd.Queue, cmd.ID, r)
		if r.State == client.Dead || r.Stopped {
			return cmd.refuse(result, fail(exitConflict, "kept %s, which is %s; --if-exists update starts it anew", cmd.name(cmd.ID), whyIdle(r)))
		}
		verb := "Scheduled"
		if r.Outcome != client.NotFound {
			verb = map[client.IfExists]string{client.Keep: "Kept", client.Replace: "Replaced", client.Update: "Updated"}[s.IfExists]
		}
		due := timetext.Describe(r.Deadline)
		if verb == "Kept" && r.State != client.Pending {
			due += ", " + r.State.String()
		}
		if again := repeatsOf(&s); again != "" && verb != "Kept" {
			due += ", repeating " + again
		}
		return cmd.print(result, "%s %s: due %s", verb, cmd.name(cmd.ID), due)
	})
}

func whyIdle(r client.Result) string {
	if r.State == client.Dead {
		return "dead, and will not fire"
	}
	return "stopped, and ends with the firing that it has sent"
}

func repeatsOf(s *client.Schedule) string {
	return repeats(&client.Options{Every: s.Every, Cron: s.Cron, TimeZone: s.TimeZone})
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
