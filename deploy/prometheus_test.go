package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
)

func TestPromtoolAcceptsTheRulesAndConfigurations(t *testing.T) {
	here := shell{dir: "prometheus"}
	here.run(t, "promtool", "test", "rules", "alerts_test.yml")
	here.run(t, "promtool", "check", "config", "prometheus.yml")
	here.run(t, "promtool", "check", "config", "--syntax-only", "kubernetes.yml", "../compose/prometheus.yml")
}

// prometheus is the address of a real one.
type prometheus string

// startPrometheus runs the shipped configuration against other targets, and faster.
func startPrometheus(t *testing.T, targets []string, flags ...string) prometheus {
	here, address := shell{dir: t.TempDir()}, freeAddress()
	adapt := strings.NewReplacer(`["127.0.0.1:7071"]`, string(must(json.Marshal(targets))), "15s", "500ms")
	write(t, filepath.Join(here.dir, "prometheus.yml"), adapt.Replace(read("prometheus/prometheus.yml")))
	write(t, filepath.Join(here.dir, "alerts.yml"), read("prometheus/alerts.yml"))
	here.start(t, "prometheus", append(flags, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+address)...)
	return prometheus(address)
}

// await returns a query's first value, once it has one that is a number.
func (p prometheus) await(t *testing.T, query string) (value float64) {
	t.Helper()
	eventually(t, func() error {
		body, err := fetch(fmt.Sprintf("http://%s/api/v1/query?query=%s", p, url.QueryEscape(query)))
		if err != nil {
			return err
		}
		values := find(`"value":\[[0-9.]+,"(-?[0-9][^"]*)"\]`, body)
		if len(values) == 0 {
			return fmt.Errorf("%s has no value: %s", query, body)
		}
		value, err = strconv.ParseFloat(values[0], 64)
		return err
	})
	return value
}

func startNode(t *testing.T, flags ...string) (listen, pages string) {
	listen, pages = freeAddress(), freeAddress()
	shell{dir: t.TempDir()}.start(t, timerd(t), append([]string{"serve", "--listen", listen, "--http", pages}, flags...)...)
	await(t, "http://"+pages+"/readyz")
	return listen, pages
}

func startLoad(t *testing.T, listen string) {
	shell{}.start(t, timerd(t), "bench", "--addr", listen, "--timers", "0", "--rate", "2000", "--duration", "2m")
}

func TestEveryQueryHasDataFromLoadedServers(t *testing.T) {
	slow(t)
	single, singlePages := startNode(t)
	node, nodePages := startNode(t, "--postgres", pgtest.New(t).Database(t))
	p := startPrometheus(t, []string{singlePages, nodePages})
	startLoad(t, single)
	startLoad(t, node)
	p.await(t, "count(timerd_fired_total > 0) == 2")
	if (shell{}).command(t, timerd(t), "get", "--addr", single, "missing").Run() == nil {
		t.Fatal("the call that was to be refused succeeded")
	}
	must(fetch("http://" + singlePages + "/v1/queues")) // so that the HTTP API has a request to count

	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct{ List []struct{ Query string } }
	}
	if err := json.Unmarshal([]byte(read("grafana/dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for _, variable := range dashboard.Templating.List {
		queries = append(queries, find(`^label_values\((.*), \w+\)$`, variable.Query)...)
	}
	variables := strings.NewReplacer("$job", "timerd", "$instance", ".*", "$queue", ".*", "$__rate_interval", "1m")
	for _, query := range queries {
		p.await(t, variables.Replace(query))
	}
	t.Logf("%d queries have data", len(queries))

	scraped := must(fetch("http://"+singlePages+"/metrics")) + must(fetch("http://"+nodePages+"/metrics"))
	check := shell{}.command(t, "promtool", "check", "metrics")
	check.Stdin = strings.NewReader(must(fetch("http://" + nodePages + "/metrics")))
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
	const name = `(timerd_[a-z_]+)`
	within(t, find(name, read("prometheus/alerts.yml")+read(manual)), find(name, scraped), "is not a metric")
	within(t, find(`# TYPE `+name, scraped), find(name, read(manual)), "is not in the manual")
}

func TestPrometheusTakesLatenessAsANativeHistogram(t *testing.T) {
	slow(t)
	listen, pages := startNode(t, "--memory")
	p := startPrometheus(t, []string{pages}, "--enable-feature=native-histograms")
	startLoad(t, listen)
	p.await(t, "histogram_quantile(0.99, rate(timerd_fire_lateness_seconds[1m])) > 0")
}

func TestPrometheusSeesZombiesRiseAndFall(t *testing.T) {
	slow(t)
	listen, pages := startNode(t, "--memory", "--shards", "1")
	p := startPrometheus(t, []string{pages})
	c := must(client.New(listen))
	defer c.Close()
	var timers []client.Schedule
	var stops []client.Stop
	for i := range 200_000 {
		timers = append(timers, client.Schedule{Queue: "q", ID: strconv.Itoa(i), In: time.Hour + time.Duration(i)*time.Millisecond})
		if i%10 == 5 { // too few to start a sweep at once
			stops = append(stops, client.Stop{Queue: "q", ID: strconv.Itoa(i)})
		}
	}
	must(c.ScheduleMany(t.Context(), timers))
	p.await(t, "sum(timerd_shard_heap_entries) >= 200000 and sum(timerd_shard_zombies) == 0")
	must(c.StopMany(t.Context(), stops))
	p.await(t, "sum(timerd_shard_zombies) > 0")
	p.await(t, "sum(timerd_shard_zombies) == 0 and sum(timerd_zombies_reclaimed_total) >= 20000")
	p.await(t, "sum(timerd_zombies_marked_total) == sum(timerd_zombies_reclaimed_total)")
	series := must(fetch(fmt.Sprintf("http://%s/api/v1/query?query=%s", p, url.QueryEscape("timerd_shard_zombies[1m]"))))
	t.Log("zombies at each scrape:", find(`,"(\d+)"\]`, series))
}
