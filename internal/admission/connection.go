package admission

import (
	"container/list"
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// MaxUnauthenticated is how many of a port's connections may stay, beyond the limit, without having made
// an authenticated call. Past it an old one gives way to a new one. So those without credentials keep
// nobody out, and a client over the limit still gets far enough to be told why.
const MaxUnauthenticated = 128

// A Port is where a connection came in.
type Port int

const (
	// APIPort takes any number of unauthenticated connections while there is room, as when all clients reconnect.
	APIPort Port = iota
	// WebPort keeps them within a quarter of the memory for being open, and out of the timers',
	// as probes and scrapers may reach it from anywhere.
	WebPort
)

// Why a connection ended.
var (
	ErrBroken = errors.New("the connection broke")
	ErrHungUp = errors.New("timerd closed the connection")
)

// A Conn is a client's connection. A protocol must read and close through it.
type Conn struct {
	net.Conn // a protocol may replace it with TLS on top, before the first Read

	c       *Controller
	raw     net.Conn // nil for a caller inside the process
	tallies tallies
	// Watches have an account apart, so that the calls that answer them never wait behind them.
	callAccount, watchAccount *account

	anonymous atomic.Int64
	reads     atomic.Uint64
	admitted  atomic.Bool
	busy      atomic.Bool
	isPeer    atomic.Bool
	chain     atomic.Pointer[[]*x509.Certificate]

	// Guarded by c.mu.
	port   Port
	inLine *list.Element // its place among the unauthenticated

	mu      sync.Mutex
	watches map[*Ticket]context.CancelCauseFunc
	// While there are watches, one more stream is kept for answering them.
	spare      slot
	spareInUse bool
}

func (c *Controller) newConn(raw net.Conn) *Conn {
	conn := &Conn{Conn: raw, c: c, raw: raw}
	conn.callAccount, conn.watchAccount = c.budget.open(conn.evict, false), c.budget.open(conn.evict, true)
	return conn
}

// Connect counts a connection that has just been accepted.
func (c *Controller) Connect(raw net.Conn, port Port) *Conn {
	conn := c.newConn(raw)
	c.add(0, c.connCost)
	c.mu.Lock()
	defer c.mu.Unlock()
	line := &c.unauthenticated[port]
	c.conns[conn], conn.port, conn.inLine = struct{}{}, port, line.PushBack(conn)
	overShare := port == WebPort && int64(line.Len())*c.connCost > c.limits.OpenShare()/4
	if line.Len() > MaxUnauthenticated && (overShare || len(c.conns) > c.limits.Connections+MaxUnauthenticated || !c.hasFree(0)) {
		c.remove(conn.displaces(line))
	}
	return conn
}

// displaces picks one of the oldest in line to make room for conn. It prefers one from the same
// host, so that a flood pushes out its own connections, and not a probe's or a scrape under way.
func (conn *Conn) displaces(line *list.List) *Conn {
	host, e := conn.ip(), line.Front()
	for range MaxUnauthenticated / 2 {
		if old := e.Value.(*Conn); old.ip().Equal(host) && !old.busy.Load() {
			return old
		}
		e = e.Next()
	}
	return line.Front().Value.(*Conn)
}

// SetBusy says whether conn is being answered, though it needed no credentials.
func (conn *Conn) SetBusy(busy bool) { conn.busy.Store(busy) }

// Internal stands in for a connection, for callers inside the process. It lasts as long as c.
func (c *Controller) Internal() *Conn {
	conn := c.newConn(nil)
	conn.admitted.Store(true)
	return conn
}

// Admitted reports whether Admit has succeeded.
func (conn *Conn) Admitted() bool { return conn.admitted.Load() }

// Admit counts conn against the limit, once it has made an authenticated call.
// One host may have four fifths of the limit, and other nodes always get in.
func (conn *Conn) Admit(isPeer bool) *refusal.Error {
	if isPeer {
		conn.isPeer.Store(true)
	}
	if conn.Admitted() {
		return nil
	}
	c := conn.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn.inLine == nil {
		return nil
	}
	waiting := c.unauthenticated[APIPort].Len() + c.unauthenticated[WebPort].Len()
	open, mine := len(c.conns)-waiting, c.byHost[conn.Host()]
	switch {
	case isPeer:
	case open+mine/4 >= c.limits.Connections:
		return refusal.Errorf(pb.ReasonTooManyStreams, "%d connections are open, %d of them from %s; the limit is %d (--max-connections), and part of it is kept for other hosts",
			open, mine, conn.Host(), c.limits.Connections)
	case !c.hasFree(int64(mine/4-waiting+1) * c.connCost):
		return c.errMemory("connection")
	}
	c.unauthenticated[conn.port].Remove(conn.inLine)
	conn.inLine = nil
	c.byHost[conn.Host()]++
	conn.admitted.Store(true)
	return nil
}

// remove closes conn and gives back what it took. The caller holds c.mu.
func (c *Controller) remove(conn *Conn) {
	if _, open := c.conns[conn]; !open {
		return
	}
	delete(c.conns, conn)
	if conn.inLine != nil {
		c.unauthenticated[conn.port].Remove(conn.inLine)
		conn.inLine = nil
	} else if c.byHost[conn.Host()]--; c.byHost[conn.Host()] == 0 {
		delete(c.byHost, conn.Host())
	}
	_ = conn.raw.Close()
	conn.callAccount.close()
	conn.watchAccount.close()
	c.add(0, -c.connCost)
}

// HangUpIf closes the connections that are unwanted. It calls that function with no lock held.
func (c *Controller) HangUpIf(unwanted func(*Conn) bool) {
	c.mu.Lock()
	all := slices.Collect(maps.Keys(c.conns))
	c.mu.Unlock()
	for _, conn := range all {
		if unwanted(conn) {
			conn.HangUp()
		}
	}
}

// Host is the client's IP address.
func (conn *Conn) Host() string { return conn.ip().String() }

func (conn *Conn) ip() net.IP { return conn.raw.RemoteAddr().(*net.TCPAddr).IP }

// SetCertificates notes what the client showed in its TLS handshake.
func (conn *Conn) SetCertificates(chain []*x509.Certificate) { conn.chain.Store(&chain) }

// Certificates returns what SetCertificates noted, or nil.
func (conn *Conn) Certificates() []*x509.Certificate {
	if chain := conn.chain.Load(); chain != nil {
		return *chain
	}
	return nil
}

func (conn *Conn) Read(b []byte) (int, error) {
	n, err := conn.Conn.Read(b)
	if n > 0 {
		conn.reads.Inc()
	}
	return n, err
}

// Reads is how many times bytes have come from the client.
func (conn *Conn) Reads() uint64 { return conn.reads.Load() }

// Close is for the protocol, when the client has gone.
func (conn *Conn) Close() error {
	conn.endWatches(ErrBroken)
	defer conn.HangUp()
	return conn.Conn.Close()
}

// HangUp closes the connection by the server's choice.
func (conn *Conn) HangUp() {
	conn.endWatches(ErrHungUp)
	conn.c.mu.Lock()
	defer conn.c.mu.Unlock()
	conn.c.remove(conn)
}

// endWatches runs before the protocol cancels the connection's calls. A context keeps
// its first cause, so a watch can tell whether its client cancelled it or vanished.
func (conn *Conn) endWatches(why error) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	for _, end := range conn.watches {
		end(why)
	}
}

// evict takes the whole connection, as gRPC has no way to drop what it has queued for one stream.
func (conn *Conn) evict(stalled int64) {
	if conn.raw != nil && !conn.isPeer.Load() { // a stalled node is ended by its keepalive or its lease
		conn.c.Warn("closing a stalled connection, as others need its memory", "client", conn.Host(), "held", humanize.IBytes(uint64(stalled)))
		conn.HangUp()
	}
}
