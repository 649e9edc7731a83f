package metrics_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/timerd/timerd/metrics"
	"github.com/timerd/timerd/shard"
)

// sums adds up each metric over its labels.
func sums(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	sums := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			sums[family.GetName()] += m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return sums
}

func TestMarkedLessReclaimedIsZombies(t *testing.T) {
	set := shard.New(shard.WithShards(3))
	defer set.Close()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewShardCollector(set))
	var timers []*shard.Timer
	for i := range 1000 {
		timers = append(timers, set.AfterFunc(time.Hour+time.Duration(i)*time.Second, func() {}))
	}
	for i := 0; i < len(timers); i += 10 {
		timers[i].Stop()
	}
	timers[500].Reset(2 * time.Hour)

	got := sums(t, registry)
	zombies, marked := got["timerd_shard_zombies"], got["timerd_zombies_marked_total"]
	if marked != 100 || marked-got["timerd_zombies_reclaimed_total"] != zombies || got["timerd_shard_heap_entries"]-zombies != 901 {
		t.Errorf("with 901 timers live and 100 stops, the metrics are %v", got)
	}
}

func TestSeveralSetsShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"sessions", "retries"} {
		set := shard.New()
		defer set.Close()
		set.AfterFunc(time.Hour, func() {})
		prometheus.WrapRegistererWith(prometheus.Labels{"set": name}, registry).MustRegister(metrics.NewShardCollector(set))
	}
	if got := sums(t, registry)["timerd_shard_heap_entries"]; got != 2 {
		t.Errorf("%v entries, want 2", got)
	}
}

func TestImportsNothingOfTheDaemon(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"google.golang.org/grpc", "pebble", "pgx", "timerd/internal/core/queue", "timerd/api"} {
		if strings.Contains(string(out), heavy) {
			t.Errorf("package metrics depends on %s", heavy)
		}
	}
}
