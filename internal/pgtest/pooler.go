package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/timerd/timerd/internal/outside"
)

// PoolSize is how many connections a Pooler makes to each database. It is fewer than one node makes.
const PoolSize = 6

// A Pooler is PgBouncer in transaction mode, before every database of a Server.
type Pooler struct {
	server         *Server
	port, settings string
	cmd            *exec.Cmd
}

// Pooler starts one for a test.
func (s *Server) Pooler(t testing.TB) *Pooler {
	t.Helper()
	port, err := freePort()
	require(t, err)
	p := &Pooler{server: s, port: port, settings: filepath.Join(s.dir, "pgbouncer-"+port)} // the folder is private
	require(t, os.WriteFile(p.settings+".users", fmt.Appendf(nil, "\"postgres\" %q\n", s.password), 0o644))
	require(t, os.WriteFile(p.settings, fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s.users
pool_mode = transaction
default_pool_size = %d
server_round_robin = 1
server_login_retry = 0
`, s.port, port, p.settings, PoolSize), 0o644))
	t.Cleanup(p.Close)
	p.Restart(t)
	return p
}

// Addr is the host and port to connect to. It stays the same across restarts.
func (p *Pooler) Addr() string { return "127.0.0.1:" + p.port }

// Restart kills the pooler if it is running, starts it, and waits until it answers.
func (p *Pooler) Restart(t testing.TB) {
	t.Helper()
	p.Close()
	cmd := exec.Command(outside.Program(t, "pgbouncer"), p.settings)
	cmd.SysProcAttr = p.server.attr
	require(t, cmd.Start())
	p.cmd = cmd
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := Query(Via(p.server.URL("postgres"), p.Addr()), "SELECT"); err == nil || time.Since(start) > patience {
			require(t, err)
			return
		}
	}
}

// Close kills the pooler if it is running.
func (p *Pooler) Close() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		p.cmd = nil
	}
}
