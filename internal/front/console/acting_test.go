package console_test

import (
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
)

func aTimerIsRunMovedAndStopped(t tab) {
	s := start(t.T, service.Config{})
	s.call("PATCH", "q", `{"keep_ended": "1h"}`)
	s.call("PUT", "q/timers/once", `{"in": "1h"}`)
	s.call("PUT", "q/timers/yearly", `{"at": "2090-01-01T00:00:00Z", "every_months": 12, "headers": {"tenant": "acme"}}`)

	t.open(s, "queue=q&timer=yearly")
	t.sees("#timer", "every 12 months")
	t.sees("#timer", "tenantacme")
	t.await(`shown("#ticks time")[0]?.dateTime.startsWith("2091-01-01")`)
	t.press("Run now")
	t.sees("#ask", "keeps its ticks")
	t.press("Run now")
	t.lists("#timer .tag", "ready")
	s.has("q/timers/yearly", `"tick":"2090-01-01T00:00:00`)

	t.open(s, "queue=q&timer=once")
	t.lists("#timer .tag", "pending")
	t.press("Move")
	t.write("[name=at]", "soonish")
	t.press("Move")
	t.sees("#ask .notice", `"soonish" is not a time`)
	t.write("[name=at]", "2080-05-06T07:08:00Z")
	t.press("Move")
	t.await(`shown("#timer time")[0].dateTime.startsWith("2080-05-06T07:08")`)

	t.press("Stop")
	t.lists("#ask h2", "Stop 1 timer?")
	t.await(`document.activeElement.textContent == "Cancel"`)
	t.press("Cancel")
	s.has("q/timers/once", `"state":"pending"`)
	t.press("Stop")
	t.press("Stop")
	t.sees("#toast", "Stopped in time")
	t.sees("#timer", "It was stopped. It was never sent.")
}

func aChangedTimerIsLeftAlone(t tab) {
	s := start(t.T, service.Config{})
	s.call("PUT", "q/timers/id", `{"in": "1h"}`)
	t.open(s, "queue=q&timer=id")
	t.sees("#timer", "pending")
	t.press("Stop")
	s.call("PUT", "q/timers/id", `{"in": "2h"}`)
	t.press("Stop")
	t.sees("#ask .notice", "generation")
	s.has("q/timers/id", `"state":"pending"`)
}

func deadTimersAreRetriedOrDropped(t tab) {
	s := start(t.T, service.Config{})
	s.fill(3, client.Schedule{Queue: "q", ID: "retry", MaxAttempts: 1})
	s.fill(2, client.Schedule{Queue: "q", ID: "drop", MaxAttempts: 1})
	s.fail("q", 5, "declined")
	s.fill(4, client.Schedule{Queue: "q", ID: "retry-later", In: time.Hour})

	t.open(s, "queue=q&state=dead&find=retry")
	t.press("Retry all")
	t.lists("#ask h2", "Retry 3 dead timers?")
	t.press("Retry 3")
	t.lists("#toast", "Retried 3 timers.")
	s.has("q", `"pending":4`, `"dead":2`)

	t.write("#find", "")
	t.sees("#timers td", "drop0")
	t.press("Drop all")
	t.lists("#ask h2", "Drop 2 dead timers?")
	s.has("q", `"dead":2`)
	t.press("Drop 2")
	t.lists("#toast", "Removed 2 timers.")
	s.has("q", `"pending":4`, `"ready":3`, `"dead":0`)

	t.press("All")
	t.press("Purge all")
	t.press("Purge 7")
	t.sees("#timers", "No such timers.")
}

func aQueueIsPausedAndConfigured(t tab) {
	s := start(t.T, service.Config{})
	s.fill(1, client.Schedule{Queue: "q", MaxAttempts: 1})
	s.fail("q", 1, "declined")
	s.call("PATCH", "q", `{"max_attempts": 5, "rate": 1, "burst": 9}`)

	t.open(s, "queue=q")
	t.press("Pause")
	t.lists(".title .tag", "dead timers|paused")
	t.press("Settings")
	s.call("PATCH", "q", `{"burst": 10}`) // someone else's change, which saving must not undo
	t.write("[name=rate]", "2.5")
	t.write("[name=max_attempts]", "")
	t.write("[name=max_backoff]", "2 minutes")
	t.press("Webhook")
	t.write("[name=url]", "http://"+s.addr+"/unused")
	t.press("Save")
	t.sees("#secret", "whsec_")
	s.has("q", `"paused":true`, `"settings":{"rate":2.5,"burst":10,"max_backoff":"2m","webhook":{`)
	t.press("Close")
	t.sees("#settings", "/unused")
	t.await(`!document.body.textContent.includes("whsec_")`)

	t.press("Settings")
	t.write("[name=url]", "")
	t.press("Save")
	t.press("Remove and save")
	t.lists("#toast", "Saved.")
	s.has("q", `"max_backoff":"2m"}`)
	t.press("Queues")
	t.lists("#queues .tag", "dead timers|paused")
	t.press("q")
	t.press("Resume")
	t.lists(".title .tag", "dead timers")
}

func aTimerIsScheduled(t tab) {
	s := start(t.T, service.Config{})
	s.call("PUT", "default/timers/taken", `{"in": "1h", "payload": "first"}`)
	t.open(s, "")
	t.press("Schedule")
	t.write("[name=id]", "taken")
	t.write("[name=cron]", "0 9 * * MON")
	t.write("[name=time_zone]", "Europe/Berlin")
	t.write("[name=payload]", " two\nlines")
	t.press("More options")
	t.write("[name=headers]", "tenant = acme")
	t.write("[name=max_ticks]", "2")
	t.await(`shown("#preview li").length == 2`)
	t.press("Schedule")
	t.sees("#ask .notice", "exists")
	s.has("default/timers/taken", `"payload":"first"`)

	t.write("[name=id]", "report ")
	t.press("Schedule")
	t.sees("#toast", "Scheduled")
	t.press("Show")
	t.sees("#timer", "0 9 * * MON (Europe/Berlin)")
	s.has("default/timers/report", `"payload":" two\nlines"`, `"tenant":"acme"`, `"max_ticks":2`)
}
