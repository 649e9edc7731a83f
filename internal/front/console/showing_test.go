package console_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
)

func usersTextStaysText(t tab) {
	const markup = `<img src=x onerror="document.title=1">&#'+%/ ü`
	s := start(t.T, service.Config{})
	must(s.Schedule(t.ctx, client.Schedule{Queue: "q" + markup, ID: "id" + markup, Payload: []byte("payload" + markup), MaxAttempts: 1}))
	s.fail("q"+markup, 1, "error"+markup)
	must(s.Schedule(t.ctx, client.Schedule{Queue: "..", ID: "..", In: time.Hour, Payload: []byte("dots")}))

	t.open(s, "")
	t.press("q" + markup)
	t.sees("h1", "q"+markup)
	t.sees("#timers td", "error"+markup)
	t.press("id" + markup)
	for _, field := range []string{"id", "payload", "error"} {
		t.sees("#timer", field+markup)
	}
	t.await(`document.title == "timerd" && !document.querySelector(":is(main, dialog) img")`)
	t.await(`(() => { try { document.body.innerHTML = "<b>"; } catch { return true; } })()`)
	t.open(s, "queue=..&timer=..")
	t.lists("#payload", "dots")
}

func anyPayloadCanBeReadWhole(t tab) {
	s := start(t.T, service.Config{})
	for id, c := range map[string]struct{ payload, shown, note string }{
		"binary":   {"\xff\x00\xfe", "ff 00 fe", "3 B, in hex"},
		"controls": {"\x00\x01\\\u202e", `\x00\x01\\\u{202e}`, "6 B, escaped"},
		"large":    {strings.Repeat("é", 2000) + "end", strings.Repeat("é", 2000) + "end", "3.91 KiB"},
	} {
		must(s.Schedule(t.ctx, client.Schedule{Queue: "q", ID: id, In: time.Hour, Payload: []byte(c.payload)}))
		t.open(s, "queue=q&timer="+id)
		t.lists("#payload", c.shown)
		t.sees("#timer", c.note)
	}
}

func frozenTimersAreCountedAndListed(t tab) {
	s := start(t.T, service.Config{DataDir: t.TempDir(), FreezeAt: 1})
	s.fill(20, client.Schedule{Queue: "q", In: time.Hour})
	for t.ctx.Err() == nil && !strings.Contains(s.call("GET", "q", ""), `"frozen":20,`) { // or the page would only show them at its next refresh
		time.Sleep(time.Millisecond)
	}
	t.open(s, "")
	t.sees("#frozen", "20 timers and 0 zombies")
	t.press("q")
	t.sees("#queue #frozen", "20 timers and 0 zombies")
	t.await(`shown("#timers tbody tr").length == 20`)
}

func theWorstQueueComesFirst(t tab) {
	s := start(t.T, service.Config{})
	for i := range 60 {
		s.fill(1+i/59, client.Schedule{Queue: fmt.Sprint("a", i), At: time.Now().Add(-time.Minute)})
	}
	s.fill(1, client.Schedule{Queue: "zulu", At: time.Now().Add(-3 * time.Hour)})
	const first = "#queues tbody tr:first-child .name a"

	t.open(s, "")
	t.lists(first, "zulu")
	t.sees("#queues tbody tr:first-child", "no consumer")
	t.press("Ready")
	t.lists(first, "a59")
	t.press("Show 46 more")
	t.await(`shown("#queues tbody tr").length == 61`)
	t.write("#find", "ZU")
	t.lists("#queues .name a", "zulu")
}

func theExactMatchComesFirst(t tab) {
	s := start(t.T, service.Config{})
	s.fill(500, client.Schedule{Queue: "q", ID: "order-", In: time.Hour})
	must(s.Reschedule(t.ctx, client.Reschedule{Queue: "q", ID: "order-4", In: 2 * time.Hour}))
	must(s.Schedule(t.ctx, client.Schedule{Queue: "q", ID: " spaced", In: time.Hour}))
	const first = "#timers tbody tr:first-child .name"

	t.open(s, "")
	t.write("#find", " order-4 ")
	t.lists("#found a", "q / order-4")
	t.open(s, "queue=q")
	t.write("#find", "spaced")
	t.lists(first, "␣spacedexact match")
	t.write("#find", "\u200border-4 ")
	t.lists(first, "order-4exact match")
	for page := 2; page <= 5; page++ { // of the 111 that begin so
		t.press("Next")
		t.sees("#timers .footer", fmt.Sprint("Page ", page))
	}
	t.await(`shown("#timers tbody tr").length == 11`)
}

func timesAreTheServers(t tab) {
	s := start(t.T, service.Config{})
	must(s.Schedule(t.ctx, client.Schedule{Queue: "q", ID: "soon", In: 10*time.Hour + time.Minute}))
	must(s.Schedule(t.ctx, client.Schedule{Queue: "q", ID: "fixed", At: time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC)}))
	must(chromedp.Call(t.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Tokyo"}))
	must(chromedp.Call(t.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: `
		const week = 7 * 86400e3, now = Date.now;
		Date.now = () => now() + week;
		Object.defineProperty(performance, "timeOrigin", { value: performance.timeOrigin + week });`}))

	t.open(s, "queue=q")
	t.sees("#timers td", "in 10 h")
	t.sees("#timers td", "2090-01-01 09:00:00 GMT+9")
	t.press("UTC")
	t.sees("#timers td", "2090-01-01 00:00:00 UTC")
}

