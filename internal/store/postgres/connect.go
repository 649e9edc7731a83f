package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/atomic"
)

const (
	connectTimeout = 2 * time.Second // unless the URL has connect_timeout
	// headStart is how long one address has to itself before the next is tried beside it.
	headStart = 250 * time.Millisecond

	warningKey = "warning"
)

// A connector finds the primary among the URL's hosts. pgx would try them one
// at a time and always from the first, so a silent host would use up every try.
type connector struct {
	config  *pgx.ConnConfig
	primary atomic.String // the address that last took a connection
}

func newConnector(config *pgx.ConnConfig, process string) *connector {
	config.RuntimeParams["application_name"] = process
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	// Statements have no names, so a transaction pool can send each to any server connection.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			conn.CustomData()[warningKey] = notice.Message
		}
	}
	return &connector{config: config}
}

// A candidate is one address of one host, and the settings that reach only that.
type candidate struct {
	address string
	config  *pgx.ConnConfig
}

// connect returns the first writable connection. It starts with the last primary, and goes on in the URL's order.
func (c *connector) connect(ctx context.Context) (*pgx.Conn, error) {
	waiting, failures := c.candidates(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		address string
		conn    *pgx.Conn
		err     error
	}
	ended, decided := make(chan attempt), make(chan struct{})
	defer close(decided)
	for running := 0; running > 0 || len(waiting) > 0; {
		var impatient <-chan time.Time
		if len(waiting) > 0 {
			next := waiting[0]
			waiting, running, impatient = waiting[1:], running+1, time.After(headStart)
			go func() {
				conn, err := pgx.ConnectConfig(ctx, next.config)
				select {
				case ended <- attempt{next.address, conn, err}:
				case <-decided:
					if err == nil {
						disconnect(conn)
					}
				}
			}()
		}
		select {
		case <-impatient:
		case a := <-ended:
			if a.err == nil {
				c.primary.Store(a.address)
				return a.conn, nil
			}
			running, failures = running-1, append(failures, a.err)
		}
	}
	return nil, c.advise(errors.Join(failures...))
}

func (c *connector) candidates(ctx context.Context) (found []candidate, failures []error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.ConnectTimeout)
	defer cancel()
	sameHost := func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port }
	for _, host := range slices.CompactFunc(waysIn(&c.config.Config), sameHost) {
		ips := []string{host.Host}
		if network, _ := pgconn.NetworkAddress(host.Host, host.Port); network != "unix" {
			var err error
			if ips, err = c.config.LookupFunc(ctx, host.Host); err != nil {
				failures = append(failures, err)
			}
		}
		for _, ip := range ips {
			config := c.config.Copy()
			config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{ip}, nil }
			setWaysIn(&config.Config, slices.DeleteFunc(waysIn(&config.Config), func(w *pgconn.FallbackConfig) bool { return !sameHost(w, host) }))
			place, address := len(found), net.JoinHostPort(ip, strconv.Itoa(int(host.Port)))
			if address == c.primary.Load() {
				place = 0
			}
			found = slices.Insert(found, place, candidate{address, config})
		}
	}
	return found, failures
}

// advise adds what to do about a failure to connect, where that is known.
func (c *connector) advise(err error) error {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case unverified || strings.Contains(err.Error(), "server refused TLS"): // pgx has no type for that
		return fmt.Errorf("%w; a database on another machine needs TLS with a certificate for its name: "+
			"add sslrootcert=FILE to the URL to trust its authority, or choose another sslmode there", err)
	case hasCode(err, codeNoRight):
		return fmt.Errorf("%w; have an administrator run: GRANT CONNECT ON DATABASE %s TO %s", err, quote(cmp.Or(c.config.Database, c.config.User)), quote(c.config.User))
	}
	return err
}

func disconnect(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
}
