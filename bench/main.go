// Bench races timerd against its peers on loopback, and its heap against rival
// structures. Run it from the repository's root:
//
//	go run -C bench . --help
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/timerd/timerd/bench/ceiling"
	"github.com/timerd/timerd/bench/report"
)

type options struct {
	Suites []string `arg:"" optional:"" default:"daemon" enum:"daemon,shapes,scaling,settings,wide,rivals,cluster,http,million,sdk,frozen,soak,docs" help:"Any of ${enum}. The last only rewrites the docs from saved results."`

	Rows    []string `help:"Run only these rows: see below."`
	Systems []string `default:"stubs,client,valkey,beanstalkd,ceiling" enum:"stubs,client,valkey,beanstalkd,ceiling" help:"Run only these: timerd through stubs or its Go client, the peers, and the do-nothing server."`
	Stores  []string `default:"durable" enum:"durable,memory" help:"Run the daemon and million suites on any of ${enum}; the wide suite uses the first."`
	Rounds  int      `help:"Rounds to take the median of (default: the suite's own)."`
	Timers  int      `default:"1000000" help:"The size that each workload is scaled to."`

	Depth     int    `default:"4" help:"Batches in flight on each connection, for every system."`
	IOThreads int    `name:"io-threads" default:"1" help:"Valkey's io-threads."`
	Timerd    string `type:"existingfile" placeholder:"FILE" help:"Measure this program instead of building the checkout."`
	Dir       string `type:"existingdir" default:"/var/tmp" help:"Where servers keep their data. It should be a real disk."`

	Cgroup string        `type:"existingdir" env:"BENCH_CGROUP" placeholder:"DIR" help:"For frozen and soak: a cgroup under which to make one with a memory limit."`
	For    time.Duration `default:"1h" help:"How long the soak lasts."`

	Profile string `type:"path" placeholder:"DIR" help:"Write timerd's CPU profile for each row here; for memory, its heap profile."`
	Saved   bool   `help:"Run nothing, and print every row of these suites from bench/results."`
	Save    bool   `help:"Save the rows that ran in bench/results, and rewrite the tables and charts in docs."`
}

// A suite is a set of rows that is run and saved together.
type suite struct {
	name   string
	rounds int
	rows   []string
	round  func(*run, context.Context) error
}

var suites = []suite{
	{"daemon", 5, daemonRows, (*run).daemon},
	{"shapes", 5, shapeRows(), (*run).shapes},
	{"scaling", 5, scalingRows, (*run).scaling},
	{"settings", 5, settingsRows, (*run).settings},
	{"wide", 1, wideRows(), (*run).wide},
	{"rivals", 3, rivalRows, (*run).rivals},
	{"cluster", 5, clusterRows, (*run).cluster},
	{"http", 5, httpRows, (*run).overHTTP},
	{"million", 1, nil, (*run).million},
	{"sdk", 5, sdkRows(), (*run).sdks},
	{"frozen", 3, frozenRows, (*run).frozen},
	{"soak", 1, nil, (*run).soak},
}

// Help lists the rows.
func (*options) Help() string {
	text := "Example: go run -C bench . shapes --rows fixed --rounds 1\n"
	for _, s := range suites {
		if s.rows != nil {
			text += fmt.Sprintf("\nRows of %s: %s.\n", s.name, strings.Join(s.rows, ", "))
		}
	}
	return text
}

func (o *options) chosen() []suite {
	return slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return !slices.Contains(o.Suites, s.name) })
}

// Validate is called by the flag parser.
func (o *options) Validate() error {
	for _, row := range o.Rows {
		if !slices.ContainsFunc(o.chosen(), func(s suite) bool { return slices.Contains(s.rows, row) }) {
			return fmt.Errorf("there is no row %q in %s; --help lists the rows", row, strings.Join(o.Suites, " or "))
		}
	}
	switch {
	case o.Timers < 1000 || o.Timers > 100_000_000:
		return errors.New("--timers must be from 1000 to 100000000")
	case o.Rounds < 0 || o.Depth < 1 || o.IOThreads < 1:
		return errors.New("--rounds, --depth and --io-threads must be positive")
	case o.For < time.Minute || o.For > 24*time.Hour:
		return errors.New("--for must be from 1m to 24h")
	case o.Save && o.Saved:
		return errors.New("--saved runs nothing, so it cannot go with --save")
	case o.Save && o.Profile != "":
		return errors.New("profiling slows timerd, so --profile cannot go with --save")
	}
	return nil
}

func (o *options) run(ctx context.Context) error {
	scratch, err := os.MkdirTemp(o.Dir, "timerd-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	tools := newToolbox(ctx, o, scratch)

	for _, s := range o.chosen() {
		r := &run{options: o, toolbox: tools, results: new(report.Results)}
		if o.Saved {
			r.results, err = report.Load(resultsPath(s.name))
		} else {
			err = r.all(ctx, s)
		}
		if r.results == nil {
			return err
		}
		if len(r.results.Rows) > 0 {
			fmt.Printf("\n## %s\n\n%s", s.name, r.results.Markdown())
		}
		if err == nil && o.Save {
			err = save(s.name, r.results)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if o.Save || slices.Contains(o.Suites, "docs") {
		return writeDocs()
	}
	return nil
}

func save(suite string, results *report.Results) error {
	saved, err := report.Load(resultsPath(suite))
	if err != nil {
		return err
	}
	saved.Merge(results)
	return saved.Save(resultsPath(suite))
}

func main() {
	// The load generator shares the machine with the server, so it trades memory for CPU.
	debug.SetGCPercent(800)
	ceiling.ServeIfAsked()
	ceiling.ServeHTTPIfAsked()
	var o options
	cli := kong.Parse(&o, kong.Name("bench"), kong.Description("Measure timerd against its peers."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx)
	stop()
	cli.FatalIfErrorf(err)
}
