package deploy_test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/timerd/timerd/internal/pgtest"
)

const token = "0123456789abcdef0123"

type probe struct {
	HTTPGet struct{ Path, Scheme string } `yaml:"httpGet"`
}

type container struct {
	Env    []struct{ Name, Value string }
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

func containerOf(t *testing.T, kustomization string) container {
	for documents := yaml.NewDecoder(strings.NewReader(shell{}.run(t, "kustomize", "build", kustomization))); ; {
		var object struct {
			Spec struct {
				Template struct {
					Spec struct{ Containers []container }
				}
			}
		}
		if err := documents.Decode(&object); err != nil {
			t.Fatal(err)
		}
		if containers := object.Spec.Template.Spec.Containers; len(containers) > 0 {
			return containers[0]
		}
	}
}

// mountSecrets returns a directory that stands for the container's root.
func mountSecrets(t *testing.T, c container) string {
	root, secrets := t.TempDir(), shell{dir: t.TempDir()}
	secrets.run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=timerd",
		"-addext", "subjectAltName=DNS:timerd,DNS:localhost", "-keyout", "key", "-out", "crt")
	crt, key := read(filepath.Join(secrets.dir, "crt")), read(filepath.Join(secrets.dir, "key"))
	volumes := map[string]map[string]string{
		"tls":    {"tls.crt": crt, "tls.key": key, "ca.crt": crt},
		"tokens": {"tokens": token + " admin *\n"},
	}
	for _, mount := range c.Mounts {
		for name, content := range volumes[mount.Name] {
			write(t, filepath.Join(root, mount.Path, name), content)
		}
	}
	return root
}

// startPod runs the container's settings on loopback, and returns a shell for its clients once its probes pass.
func startPod(t *testing.T, c container, root, database string) shell {
	listen, pages := freeAddress(), freeAddress()
	pod := shell{dir: t.TempDir(), env: []string{"TIMERD_LISTEN=" + listen, "TIMERD_HTTP=" + pages}}
	here := strings.NewReplacer("/etc/", root+"/etc/", "$(POD_IP):7070", listen)
	for _, v := range c.Env {
		if v.Name == "TIMERD_POSTGRES" {
			v.Value = database
		}
		pod.env = append(pod.env, v.Name+"="+here.Replace(v.Value))
	}
	pod.start(t, timerd(t), "serve")
	for _, p := range []probe{c.Startup, c.Liveness, c.Readiness} {
		await(t, p.HTTPGet.Scheme+"://"+pages+p.HTTPGet.Path)
	}

	_, port, _ := net.SplitHostPort(listen)
	clients := shell{env: []string{"TIMERD_ADDR=localhost:" + port, "TIMERD_CA_CERT=" + root + "/etc/timerd/tls/ca.crt"}}
	if out, err := clients.command(t, timerd(t), "stats").CombinedOutput(); err == nil || !strings.Contains(string(out), "token") {
		t.Errorf("without a token: %v: %s", err, out)
	}
	clients.env = append(clients.env, "TIMERD_TOKEN="+token)
	return clients
}

func TestKubernetesSettingsRunASecureServer(t *testing.T) {
	c := containerOf(t, "kubernetes/base")
	startPod(t, c, mountSecrets(t, c), "").run(t, timerd(t), "schedule", "tea", "--in", "1h")
}

func TestKubernetesOverlayRunsASecureCluster(t *testing.T) {
	slow(t)
	c := containerOf(t, "kubernetes/cluster")
	root, database := mountSecrets(t, c), pgtest.New(t).Database(t)
	first, second := startPod(t, c, root, database), startPod(t, c, root, database)
	for i := range 20 {
		first.run(t, timerd(t), "schedule", fmt.Sprint(i), "--in", "1h")
	}
	for _, node := range []shell{first, second} {
		if listed := node.run(t, timerd(t), "list", "--json"); strings.Count(listed, "\n") != 20 {
			t.Errorf("of 20 timers, a node lists:\n%s", listed)
		}
	}
}
