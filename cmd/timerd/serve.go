package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/timerd/timerd/internal/memory"
	"github.com/timerd/timerd/internal/timetext"
	"github.com/timerd/timerd/service"
)

type serveCmd struct {
	Listen string `default:"127.0.0.1:7070" help:"Address of the gRPC API."`
	HTTP   string `name:"http" default:"127.0.0.1:7071" help:"Address of the HTTP API, /metrics, the probes and the console; empty for none."`
	Pprof  bool   `help:"Serve Go profiles at /debug/pprof/."`

	Data       string        `group:"Storage" placeholder:"DIR" help:"Keep timers in this directory (default: timerd-data)."`
	Memory     bool          `group:"Storage" help:"Keep timers in memory alone; they end with the process."`
	Postgres   string        `group:"Storage" placeholder:"URL" help:"Keep timers in PostgreSQL, as a node of a cluster."`
	Advertise  string        `group:"Storage" placeholder:"HOST:PORT" help:"Where other nodes reach this one (default: --listen)."`
	Partitions int           `group:"Storage" placeholder:"N" help:"Partitions of a new cluster (default: 16)."`
	Lease      time.Duration `group:"Storage" placeholder:"DURATION" help:"How long a node of a cluster may be silent before others take its timers; raise it for a slow link to the database."`

	TLSCert     string `group:"Access" name:"tls-cert" placeholder:"FILE" help:"Serve gRPC and HTTP over TLS with this certificate (PEM)."`
	TLSKey      string `group:"Access" name:"tls-key" placeholder:"FILE" help:"The certificate's private key (PEM)."`
	TLSClientCA string `group:"Access" name:"tls-client-ca" placeholder:"FILE" help:"Require client certificates signed by these authorities (PEM)."`
	TLSPeerCA   string `group:"Access" name:"tls-peer-ca" placeholder:"FILE" help:"Verify other nodes against these authorities (default: --tls-client-ca, or else the system's)."`
	TLSPeerName string `group:"Access" name:"tls-peer-name" placeholder:"NAME" help:"The name in other nodes' certificates (default: the host that each advertises)."`
	Tokens      string `group:"Access" placeholder:"FILE" help:"Require bearer tokens from this file, with lines such as 'TOKEN schedule,consume orders.*'."`
	Insecure    bool   `group:"Access" help:"Listen beyond loopback even without encryption or authentication, and allow an unverified link to PostgreSQL."`

	WebhookAllow []netip.Prefix `group:"Access" placeholder:"CIDR" help:"Let webhooks call these addresses, such as 10.20.0.0/16, as well as public ones."`

	MaxMemory      byteSize `group:"Limits" placeholder:"SIZE" help:"Most memory for timers, such as 2GiB; as it fills, the farthest are frozen to the store (default: 70% of the cgroup or machine)."`
	MaxFrozen      byteSize `group:"Limits" placeholder:"SIZE" help:"Most that this node's frozen timers may take in the store (default: what the disk has room for; with --postgres, 16 times --max-memory)."`
	FreezeAt       byteSize `hidden:"" help:"For tests: freeze timers once they take this much memory."`
	MaxConnections int      `group:"Limits" placeholder:"N" help:"Most connections (default: follows --max-memory)."`
	MaxStreams     int      `group:"Limits" placeholder:"N" help:"Most open streams and calls under way (default: follows --max-memory)."`
	MaxID          int      `group:"Limits" name:"max-id" default:"256" help:"Longest id, in bytes."`
	MaxQueueName   int      `group:"Limits" default:"128" help:"Longest queue name, in bytes."`
	MaxPayload     byteSize `group:"Limits" default:"256KiB" help:"Largest payload."`
	MaxBatch       int      `group:"Limits" default:"10000" help:"Most operations or receipts in one request."`
	MaxQueues      int      `group:"Limits" default:"10000" help:"Most queues with a timer, a watcher or a pause."`

	KeepEnded    timetext.Duration `placeholder:"DURATION" help:"Remember ended timers for this long, such as 7d, in queues that do not set it (default: not at all)."`
	Shards       int               `placeholder:"N" help:"Timer heaps (default: one for each CPU)."`
	DrainTimeout time.Duration     `default:"10s" help:"How long a shutdown waits for clients that are not reading."`
	LogFormat    string            `enum:"text,json" default:"text" help:"Write the log as text or json."`
	LogLevel     slog.Level        `default:"info" help:"The least that is logged: debug, info, warn or error."`
}

// A byteSize is a flag such as 512MiB, 2GB or 4096.
type byteSize int64

func (b *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size > math.MaxInt64/4 {
		return fmt.Errorf("%q is not a size such as 512MiB or 2GB", text)
	}
	*b = byteSize(size)
	return nil
}

func (c *serveCmd) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func (c *serveCmd) Run(ctx context.Context) error {
	log := c.logger()
	server, err := service.Start(ctx, service.Config{
		Listen: c.Listen, HTTP: c.HTTP, Pprof: c.Pprof,
		DataDir: c.Data, Memory: c.Memory, Postgres: c.Postgres, Advertise: c.Advertise, Partitions: c.Partitions, Lease: c.Lease,
		TLSCert: c.TLSCert, TLSKey: c.TLSKey, TLSClientCA: c.TLSClientCA, TLSPeerCA: c.TLSPeerCA, TLSPeerName: c.TLSPeerName,
		Tokens: c.Tokens, Insecure: c.Insecure, WebhookAllow: c.WebhookAllow,
		Limits: service.Limits{
			ID: c.MaxID, QueueName: c.MaxQueueName, Payload: int(c.MaxPayload), Batch: c.MaxBatch, Queues: c.MaxQueues,
			Memory: int64(c.MaxMemory), Frozen: int64(c.MaxFrozen), Connections: c.MaxConnections, Streams: c.MaxStreams,
		},
		KeepEnded: time.Duration(c.KeepEnded), FreezeAt: int64(c.FreezeAt), Shards: c.Shards, Logger: log,
	})
	if err != nil {
		return err
	}
	pacing, stopPacing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopPacing()
	go memory.Pace(pacing, server.TimerMemory)
	select {
	case <-ctx.Done():
	case <-server.Failed():
	}
	log.Info("shutting down")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.DrainTimeout)
	defer cancel()
	return server.Shutdown(drain)
}
