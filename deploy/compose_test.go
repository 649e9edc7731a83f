package deploy_test

import (
	"encoding/json"
	"os"
	"testing"
)

func TestComposeDemosPublishOnLoopbackAlone(t *testing.T) {
	for _, file := range []string{"compose/compose.yaml", "compose/cluster.yaml"} {
		var project struct {
			Services map[string]struct {
				Ports []struct {
					HostIP string `json:"host_ip"`
				}
				Volumes []struct{ Type, Source string }
			}
		}
		config := shell{env: []string{"POSTGRES_PASSWORD=x"}}.run(t, "docker-compose", "-f", file, "config", "--format", "json")
		if err := json.Unmarshal([]byte(config), &project); err != nil || len(project.Services) < 3 {
			t.Fatalf("%s: %v: %s", file, err, config)
		}
		for name, service := range project.Services {
			for _, port := range service.Ports {
				if port.HostIP != "127.0.0.1" {
					t.Errorf("%s publishes %s on %q", file, name, port.HostIP)
				}
			}
			for _, volume := range service.Volumes {
				if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
					t.Errorf("%s: %v", file, err)
				}
			}
		}
	}
}
