package metrics_test

import (
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/timerd/timerd/metrics"
	"github.com/timerd/timerd/shard"
)

func ExampleNewShardCollector() {
	set := shard.New(shard.WithShards(1))
	defer set.Close()
	registry := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
	registry.MustRegister(metrics.NewShardCollector(set))

	set.AfterFunc(time.Hour, func() {}).Stop()

	families, err := registry.Gather()
	if err != nil {
		log.Print(err)
	}
	for _, family := range families {
		if family.GetName() == "timerd_zombies_marked_total" {
			fmt.Println(family.GetName(), family.Metric[0].Counter.GetValue())
		}
	}
	// Output: timerd_zombies_marked_total 1
}
