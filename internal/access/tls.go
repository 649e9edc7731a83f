package access

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"go.uber.org/atomic"
)

// withoutBOM lets encoding/pem find a first block that an editor has marked.
func withoutBOM(file []byte) []byte { return bytes.TrimPrefix(file, []byte("\uFEFF")) }

func (g *Guard) loadCert(files [][]byte) error {
	cert, err := tls.X509KeyPair(withoutBOM(files[0]), withoutBOM(files[1]))
	if err != nil {
		return err
	}
	if time.Now().After(cert.Leaf.NotAfter) {
		g.log.Warn("the certificate has expired, and clients will refuse it", "file", g.cfg.Cert, "expired", cert.Leaf.NotAfter)
	}
	g.cert.Store(&cert)
	return nil
}

func loadPool(to *atomic.Pointer[x509.CertPool]) func([][]byte) error {
	return func(files [][]byte) error {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(withoutBOM(files[0])) {
			return errors.New("it has no certificate in PEM form")
		}
		to.Store(pool)
		return nil
	}
}

// ServerTLS is for a listener that speaks the protocols. Where there is a client
// CA, clients' certificates are treated as clientAuth says.
func (g *Guard) ServerTLS(clientAuth tls.ClientAuthType, protocols ...string) *tls.Config {
	if !g.HasClientCA() {
		clientAuth = tls.NoClientCert
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{
			Certificates: []tls.Certificate{*g.cert.Load()},
			ClientAuth:   clientAuth,
			ClientCAs:    g.clientCAs.Load(),
			NextProtos:   protocols,
			// A resumed session would outlive the certificates that began it.
			SessionTicketsDisabled: true,
		}, nil
	}}
}

// PeerTLS is for one connection to another node, which is shown this node's certificate.
func (g *Guard) PeerTLS() *tls.Config {
	cert := g.cert.Load()
	return &tls.Config{
		RootCAs:              cmp.Or(g.peerCAs.Load(), g.clientCAs.Load()),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil },
	}
}

// VerifyClient checks a connection's certificates against the client CA as it is now.
func (g *Guard) VerifyClient(chain []*x509.Certificate) error {
	if !g.HasClientCA() {
		return nil
	}
	if len(chain) == 0 {
		return errors.New("this server needs a client certificate")
	}
	options := x509.VerifyOptions{
		Roots: g.clientCAs.Load(), Intermediates: x509.NewCertPool(),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(options)
	return err
}
