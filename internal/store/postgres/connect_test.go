package postgres

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
	"github.com/timerd/timerd/internal/store/lease"
)

// Nothing is dialled.
func TestAnotherMachineNeedsVerifiedTLSUnlessToldOtherwise(t *testing.T) {
	services := filepath.Join(t.TempDir(), "services")
	check(t, os.WriteFile(services, []byte("[plain]\nsslmode=disable\n[silent]\nport=5433\n"), 0o600))
	for _, c := range []struct {
		hosts, query, env string
		insecure          bool
		want              string
	}{
		{hosts: "db.test", want: "verified"},
		{hosts: "192.0.2.1,[2001:db8::1]", want: "verified verified"},
		{hosts: "localhost.test", want: "verified"},
		{hosts: "127.0.0.1,db.test,localhost", want: "unverified clear verified unverified clear"},
		{hosts: "[::1]", want: "unverified clear"},
		{query: "host=/run/postgresql", want: "clear"},
		{hosts: "localhost", query: "host=db.test", want: "verified"},
		{env: "PGHOST=db.test", want: "verified"},
		{hosts: "db.test", query: "sslmode=", want: "verified"},
		{hosts: "db.test", query: "sslnegotiation=direct", want: "verified"},
		{hosts: "db.test", query: "service=silent", want: "verified"},
		{hosts: "db.test", query: "service=plain", want: "clear"},
		{hosts: "db.test", env: "PGSERVICE=plain", want: "clear"},
		{hosts: "db.test", query: "sslmode=prefer", want: "unverified clear"},
		{hosts: "db.test", query: "sslmode=require", want: "unverified"},
		{hosts: "db.test", env: "PGSSLMODE=disable", want: "clear"},
		{hosts: "db.test", insecure: true, want: "unverified clear"},
		{hosts: "db.test", query: "sslmode=verify-full", insecure: true, want: "verified"},
	} {
		t.Run(fmt.Sprint(c.hosts, " ", c.query, " ", c.env), func(t *testing.T) {
			t.Setenv("PGSERVICEFILE", services)
			t.Setenv("PGSSLMODE", "")
			if name, value, set := strings.Cut(c.env, "="); set {
				t.Setenv(name, value)
			}
			config, err := parseURL("postgres://user@"+c.hosts+"/db?"+c.query, c.insecure)
			check(t, err)
			var got []string
			for _, way := range waysIn(&config.Config) {
				switch tls := way.TLSConfig; {
				case tls == nil:
					got = append(got, "clear")
				case tls.InsecureSkipVerify || tls.ServerName != way.Host:
					got = append(got, "unverified")
				default:
					got = append(got, "verified")
				}
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("it would try %v, want %s", got, c.want)
			}
		})
	}
}

func TestTheDatabasesCertificateIsChecked(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	// The names are never looked up: each leads to the server on loopback.
	connect := func(host, query string) error {
		url := strings.Replace(server.URL("postgres"), "127.0.0.1", host, 1)
		config, err := parseURL(strings.Replace(url, "sslmode=disable", query, 1), false)
		check(t, err)
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
		conn, err := newConnector(config, "test").connect(t.Context())
		if err == nil {
			disconnect(conn)
		}
		return err
	}
	expectAdvice := func(what string, err error) {
		if !strings.Contains(fmt.Sprint(err), "sslrootcert=FILE") {
			t.Errorf("%s: %v", what, err)
		}
	}
	expectAdvice("a server without TLS", connect("db.test", ""))
	trusted := "sslrootcert=" + server.UseTLS(t, "db.test")
	expectAdvice("an unknown authority", connect("db.test", ""))
	expectAdvice("another's certificate", connect("other.test", trusted))
	check(t, connect("db.test", trusted))
}

func TestASilentAddressDoesNotHoldUpTheNext(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	silent := server.Proxy(t)
	silent.Blackhole()
	// Waiting for the first host would outlast Open.
	newNode(t, pgtest.Via(server.Database(t), silent.Addr(), server.Addr())+"&connect_timeout=600")
}

func TestContractThroughATransactionPool(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	url := pgtest.Via(server.Database(t), server.Pooler(t).Addr())
	const state = `SELECT array_agg(name || '=' || setting ORDER BY name)::text || (SELECT count(*) FROM pg_prepared_statements) || (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'` // which are listed once that is loaded
	before := askEveryPooledConnection(t, url, state)

	node, partitions := newNode(t, url+"&search_path=public"), 0
	journaltest.Run(t, func(t *testing.T) journaltest.Opener {
		partitions++
		return func() journal.Log { return acquire(t, node, partitions) }
	})
	check(t, node.Renew(t.Context(), lease.Offer{}))
	node.store.Close()

	for i, after := range askEveryPooledConnection(t, url, state) {
		if after != before[i] {
			t.Errorf("the pool's other users had\n%s\nand now have\n%s", before[i], after)
		}
	}
}

// askEveryPooledConnection keeps each in a transaction, so that the pool has to lend the next.
func askEveryPooledConnection(t *testing.T, url, sql string) (answers []string) {
	for range pgtest.PoolSize {
		conn, err := pgx.Connect(t.Context(), url+"&default_query_exec_mode=simple_protocol&application_name=other")
		check(t, err)
		defer disconnect(conn)
		tx, err := conn.Begin(t.Context())
		check(t, err)
		defer func() { check(t, tx.Commit(t.Context())) }()
		var answer string
		check(t, tx.QueryRow(t.Context(), sql).Scan(&answer))
		answers = append(answers, answer)
	}
	return answers
}
