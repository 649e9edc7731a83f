package service

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/memory"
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
	HTTP   string // the address for metrics, probes and the status page; none if empty
	Pprof  bool   // serve profiles there too

	// At most one of these says where timers are kept.
	DataDir  string
	Memory   bool   // nowhere: they end with the process
	Postgres string // a URL; the Server is then a node of a cluster

	Advertise  string // where other nodes reach this one; the listening address if empty
	Partitions int    // of a new cluster; 16 if zero

	// These name files, which are read again when they change. Listening beyond
	// loopback takes a certificate, and Tokens or TLSClientCA or both.
	TLSCert, TLSKey string
	TLSClientCA     string // clients must show a certificate that one of these signed
	TLSPeerCA       string // signed the other nodes' certificates; TLSClientCA's or else the system's if empty
	Tokens          string // lines such as "TOKEN schedule,consume orders.*"

	TLSPeerName string // the name in the other nodes' certificates; their advertised hosts if empty
	Insecure    bool   // listen beyond loopback even without encryption or authentication

	Shards int // one for each P if zero
	Limits Limits
	Logger *slog.Logger // none if nil

	// Tests set these to bring about faults.
	fs   vfs.FS
	wall func() time.Time
}

// Limits bound what clients can ask of a Server. A zero field means its default.
type Limits struct {
	ID        int   // bytes
	QueueName int   // bytes
	Payload   int   // bytes
	Batch     int   // operations or receipts in one request
	Queues    int   // with a timer, a watcher or a pause
	Memory    int64 // bytes for timers; 70% of the cgroup or machine by default

	// The defaults of these two follow Memory.
	Connections int
	Streams     int // open Watch and Batch streams, and calls under way
}

func (l Limits) ofQueues() queue.Limits {
	return queue.Limits{ID: l.ID, QueueName: l.QueueName, Payload: l.Payload, Queues: l.Queues, Memory: l.Memory}
}

func (c Config) ofAccess() access.Config {
	return access.Config{Cert: c.TLSCert, Key: c.TLSKey, ClientCA: c.TLSClientCA, PeerCA: c.TLSPeerCA, Tokens: c.Tokens}
}

// resolved checks c and fills in its defaults.
func (c Config) resolved() (Config, error) {
	if c.DataDir != "" && (c.Memory || c.Postgres != "") || c.Memory && c.Postgres != "" {
		return c, errors.New("give only one of --data, --memory and --postgres")
	}
	if c.Postgres == "" && (c.Advertise != "" || c.Partitions != 0) {
		return c, errors.New("--advertise and --partitions apply only with --postgres")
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
	return c, c.Limits.resolveMemory(c.Logger)
}

const (
	minMemory = 1 << 20
	// spareDescriptors are for the journal, the HTTP port, the database and the other nodes.
	spareDescriptors = 256 + maxHTTPConnections + lobby
)

// resolveMemory checks and fills in the limits that follow the machine.
func (l *Limits) resolveMemory(log *slog.Logger) error {
	switch available, err := memory.Available(); {
	case l.Memory == 0 && err != nil:
		return fmt.Errorf("%w; give --max-memory", err)
	case l.Memory == 0:
		l.Memory = min(available/10*7, max(available-minRemainder, available/4))
	case l.Memory < minMemory:
		return fmt.Errorf("--max-memory is %d bytes; it must be 1MiB or more, so give a unit, as in 512MiB", l.Memory)
	case err == nil && l.Memory+l.remainder() > available+available/50:
		log.Warn("--max-memory leaves too little for the rest of the process, which may be killed once timers reach it",
			"needed", humanize.IBytes(uint64(l.Memory+l.remainder())), "available", humanize.IBytes(uint64(available)))
	}
	if l.Connections < 0 || l.Streams < 0 || l.Streams > 1<<30 {
		return fmt.Errorf("--max-connections and --max-streams must be from 1 to %d", 1<<30)
	}
	descriptors := max(maxDescriptors()-spareDescriptors, 16)
	if l.Connections > descriptors {
		return fmt.Errorf("--max-connections is %d, but the limit on open files (ulimit -n) leaves room for %d", l.Connections, descriptors)
	}
	l.Connections = cmp.Or(l.Connections, int(min(l.remainder()/(40<<10), int64(descriptors))))
	l.Streams = cmp.Or(l.Streams, int(min(l.remainder()/streamCost, 1<<20)))
	return nil
}
