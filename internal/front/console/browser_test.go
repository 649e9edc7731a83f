package console_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/timerd/timerd/internal/outside"
)

// The cases share one browser, which takes longer to start than most of them take to run.
func TestInABrowser(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	certificate := installCertificate(t, home)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(outside.Program(t, "chromium")), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Env("HOME="+home), chromedp.UserDataDir(filepath.Join(home, "profile")), chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	browser, _ := chromedp.NewContext(ctx)
	t.Cleanup(func() { _ = chromedp.Cancel(browser) })
	tab{t, browser}.do()

	for name, test := range map[string]func(tab){
		"what users wrote stays text":          usersTextStaysText,
		"any payload can be read whole":        anyPayloadCanBeReadWhole,
		"frozen timers are counted and listed": frozenTimersAreCountedAndListed,
		"the worst queue comes first":          theWorstQueueComesFirst,
		"the exact match comes first":          theExactMatchComesFirst,
		"times are the server's, with a zone":  timesAreTheServers,
		"coming deadlines are charted":         comingDeadlinesAreCharted,
		"the node's charts tell the truth":     theNodesChartsTellTheTruth,
		"a phone and a keyboard can use it":    aPhoneAndAKeyboardCanUseIt,
		"a timer is run, moved and stopped":    aTimerIsRunMovedAndStopped,
		"a changed timer is left alone":        aChangedTimerIsLeftAlone,
		"dead timers are retried or dropped":   deadTimersAreRetriedOrDropped,
		"a queue is paused and configured":     aQueueIsPausedAndConfigured,
		"a timer is scheduled":                 aTimerIsScheduled,
		"a list stays live through an outage":  aListStaysLive,
		"a recovering server says so":          aRecoveringServerSaysSo,
		"a cluster shows owners, then why not": aClusterShowsItsOwners,
		"a token is offered only its rights":   aTokenIsOfferedOnlyItsRights,
		"a withdrawn token clears the screen":  aWithdrawnTokenClearsTheScreen,
		"another site reads nothing":           anotherSiteReadsNothing,
		"mutual TLS admits the browser":        func(t tab) { mutualTLSAdmitsTheBrowser(t, certificate) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
			defer cancel()
			ctx, cancel = context.WithTimeout(ctx, 2*time.Minute)
			defer cancel()
			test(tab{t, ctx})
		})
	}
}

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

func (t tab) open(s server, fragment string) {
	t.Helper()
	t.do(chromedp.Navigate("http://" + s.addr + "/#" + fragment))
}

// In an expression, shown(selector) is the elements that are on show, and texts(selector) joins their texts with |.
const helpers = `const shown = (s) => [...document.querySelectorAll(s)].filter((e) => e.checkVisibility());
	const texts = (s) => shown(s).map((e) => e.textContent).join("|");`

// await returns once a JavaScript expression is true.
func (t tab) await(expression string) {
	t.Helper()
	function := fmt.Sprintf("() => { %s return !!(%s); }", helpers, expression)
	if _, err := chromedp.Run(t.ctx, chromedp.PollFunction[chromedp.Void](function, chromedp.WithPollingInterval(20*time.Millisecond))); err != nil {
		text, _ := chromedp.Run(t.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		t.Fatalf("%s: %v; the page reads:\n%.3000s", expression, err, text)
	}
}

// sees returns once an element is on show with this in its text.
func (t tab) sees(selector, text string) {
	t.Helper()
	t.await(fmt.Sprintf(`texts(%q).includes(%+q)`, selector, text))
}

// lists returns once these, joined with |, are the texts of all such elements.
func (t tab) lists(selector, texts string) {
	t.Helper()
	t.await(fmt.Sprintf(`texts(%q) === %+q`, selector, texts))
}

// press clicks the button or link whose text begins so, in the topmost dialog if there is one.
func (t tab) press(text string) {
	t.Helper()
	t.await(fmt.Sprintf(`shown("button:enabled, a, summary").filter((e) => (shown("dialog").at(-1) ?? document).contains(e) && e.textContent.startsWith(%+q))
		.slice(0, 1).map((e) => e.click()).length`, text))
}

// write replaces the text of an input, as a paste would.
func (t tab) write(selector, text string) {
	t.Helper()
	t.await(fmt.Sprintf(`shown(%q).map((e) => { e.value = %+q; e.dispatchEvent(new Event("input", { bubbles: true })); }).length`, selector, text))
}

// strike presses a key as a keyboard does. chromedp.KeyEvent would type its text even after the page had handled the key.
func (t tab) strike(key, text string) {
	must(chromedp.Call(t.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: key, Text: text}))
}

func (t tab) signIn(token string) {
	t.Helper()
	t.write("#token", token)
	t.press("Sign in")
}
