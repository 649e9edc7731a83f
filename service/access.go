package service

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/timerd/timerd/internal/access"
)

var errExposed = errors.New("ids and payloads are not shown beyond loopback without both TLS and authentication (or --insecure)")

// unprotected names what a listener lacks to be safe where it is, or is empty.
func (s *Server) unprotected(l net.Listener) string {
	if l.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return ""
	}
	var lacks []string
	if !s.guard.HasTLS() {
		lacks = append(lacks, "encryption (--tls-cert and --tls-key)")
	}
	if !s.guard.HasTokens() && !s.guard.HasClientCA() {
		lacks = append(lacks, "authentication (--tokens or --tls-client-ca)")
	}
	return strings.Join(lacks, " and ")
}

// checkExposure goes by the address that was bound, whatever name led to it.
func (s *Server) checkExposure() error {
	switch lacks := s.unprotected(s.listener); {
	case lacks == "":
	case s.cfg.Insecure:
		s.log.Warn("listening beyond loopback without " + lacks)
	default:
		return fmt.Errorf("--listen %s is beyond loopback, and needs %s; if the network itself is trusted, give --insecure", s.cfg.Listen, lacks)
	}
	return nil
}

// httpGrant returns what an HTTP request may see of timers. The error is
// errExposed if no request on this listener may, and otherwise says what this one lacks.
func (s *Server) httpGrant(r *http.Request) (*access.Grant, error) {
	if !s.cfg.Insecure && s.unprotected(s.httpListener) != "" {
		return nil, errExposed
	}
	var chain []*x509.Certificate
	if r.TLS != nil {
		chain = r.TLS.PeerCertificates
	}
	if err := s.guard.VerifyClient(chain); err != nil {
		return nil, err
	}
	return s.guard.Authenticate(r.Header.Get("Authorization"))
}

// secureHTTP puts TLS on the HTTP listener. Probes and scrapers have no
// certificates to show, so httpGrant is what insists on one.
func (s *Server) secureHTTP(l net.Listener) net.Listener {
	if !s.guard.HasTLS() {
		return l
	}
	return tls.NewListener(l, s.guard.ServerTLS(tls.VerifyClientCertIfGiven, "http/1.1"))
}

func (s *Server) serverCredentials() credentials.TransportCredentials {
	if !s.guard.HasTLS() {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(s.guard.ServerTLS(tls.RequireAndVerifyClientCert))
}

// peerCredentials are for dialling the other nodes of a cluster.
func (s *Server) peerCredentials() credentials.TransportCredentials {
	if !s.guard.HasTLS() {
		return insecure.NewCredentials()
	}
	return freshTLS{credentials.NewTLS(nil), s.guard, s.cfg.TLSPeerName}
}

// freshTLS makes each connection with the certificates of that moment.
type freshTLS struct {
	credentials.TransportCredentials
	guard *access.Guard
	name  string
}

func (f freshTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if f.name != "" {
		authority = f.name
	}
	return credentials.NewTLS(f.guard.PeerTLS()).ClientHandshake(ctx, authority, conn)
}

func (f freshTLS) Clone() credentials.TransportCredentials { return f }
