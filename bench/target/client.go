package target

import (
	"context"
	"errors"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/load"
)

// Client calls timerd through its Go client.
type Client struct{ load.Client }

// DialClient connects to addrs, which are separated by commas.
func DialClient(ctx context.Context, addrs string, shape Shape) (*Client, error) {
	c := &Client{load.Client{Prefetch: shape.window()}}
	for range shape.Conns {
		conn, err := client.New(addrs)
		if err == nil {
			c.Conns = append(c.Conns, conn)
			err = conn.Ping(ctx)
		}
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Close drops the connections.
func (c *Client) Close() error { return closeAll(c.Conns) }
