package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
)

// Configure is the command that shows and changes a queue's settings.
type Configure struct {
	spelling.Settings
	Clear         []string         `env:"-" placeholder:"SETTING" help:"Return these settings to their defaults, such as rate or webhook."`
	File          string           `env:"-" placeholder:"FILE" predictor:"file" help:"Read the changes as JSON from a file, or - for standard input. Unlike flags, it hides secrets from other users."`
	Hook          spelling.Webhook `embed:"" prefix:"webhook-" group:"Webhook"`
	WebhookHeader []string         `env:"-" sep:"none" group:"Webhook" placeholder:"NAME=VALUE" help:"Send this with every request. Repeat it for each; an empty value removes one."`
	InQueue
}

// Help adds examples to --help.
func (*Configure) Help() string {
	return `It changes only the settings that it names, and shows them all. They last across restarts.

Examples:

	timerd configure --queue reports --rate 50
	timerd configure --queue orders --keep-ended 7d --max-attempts 10
	timerd configure --queue mail --webhook-url https://example.com/due
	timerd configure --queue reports --clear rate
	timerd configure --queue reports`
}

// Run makes the changes, if there are any, and prints the settings.
func (cmd *Configure) Run(ctx context.Context) error {
	req, err := cmd.request()
	if err != nil {
		return Usage(err)
	}
	req.Queue = cmd.Queue
	return cmd.with(ctx, func(c *client.Client) error {
		if err := refusePattern(ctx, c, cmd.Queue); err != nil {
			return err
		}
		settings, err := configure(ctx, c, req)
		if err != nil {
			return err
		}
		if settings.GetWebhook().GetSecret() != "" {
			defer note("Keep the secret now: it is not shown again.")
		}
		if cmd.JSON {
			return writeJSON(os.Stdout, struct {
				Queue    string            `json:"queue"`
				Settings spelling.Settings `json:"settings"`
			}{cmd.Queue, spelling.SettingsOf(settings)})
		}
		rows := settingRows(settings)
		if len(rows) == 0 {
			return cmd.print(nil, "Queue %s has the default settings", plain(cmd.Queue))
		}
		return printFields(append([][]string{{"queue", plain(cmd.Queue)}}, rows...))
	})
}

// configure applies req, and returns the settings. With nothing to change, it needs only the right to read.
func configure(ctx context.Context, c *client.Client, req *pb.ConfigureRequest) (*pb.QueueSettings, error) {
	if proto.Size(req.Settings) > 0 || len(req.Clear) > 0 {
		resp, err := c.API().Configure(ctx, req)
		return resp.GetSettings(), err
	}
	stats, err := statsOf(ctx, c, req.Queue)
	switch {
	case err != nil:
		return nil, err
	case len(stats.MissingPartitions) > 0:
		return nil, fail(exitUnavailable, "no node answers for partitions %s, which may hold the settings; try again shortly", numbers(stats.MissingPartitions))
	case len(stats.Queues) == 0:
		return nil, nil
	}
	return stats.Queues[0].Settings, nil
}

func (cmd *Configure) request() (req *pb.ConfigureRequest, err error) {
	if cmd.Hook.Headers, err = parsePairs("--webhook-header", cmd.WebhookHeader); err != nil {
		return nil, err
	}
	if !reflect.ValueOf(cmd.Hook).IsZero() {
		cmd.Webhook = &cmd.Hook
	}
	req = &pb.ConfigureRequest{Settings: cmd.Proto()}
	for _, name := range cmd.Clear {
		if name, err = spelling.SettingName(name); err != nil {
			return nil, fmt.Errorf("--clear: %w", err)
		}
		req.Clear = append(req.Clear, name)
	}
	switch {
	case cmd.File == "":
		return req, nil
	case proto.Size(req.Settings) > 0 || len(req.Clear) > 0:
		return nil, errors.New("give the settings in --file or as flags, not both")
	}
	return readSettings(cmd.File)
}

func readSettings(path string) (*pb.ConfigureRequest, error) {
	in, err := openInput(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	src, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), pb.MaxMessage))
	if err != nil {
		return nil, err
	}
	return spelling.ParseSettings(src)
}

// settingRows lists the settings that are set, by the names of their flags.
func settingRows(settings *pb.QueueSettings) (rows [][]string) {
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	s := spelling.SettingsOf(settings)
	add("rate", pointee(s.Rate))
	add("burst", pointee(s.Burst))
	add("max-in-flight", pointee(s.MaxInFlight))
	add("max-attempts", pointee(s.MaxAttempts))
	add("min-backoff", pointee(s.MinBackoff))
	add("max-backoff", pointee(s.MaxBackoff))
	add("keep-ended", pointee(s.KeepEnded))
	w := cmp.Or(s.Webhook, new(spelling.Webhook))
	add("webhook-url", plain(w.URL))
	add("webhook-off", pointee(w.Off))
	add("webhook-raw", pointee(w.Raw))
	add("webhook-timeout", pointee(w.Timeout))
	add("webhook-concurrency", pointee(w.Concurrency))
	add("webhook-headers", plain(strings.Join(slices.Sorted(maps.Keys(w.Headers)), ",")))
	add("webhook-secret", plain(w.Secret))
	add("previous-secret-until", w.PreviousSecretUntil)
	return rows
}

func pointee[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}
