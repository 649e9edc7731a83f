// Package pgtest runs real, throwaway PostgreSQL servers for tests and benchmarks.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/atomic"
)

const patience = time.Minute

// ErrNotInstalled is what Start returns on a machine without PostgreSQL.
var ErrNotInstalled = errors.New("PostgreSQL's initdb is not on PATH or in /usr/lib/postgresql (on Debian: apt-get install postgresql)")

// A Server listens on loopback, and keeps its data in a temporary folder.
// Only NewDatabase, URL and Exec may be called concurrently.
type Server struct {
	bin, dir, port, password string
	attr                     *syscall.SysProcAttr
	fsync                    bool
	databases                atomic.Int64

	process *os.Process // nil while stopped
	exited  chan struct{}
}

// Start creates a server with PostgreSQL's default durability, and waits until it answers.
func Start() (*Server, error) { return start(true) }

func start(fsync bool) (*Server, error) {
	bin, err := findPrograms()
	if err != nil {
		return nil, err
	}
	return launch(bin, rand.Text(), fsync, func(s *Server) error {
		passwordFile := filepath.Join(s.dir, "password") // the folder is private
		if err := os.WriteFile(passwordFile, []byte(s.password), 0o644); err != nil {
			return err
		}
		return s.run("initdb", "-D", s.data(), "-U", "postgres", "--auth=scram-sha-256", "--pwfile", passwordFile,
			"--no-sync", "--no-locale", "--encoding=UTF8")
	})
}

func findPrograms() (string, error) {
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
		if len(found) == 0 {
			return "", ErrNotInstalled
		}
		initdb = found[len(found)-1]
	}
	initdb, err = filepath.EvalSymlinks(initdb)
	return filepath.Dir(initdb), err
}

// launch starts a server on the data directory that fill creates.
func launch(bin, password string, fsync bool, fill func(*Server) error) (_ *Server, err error) {
	s := &Server{bin: bin, password: password, fsync: fsync}
	if s.dir, err = os.MkdirTemp("", "pgtest-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if s.attr, err = unprivileged(s.dir); err != nil {
		return nil, err
	}
	if err := fill(s); err != nil {
		return nil, err
	}
	if s.port, err = freePort(); err != nil {
		return nil, err
	}
	return s, s.Restart()
}

func freePort() (string, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(free.Addr().(*net.TCPAddr).Port), free.Close()
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(s.Program(program), args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, s.attr
	return cmd
}

func (s *Server) run(program string, args ...string) error {
	if out, err := s.command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

// Addr is the server's host and port. It stays the same across restarts.
func (s *Server) Addr() string { return "127.0.0.1:" + s.port }

// URL is the superuser's URL for a database.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", s.password, s.Addr(), database)
}

// Via returns a database's URL with its host replaced by addrs: a Proxy, or a primary and its standby.
func Via(databaseURL string, addrs ...string) string {
	u, err := url.Parse(databaseURL)
	if err != nil {
		panic(err)
	}
	u.Host = strings.Join(addrs, ",")
	return u.String()
}

// NewDatabase creates an empty database and returns its URL.
func (s *Server) NewDatabase() (string, error) {
	name := fmt.Sprintf("test_%s_%d", s.port, s.databases.Inc())
	return s.URL(name), s.Exec("CREATE DATABASE " + name)
}

// Exec runs sql in the database postgres.
func (s *Server) Exec(sql string) error { return Query(s.URL("postgres"), sql) }

// Query runs sql on a connection of its own, and scans one row into dest, if there is any dest.
func Query(databaseURL, sql string, dest ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if len(dest) > 0 {
		return conn.QueryRow(ctx, sql).Scan(dest...)
	}
	_, err = conn.Exec(ctx, sql)
	return err
}

// Restart starts the server and waits until it answers. If it is running, it is crashed first.
func (s *Server) Restart() error {
	s.Crash()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command("postgres", "-D", s.data(), "-p", s.port, "-h", "127.0.0.1", "-k", "",
		"-c", "max_connections=300", "-c", "wal_retrieve_retry_interval=100ms", "-c", fmt.Sprint("fsync=", s.fsync))
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return s.await("SELECT true")
}

// await polls until condition selects true.
func (s *Server) await(condition string) error {
	timeout := time.After(patience)
	for {
		var met bool
		err := Query(s.URL("postgres"), condition, &met)
		if met {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-s.exited:
		case <-timeout:
		}
		log := s.Log()
		return errors.Join(fmt.Errorf("gave up waiting for %q; the server's log ends:\n%s", condition, log[max(len(log)-4096, 0):]), err)
	}
}

// Log is what the server has logged since it last started.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(log)
}

// Program is the path of one of this server's tools, such as pg_dump.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }

// Stop shuts the server down in good order.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Crash ends the server at once, so that its next start has to recover.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

func (s *Server) end(signal os.Signal) {
	if s.process == nil {
		return
	}
	if s.process.Signal(signal) != nil {
		_ = s.process.Kill()
	}
	<-s.exited
	s.process = nil
}

// Close ends the server and deletes its data.
func (s *Server) Close() error {
	s.Crash()
	return os.RemoveAll(s.dir)
}

// NewStandby starts a copy of s, and returns once every commit on s waits for it.
func (s *Server) NewStandby() (*Server, error) {
	standby, err := launch(s.bin, s.password, s.fsync, func(standby *Server) error {
		return standby.run("pg_basebackup", "-d", s.URL("postgres"), "-D", standby.data(),
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	})
	if err != nil {
		return nil, err
	}
	err = errors.Join(s.Exec("ALTER SYSTEM SET synchronous_standby_names = '*'"), s.Exec("SELECT pg_reload_conf()"))
	if err == nil {
		err = s.await("SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'")
	}
	if err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	return standby, nil
}

// Promote makes a standby a primary, with no standby of its own.
func (s *Server) Promote() error {
	if err := s.Exec("SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.await("SELECT NOT pg_is_in_recovery()")
}
