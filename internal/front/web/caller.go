package web

import (
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
)

var (
	errExposed     = refusal.Errorf(pb.ReasonPermissionDenied, "timers are not served beyond loopback without both TLS and authentication (or --insecure)")
	errCrossOrigin = refusal.Errorf(pb.ReasonPermissionDenied, "a web page of another origin may change nothing")
)

// Identify is the gateway's Identify for an HTTP request.
func (s *Server) Identify(r *http.Request) (*gateway.Call, *refusal.Error) {
	if s.cfg.Exposed {
		return nil, errExposed
	}
	guard := s.cfg.Gateway.Guard()
	if err := guard.VerifyClient(certificates(r)); err != nil {
		return nil, refusal.Errorf(pb.ReasonPermissionDenied, "%v", err)
	}
	if s.origins.Check(r) != nil {
		return nil, errCrossOrigin
	}
	conn := connOf(r)
	// A site can point its own name at this server, and is then its origin. It still has no token,
	// and no certificate matches its name; with neither in use, only the name gives it away.
	if host := (&url.URL{Host: r.Host}).Hostname(); r.TLS == nil && !guard.HasTokens() && !isOwnName(host, conn.LocalAddr()) {
		return nil, refusal.Errorf(pb.ReasonPermissionDenied, "without --tokens or TLS, timers are served only at localhost or an IP address, not at %.64q", host)
	}
	if r.TLS != nil && conn.Certificates() == nil && len(r.TLS.PeerCertificates) > 0 {
		conn.SetCertificates(r.TLS.PeerCertificates) // so that a wait for firings ends if their authority is withdrawn
	}
	return s.cfg.Gateway.Identify(conn, gateway.Credentials{Authorization: r.Header.Get("Authorization")})
}

// isOwnName reports whether no site on the internet can have this name. Beyond loopback the network
// is trusted (--insecure), and so are the names that only it can give, such as a container's.
func isOwnName(host string, local net.Addr) bool {
	host = strings.ToLower(host)
	if host == "localhost" || net.ParseIP(host) != nil {
		return true
	}
	suffix := path.Ext(host)
	return !local.(*net.TCPAddr).IP.IsLoopback() && (suffix == "" || suffix == ".svc" || suffix == ".local" || suffix == ".internal")
}

// scraperGrant says which queues a scrape may name. It is nil for one that lacks the credentials that the server asks for.
func (s *Server) scraperGrant(r *http.Request) *access.Grant {
	guard := s.cfg.Gateway.Guard()
	grant, err := guard.Authenticate(r.Header.Get("Authorization"))
	if err != nil || guard.VerifyClient(certificates(r)) != nil {
		return nil
	}
	return grant
}

func certificates(r *http.Request) []*x509.Certificate {
	if r.TLS == nil {
		return nil
	}
	return r.TLS.PeerCertificates
}
