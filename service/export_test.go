package service

import "time"

// WithHeartbeat shortens the silence after which a Watch gets an empty response.
func WithHeartbeat(cfg Config, silence time.Duration) Config {
	cfg.heartbeat = silence
	return cfg
}
