package console_test

import (
	"time"

	"github.com/chromedp/chromedp"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/service"
)

func aListStaysLive(t tab) {
	s := start(t.T, service.Config{})
	s.call("PUT", "q/timers/first", `{"in": "30m"}`)
	t.open(s, "queue=q")
	t.lists("#timers .name", "first")
	s.call("PUT", "q/timers/second", `{"in": "30m"}`)
	s.call("DELETE", "q/timers/first", "")
	t.lists("#timers .name", "second")

	s.stop()
	t.sees(".notice", "timerd does not answer. What is shown is")
	t.lists(".title button", "")
	t.await(`(window.before ??= texts("#timers .when")) != texts("#timers .when")`)

	start(t.T, service.Config{HTTP: s.addr}).call("PUT", "q/timers/third", `{"in": "30m"}`)
	t.lists("#timers .name", "third")
	t.lists(".notice", "")
}

func aRecoveringServerSaysSo(t tab) {
	addr, finish := startRecovering(t.T)
	t.do(chromedp.Navigate("http://" + addr))
	t.lists("#health", "not serving")
	t.sees(".notice", "starting")
	t.sees("#totals", "Pending–")
	t.lists("#queues", "")
	if err := finish(); err != nil {
		t.Fatal(err)
	}
	t.sees("#queues", "No timers yet")
	t.lists("#health", "serving")
}

func aClusterShowsItsOwners(t tab) {
	database := pgtest.New(t)
	cfg := service.Config{Postgres: database.Database(t), Partitions: 4, Lease: 3 * time.Second}
	s := start(t.T, cfg)
	start(t.T, cfg)
	s.fill(20, client.Schedule{Queue: "q", In: time.Hour})

	t.open(s, "")
	t.sees("#cluster", "2 nodes, 4 partitions")
	t.await(`shown("#cluster .partitions").map((e) => e.children.length).join() == "2,2"`)
	t.sees("#totals", "Pending20")
	t.press("q")
	t.await(`shown("#timers tbody tr").length == 20`)

	t.press("Queues")
	database.Crash()
	t.sees(".notice", "No node serves any partition")
	t.sees(".notice", "PostgreSQL")
	t.sees("#totals", "Pending–")
	t.lists("#queues", "")
}
