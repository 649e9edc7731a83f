// Package gateway is the one way in to the timers, for every protocol. It knows who
// is calling and what they may do, has their calls admitted, and sends firings no
// faster than they are read.
//
// A protocol takes each call through these steps:
//
//	call, refused := g.Identify(conn, credentials)
//	refused = call.Open(kind) // and defer call.Close()
//	memory, err := call.ReserveRequest(ctx, length) // and Release it after replying
//	// read and decode the request
//	resp, refused := gateway.Do(ctx, call, batch.Stops, req) // or Apply, Get, Watch, Receive...
//	// encode and send the response
package gateway

import (
	"context"
	"crypto/subtle"
	"errors"
	"slices"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/histogram"
	"github.com/timerd/timerd/internal/refusal"
)

// Config is what a Gateway stands in front of.
type Config struct {
	Guard     *access.Guard
	Admission *admission.Controller

	Local  *route.Local
	Timers route.Timers // Local, or the whole cluster
	Secret string       // by which the cluster's other nodes are known; empty for a single node

	MaxBatch, MaxPayload int
	Heartbeat            time.Duration // the longest that a watch is silent; 15 s if zero
}

// A Gateway lets calls in.
type Gateway struct {
	cfg        Config
	partitions []int // all of them
	internal   *admission.Conn
	lanes      atomic.Uint64 // the last that was given out

	serving context.Context // ends when the server drains
	drain   context.CancelFunc
}

// New returns a Gateway that is open for calls.
func New(cfg Config) *Gateway {
	g := &Gateway{cfg: cfg, partitions: cfg.Local.AllPartitions(), internal: cfg.Admission.Internal()}
	g.serving, g.drain = context.WithCancel(context.Background())
	return g
}

// Drain ends every stream, so that its client goes elsewhere. Single calls are still answered.
func (g *Gateway) Drain() { g.drain() }

// Guard has the certificates for a protocol's listener.
func (g *Gateway) Guard() *access.Guard { return g.cfg.Guard }

// Admission counts a protocol's connections.
func (g *Gateway) Admission() *admission.Controller { return g.cfg.Admission }

// FollowCredentials applies changes to the certificates and tokens, until the Gateway drains.
func (g *Gateway) FollowCredentials() {
	g.cfg.Guard.Follow(g.serving, func() { g.cfg.Admission.HangUpIf(g.untrusted) })
}

func (g *Gateway) untrusted(conn *admission.Conn) bool {
	if conn.Certificates() == nil {
		return false
	}
	err := g.cfg.Guard.VerifyClient(conn.Certificates())
	if err != nil {
		g.cfg.Admission.Warn("closing a connection whose certificate is no longer trusted", "client", conn.Host(), "error", err)
	}
	return err != nil
}

// Credentials are what a caller shows.
type Credentials struct {
	Authorization string // "Bearer TOKEN"
	HealthCheck   bool   // it is let in even without a token, or on a full server

	// Only another node sets these.
	Secret     string
	Partitions []int // that its call must cover
}

// Identify finds out who is calling. It is quick, and takes nothing that needs giving back.
// If only the connection is refused, for want of room, it returns the Call as well.
func (g *Gateway) Identify(conn *admission.Conn, creds Credentials) (*Call, *refusal.Error) {
	c := g.newCall(conn)
	if g.cfg.Secret != "" && subtle.ConstantTimeCompare([]byte(creds.Secret), []byte(g.cfg.Secret)) == 1 {
		// It has checked its own caller's rights. It sees this node's timers alone, so that no call is forwarded twice.
		c.isPeer, c.timers = true, g.cfg.Local
		c.partitions = slices.DeleteFunc(creds.Partitions, func(p int) bool { return p < 0 || p >= len(g.partitions) })
		return c, conn.Admit(true)
	}
	var err error
	switch c.grant, err = g.cfg.Guard.Authenticate(creds.Authorization); {
	case creds.HealthCheck:
		if !conn.Admitted() {
			c.grant = nil
		}
		return c, nil
	case err != nil:
		return nil, tokenRefusal(err)
	}
	return c, conn.Admit(false)
}

// Internal is Identify for a caller inside the process, which has every right.
func (g *Gateway) Internal() *Call { return g.newCall(g.internal) }

func (g *Gateway) newCall(conn *admission.Conn) *Call {
	return &Call{g: g, conn: conn, grant: access.Everything, timers: g.cfg.Timers, partitions: g.partitions}
}

func tokenRefusal(err error) *refusal.Error {
	if errors.Is(err, access.ErrRightsChanged) {
		return refusal.Errorf(pb.ReasonNotServing, "%v", err)
	}
	return refusal.Errorf(pb.ReasonUnauthenticated, "%v", err)
}

// Figures are this node's totals. They name no queue, so anyone may see them.
type Figures struct {
	queue.Usage
	Counts   queue.Counts
	Lateness histogram.Histogram
	Shards   []*pb.ShardStats
}

// Figures returns the totals of this moment.
func (g *Gateway) Figures() *Figures {
	f := &Figures{Usage: g.cfg.Local.Node.Usage(), Shards: g.cfg.Local.Shards()}
	f.Counts, f.Lateness = g.cfg.Local.Node.Counts()
	return f
}
