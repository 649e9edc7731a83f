package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Stats is the command that counts timers.
type Stats struct {
	Queue string `short:"q" help:"Show only this queue (default: all)."`
	Common
}

// Help adds examples to --help.
func (*Stats) Help() string {
	return `Queues are counted over the whole cluster, and shards on the node that answers.

Examples:

	timerd stats
	timerd stats --queue orders --json`
}

// Run prints the counts.
func (cmd *Stats) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		stats, err := statsOf(ctx, c, cmd.Queue)
		if err != nil {
			return err
		}
		if len(stats.MissingPartitions) > 0 {
			defer note("These counts are too low: no node answered for partitions %s.", numbers(stats.MissingPartitions))
		}
		if cmd.Queue != "" && len(stats.Queues) == 0 {
			if err := noSuchQueue(cmd.Queue); err != nil {
				return err
			}
		}
		if cmd.JSON {
			return writeJSON(os.Stdout, spelling.StatsOf(stats))
		}
		return cmp.Or(printQueues(stats.Queues), printNodes(stats.Nodes), printShards(stats.Shards))
	})
}

// statsOf returns the stats with the queues in order: all of them, or the one named.
func statsOf(ctx context.Context, c *client.Client, queue string) (*pb.StatsResponse, error) {
	stats, err := c.API().Stats(ctx)
	if err != nil {
		return nil, err
	}
	stats.Queues = slices.DeleteFunc(stats.Queues, func(q *pb.QueueStats) bool { return queue != "" && q.Queue != queue })
	slices.SortFunc(stats.Queues, func(a, b *pb.QueueStats) int { return strings.Compare(a.Queue, b.Queue) })
	return stats, nil
}

func printQueues(queues []*pb.QueueStats) error {
	if len(queues) == 0 {
		_, err := fmt.Println("No timers.")
		return err
	}
	rows := [][]string{{
		"QUEUE", "PENDING", "READY", "IN FLIGHT", "DEAD", "ENDED", "FORGOTTEN EARLY", "TICKS GIVEN UP",
		"FROZEN", "FROZEN ZOMBIES", "FROZEN SIZE", "WATCHERS", "OLDEST READY", "NOTE", "SETTINGS",
	}}
	for _, q := range queues {
		remark := ""
		switch {
		case q.Paused:
			remark = "paused"
		case q.Settings.GetWebhook().GetOff() && q.Watchers == 0:
			remark = "webhook is off"
		case q.Throttled:
			remark = "throttled"
		case q.Ready > 0 && q.Watchers == 0:
			remark = "no consumer"
		}
		rows = append(rows, []string{
			plain(q.Queue), count(q.Pending), count(q.Ready), count(q.InFlight), count(q.Dead), countIfAny(q.Ended), countIfAny(q.ForgottenEarly), ifSet(q.TicksGivenUp),
			countIfAny(q.Frozen), countIfAny(q.FrozenZombies), sizeIfAny(q.FrozenBytes),
			count(uint64(q.Watchers)), ifSet(timetext.Roughly(time.Duration(q.OldestReadyMs) * time.Millisecond)), remark, briefSettings(q.Settings),
		})
	}
	return printTable(rows)
}

func countIfAny(n uint64) string {
	if n == 0 {
		return ""
	}
	return count(n)
}

func sizeIfAny(bytes uint64) string {
	if bytes == 0 {
		return ""
	}
	return humanize.IBytes(bytes)
}

// briefSettings fits a queue's settings in a cell. Of a webhook it says only that there is one.
func briefSettings(settings *pb.QueueSettings) string {
	var cells []string
	for _, row := range settingRows(settings) {
		if row[0] == "webhook-url" {
			cells = append(cells, "webhook")
			break
		}
		cells = append(cells, row[0]+"="+row[1])
	}
	return strings.Join(cells, " ")
}

func printNodes(nodes []*pb.NodeStats) error {
	rows := [][]string{{"NODE", "PARTITIONS", "ACQUIRED", "RELEASED", "LOST", "ERROR"}}
	for _, n := range nodes {
		rows = append(rows, []string{
			plain(n.Address), cmp.Or(numbers(n.Partitions), "none"), count(n.Acquired), count(n.Released), count(n.Lost), plain(n.Error),
		})
	}
	return printSection(rows)
}

func numbers(partitions []uint32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(partitions), "[]"), " ", ",")
}

func printShards(shards []*pb.ShardStats) error {
	rows := [][]string{{"SHARD", "LIVE", "ZOMBIES"}}
	for _, s := range shards {
		rows = append(rows, []string{fmt.Sprint(s.Shard), count(s.Live), count(s.Zombies)})
	}
	return printSection(rows)
}

// printSection adds a table below another, unless it is only a heading.
func printSection(rows [][]string) error {
	if len(rows) == 1 {
		return nil
	}
	fmt.Println()
	return printTable(rows)
}
