package service

import (
	linked "container/list"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"
	"google.golang.org/grpc/credentials"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/memory"
	"github.com/timerd/timerd/internal/refusal"
)

// lobby is how many connections, beyond the limit, may have yet to make an authenticated call.
const lobby = 128

// A roster is the gRPC connections. Each is a stranger until it makes an
// authenticated call, and the oldest stranger gives way to a new one. So those
// without credentials keep nobody out, and a client over the limit is told why.
type roster struct {
	s    *Server
	cost int64

	mu        sync.Mutex
	all       map[*connection]struct{}
	strangers linked.List
	byHost    map[string]int // all but strangers
}

// A connection is its own AuthInfo, which is how its calls find it.
type connection struct {
	credentials.AuthInfo
	roster  *roster
	raw     net.Conn
	account *memory.Account
	tally
	anonymous atomic.Int64

	heard  atomic.Bool // it has begun to speak HTTP/2
	seated atomic.Bool // it is no stranger
	isPeer atomic.Bool

	// Guarded by roster.mu.
	stranger *linked.Element
	chain    []*x509.Certificate
}

func newRoster(s *Server) *roster {
	r := &roster{s: s, cost: connectionCost, all: map[*connection]struct{}{}, byHost: map[string]int{}}
	if s.guard.HasTLS() {
		r.cost += tlsCost
	}
	return r
}

func (r *roster) enter(raw net.Conn) *connection {
	c := &connection{roster: r, raw: raw}
	c.account = r.s.budget.Open(c.evict)
	r.s.quota.add(0, r.cost)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all[c], c.stranger = struct{}{}, r.strangers.PushBack(c)
	if r.strangers.Len() > lobby && (len(r.all) > r.s.cfg.Limits.Connections+lobby || !r.s.quota.hasFree(0)) {
		r.remove(r.strangers.Front().Value.(*connection))
	}
	return c
}

// seat counts c against the limit, of which one host may have four fifths. Other nodes always get in.
func (r *roster) seat(c *connection) *refusal.Error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.stranger == nil {
		return nil
	}
	open, mine, limit := len(r.all)-r.strangers.Len(), r.byHost[c.host()], r.s.cfg.Limits.Connections
	switch {
	case c.isPeer.Load():
	case open+mine/4 >= limit:
		return refusal.Errorf(pb.ReasonTooManyStreams, "%d connections are open, %d of them from %s; the limit is %d (--max-connections), and part of it is kept for other hosts",
			open, mine, c.host(), limit)
	case !r.s.quota.hasFree(int64(mine/4-r.strangers.Len()+1) * r.cost):
		return r.s.quota.errMemory("connection")
	}
	r.strangers.Remove(c.stranger)
	c.stranger = nil
	r.byHost[c.host()]++
	c.seated.Store(true)
	return nil
}

func (r *roster) remove(c *connection) {
	if _, open := r.all[c]; !open {
		return
	}
	delete(r.all, c)
	if c.stranger != nil {
		r.strangers.Remove(c.stranger)
		c.stranger = nil
	} else if r.byHost[c.host()]--; r.byHost[c.host()] == 0 {
		delete(r.byHost, c.host())
	}
	_ = c.raw.Close()
	c.account.Close()
	r.s.quota.add(0, -r.cost)
}

// closeIf calls unwanted with no lock held.
func (r *roster) closeIf(unwanted func(*connection) bool) {
	r.mu.Lock()
	all := slices.Collect(maps.Keys(r.all))
	r.mu.Unlock()
	for _, c := range all {
		if unwanted(c) {
			c.close()
		}
	}
}

// closeUntrusted applies a new client CA to the connections that are open.
func (r *roster) closeUntrusted() {
	r.closeIf(func(c *connection) bool {
		r.mu.Lock()
		chain := c.chain
		r.mu.Unlock()
		if chain == nil {
			return false
		}
		err := r.s.guard.VerifyClient(chain)
		if err != nil {
			r.s.warn("closing a connection whose certificate is no longer trusted", "client", c.host(), "error", err)
		}
		return err != nil
	})
}

func (c *connection) host() string { return c.raw.RemoteAddr().(*net.TCPAddr).IP.String() }

func (c *connection) close() {
	c.roster.mu.Lock()
	defer c.roster.mu.Unlock()
	c.roster.remove(c)
}

// evict takes the whole connection, as gRPC has no way to drop what it has queued for one stream.
func (c *connection) evict(stalled int64) {
	if !c.isPeer.Load() { // its keepalive or its lease will end it
		c.roster.s.warn("closing a stalled connection, as others need its memory", "client", c.host(), "held", humanize.IBytes(uint64(stalled)))
		c.close()
	}
}

// rostered enters each connection in the roster. A listener could too, but gRPC
// sets TCP_USER_TIMEOUT only on what it accepts as a bare *net.TCPConn.
type rostered struct {
	credentials.TransportCredentials
	roster *roster
}

func (r rostered) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c := r.roster.enter(raw)
	conn, info, err := r.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		if !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) { // a port check, or our own doing
			r.roster.s.warn("a TLS handshake failed", "client", c.host(), "error", err)
		}
		c.close()
		return nil, nil, err
	}
	c.AuthInfo = info
	if tls, ok := info.(credentials.TLSInfo); ok {
		r.roster.mu.Lock()
		c.chain = tls.State.PeerCertificates
		r.roster.mu.Unlock()
	}
	return rosteredConn{conn, c}, c, nil
}

type rosteredConn struct {
	net.Conn
	entry *connection
}

func (c rosteredConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 && !c.entry.heard.Load() {
		c.entry.heard.Store(true)
	}
	return n, err
}

func (c rosteredConn) Close() error {
	defer c.entry.close()
	return c.Conn.Close()
}

// warn logs what clients bring about, at most once a second.
func (s *Server) warn(message string, attrs ...any) {
	if last, now := s.warned.Load(), s.set.Now(); now >= last && s.warned.CompareAndSwap(last, now+int64(time.Second)) {
		s.log.Warn(message, attrs...)
	}
}

// maxHTTPConnections is far above what probes, scrapers and status pages open.
const maxHTTPConnections = 128

// A revolvingListener closes its oldest connection to make room for a new one,
// so that idle ones cannot keep out a liveness probe.
type revolvingListener struct {
	net.Listener
	mu   sync.Mutex
	open []net.Conn
}

func (l *revolvingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open = append(l.open, conn); len(l.open) > maxHTTPConnections {
		_ = l.open[0].Close()
		l.open = slices.Delete(l.open, 0, 1)
	}
	return revolvingConn{conn, l}, nil
}

type revolvingConn struct {
	net.Conn
	listener *revolvingListener
}

func (c revolvingConn) Close() error {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = slices.DeleteFunc(l.open, func(open net.Conn) bool { return open == c.Conn })
	return c.Conn.Close()
}
