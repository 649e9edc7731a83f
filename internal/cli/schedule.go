package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
)

// Deadline is the two ways to give one.
type Deadline struct {
	In *Duration `xor:"deadline" placeholder:"DURATION" help:"Fire after this long, such as 90s, 1h30m or 7d."`
	At string    `xor:"deadline" placeholder:"TIME" help:"Fire at this time: RFC 3339, or local as '2027-03-01 09:00'."`
}

// Schedule is the command that creates a timer.
type Schedule struct {
	ID string `arg:"" help:"The timer's name within its queue."`
	Deadline
	Payload     string `xor:"payload" placeholder:"TEXT" help:"What the consumer receives."`
	PayloadFile string `xor:"payload" placeholder:"FILE" predictor:"file" help:"Read the payload from a file, or - for standard input."`
	IfExists    string `enum:"fail,keep,replace,update" default:"fail" help:"If the id is taken: fail, keep, replace, or update (new payload and options, same deadline)."`
	Options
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

// A change is the JSON result of schedule, reschedule and stop.
type change struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Outcome    string `json:"outcome"`
	Generation uint64 `json:"generation,omitzero,string"`
	Deadline   string `json:"deadline,omitzero"`
}

func changeOf(queue, id string, r client.Result) change {
	return change{queue, id, r.Outcome.String(), r.Generation, stamp(r.Deadline)}
}

// Run schedules the timer and shows its deadline as understood.
func (cmd *Schedule) Run(ctx context.Context) error {
	if cmd.In == nil && cmd.At == "" && cmd.Every == 0 && cmd.Cron == "" {
		return fail(exitUsage, "say when, with --in, --at, --every or --cron; for example: timerd schedule %s --in 30s", plain(cmd.ID))
	}
	l := line{Queue: cmd.Queue, ID: text(cmd.ID), In: cmd.In, At: cmd.At, Options: cmd.Options, Payload: Payload{Text: text(cmd.Payload)}}
	s, err := l.schedule()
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
		verb := "Scheduled"
		if r.Outcome != client.NotFound {
			verb = map[client.IfExists]string{client.Keep: "Kept", client.Replace: "Replaced", client.Update: "Updated"}[s.IfExists]
		}
		due := when(r.Deadline)
		if again := repeats(&client.Options{Every: s.Every, Cron: s.Cron, TimeZone: s.TimeZone}); again != "" && verb != "Kept" {
			due += ", repeating " + again
		}
		return cmd.print(changeOf(cmd.Queue, cmd.ID, r), "%s %s: due %s", verb, cmd.name(cmd.ID), due)
	})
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
