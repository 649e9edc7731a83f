// The Node code of docs/recipes.md. timers is a Client.

export async function placeOrder(timers, id, payWithinMs) {
  await timers.schedule({ queue: "unpaid", id, delayMs: payWithinMs, ifExists: "keep" });
}

export async function payOrder(timers, settle, id) {
  if ((await settle(id, "paid")) !== "paid") return false;
  await timers.stop({ queue: "unpaid", id }).catch(() => {}); // then the timer fires, and finds the order paid
  return true;
}

export async function cancelUnpaid(timers, settle, restock) {
  await timers.consume("unpaid", async ({ id }) => {
    if ((await settle(id, "cancelled")) === "cancelled") await restock(id);
  });
}

export async function heartbeat(timers, id, timeoutMs) {
  await timers.schedule({ queue: "heartbeats", id, delayMs: timeoutMs, graceMs: timeoutMs, ifExists: "replace" });
}

export async function reportSilent(timers, alert) {
  await timers.consume("heartbeats", ({ id }) => alert(id));
}

export async function edited(timers, id, payload, quietMs, atMostMs) {
  await timers.schedule({ queue: "saves", id, payload, delayMs: quietMs, maxDelayMs: atMostMs, ifExists: "replace" });
}

export async function saveEdits(timers, save) {
  await timers.consume("saves", ({ id, generation, payload }) => save(id, generation, payload.toString()));
}

export async function redrive(timers) {
  for await (const { queue, id } of timers.list("webhooks", { state: "dead" })) await timers.reschedule({ queue, id });
}

export async function runReports(timers, report) {
  const weekdays = { cron: "0 9 * * MON-FRI", timeZone: "Europe/Berlin" };
  await timers.schedule({ queue: "reports", id: "morning", ...weekdays, ifExists: "update" });
  await timers.consume("reports", ({ deadline }) => report(deadline));
}

export async function sleep(timers, id, delayMs) {
  await timers.schedule({ queue: "sleeps", id, delayMs, ifExists: "keep" });
  await timers.wait({ queue: "sleeps", id });
}
