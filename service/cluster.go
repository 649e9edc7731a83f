package service

import (
	"context"
	"errors"
)

func (s *Server) joinCluster(context.Context) (store, error) {
	return nil, errors.New("--postgres is not implemented yet")
}

// timersFor returns the timers that a caller is to see.
func (s *Server) timersFor(context.Context) timers { return s.timers }
