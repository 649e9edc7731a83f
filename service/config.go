package service

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/testclock"
	"github.com/timerd/timerd/shard"
)

// The defaults of Config.
const (
	DefaultListen  = "127.0.0.1:7070"
	DefaultDataDir = "timerd-data"
)

// Config describes a Server. The zero value serves on DefaultListen and keeps
// its timers in DefaultDataDir.
type Config struct {
	Listen string // the gRPC address
	HTTP   string // the address for the HTTP API, metrics, probes and the console; none if empty
	Pprof  bool   // serve profiles there too

	// At most one of these says where timers are kept.
	DataDir  string
	Memory   bool   // nowhere: they end with the process
	Postgres string // a URL; the Server is then a node of a cluster

	Advertise  string        // where other nodes reach this one; the listening address if empty
	Partitions int           // of a new cluster; 16 if zero
	Lease      time.Duration // how long a node may be silent before others take its timers; the cluster's default if zero

	// These name files, which are read again when they change. Listening beyond
	// loopback takes a certificate, and Tokens or TLSClientCA or both.
	TLSCert, TLSKey string
	TLSClientCA     string // clients must show a certificate that one of these signed
	TLSPeerCA       string // signed the other nodes' certificates; TLSClientCA's or else the system's if empty
	Tokens          string // lines such as "TOKEN schedule,consume orders.*"

	TLSPeerName string // the name in the other nodes' certificates; their advertised hosts if empty
	Insecure    bool   // listen beyond loopback, and reach PostgreSQL, even without encryption or authentication

	KeepEnded time.Duration // how long ended timers are remembered, in queues that do not say

	WebhookAllow []netip.Prefix // addresses that webhooks may dial, besides public ones

	// FreezeAt is the bytes of timers in memory from which the farthest are frozen. If zero, it follows
	// Limits.Memory, as it should outside tests. 1 freezes nearly every timer, however soon it is due.
	FreezeAt int64

	Shards int // one for each P if zero
	Limits Limits
	Logger *slog.Logger // none if nil

	// Clock is for package timerdtest.
	Clock *testclock.Clock

	// Only tests set these.
	fs        vfs.FS
	heartbeat time.Duration
}

// Limits bound what clients can ask of a Server. A zero field means its default.
type Limits struct {
	ID        int   // bytes
	QueueName int   // bytes
	Payload   int   // bytes
	Batch     int   // operations or receipts in one request
	Queues    int   // with a timer, a watcher or a pause
	Memory    int64 // bytes for timers; 70% of the cgroup or machine by default
	// Frozen is the bytes that timers may take in the store once Memory has no room for them. A data directory
	// is bounded by its disk by default. A database cannot tell its free space, so there it is 16 times Memory.
	Frozen int64

	// The defaults of these two follow Memory.
	Connections int
	Streams     int // open Watch and Batch streams, and calls under way
}

func (l Limits) ofQueues() queue.Limits {
	return queue.Limits{ID: l.ID, QueueName: l.QueueName, Payload: l.Payload, Queues: l.Queues, Memory: l.Memory, Frozen: l.Frozen}
}

func (l Limits) ofClients() admission.Limits {
	return admission.Limits{Memory: l.Memory, Connections: l.Connections, Streams: l.Streams}
}

func (c Config) ofAccess() access.Config {
	return access.Config{Cert: c.TLSCert, Key: c.TLSKey, ClientCA: c.TLSClientCA, PeerCA: c.TLSPeerCA, Tokens: c.Tokens}
}

// resolved checks c and fills in its defaults.
func (c Config) resolved() (Config, error) {
	if c.DataDir != "" && (c.Memory || c.Postgres != "") || c.Memory && c.Postgres != "" {
		return c, errors.New("give only one of --data, --memory and --postgres")
	}
	if c.Postgres == "" && (c.Advertise != "" || c.Partitions != 0 || c.Lease != 0) {
		return c, errors.New("--advertise, --partitions and --lease apply only with --postgres")
	}
	if c.KeepEnded < 0 || c.KeepEnded > 100*8766*time.Hour {
		return c, fmt.Errorf("--keep-ended is %v; it must be from 0 to 100 years", c.KeepEnded)
	}
	if c.Shards < 0 || c.Shards > shard.MaxShards {
		return c, fmt.Errorf("--shards is %d; it must be from 1 to %d", c.Shards, shard.MaxShards)
	}
	// The errors of more items than the default might not fit in a reply.
	if c.Limits.Batch < 0 || c.Limits.Batch > pb.DefaultMaxBatch {
		return c, fmt.Errorf("--max-batch is %d; it must be from 1 to %d", c.Limits.Batch, pb.DefaultMaxBatch)
	}
	c.Listen = cmp.Or(c.Listen, DefaultListen)
	c.DataDir = cmp.Or(c.DataDir, DefaultDataDir)
	c.Limits.Batch = cmp.Or(c.Limits.Batch, pb.DefaultMaxBatch)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if err := c.Limits.ofQueues().Validate(); err != nil {
		return c, err
	}
	clients, err := c.Limits.ofClients().Resolve(c.Logger)
	c.Limits.Memory, c.Limits.Connections, c.Limits.Streams = clients.Memory, clients.Connections, clients.Streams
	if c.Postgres != "" && c.Limits.Frozen == 0 {
		c.Limits.Frozen = 16 * min(c.Limits.Memory, math.MaxInt64/64)
	}
	return c, err
}
