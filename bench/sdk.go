package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/server"
)

// An sdkRace is one job, done in one language through timerd's SDK and through a peer's client.
// The programs in sdk/ do the job, check that the server holds the result, and print their rate.
type sdkRace struct {
	row     string
	metric  report.Metric
	script  string
	timers  int // At the default of --timers.
	players []sdkPlayer
}

// An sdkPlayer is a client, the job of its script, and the system that it calls. Ours is first.
type sdkPlayer struct {
	name, job, server string
}

func sdkRate(name string, must, goal float64) report.Metric {
	return report.Metric{Name: name, Unit: report.Rate, Must: must, Goal: goal}
}

const nodeSDK, pythonSDK = "timerd, Node SDK", "timerd, Python SDK"

var sdkRaces = []sdkRace{
	{"ioredis", sdkRate("Node: schedule from 64 tasks", 2, 3), "race.mjs", 60_000, []sdkPlayer{
		{nodeSDK, "scheduleJobs", stubs}, {"ioredis, auto-pipelined", "zaddAndHset", valkey},
	}},
	{"ioredis-bare", sdkRate("Node: the same with no payload", 2, 3), "race.mjs", 100_000, []sdkPlayer{
		{nodeSDK, "schedule", stubs}, {"ioredis, auto-pipelined", "zadd", valkey},
	}},
	{"bullmq-add", sdkRate("Node: schedule jobs from 64 tasks", 4, 6), "race.mjs", 40_000, []sdkPlayer{
		{nodeSDK, "scheduleJobs", stubs}, {"BullMQ", "addJobs", valkey},
	}},
	{"bullmq-work", sdkRate("Node: consume jobs", 4, 8), "race.mjs", 40_000, []sdkPlayer{
		{nodeSDK, "consumeJobs", stubs}, {"BullMQ", "workJobs", valkey},
	}},
	{"redis-py", sdkRate("Python asyncio: schedule from 64 tasks, no payload", 2, 3), "race.py", 40_000, []sdkPlayer{
		{pythonSDK, "schedule", stubs}, {"redis-py with hiredis", "zadd", valkey},
	}},
	{"blocking", sdkRate("Python: one blocking call at a time", 1, 0), "race.py", 2000, []sdkPlayer{
		{pythonSDK, "schedule_blocking", stubs}, {"stock unary gRPC", "unary", stubs},
	}},
}

func sdkRows() (rows []string) {
	for _, race := range sdkRaces {
		rows = append(rows, race.row)
	}
	return rows
}

// sdks runs one round. Every player gets a new, durable server.
func (r *run) sdks(ctx context.Context) error {
	for _, race := range sdkRaces {
		if !r.wants(race.row) {
			continue
		}
		for _, player := range inTurn(race.players, r.round) {
			if err := r.play(ctx, race, player); err != nil {
				return fmt.Errorf("%s, %s: %w", race.row, player.name, err)
			}
		}
	}
	return nil
}

func (r *run) play(ctx context.Context, race sdkRace, player sdkPlayer) (err error) {
	system, err := r.finders[player.server]()
	if err != nil {
		return err
	}
	srv, err := system.prepare(true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(srv.Explain(err), srv.Close()) }()
	if err := srv.Start(ctx); err != nil {
		return err
	}

	interpreter := "node"
	if race.script == "race.py" {
		interpreter = cmp.Or(os.Getenv("PYTHON"), "python3")
	}
	timers := max(race.timers*r.Timers/1_000_000, 64)
	cmd := exec.CommandContext(ctx, interpreter, "sdk/"+race.script, player.job, srv.Addr, fmt.Sprint(timers))
	var complaint bytes.Buffer
	cmd.Env, cmd.Stderr = append(server.Environ(), "PYTHONPATH=../sdk/python"), &complaint
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%w; bench/sdk/README.md says what to install\n%s", err, &complaint)
	}
	var got struct {
		Rate     float64
		Software []string
	}
	if err := json.Unmarshal(out, &got); err != nil {
		return err
	}
	for _, software := range got.Software {
		if !slices.Contains(r.versions, software) {
			r.versions = append(r.versions, software)
		}
	}
	r.record(race.metric, "durable", player.name, got.Rate)
	return nil
}

func sdkTable(results *report.Results) *excerpt {
	e := newExcerpt("Workload", "timerd", "Peer", "Its rate", "Ratio")
	for _, race := range sdkRaces {
		row, ours, peer := results.Find(race.metric.Name, "durable"), race.players[0].name, race.players[1].name
		e.add(row, race.metric.Name, row.Figure(ours), peer, row.Figure(peer), "**"+row.Lead(ours)+"**")
	}
	return e
}
