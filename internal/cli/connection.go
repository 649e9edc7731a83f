package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/timerd/timerd/client"
)

// Connection is the flags that say how to reach a server. None shares a name with a flag
// of serve, so one environment can configure both.
type Connection struct {
	Addr           string `group:"Connection" default:"127.0.0.1:7070" placeholder:"HOST:PORT" help:"The server, or several nodes separated by commas (default ${default})."`
	Token          string `group:"Connection" help:"Bearer token. Other users can see flags, so prefer the variable."`
	TLS            bool   `group:"Connection" name:"tls" help:"Use TLS, trusting the system's roots. The next three flags imply it."`
	CACert         string `group:"Connection" name:"ca-cert" placeholder:"FILE" predictor:"file" help:"Trust this CA instead."`
	ClientCert     string `group:"Connection" placeholder:"FILE" predictor:"file" help:"Certificate for mutual TLS."`
	ClientKey      string `group:"Connection" placeholder:"FILE" predictor:"file" help:"Its private key."`
	PlaintextToken bool   `group:"Connection" help:"Send the token beyond loopback without TLS."`
}

// Connect returns a client, or fails at once if no server answers.
func (f *Connection) Connect(ctx context.Context) (*client.Client, error) {
	opts := []client.Option{
		client.WithToken(strings.TrimSpace(f.Token)),
		client.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, nil))),
	}
	if f.TLS || f.CACert != "" || f.ClientCert != "" || f.ClientKey != "" {
		cfg, err := client.LoadTLS(f.CACert, f.ClientCert, f.ClientKey)
		if err != nil {
			return nil, Usage(err)
		}
		opts = append(opts, client.WithTLS(cfg))
	}
	if f.PlaintextToken {
		opts = append(opts, client.WithPlaintextToken())
	}
	c, err := client.New(f.Addr, opts...)
	if err != nil {
		return nil, err
	}
	switch err := c.Ping(ctx); {
	case errors.Is(err, client.ErrNotServing):
		note("Waiting for the server: %v", err)
	case err != nil:
		_ = c.Close()
		return nil, f.explain(err)
	}
	return c, nil
}

// explain adds the likely remedy to a failure to connect. gRPC gives the cause only as text.
func (f *Connection) explain(err error) error {
	switch text := err.Error(); {
	case !errors.Is(err, client.ErrUnreachable):
		return err
	case strings.Contains(text, "refused"):
		return fail(exitUnavailable, "no daemon at %s; start one with 'timerd serve', or name another with --addr", f.Addr)
	case strings.Contains(text, "x509:"):
		return fmt.Errorf("%w; check --ca-cert, and that --addr is a name in the server's certificate", err)
	case strings.Contains(text, "does not look like a TLS handshake"):
		return fmt.Errorf("%w; the server does not use TLS", err)
	case strings.Contains(text, "HTTP/1.1"):
		return fmt.Errorf("%w; that is an HTTP port, so give the address of --listen", err)
	}
	return fmt.Errorf("%w; check --addr, and whether the server needs --tls, --ca-cert or --client-cert", err)
}

// Common is the flags of every client command.
type Common struct {
	JSON bool `help:"Print JSON, one object per line."`
	Connection
}

// InQueue is the flags of a command that works on one queue.
type InQueue struct {
	Queue string `short:"q" default:"default" help:"The queue."`
	Common
}

// with runs a command's body on a connection.
func (f *Connection) with(ctx context.Context, body func(*client.Client) error) error {
	c, err := f.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return body(c)
}
