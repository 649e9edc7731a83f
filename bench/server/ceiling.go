package server

import (
	"context"
	"net"
	"os"

	"github.com/timerd/timerd/bench/ceiling"
)

// Ceiling prepares the do-nothing server, which is a copy of this program.
func Ceiling(scratch string) (*Server, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	s, err := newServer(program, scratch)
	if err != nil {
		return nil, err
	}
	s.args = []string{ceiling.Command, s.Addr, s.data()}
	s.ready = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return s, nil
}
