package scaling

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/timerd/timerd/bench/scaling/lockmeter"
)

// FireStep names the step that follows schedule, reschedule and stop.
const FireStep = "fire and ack"

// A LockProbe is the program lockprobe, with every mutex of timerd's own code metered.
type LockProbe struct {
	program string
	Sites   []string // Where each numbered mutex is declared.
}

const module = "github.com/timerd/timerd"

var (
	mutexType     = regexp.MustCompile(`\bsync\.(RW)?Mutex\b`)
	packageClause = regexp.MustCompile(`(?m)^package \w+`)
)

// BuildLockProbe compiles the probe into dir, from altered copies of the sources.
func BuildLockProbe(ctx context.Context, dir string) (*LockProbe, error) {
	const probe = module + "/bench/scaling/lockprobe"
	files, err := output(exec.CommandContext(ctx, "go", "list", "-deps", "-f",
		`{{if and .Module (eq .Module.Path "`+module+`")}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`, probe))
	if err != nil {
		return nil, err
	}
	p := &LockProbe{program: filepath.Join(dir, "lockprobe")}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for line := range strings.Lines(string(files)) {
		path := strings.TrimSuffix(line, "\n")
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if mutexType.Match(source) {
			overlay.Replace[path] = filepath.Join(dir, fmt.Sprintf("metered%d.go", len(overlay.Replace)))
			if err := os.WriteFile(overlay.Replace[path], p.meter(path, source), 0o600); err != nil {
				return nil, err
			}
		}
	}
	text, _ := json.Marshal(overlay) // It holds only strings.
	overlayFile := filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(overlayFile, text, 0o600); err != nil {
		return nil, err
	}
	_, err = output(exec.CommandContext(ctx, "go", "build", "-overlay", overlayFile, "-o", p.program, probe))
	return p, err
}

// meter returns a source file with its mutexes replaced by numbered ones from lockmeter.
func (p *LockProbe) meter(path string, source []byte) []byte {
	lines := bytes.SplitAfter(source, []byte("\n"))
	for i := range lines {
		lines[i] = mutexType.ReplaceAllFunc(lines[i], func(name []byte) []byte {
			p.Sites = append(p.Sites, fmt.Sprintf("%s/%s:%d", filepath.Base(filepath.Dir(path)), filepath.Base(path), i+1))
			return fmt.Appendf(nil, "lockmeter%s[[%d]byte]", name[len("sync"):], len(p.Sites)-1)
		})
	}
	source = packageClause.ReplaceAll(bytes.Join(lines, nil), []byte(`$0; import "`+module+`/bench/scaling/lockmeter"`))
	// Both imports must still be used.
	return append(source, "\nvar _ sync.Locker = new(lockmeter.Mutex[int])\n"...)
}

// Run returns the shares of each step, on a node that is laid out for 16 Ps.
func (p *LockProbe) Run(ctx context.Context, timers int) (shares map[string]lockmeter.Shares, err error) {
	cmd := exec.CommandContext(ctx, p.program, "-timers", strconv.Itoa(timers))
	// With more Ps than cores, the collector's threads would push aside one that holds a lock.
	cmd.Env = append(os.Environ(), "GOMAXPROCS=16", "GOGC=off")
	text, err := output(cmd)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &shares)
	return shares, err
}

func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args[:2], " "), err, &stderr)
	}
	return out, nil
}
