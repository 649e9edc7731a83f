package service

import (
	"context"
	"crypto/subtle"
	"strconv"

	"google.golang.org/grpc/metadata"
)

// The metadata of a call from one node to another.
const (
	secretKey    = "timerd-cluster-secret"
	partitionKey = "timerd-partition"
)

// nodeSecret proves to another node that this one can read the cluster's database.
type nodeSecret string

func (s nodeSecret) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{secretKey: string(s)}, nil
}

// RequireTransportSecurity leaves it to the server's own rule on when TLS may be left out.
func (nodeSecret) RequireTransportSecurity() bool { return false }

// fromPeer reports whether another node made the call, having checked its own caller's rights.
func (s *Server) fromPeer(ctx context.Context) bool {
	if s.cluster == nil {
		return false
	}
	given := metadata.ValueFromIncomingContext(ctx, secretKey)
	return len(given) == 1 && subtle.ConstantTimeCompare([]byte(given[0]), []byte(s.cluster.secret)) == 1
}

// timersFor returns the timers that a caller is to see. Another node sees this
// one's alone, so that no call is forwarded twice.
func (s *Server) timersFor(ctx context.Context) timers {
	if !s.fromPeer(ctx) {
		return s.timers
	}
	var partitions []int
	for _, value := range metadata.ValueFromIncomingContext(ctx, partitionKey) {
		if p, err := strconv.Atoi(value); err == nil && p >= 0 && p < s.node.Partitions() {
			partitions = append(partitions, p)
		}
	}
	return s.cluster.own(partitions)
}

func withPartitions(ctx context.Context, partitions []int) context.Context {
	for _, p := range partitions {
		ctx = metadata.AppendToOutgoingContext(ctx, partitionKey, strconv.Itoa(p))
	}
	return ctx
}
