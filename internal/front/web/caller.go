package web

import (
	"crypto/x509"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
)

var errExposed = refusal.Errorf(pb.ReasonPermissionDenied, "ids and payloads are not shown beyond loopback without both TLS and authentication (or --insecure)")

// Identify is the gateway's Identify for an HTTP request.
func (s *Server) Identify(r *http.Request) (*gateway.Call, *refusal.Error) {
	if s.cfg.Exposed {
		return nil, errExposed
	}
	guard := s.cfg.Gateway.Guard()
	if err := guard.VerifyClient(certificates(r)); err != nil {
		return nil, refusal.Errorf(pb.ReasonPermissionDenied, "%v", err)
	}
	// A site can point its own name at this server, and is then its origin. It still has no token,
	// and no certificate matches its name; with neither in use, only the name gives it away.
	if r.TLS == nil && !guard.HasTokens() {
		host := (&url.URL{Host: r.Host}).Hostname()
		if _, err := netip.ParseAddr(host); err != nil && !strings.EqualFold(host, "localhost") {
			return nil, refusal.Errorf(pb.ReasonPermissionDenied, "without --tokens or TLS, timers are shown only at localhost or an IP address, not at %.64q", host)
		}
	}
	conn := r.Context().Value(connKey{}).(*admission.Conn)
	return s.cfg.Gateway.Identify(conn, gateway.Credentials{Authorization: r.Header.Get("Authorization")})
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

// Refuse answers with a refusal, as plain text.
func Refuse(w http.ResponseWriter, refused *refusal.Error) {
	status := http.StatusServiceUnavailable
	switch refused.Reason {
	case pb.ReasonUnauthenticated:
		w.Header().Set("WWW-Authenticate", `Bearer realm="timerd"`)
		status = http.StatusUnauthorized
	case pb.ReasonPermissionDenied:
		status = http.StatusForbidden
	case pb.ReasonInvalidArgument:
		status = http.StatusBadRequest
	}
	http.Error(w, refused.Message, status)
}
