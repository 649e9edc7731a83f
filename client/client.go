package client

import (
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"google.golang.org/grpc"
)

// Client is a connection to a timerd server or cluster. It is safe for concurrent use.
type Client struct {
	nodes      *nodes
	pipe       *pipe
	retryFor   time.Duration
	log        *slog.Logger
	propagator Propagator

	open  context.Context // done once the client is closed
	close context.CancelFunc
}

// An Option configures [New].
type Option func(*config)

type config struct {
	tls            *tls.Config
	token          string
	plaintextToken bool
	retryFor       time.Duration
	log            *slog.Logger
	propagator     Propagator
	dial           []grpc.DialOption
}

// WithTLS encrypts the connection; a certificate in cfg makes it mutual TLS. See [LoadTLS].
func WithTLS(cfg *tls.Config) Option { return func(c *config) { c.tls = cfg } }

// WithToken authenticates with a bearer token. Beyond loopback it needs [WithTLS].
func WithToken(token string) Option { return func(c *config) { c.token = token } }

// WithPlaintextToken lets the token travel without TLS, for networks that encrypt by other means.
func WithPlaintextToken() Option { return func(c *config) { c.plaintextToken = true } }

// WithRetryFor sets how long a call keeps trying while no server takes it.
// The default, 15 s, outlasts a restart or a failover.
func WithRetryFor(d time.Duration) Option { return func(c *config) { c.retryFor = d } }

// WithLogger receives what [Client.Consume] has no caller to tell: lost connections,
// panics and failed acks. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(c *config) { c.log = l } }

// WithDialOptions adds to the gRPC options of every connection.
func WithDialOptions(opts ...grpc.DialOption) Option {
	return func(c *config) { c.dial = append(c.dial, opts...) }
}

// New returns a client for addrs: one host:port, or several nodes of a cluster
// separated by commas. It connects on first use, and again whenever it has to.
func New(addrs string, opts ...Option) (*Client, error) {
	cfg := config{retryFor: 15 * time.Second, log: slog.Default()}
	for _, opt := range opts {
		opt(&cfg)
	}
	nodes, err := newNodes(addrs, &cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{nodes: nodes, retryFor: cfg.retryFor, log: cfg.log, propagator: cfg.propagator}
	c.open, c.close = context.WithCancel(context.Background())
	c.pipe = newPipe(c.open, nodes)
	return c, nil
}

// Ping tries each address once, and returns nil as soon as a server answers.
// It lets a program fail at start-up on a wrong address, certificate or token.
func (c *Client) Ping(ctx context.Context) error {
	if c.open.Err() != nil {
		return ErrClosed
	}
	s, err := openStream(ctx, c.nodes)
	if err != nil {
		return err
	}
	s.cancel()
	return nil
}

// Close ends the connections. Calls still waiting for an answer fail, so let them,
// and [Client.Consume], return first.
func (c *Client) Close() error {
	c.close()
	<-c.pipe.stopped
	c.nodes.close()
	return nil
}
