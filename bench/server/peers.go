package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

// A Program is an installed peer.
type Program struct {
	Name, Version, Path string
}

// FindValkey looks for Valkey, or failing that Redis.
func FindValkey() (Program, error) {
	if p, err := find("Valkey", "valkey-server", "--version"); !errors.Is(err, exec.ErrNotFound) {
		return p, err
	}
	p, err := find("Redis", "redis-server", "--version")
	if errors.Is(err, exec.ErrNotFound) {
		err = errors.New("neither valkey-server nor redis-server is on PATH: install one with " +
			"`conda install -c conda-forge valkey-server` or `apt install redis-server`, or leave it out of --systems")
	}
	return p, err
}

// FindBeanstalkd looks for beanstalkd.
func FindBeanstalkd() (Program, error) {
	p, err := find("beanstalkd", "beanstalkd", "-v")
	if errors.Is(err, exec.ErrNotFound) {
		err = errors.New("beanstalkd is not on PATH: install it with `apt install beanstalkd`, or leave it out of --systems")
	}
	return p, err
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

func find(name, file, versionFlag string) (Program, error) {
	path, err := exec.LookPath(file)
	if err != nil {
		return Program{}, err
	}
	out, err := exec.Command(path, versionFlag).Output()
	return Program{name, string(versionNumber.Find(out)), path}, err
}

// Valkey prepares Valkey or Redis. If durable, it syncs before every reply.
func Valkey(program, scratch string, durable bool, ioThreads int) (*Server, error) {
	s, err := newServer(program, scratch)
	if err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(s.Addr, ":")
	s.args = []string{
		"--bind", host, "--port", port, "--dir", s.data(), "--io-threads", strconv.Itoa(ioThreads),
		// In its favour, no snapshot or log rewrite competes with a measurement.
		"--save", "", "--auto-aof-rewrite-percentage", "0",
	}
	if durable {
		s.args = append(s.args, "--appendonly", "yes", "--appendfsync", "always")
	}
	s.ready = s.answers("DBSIZE", ":") // Refused until the data is loaded.
	return s, nil
}

// Beanstalkd prepares beanstalkd. If durable, it syncs on every write.
func Beanstalkd(program, scratch string, durable bool) (*Server, error) {
	s, err := newServer(program, scratch)
	if err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(s.Addr, ":")
	s.args = []string{"-l", host, "-p", port, "-z", strconv.Itoa(1 << 20)}
	if durable {
		s.args = append(s.args, "-b", s.data(), "-f", "0")
	}
	s.ready = s.answers("list-tube-used", "USING")
	return s, nil
}

// answers returns a check that the reply to a one-line command starts with want.
func (s *Server) answers(command, want string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if _, err := io.WriteString(conn, command+"\r\n"); err != nil {
			return err
		}
		reply, err := bufio.NewReader(conn).ReadString('\n')
		if err == nil && !strings.HasPrefix(reply, want) {
			err = fmt.Errorf("%s: %q", command, reply)
		}
		return err
	}
}
