package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strconv"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// The metadata of a call from one node to another.
const (
	secretKey    = "timerd-cluster-secret"
	partitionKey = "timerd-partition"
)

// An Identity is how nodes know each other.
type Identity struct {
	Secret  string             // proves that a node can read the cluster's database
	TLS     func() *tls.Config // the certificates of the moment; nil for plain text
	TLSName string             // expected in other nodes' certificates; their hosts if empty
}

func (id Identity) transport() credentials.TransportCredentials {
	if id.TLS == nil {
		return insecure.NewCredentials()
	}
	return &freshTLS{credentials.NewTLS(nil), id}
}

// freshTLS makes each connection with the certificates of that moment.
type freshTLS struct {
	credentials.TransportCredentials
	id Identity
}

func (f *freshTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(f.id.TLS()).ClientHandshake(ctx, cmp.Or(f.id.TLSName, authority), conn)
}

func (f *freshTLS) Clone() credentials.TransportCredentials { return f }

type secret string

func (s secret) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{secretKey: string(s)}, nil
}

// RequireTransportSecurity leaves it to the server's own rule on when TLS may be left out.
func (secret) RequireTransportSecurity() bool { return false }

func withPartitions(ctx context.Context, partitions []int) context.Context {
	for _, p := range partitions {
		ctx = metadata.AppendToOutgoingContext(ctx, partitionKey, strconv.Itoa(p))
	}
	return ctx
}

// FromHeaders reads what another node adds to a call: its secret, and the partitions that it must cover.
func FromHeaders(headers metadata.MD) (secret string, partitions []int) {
	if len(headers[secretKey]) != 1 {
		return "", nil
	}
	for _, value := range headers[partitionKey] {
		if p, err := strconv.Atoi(value); err == nil {
			partitions = append(partitions, p)
		}
	}
	return headers[secretKey][0], partitions
}
