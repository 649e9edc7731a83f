//go:build !linux

package server

import "time"

// CPU returns the user and system time used since the last Start.
func (s *Server) CPU() (time.Duration, error) {
	t, err := s.process().Times()
	if err != nil {
		return 0, err
	}
	return time.Duration((t.User + t.System) * float64(time.Second)), nil
}
