package pgtest

import (
	"bytes"
	"net"
	"sync"
	"time"

	"go.uber.org/atomic"
)

type linkState int

const (
	linkUp linkState = iota
	linkCut
	linkSilent
)

// A Proxy is a TCP link on loopback that can be slowed, broken and mended.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup
	delay    atomic.Duration

	mu      sync.Mutex
	changed *sync.Cond
	target  string
	state   linkState
	conns   map[*net.TCPConn]struct{}
}

// NewProxy forwards connections from a free port to target.
func NewProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, conns: map[*net.TCPConn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Addr is the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut resets every connection, and each new one until Restore.
func (p *Proxy) Cut() { p.set(linkCut) }

// Blackhole passes nothing on, not even a close. What was sent meanwhile
// arrives late, after Restore, as it can on a real network.
func (p *Proxy) Blackhole() { p.set(linkSilent) }

// Restore mends the link.
func (p *Proxy) Restore() { p.set(linkUp) }

// Delay adds to each round trip, and does not limit how much can be on its way.
func (p *Proxy) Delay(roundTrip time.Duration) { p.delay.Store(roundTrip) }

// Redirect sends new connections to another target.
func (p *Proxy) Redirect(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Close cuts the link for good.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) set(state linkState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	if state == linkCut {
		for conn := range p.conns {
			_ = conn.SetLinger(0)
			_ = conn.Close()
		}
	}
	p.changed.Broadcast()
}

// passable waits out a silence, and reports whether the link is up.
func (p *Proxy) passable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.state == linkSilent {
		p.changed.Wait()
	}
	return p.state == linkUp
}

// track lets Cut find conn, until the function that it returns closes it.
func (p *Proxy) track(conn net.Conn) func() {
	tcp := conn.(*net.TCPConn)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[tcp] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, tcp)
		_ = tcp.Close()
	}
}

func (p *Proxy) serve(client net.Conn) {
	defer p.track(client)()
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer p.track(server)()
	if !p.passable() {
		return
	}
	var replies sync.WaitGroup
	replies.Go(func() { p.pump(client, server, new(atomic.Duration)) })
	p.pump(server, client, &p.delay)
	replies.Wait()
}

// pump delays only requests, by the whole round trip, as sleeps of under a millisecond are not exact.
func (p *Proxy) pump(to, from net.Conn, delay *atomic.Duration) {
	type packet struct {
		bytes   []byte
		arrives time.Time
	}
	onTheWay := make(chan packet, 256)
	go func() {
		defer close(onTheWay)
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			onTheWay <- packet{bytes.Clone(buf[:n]), time.Now().Add(delay.Load())}
		}
	}()
	for packet := range onTheWay {
		time.Sleep(time.Until(packet.arrives))
		if !p.passable() {
			break
		}
		if _, err := to.Write(packet.bytes); err != nil {
			break
		}
	}
	p.passable() // a close does not cross a silent link either
	_, _ = to.Close(), from.Close()
	for range onTheWay { // until the reader has seen the close
	}
}
