package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/outside"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/service"
)

// A tab is a page in headless Chromium.
type tab struct {
	*testing.T
	ctx context.Context
}

func (t tab) do(steps ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	if err := chromedp.Do(t.ctx, steps...); err != nil {
		t.Fatal(err)
	}
}

// await returns once a JavaScript expression is true.
func (t tab) await(expression string) {
	t.Helper()
	_, err := chromedp.Run(t.ctx, chromedp.PollFunction[chromedp.Void]("() => "+expression, chromedp.WithPollingInterval(10*time.Millisecond)))
	if err != nil {
		text, _ := chromedp.Run(t.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		t.Fatalf("%s: %v; the page reads:\n%s", expression, err, text)
	}
}

// sees returns once an element is on show with this in its text.
func (t tab) sees(selector, text string) {
	t.Helper()
	t.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.textContent.includes(%+q))`, selector, text))
}

func (t tab) click(selector string) {
	t.Helper()
	t.do(chromedp.Click(chromedp.CSS(selector)))
}

func (t tab) enter(selector, text string) {
	t.Helper()
	t.do(chromedp.SendKeys(chromedp.CSS(selector), text+"\r"))
}

func TestInABrowser(t *testing.T) {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(outside.Program(t, "chromium")), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := chromedp.NewExecAllocator(t.Context(), options...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	tab{t, ctx}.do()
	for name, test := range map[string]func(tab){
		"what users wrote stays text":   usersTextStaysText,
		"timers are paged and filtered": timersArePagedAndFiltered,
		"a token unlocks its queues":    aTokenUnlocksItsQueues,
		"another site reads nothing":    anotherSiteReadsNothing,
		"a cluster shows its owners":    aClusterShowsItsOwners,
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
			defer cancel()
			test(tab{t, ctx})
		})
	}
}

func usersTextStaysText(t tab) {
	const markup = `<img src=x onerror="document.title=1">&#'+% ü`
	addr, c := start(t.T, service.Config{})
	must(c.Schedule(t.ctx, client.Schedule{Queue: "q" + markup, ID: "id" + markup, Payload: []byte("payload" + markup), MaxAttempts: 1}))
	consuming, stop := context.WithCancel(t.ctx)
	_ = c.Consume(consuming, "q"+markup, func(context.Context, client.Firing) error {
		stop()
		return fmt.Errorf("error%s", markup)
	})

	t.do(chromedp.Navigate("http://" + addr))
	t.sees("#queues td", "q"+markup+"dead letters")
	t.click(`#queues a[href$="state=dead"]`)
	t.sees("#timers h2", "q"+markup)
	for _, field := range []string{"id", "payload", "error"} {
		t.sees("#timers td", field+markup)
	}
	t.await(`document.title == "timerd" && !document.querySelector("main img")`)
	t.await(`{ try { document.body.innerHTML = "<b>"; } catch { return true; } }`)

	t.sees("#shards", "Zombies")
	t.await(`document.querySelectorAll(":is(#lateness, #rates) path[d^=M]:not(.dots)").length == 7`)
}

func timersArePagedAndFiltered(t tab) {
	addr, c := start(t.T, service.Config{})
	timers := []client.Schedule{
		{Queue: "q", ID: "binary", In: time.Hour, Payload: []byte{0xff, 0, 0xfe}},
		{Queue: "q", ID: "big", In: time.Hour, Payload: []byte("x" + strings.Repeat("é", 2000))},
	}
	for i := range 78 {
		timers = append(timers, client.Schedule{Queue: "q", ID: fmt.Sprint("order-", i), In: time.Hour})
	}
	must(c.ScheduleMany(t.ctx, timers))
	const rows = `document.querySelector("#timers tbody").rows.length`

	t.do(chromedp.Navigate("http://" + addr + "/#queue=q"))
	t.sees("#totals", "Pending80")
	t.await(rows + " == 50")
	t.click("#more")
	t.await(rows + " == 80")
	t.enter("#timers input", "bi")
	t.await(rows + " == 2")
	t.sees("#timers td", "ff00fe3 B, in hex")
	t.sees("#timers td", "éé…3.91 KiB")
	t.enter("#match", "none")
	t.sees("#queues", "No queue has such a name.")
}

func aTokenUnlocksItsQueues(t tab) {
	addr, c := start(t.T, service.Config{Tokens: file(t.T, []byte(tokens))})
	scheduleSecrets(t.T, c)
	t.do(chromedp.Navigate("http://" + addr))
	t.enter("#token", "wrong")
	t.sees("#problem", "not in this server's tokens file")
	t.enter("#token", " "+ordersToken)
	t.click("#queues a")
	t.sees("#timers td", "orders-secret")
	t.await(`!document.body.textContent.includes("payroll")`)
	t.click("#sign-out")
	t.await(`!document.body.textContent.includes("secret") && sessionStorage.length == 0`)
}

func anotherSiteReadsNothing(t tab) {
	addr, c := start(t.T, service.Config{})
	scheduleSecrets(t.T, c)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><script>fetch("http://%s%s").then(() => window.read = true, () => window.read = false)</script>`, addr, orders)
		fmt.Fprintf(w, `<iframe src="http://%s/"></iframe>`, addr)
	}))
	defer other.Close()
	console := chromedp.Console(t.ctx)
	t.do(chromedp.Navigate(other.URL))
	t.await("window.read === false")
	for message, err := range console {
		if err != nil {
			t.Fatalf("the browser did not refuse the frame: %v", err)
		} else if strings.Contains(message.Text, "frame-ancestors") {
			break
		}
	}
}

func aClusterShowsItsOwners(t tab) {
	cfg := service.Config{Postgres: pgtest.New(t).Database(t), Partitions: 4}
	addr, c := start(t.T, cfg)
	start(t.T, cfg)
	var timers []client.Schedule
	for i := range 40 {
		timers = append(timers, client.Schedule{Queue: "q", ID: fmt.Sprint(i), In: time.Hour})
	}
	must(c.ScheduleMany(t.ctx, timers))

	t.do(chromedp.Navigate("http://" + addr))
	t.sees("#cluster", "2 nodes, 4 partitions")
	t.await(`[...document.querySelectorAll("#cluster .partitions")].map(e => e.children.length).join() == "2,2"`)
	t.sees("#totals", "Pending40")
	t.click("#queues a")
	t.await(`document.querySelector("#timers tbody").rows.length == 40`)
}