func comingDeadlinesAreCharted(t tab) {
	s := start(t.T, service.Config{})
	s.fill(7, client.Schedule{Queue: "small", At: time.Now().Add(5 * time.Hour)})
	s.fill(2, client.Schedule{Queue: "small", ID: "far", In: 48 * time.Hour})
	s.fill(24_000, client.Schedule{Queue: "large", ID: "spike", At: time.Now().Add(5 * time.Hour)})
	s.fill(16_000, client.Schedule{Queue: "large", ID: "far", In: 48 * time.Hour})

	t.open(s, "queue=small")
	t.sees("#deadlines .summary", "Busiest: 7 timers")
	t.sees("#deadlines .summary", "After this chart: 2 timers")
	t.open(s, "queue=large")
	t.sees("#deadlines", "an estimate, from a sample of 5,000")
	t.await(`/^about 2[2-6],000 timers$/.test(texts("#deadlines .summary b"))`)
}

func theNodesChartsTellTheTruth(t tab) {
	s := start(t.T, service.Config{})
	t.open(s, "")
	t.sees("#queues", "No timers yet")
	t.sees("#shards", "timers that timerd keeps for itself")
	t.await(`Math.max(...shown("#shards rect:not(.hover)").map((bar) => bar.height.baseVal.value)) < 0.05`)

	s.fill(5000, client.Schedule{Queue: "q", In: time.Hour})
	s.call("POST", "q/purge", `{"all": true}`)
	t.await(`/^Made[1-9][.0-9]*K/.test(texts("#zombies .legend li"))`)
	t.await(`shown("#zombies .legend li:not(:first-child) b").some((total) => total.textContent != "0")`)

	// Nothing can be made to fire 1,000 s late here, so the chart is given such a sample.
	must(chromedp.Run(t.ctx, chromedp.Evaluate[chromedp.Void](`import("./assets/node.js").then(({ latenessCard }) => document.body.append(Object.assign(
		latenessCard({ now: 1, span: 1, samples: [{ at: 1, p50: 1e-4, p99: 1, max: 1000 }] }), { id: "late" })))`, chromedp.EvalAwaitPromise)))
	t.sees("#late .legend", "Worst16.7 min")
	t.sees("#late text", "1 h")
	t.await(`shown("#late text").every((label) => label.getBoundingClientRect().left >= document.querySelector("#late .chart").getBoundingClientRect().left)`)
}

// poorContrast lists the text whose contrast with what is behind it is under WCAG's 4.5.
const poorContrast = `shown("body *").filter((e) => [...e.childNodes].some((n) => n.data?.trim()) && !e.disabled).filter((e) => {
	const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
	const luminanceOver = (colour) => {
		paint.fillStyle = colour;
		paint.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((c) => (c <= 10 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4));
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const backdrop = (node) => node && (backdrop(node.parentElement), luminanceOver(getComputedStyle(node).backgroundColor));
	const ratio = backdrop(e) / luminanceOver(getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"]);
	return Math.max(ratio, 1 / ratio) < 4.5;
})`

func aPhoneAndAKeyboardCanUseIt(t tab) {
	s := start(t.T, service.Config{})
	long := strings.Repeat("long", 20)
	s.fill(1, client.Schedule{Queue: long, ID: long, MaxAttempts: 1, Payload: []byte(long)})
	s.fail(long, 1, long)
	s.fill(1, client.Schedule{Queue: long, ID: "ready"})
	s.fill(1, client.Schedule{Queue: long, ID: "pending", In: time.Hour})
	s.call("PATCH", long, `{"paused": true}`)

	t.do(chromedp.EmulateViewport(360, 740))
	for _, scheme := range []string{"light", "dark"} {
		must(chromedp.Call(t.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}))
		for _, view := range [][2]string{{"", "#queues td"}, {"queue=" + long, "#timers td"}, {"queue=" + long + "&timer=" + long + "0", "#payload"}} {
			t.open(s, view[0])
			t.sees(view[1], long)
			t.await(`document.documentElement.scrollWidth <= 360 && shown("td, dd, button, input").every((e) => e.getBoundingClientRect().right <= 360)`)
			t.await(poorContrast + ".length == 0")
		}
	}

	// Another case's window may have the focus.
	must(chromedp.Call(t.ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))
	t.open(s, "")
	t.sees("#queues td", long)
	t.await(`shown("#queues tbody a").filter((a) => a.tabIndex >= 0).length == 1`)
	t.press(long)
	t.await(`document.activeElement.matches("#queue h1") && shown("#timers td").length`)
	t.strike("/", "/")
	t.do(chromedp.KeyEvent("pend"))
	t.lists("#timers .name", "pending0")
	for range 12 {
		if must(chromedp.Run(t.ctx, chromedp.Evaluate[bool](`document.activeElement.matches("#timers td a")`))) {
			break
		}
		t.do(chromedp.KeyEvent("\t"))
	}
	t.await(`document.activeElement.matches("#timers td a")`)
	t.strike("Enter", "\r")
	t.lists("#timer-id", "pending0")
	t.do(chromedp.KeyEvent("\x1b"))
	t.await(`!shown("dialog").length && !location.hash.includes("timer=") && document.activeElement.matches("#timers td a")`)
}
