package service

import (
	"time"

	"github.com/timerd/timerd/internal/core/queue"
)

// WithHeartbeat shortens the silence after which a Watch gets an empty response.
func WithHeartbeat(cfg Config, silence time.Duration) Config {
	cfg.heartbeat = silence
	return cfg
}

// NodeOf returns a server's timers.
func NodeOf(s *Server) *queue.Node { return s.node }
