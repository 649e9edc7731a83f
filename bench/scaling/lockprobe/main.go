// Lockprobe takes one queue's timers through each step from one goroutine, and
// prints the share of each that was under shared locks. It works only as
// scaling.BuildLockProbe compiles it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"time"

	"github.com/timerd/timerd/bench/scaling"
	"github.com/timerd/timerd/bench/scaling/lockmeter"
	"github.com/timerd/timerd/internal/load"
)

func main() {
	timers := flag.Int("timers", 1_000_000, "how many timers")
	flag.Parse()
	if err := probe(context.Background(), *timers); err != nil {
		log.Fatal(err)
	}
}

func probe(ctx context.Context, timers int) error {
	node, err := scaling.Open(ctx, "")
	if err != nil {
		return err
	}
	defer node.Close()
	w := scaling.Workload{IDs: scaling.NewIDs(timers), Goroutines: 1}
	recording, shares := lockmeter.NewRecording(10*timers+1e5), map[string]lockmeter.Shares{}
	var longest time.Duration
	for _, op := range []load.Op{load.Schedule, load.Reschedule, load.Stop} {
		recording.Start()
		took, applyErr := node.Apply(ctx, w, op)
		if shares[op.String()], err = recording.Stop(); applyErr != nil || err != nil {
			return errors.Join(applyErr, err)
		}
		longest = max(longest, took)
	}
	if _, err := node.Fire(ctx, w, longest, recording.Start); err != nil {
		return err
	}
	if shares[scaling.FireStep], err = recording.Stop(); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(shares)
}
