package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/timerd/timerd/service"
)

type serveCmd struct {
	Listen string `default:"127.0.0.1:7070" help:"Address of the gRPC API."`
	HTTP   string `name:"http" default:"127.0.0.1:7071" help:"Address of /metrics, the probes and the status page; empty for none."`
	Pprof  bool   `help:"Serve Go profiles at /debug/pprof/."`

	Data       string `group:"Storage" placeholder:"DIR" help:"Keep timers in this directory (default: timerd-data)."`
	Memory     bool   `group:"Storage" help:"Keep timers in memory alone; they end with the process."`
	Postgres   string `group:"Storage" placeholder:"URL" help:"Keep timers in PostgreSQL, as a node of a cluster."`
	Advertise  string `group:"Storage" placeholder:"HOST:PORT" help:"Where other nodes reach this one (default: --listen)."`
	Partitions int    `group:"Storage" placeholder:"N" help:"Partitions of a new cluster (default: 16)."`

	MaxID        int `group:"Limits" name:"max-id" default:"256" help:"Longest id, in bytes."`
	MaxQueueName int `group:"Limits" default:"128" help:"Longest queue name, in bytes."`
	MaxPayload   int `group:"Limits" default:"262144" help:"Largest payload, in bytes."`
	MaxBatch     int `group:"Limits" default:"10000" help:"Most operations or receipts in one request."`
	MaxQueues    int `group:"Limits" default:"10000" help:"Most queues with a timer, a watcher or a pause."`

	Shards       int           `placeholder:"N" help:"Timer heaps (default: one for each CPU)."`
	DrainTimeout time.Duration `default:"10s" help:"How long a shutdown waits for clients that are not reading."`
}

func (c *serveCmd) Run(ctx context.Context) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	server, err := service.Start(ctx, service.Config{
		Listen: c.Listen, HTTP: c.HTTP, Pprof: c.Pprof,
		DataDir: c.Data, Memory: c.Memory, Postgres: c.Postgres, Advertise: c.Advertise, Partitions: c.Partitions,
		Limits: service.Limits{ID: c.MaxID, QueueName: c.MaxQueueName, Payload: c.MaxPayload, Batch: c.MaxBatch, Queues: c.MaxQueues},
		Shards: c.Shards, Logger: log,
	})
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-server.Failed():
	}
	log.Info("shutting down")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.DrainTimeout)
	defer cancel()
	return server.Shutdown(drain)
}
