package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"timerd": main}) }

type testKey struct{}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Values[testKey{}] = env.T()
			env.Setenv("TZ", "America/New_York")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("TIMERD_ADDR", "unset") // never a daemon that happens to be running
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"server": startServer, "exits": exits, "hold": hold},
	})
}

// startServer, as "server [tls] [mutual] [tokens] [stopped]", starts one and points TIMERD_ADDR at it.
func startServer(ts *testscript.TestScript, _ bool, args []string) {
	var cfg service.Config
	stopped := false
	for _, arg := range args {
		switch arg {
		case "tls":
			cfg.TLSCert, cfg.TLSKey = ts.MkAbs("cert.pem"), ts.MkAbs("key.pem")
			selfSign(ts, cfg.TLSCert, cfg.TLSKey)
		case "mutual":
			cfg.TLSClientCA = cfg.TLSCert
		case "tokens":
			cfg.Tokens = ts.MkAbs("tokens")
		case "stopped":
			stopped = true
		default:
			ts.Fatalf("server: unknown option %s", arg)
		}
	}
	srv := timerdtest.StartWith(ts.Value(testKey{}).(testing.TB), cfg)
	ts.Setenv("TIMERD_ADDR", srv.Addr)
	if stopped {
		srv.Stop()
	}
}

// selfSign writes one certificate that serves as authority, server and client.
func selfSign(ts *testscript.TestScript, certFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(nil)
	ts.Check(err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	ts.Check(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	ts.Check(err)
	ts.Check(os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	ts.Check(os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

// exits, as "exits CODE PROGRAM ARGS...", is exec for a program that must fail with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// hold, as "hold ID", has a consumer receive that timer and hand it back for an hour, unfinished.
func hold(ts *testscript.TestScript, _ bool, args []string) {
	c, err := client.New(ts.Getenv("TIMERD_ADDR"))
	ts.Check(err)
	defer c.Close()
	ctx, done := context.WithTimeout(context.Background(), time.Minute)
	defer done()
	ts.Check(c.Consume(ctx, "default", func(context.Context, client.Firing) error {
		done()
		return client.RetryAfter(time.Hour, errors.New("not now"))
	}, client.OnlyID(args[0])))
}
