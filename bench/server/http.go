package server

import (
	"context"

	"github.com/timerd/timerd/bench/ceiling"
)

// EmptyHandler prepares an HTTP server that answers 200 to everything, at its HTTP address.
func EmptyHandler(scratch string) (*Server, error) {
	s, err := Ceiling(scratch)
	if err != nil {
		return nil, err
	}
	s.args = []string{ceiling.HTTPCommand, s.HTTP}
	s.ready = func(ctx context.Context) error {
		_, err := s.Get(ctx, "/")
		return err
	}
	return s, nil
}
