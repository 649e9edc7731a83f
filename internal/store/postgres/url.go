package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgservicefile"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errMalformed = errors.New("the PostgreSQL URL is malformed: write postgres://user:password@host:port/database, " +
	"with any of / ? # @ % or a space inside a part percent-encoded")

// parseURL takes care that no error repeats any of the password. That includes
// later errors, which would name a piece of it that was mistaken for a host or database.
func parseURL(address string, insecure bool) (*pgx.ConnConfig, error) {
	address = strings.TrimSpace(address)
	scheme, rest, _ := strings.Cut(address, "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return nil, errMalformed
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && strings.ContainsAny(rest[:at], "/?#@") {
		return nil, errMalformed
	}
	config, err := pgx.ParseConfig(address)
	var unparsed *pgconn.ParseConfigError
	if errors.As(err, &unparsed) {
		unparsed.ConnString = ""
		_, cause, _ := strings.Cut(unparsed.Error(), "``: ")
		if cause == "" || strings.HasPrefix(cause, "failed to parse") || strings.HasPrefix(cause, "invalid port") {
			return nil, errMalformed
		}
		return nil, fmt.Errorf("the PostgreSQL URL cannot be used: %s", cause)
	}
	if err != nil {
		return nil, err
	}
	// pgxpool's settings would otherwise be sent to the server.
	for name := range config.RuntimeParams {
		if strings.HasPrefix(name, "pool_") {
			delete(config.RuntimeParams, name)
		}
	}
	if _, query, _ := strings.Cut(rest, "?"); !insecure && !choosesSSLMode(query) {
		verifyOtherMachines(&config.Config)
	}
	return config, nil
}

// choosesSSLMode looks wherever libpq does: in the URL's query, the environment and a service file.
func choosesSSLMode(query string) bool {
	given, _ := url.ParseQuery(query) // pgx has accepted it, and a pair that this skips chooses nothing
	if given.Get("sslmode") != "" || os.Getenv("PGSSLMODE") != "" || given.Get("ssl") == "true" {
		return true
	}
	home, _ := os.UserHomeDir()
	file, err := pgservicefile.ReadServicefile(cmp.Or(given.Get("servicefile"), os.Getenv("PGSERVICEFILE"), filepath.Join(home, ".pg_service.conf")))
	if err != nil {
		return false
	}
	service, err := file.GetService(cmp.Or(given.Get("service"), os.Getenv("PGSERVICE")))
	return err == nil && service.Settings["sslmode"] != ""
}

// verifyOtherMachines turns libpq's default, which takes any certificate or
// none, into sslmode=verify-full for each host that is not this machine.
func verifyOtherMachines(config *pgconn.Config) {
	ways := slices.DeleteFunc(waysIn(config), func(w *pgconn.FallbackConfig) bool { return w.TLSConfig == nil && !isLocal(w.Host) })
	for _, w := range ways {
		if !isLocal(w.Host) {
			w.TLSConfig.InsecureSkipVerify, w.TLSConfig.ServerName = false, w.Host
		}
	}
	setWaysIn(config, ways)
}

func isLocal(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	ip, _ := netip.ParseAddr(host)
	return network == "unix" || ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// waysIn lists what pgx would try, in order: each host, with TLS or without or both.
func waysIn(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func setWaysIn(config *pgconn.Config, ways []*pgconn.FallbackConfig) {
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = ways[0].Host, ways[0].Port, ways[0].TLSConfig, ways[1:]
}
